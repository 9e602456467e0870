//! The built-in `ip-headroom` module.

plimsoll_sdk::export!(plimsoll_builtin::IpHeadroomPolicy: IpHeadroom, SettingsSchema);
