use std::path::Path;
use std::process::Command;

use plimsoll_rig::repository;

use crate::plimsoll;

/// A block of this language in the guide, counting from 0.
fn block(language: &str, number: usize) -> String {
    let guide = std::fs::read_to_string(repository("docs/writing-policies.md")).unwrap();
    guide.split(&format!("```{language}\n")).nth(number + 1).unwrap().split_once("```").unwrap().0.into()
}

/// Its output, with runs of spaces as one. The workspace's build has fetched every crate that a policy needs.
fn shell(folder: &Path, script: &str) -> String {
    let programs = Path::new(env!("CARGO_BIN_EXE_plimsoll")).parent().unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-e", "-c", script])
        .current_dir(folder)
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    bash.env("CARGO_NET_OFFLINE", "true").env("CARGO_TARGET_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/authoring"));
    let output = bash.env("PLIMSOLL_CACHE_DIR", folder.join("compiled")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().split(' ').filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_guide_leads_from_nothing_to_a_changed_plan() {
    let folder = tempfile::tempdir().unwrap();
    let output = shell(folder.path(), &block("sh", 0));
    for line in [
        "test result: ok. 1 passed",
        "hooks: subnet-rank",
        "addresses of subnet-empty 60 0 *",
        "addresses of subnet-half 0 60 *",
    ] {
        assert!(output.contains(line), "{line} is not in: {output}");
    }

    let policy = folder.path().join("fullest-first");
    std::fs::write(policy.join("src/lib.rs"), block("rust", 0)).unwrap();
    let output = shell(&policy, &block("sh", 1));
    for line in ["hooks: launch-gate", "pods waiting 0 1 *", "holds its node back: the pool has its 2 nodes"] {
        assert!(output.contains(line), "{line} is not in: {output}");
    }
    let manifest = shell(&policy, "plimsoll policy build --name node-cap --mode Shadow; cat dist/node-cap.yaml");
    assert!(["mode: Shadow", "onFailure: Block", "nodes: 2"].iter().all(|field| manifest.contains(field)));
    let module = String::from_utf8_lossy(&std::fs::read(policy.join("dist/node-cap.wasm")).unwrap()).into_owned();
    for local in [folder.path(), &std::env::home_dir().unwrap(), Path::new("/registry/src")] {
        assert!(!module.contains(&format!("{}/", local.display())), "the module names {}", local.display());
    }

    std::fs::write(policy.join("src/lib.rs"), block("rust", 1)).unwrap();
    let output = shell(
        &policy,
        "plimsoll policy build; plimsoll explain type m5.large -f cluster.yaml -f dist --policies fullest-first",
    );
    assert!(output.contains("less systemReserved - 500Mi"), "{output}");

    let manifest = shell(&policy, "cat dist/fullest-first.yaml");
    assert!(manifest.contains("kind: NodePolicy") && !manifest.contains("settings"), "applying it would wipe them");
    let rebuilt =
        shell(&policy, "plimsoll policy build --settings 'reservedENIs: 1'; plimsoll policy build; cat dist/*.yaml");
    assert!(rebuilt.contains("settings:\n reservedENIs: 1"), "a bare build has dropped the last one's settings");
}

#[test]
fn the_tools_say_what_is_wrong() {
    plimsoll(&["policy", "new", "My Policy"], "").assert_refused(&["lowercase letters"]);
    plimsoll(&["policy", "new", "docs"], "").assert_refused(&["docs already exists"]);
    plimsoll(&["policy", "build", "docs"], "").assert_refused(&["has no Cargo.toml"]);
    plimsoll(&["policy", "check", "examples/modules/naive.wasm", "--settings", "skew: 1"], "")
        .assert_refused(&["unknown field `skew`"]);
}

/// The fixture was built with the first release's SDK, and is never rebuilt.
#[test]
fn a_module_from_the_first_sdk_still_loads() {
    let outcome = plimsoll(&["policy", "check", "tests/fixtures/sdk-0.1.0.wasm.gz"], "");
    assert!(
        outcome.stdout.starts_with("hooks:  overhead, ip-headroom, zone-spread, subnet-rank\n"),
        "{}",
        outcome.stderr
    );
}
