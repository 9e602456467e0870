//! The built-in `ip-headroom` module.

use plimsoll_allocator as _;

plimsoll_sdk::export!(plimsoll_builtin::IpHeadroomPolicy: IpHeadroom);
