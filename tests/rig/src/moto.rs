//! moto: an EC2 that we didn't write.

use std::process::Command;

use crate::process::{Process, http};
use crate::tool;

pub struct Moto {
    pub endpoint: String,
    _server: Process,
    _folder: tempfile::TempDir,
}

impl Moto {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let mut command = Command::new(tool("venv/bin/moto_server"));
        let server = Process::spawn(
            command.args(["-H", "127.0.0.1", "-p", "0"]).env("PYTHONUNBUFFERED", "1"),
            &folder.path().join("moto.log"),
        );
        Self { endpoint: format!("http://{}", server.address()), _server: server, _folder: folder }
    }

    /// Calls EC2 with `Action=...&Name=value`, and returns the text of each element of the reply with this name.
    pub fn ec2(&self, form: &str, element: &str) -> Vec<String> {
        self.call("ec2", &format!("Version=2016-11-15&{form}"), element)
    }

    /// For a service that takes JSON, by its path or by its `X-Amz-Target`.
    pub fn post(&self, service: &str, path: &str, target: Option<&str>, body: &serde_json::Value) -> serde_json::Value {
        let format = if target.is_some() { "x-amz-json-1.1" } else { "json" };
        let headers =
            [format!("Content-Type: application/{format}"), format!("X-Amz-Target: {}", target.unwrap_or_default())];
        serde_json::from_str(&http(&format!("{}{path}", self.endpoint), Some((service, &body.to_string())), &headers))
            .expect("JSON")
    }

    /// The same for any service that takes forms.
    pub fn call(&self, service: &str, form: &str, element: &str) -> Vec<String> {
        let reply = http(&self.endpoint, Some((service, form)), &[]);
        reply
            .split(&format!("<{element}>"))
            .skip(1)
            .filter_map(|rest| Some(rest.split_once('<')?.0.to_owned()))
            .collect()
    }
}
