//! The processes of one control plane. They end when this is dropped, or when the test binary ends in any way.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::process::succeed;
use crate::{PATIENCE, poll, repository, tool};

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
            let prefixes: BTreeSet<&str> = keys.difference(&self.baseline).map(|key| self.widest_prefix(key)).collect();
            for prefix in &prefixes {
                let whole_folder = prefix.ends_with('/').then_some("--prefix");
                self.etcdctl(["del", prefix].into_iter().chain(whole_folder));
            }
            clean_looks = if prefixes.is_empty() { clean_looks + 1 } else { 0 };
            (clean_looks == 3).then_some(())
        };
        poll(PATIENCE, is_clean).expect("an empty cluster");
    }

    /// The widest folder around a key that holds nothing of the baseline, or else the key.
    fn widest_prefix<'a>(&self, key: &'a str) -> &'a str {
        let mut folders = key.match_indices('/').map(|(slash, _)| &key[..=slash]);
        folders.find(|folder| !self.baseline.iter().any(|kept| kept.starts_with(folder))).unwrap_or(key)
    }

    fn keys(&self) -> BTreeSet<String> {
        let listed = self.etcdctl(["get", "/registry/", "--prefix", "--keys-only"]);
        listed.split_whitespace().filter(|key| !key.contains("/kube-system/apiserver-")).map(String::from).collect()
    }

    fn etcdctl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> String {
        let url = std::fs::read_to_string(self.folder.join("etcd.url")).expect("etcd's address");
        let mut etcdctl = Command::new(tool("kubernetes/bin/etcdctl"));
        succeed(etcdctl.env_clear().args(["--command-timeout=60s", "--endpoints", url.trim()]).args(arguments), "")
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        // Waiting closes its stdin.
        let _ = self.supervisor.wait();
    }
}
