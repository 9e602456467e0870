//! The built-in `zone-spread` module.

use plimsoll_allocator as _;

plimsoll_sdk::export!(plimsoll_builtin::ZoneSpreadPolicy: ZoneSpread);
