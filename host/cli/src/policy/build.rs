//! `plimsoll policy build`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use plimsoll_cluster::manifest::{self, InputError};
use plimsoll_controller::modules;
use plimsoll_sandbox::Settings;
use serde_json::{Map, Value, json};

use super::check;
use crate::output;

/// Client-side apply copies the object into an annotation, and those may take this much in all.
const ANNOTATION_BYTES: usize = 256 << 10;
const CONFIG_MAP_BYTES: usize = 1 << 20;
const TARGET: &str = "wasm32-unknown-unknown";
const MODULE_LABEL: &str = "plimsoll.sh/module";

#[derive(clap::Args)]
pub struct Args {
    /// The policy's crate
    #[arg(default_value = ".")]
    folder: PathBuf,

    /// The NodePolicy's settings, as YAML or JSON [default: those of the last build, or none]
    #[arg(long, value_parser = check::settings)]
    settings: Option<Settings>,

    /// The name of the NodePolicy and its ConfigMap [default: the crate's]
    #[arg(long, value_parser = super::new::plain_name)]
    name: Option<String>,

    /// A shadow's answers are compared, and never acted on [default: that of the last build, or Enforce]
    #[arg(long, value_parser = ["Enforce", "Shadow"])]
    mode: Option<String>,

    /// What the pool does when the policy fails [default: that of the last build, or Fallback]
    #[arg(long, value_parser = ["Fallback", "Block"])]
    on_failure: Option<String>,

    /// The ConfigMap's namespace, which the controller must be able to watch
    #[arg(long, default_value = "kube-system")]
    namespace: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let module = compile(&args.folder)?;
    let name =
        args.name.clone().unwrap_or_else(|| module.file_stem().unwrap_or_default().to_string_lossy().replace('_', "-"));
    let manifest = args.folder.join(format!("dist/{name}.yaml"));
    let mut spec = last_spec(&manifest).unwrap_or_default();
    for (field, given) in
        [("settings", json!(args.settings)), ("mode", json!(args.mode)), ("onFailure", json!(args.on_failure))]
    {
        spec.extend((!given.is_null()).then(|| (field.into(), given)));
    }
    let (bytes, policy) =
        check::load(&module, &spec.get("settings").and_then(Value::as_object).cloned().unwrap_or_default())?;
    let packed = modules::for_config_map(&bytes);
    ensure!(
        packed.len() / 4 * 3 < CONFIG_MAP_BYTES,
        "gzipped, the module is more than the 1 MiB that a ConfigMap holds"
    );

    let key = format!("{name}.wasm.gz");
    let source = json!({"configMap": {"namespace": args.namespace, "name": name, "key": key}});
    spec.insert("module".into(), source);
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
fn last_spec(manifest: &Path) -> Option<Map<String, Value>> {
    let documents = manifest::read(&[manifest.into()]).ok()?;
    let policy = documents.iter().find(|document| document.kind == "NodePolicy")?.value();
    policy["spec"].as_object().cloned()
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
    cargo.args(["build", "--release", "--target", TARGET, "--message-format", "json-render-diagnostics"]);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", compiler_flags(folder)?.join("\x1f"));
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

/// Panic messages carry source paths, so each crate's folder is replaced by its name.
fn compiler_flags(folder: &Path) -> anyhow::Result<Vec<String>> {
    let ask = |program: &str, args: &[&str]| {
        let answer = Command::new(program).args(args).current_dir(folder).stderr(Stdio::inherit()).output();
        let answer = answer.with_context(|| format!("can't run {program}"))?;
        ensure!(answer.status.success(), "{program} failed");
        Ok(String::from_utf8_lossy(&answer.stdout).trim().to_owned())
    };
    let metadata: Value =
        serde_json::from_str(&ask("cargo", &["metadata", "--format-version", "1", "--filter-platform", TARGET])?)?;
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let mut folders = vec![
        (ask("rustc", &["--print", "sysroot"])?, "rust".into()),
        (text(&metadata["target_directory"]), "target".into()),
    ];
    for package in metadata["packages"].as_array().into_iter().flatten() {
        folders.push((text(&package["manifest_path"]).trim_end_matches("/Cargo.toml").into(), text(&package["name"])));
    }
    // The last that matches counts, and that should be the longest.
    folders.sort();
    let own = std::env::var("RUSTFLAGS").unwrap_or_default();
    let remapped = folders.iter().map(|(folder, name)| format!("--remap-path-prefix={folder}={name}"));
    Ok(own.split_whitespace().map(String::from).chain(remapped).collect())
}
