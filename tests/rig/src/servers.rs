//! The processes of one control plane. They end when this is dropped, or when the test binary ends in any way.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::process::succeed;
use crate::{TIMEOUT, poll, repository, tool};

pub struct Servers {
    pub folder: PathBuf,
    /// Stops them once its stdin closes.
    supervisor: Child,
    /// The keys in etcd that `reset` keeps.
    baseline: BTreeSet<String>,
}

fn script() -> Command {
    Command::new(repository("tests/rig/control-plane.sh"))
}

impl Servers {
    pub fn start(max_backoff_seconds: u32) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder").keep();
        let mut supervisor = script();
        supervisor.arg("stop-at-eof").arg(&folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let servers = Self { supervisor: supervisor.spawn().expect("bash"), folder, baseline: BTreeSet::new() };
        let scheduler = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": servers.folder.join("kubeconfig"), "qps": 1000, "burst": 2000},
            "leaderElection": {"leaderElect": false},
            "podMaxBackoffSeconds": max_backoff_seconds,
        });
        let configuration = servers.folder.join("scheduler.json");
        std::fs::write(&configuration, scheduler.to_string()).expect("a scheduler configuration");
        let mut start = script();
        start.arg("start").arg(tool("kubernetes/bin")).arg(&servers.folder);
        // The stand-in kubelets renew no Leases.
        start
            .env("KCM_FLAGS", "--node-monitor-grace-period=24h --pvclaimbinder-sync-period=1s")
            .env("SCHEDULER_FLAGS", format!("--config={}", configuration.display()));
        succeed(&mut start, "");
        servers
    }

    pub fn restart_api_server(&self) {
        succeed(script().arg("restart-apiserver").arg(&self.folder), "");
    }

    /// Takes what the cluster holds now as what `reset` goes back to.
    pub fn mark_baseline(&mut self) {
        self.baseline = self.keys();
    }

    /// Deletes every object that was made since the baseline. Going to etcd skips finalizers and grace periods.
    pub fn reset(&self) {
        let mut clean_looks = 0;
        // The cluster's controllers make objects until they have heard of the deletions.
        let is_clean = || {
            let keys = self.keys();
            let new: Vec<&String> = keys.difference(&self.baseline).collect();
            self.delete(&new);
            clean_looks = if new.is_empty() { clean_looks + 1 } else { 0 };
            (clean_looks == 3).then_some(())
        };
        poll(TIMEOUT, is_clean).expect("an empty cluster");
    }

    /// One at a time: a range's deletions share a revision, and a watch that resumes from it loses the rest of them.
    fn delete(&self, keys: &[&String]) {
        let url = self.etcd_url();
        let request = |key: &&String| {
            let body = json!({"key": BASE64_STANDARD.encode(key)});
            format!("url = {url}/v3/kv/deleterange\ndata = {body}\nnoproxy = *\noutput = /dev/null\n")
        };
        if !keys.is_empty() {
            let requests: Vec<String> = keys.iter().map(request).collect();
            succeed(Command::new("curl").args(["--silent", "--show-error", "--config", "-"]), &requests.join("next\n"));
        }
    }

    fn etcd_url(&self) -> String {
        std::fs::read_to_string(self.folder.join("etcd.url")).expect("etcd's address").trim().into()
    }

    fn keys(&self) -> BTreeSet<String> {
        let mut etcdctl = Command::new(tool("kubernetes/bin/etcdctl"));
        etcdctl.env_clear().args(["--command-timeout=60s", "--endpoints", &self.etcd_url()]);
        let listed = succeed(etcdctl.args(["get", "/registry/", "--prefix", "--keys-only"]), "");
        listed.split_whitespace().filter(|key| !key.contains("/kube-system/apiserver-")).map(String::from).collect()
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        let _ = self.supervisor.wait();
    }
}
