//! The built-in `zone-spread` module.

plimsoll_sdk::export!(plimsoll_builtin::ZoneSpreadPolicy: ZoneSpread, SettingsSchema);
