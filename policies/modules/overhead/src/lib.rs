//! The built-in `overhead` module.

plimsoll_sdk::export!(plimsoll_builtin::OverheadPolicy: Overhead, SettingsSchema);
