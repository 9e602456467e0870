//! The modules that the binary carries.

use plimsoll_model::policy::Hook;

use crate::LoadError;

pub fn builtin_bytes(name: &str) -> Result<&'static [u8], LoadError> {
    match name {
        "overhead" => Ok(include_bytes!("../modules/overhead.wasm")),
        "ip-headroom" => Ok(include_bytes!("../modules/ip-headroom.wasm")),
        "zone-spread" => Ok(include_bytes!("../modules/zone-spread.wasm")),
        "subnet-rank" => Ok(include_bytes!("../modules/subnet-rank.wasm")),
        "move-review" => Ok(include_bytes!("../modules/move-review.wasm")),
        _ => Err(LoadError::NoSuchBuiltin(name.into())),
    }
}

/// A built-in's digests in earlier releases, oldest first. NodePolicies pin these, and claims store a hash of the first.
pub(crate) fn released_digests(hook: Hook) -> &'static [&'static str] {
    match hook {
        Hook::Overhead => &["3ca9040d4b0ceffbcc209fd671f9eb9131f4b809f5ef264ef204192f77e2a3d6"],
        Hook::IpHeadroom => &["f4f55488fa86d9614966fd17096a572378190ecbdcdb5b25a77444f4fbcb10cb"],
        Hook::ZoneSpread => &["ee549539ec40bf92714d35035f7cdac2fd7eca58985abf5feb098719422a4bc7"],
        Hook::SubnetRank => &["a838c7edb8607cf82487472ecd10d73454de162c455612d3ea063057db369ab1"],
        Hook::OfferingPrice | Hook::DisruptionVeto | Hook::MoveReview => &[],
    }
}
