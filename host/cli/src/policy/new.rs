//! `plimsoll policy new`. The SDK isn't published, so the binary carries it.

use std::path::{Path, PathBuf};

use anyhow::Context;
use include_dir::{Dir, include_dir};
use plimsoll_cluster::manifest::InputError;

use crate::output;

type Folders = &'static [(&'static str, Dir<'static>)];

/// Each crate's place in a new policy's folder, its manifest and its folders.
static CARRIED: [(&str, &str, Folders); 2] = [
    (
        "plimsoll/sdk",
        include_str!("../../../../sdk/Cargo.toml"),
        &[
            ("src", include_dir!("$CARGO_MANIFEST_DIR/../../sdk/src")),
            ("wit", include_dir!("$CARGO_MANIFEST_DIR/../../sdk/wit")),
        ],
    ),
    (
        "plimsoll/policies/builtin",
        include_str!("../../../../policies/builtin/Cargo.toml"),
        &[("src", include_dir!("$CARGO_MANIFEST_DIR/../../policies/builtin/src"))],
    ),
];

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its name becomes the crate's and the NodePolicy's
    name: PathBuf,

    /// Depend on the `sdk` folder of a Plimsoll checkout, and not on a copy
    #[arg(long, value_name = "PATH")]
    sdk: Option<PathBuf>,
}

pub fn plain_name(name: &str) -> Result<String, String> {
    let is_plain = name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    if !is_plain || !name.starts_with(|c: char| c.is_ascii_lowercase()) || name.ends_with('-') {
        return Err(format!(
            "\"{name}\" can't name both a crate and a NodePolicy; use lowercase letters, digits and dashes"
        ));
    }
    Ok(name.into())
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let folder = &args.name;
    let name = plain_name(folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()).map_err(InputError)?;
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
            for (within, manifest, folders) in &CARRIED {
                output::write_file(&folder.join(within).join("Cargo.toml"), manifest)?;
                for (name, files) in *folders {
                    let path = folder.join(within).join(name);
                    let written = std::fs::create_dir_all(&path).and_then(|()| files.extract(&path));
                    written.with_context(|| format!("can't write {}", path.display()))?;
                }
            }
            PathBuf::from("plimsoll/sdk")
        }
    };
    let quoted = |path: &Path| serde_json::json!(path.to_string_lossy()).to_string();
    let manifest = include_str!("../../template/Cargo.toml.in")
        .replace("@NAME@", &name)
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
