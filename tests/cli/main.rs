//! The offline commands, through the binary.

mod authoring;
mod bad_input;
mod cases;
mod convert;
mod default_spread;
mod deploy;
mod devices;
mod disruption;
mod fields;
mod gates;
mod hooks;
mod library;
mod moves;
mod omissions;
mod packing;
mod policy_inputs;
mod released;
mod report;
mod sandbox;
mod simulate;
mod vetoes;

use std::io::Write;
use std::process::{Command, Stdio};

use plimsoll_rig::repository;
use serde_json::{Value, json};

const CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/compiled");

struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        assert!(!self.stderr.contains("audit:"), "{}", self.stderr);
        let output: Value = serde_json::from_str(&self.stdout).expect("JSON");
        assert!(output.get("brokenPromises").is_none_or(|broken| *broken == json!([])), "{}", self.stderr);
        output
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        assert_eq!(self.code, Some(2), "{}", self.stderr);
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} are not all in: {}", self.stderr);
    }
}

/// Runs in the repository's root.
fn plimsoll(arguments: &[&str], stdin: impl AsRef<[u8]>) -> Outcome {
    let mut command = Command::new(env!("CARGO_BIN_EXE_plimsoll"));
    command.args(arguments).current_dir(repository("")).env("PLIMSOLL_CACHE_DIR", CACHE);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn offline(command: &str, objects: &[Value], flags: &[&str]) -> Outcome {
    plimsoll(&[&[command, "-f", "-", "-o", "json"], flags].concat(), json!(objects).to_string())
}

#[track_caller]
fn plan(objects: &[Value]) -> Value {
    offline("plan", objects, &[]).json()
}

/// Runs one of the checkers that share no code with the binary. It is given the binary and these paths.
#[track_caller]
fn check_with(script: &str, paths: &[&str]) -> Result<(), String> {
    let mut python = Command::new(plimsoll_rig::tool("venv/bin/python"));
    python.args(["-B", script, env!("CARGO_BIN_EXE_plimsoll")]).args(paths).current_dir(repository(""));
    let output = python.env("PLIMSOLL_CACHE_DIR", CACHE).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if output.status.success() { Ok(()) } else { Err(said) }
}

/// One field of each entry in a list, as text, sorted.
fn each(list: &Value, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let mut values: Vec<String> = list.as_array().expect("a list").iter().map(|entry| text(&entry[field])).collect();
    values.sort();
    values
}

/// The time and message of each event with this reason.
fn events<'a>(report: &'a Value, reason: &str) -> Vec<(u64, &'a str)> {
    let matching = report["events"].as_array().unwrap().iter().filter(|event| event["reason"] == reason);
    matching.map(|event| (event["seconds"].as_u64().unwrap(), event["message"].as_str().unwrap())).collect()
}
