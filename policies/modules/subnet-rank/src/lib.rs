//! The built-in `subnet-rank` module.

plimsoll_sdk::export!(plimsoll_builtin::SubnetRankPolicy: SubnetRank, SettingsSchema);
