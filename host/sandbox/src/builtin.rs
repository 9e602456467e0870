//! The modules that the binary carries.

use include_dir::{Dir, include_dir};

use crate::LoadError;

static MODULES: Dir = include_dir!("$CARGO_MANIFEST_DIR/modules");

pub fn builtin_bytes(name: &str) -> Result<&'static [u8], LoadError> {
    let file = MODULES.get_file(format!("{name}.wasm"));
    file.map(|file| file.contents()).ok_or_else(|| LoadError::NoSuchBuiltin(name.into()))
}

pub(crate) fn names() -> Vec<&'static str> {
    MODULES.files().filter_map(|file| file.path().file_stem()?.to_str()).collect()
}

/// A built-in's digests in earlier releases, oldest first. NodePolicies pin these, and claims store a hash of the first.
pub(crate) fn released_digests(name: &str) -> &'static [&'static str] {
    match name {
        "overhead" => &["3ca9040d4b0ceffbcc209fd671f9eb9131f4b809f5ef264ef204192f77e2a3d6"],
        "ip-headroom" => &["f4f55488fa86d9614966fd17096a572378190ecbdcdb5b25a77444f4fbcb10cb"],
        "zone-spread" => &["ee549539ec40bf92714d35035f7cdac2fd7eca58985abf5feb098719422a4bc7"],
        "subnet-rank" => &["a838c7edb8607cf82487472ecd10d73454de162c455612d3ea063057db369ab1"],
        _ => &[],
    }
}
