//! `plimsoll policy new`. The SDK isn't published, so the binary carries it.

use std::path::{Path, PathBuf};

use plimsoll_cluster::manifest::InputError;

use crate::output;

macro_rules! carried {
    ($folder:literal: $($file:literal)+) => {
        &[$(($file, include_str!(concat!("../../../../", $folder, "/", $file)))),+]
    };
}

type Files = &'static [(&'static str, &'static str)];

const SDK: Files = carried!("sdk": "Cargo.toml" "src/bindings.rs" "src/glue.rs" "src/lib.rs" "src/log.rs" "src/testing.rs"
    "wit/disruption-veto.wit" "wit/ip-headroom.wit" "wit/move-review.wit" "wit/offering-price.wit" "wit/overhead.wit" "wit/subnet-rank.wit" "wit/types.wit" "wit/zone-spread.wit");
const BUILTIN: Files = carried!("policies/builtin": "Cargo.toml" "src/cni.rs" "src/lib.rs" "src/move_review.rs" "src/subnet_rank.rs" "src/zone_spread.rs"
    "src/ip_headroom/budget.rs" "src/ip_headroom/floor.rs" "src/ip_headroom/mod.rs" "src/ip_headroom/settle.rs"
    "src/overhead/formulas.rs" "src/overhead/learning.rs" "src/overhead/mod.rs");

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its name becomes the crate's and the NodePolicy's
    name: PathBuf,

    /// Depend on the `sdk` folder of a Plimsoll checkout, and not on a copy
    #[arg(long, value_name = "PATH")]
    sdk: Option<PathBuf>,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let folder = &args.name;
    let name = folder.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !plain || !name.starts_with(|c: char| c.is_ascii_lowercase()) || name.ends_with('-') {
        return Err(InputError(format!(
            "\"{name}\" can't name both a crate and a NodePolicy; use lowercase letters, digits and dashes"
        ))
        .into());
    }
    if folder.exists() {
        return Err(InputError(format!("{} already exists", folder.display())).into());
    }
    let sdk = match &args.sdk {
        Some(sdk) => sdk
            .canonicalize()
            .ok()
            .filter(|sdk| sdk.join("wit").is_dir())
            .ok_or_else(|| InputError(format!("{} is not Plimsoll's sdk folder", sdk.display())))?,
        None => {
            for (within, files) in [("plimsoll/sdk", SDK), ("plimsoll/policies/builtin", BUILTIN)] {
                files.iter().try_for_each(|(file, text)| output::write_file(&folder.join(within).join(file), text))?;
            }
            PathBuf::from("plimsoll/sdk")
        }
    };
    let quoted = |path: &Path| serde_json::json!(path.to_string_lossy()).to_string();
    let manifest = include_str!("../../template/Cargo.toml.in")
        .replace("@NAME@", name)
        .replace("@SDK@", &quoted(&sdk))
        .replace("@BUILTIN@", &quoted(&sdk.with_file_name("policies/builtin")));
    output::write_file(&folder.join("Cargo.toml"), &manifest)?;
    output::write_file(&folder.join("src/lib.rs"), include_str!("../../template/lib.rs"))?;
    output::write_file(&folder.join("cluster.yaml"), include_str!("../../template/cluster.yaml"))?;
    output::write_file(&folder.join(".gitignore"), "/dist\n/target\n")?;
    Ok(output::print(&format!(
        "Made {0}. Next: cd {0}, edit src/lib.rs, and run `cargo test` and `plimsoll policy build`.\n",
        folder.display()
    ))?)
}
