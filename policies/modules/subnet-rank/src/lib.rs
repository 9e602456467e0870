//! The built-in `subnet-rank` module.

use plimsoll_allocator as _;

plimsoll_sdk::export!(plimsoll_builtin::SubnetRankPolicy: SubnetRank);
