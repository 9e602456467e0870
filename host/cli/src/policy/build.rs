//! `plimsoll policy build`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use plimsoll_cluster::manifest::{self, InputError};
use plimsoll_controller::modules;
use plimsoll_sandbox::Settings;
use serde_json::{Value, json};

use super::check;
use crate::output;

/// Client-side apply copies the object into an annotation, and those may take this much in all.
const ANNOTATION_BYTES: usize = 256 << 10;
const CONFIG_MAP_BYTES: usize = 1 << 20;
const MODULE_LABEL: &str = "plimsoll.sh/module";

#[derive(clap::Args)]
pub struct Args {
    /// The policy's crate
    #[arg(default_value = ".")]
    folder: PathBuf,

    /// The NodePolicy's settings, as YAML or JSON [default: those of the last build, or none]
    #[arg(long, value_parser = check::settings)]
    settings: Option<Settings>,

    /// The ConfigMap's namespace, which the controller must be able to watch
    #[arg(long, default_value = "kube-system")]
    namespace: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let module = compile(&args.folder)?;
    let name = module.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-");
    let manifest = args.folder.join(format!("dist/{name}.yaml"));
    let settings = args.settings.clone().or_else(|| last_settings(&manifest));
    let (bytes, policy) = check::load(&module, &settings.clone().unwrap_or_default())?;
    let packed = modules::for_config_map(&bytes);
    ensure!(
        packed.len() / 4 * 3 < CONFIG_MAP_BYTES,
        "gzipped, the module is more than the 1 MiB that a ConfigMap holds"
    );

    let key = format!("{name}.wasm.gz");
    let source = json!({"configMap": {"namespace": args.namespace, "name": name, "key": key}});
    let mut spec = json!({"module": source});
    if let Some(settings) = settings {
        spec["settings"] = settings.into();
    }
    let objects = [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": args.namespace, "name": name, "labels": {MODULE_LABEL: name}}, "binaryData": {key: packed}}),
        json!({"apiVersion": "plimsoll.sh/v1alpha1", "kind": "NodePolicy", "metadata": {"name": name}, "spec": spec}),
    ];
    let documents = objects.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
    output::write_file(&manifest, documents.join("---\n"))?;
    output::write_file(&manifest.with_extension("wasm"), bytes)?;
    let apply = if documents[0].len() + 1024 < ANNOTATION_BYTES { "apply" } else { "apply --server-side" };
    Ok(output::print(&format!(
        "{}Apply it with: kubectl {apply} -f {path}\n\
         To upgrade the module and leave a live NodePolicy alone, add: --selector {MODULE_LABEL}\n",
        check::describe(&policy),
        path = manifest.display()
    ))?)
}

/// `kubectl apply` removes a field that it set before and is no longer given, so a rebuild must not drop them.
fn last_settings(manifest: &Path) -> Option<Settings> {
    let documents = manifest::read(&[manifest.into()]).ok()?;
    let policy = documents.iter().find(|document| document.kind == "NodePolicy")?.value();
    policy["spec"]["settings"].as_object().filter(|settings| !settings.is_empty()).cloned()
}

/// Returns the module's path.
fn compile(folder: &Path) -> anyhow::Result<PathBuf> {
    if !folder.join("Cargo.toml").is_file() {
        return Err(InputError(format!(
            "{} has no Cargo.toml; make a policy with `plimsoll policy new`",
            folder.display()
        ))
        .into());
    }
    let mut cargo = Command::new("cargo");
    cargo.args([
        "build",
        "--release",
        "--target",
        "wasm32-unknown-unknown",
        "--message-format",
        "json-render-diagnostics",
    ]);
    let built = cargo.current_dir(folder).stderr(Stdio::inherit()).output().context("can't run cargo")?;
    ensure!(
        built.status.success(),
        "cargo failed; if it lacks the target, run `rustup target add wasm32-unknown-unknown`"
    );
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter::<Value>().map_while(Result::ok);
    let files = messages.flat_map(|message| message["filenames"].as_array().cloned().unwrap_or_default());
    let module =
        files.filter_map(|file| file.as_str().filter(|file| file.ends_with(".wasm")).map(PathBuf::from)).last();
    module.ok_or_else(|| {
        InputError("cargo made no module; Cargo.toml needs `crate-type = [\"cdylib\"]` under [lib]".into()).into()
    })
}
