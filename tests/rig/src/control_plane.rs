//! etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with Plimsoll's CRDs and ServiceAccount.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::{repository, tool};

/// Two control planes at once would starve each other on a small machine.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

const ENI_CONFIG_CRD: &str = r#"{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
  "metadata": {"name": "eniconfigs.crd.k8s.amazonaws.com"},
  "spec": {"group": "crd.k8s.amazonaws.com", "scope": "Cluster", "names": {"kind": "ENIConfig", "plural": "eniconfigs"},
    "versions": [{"name": "v1alpha1", "served": true, "storage": true,
      "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}"#;

pub struct ControlPlane {
    folder: tempfile::TempDir,
    _turn: MutexGuard<'static, ()>,
}

impl ControlPlane {
    /// A `hasty` scheduler retries a pod within a second, where the default backs off for up to ten.
    /// `PLIMSOLL_TEST_CRDS` names a folder of Karpenter's own CRDs, to use in place of ours.
    pub fn start(hasty: bool) -> Self {
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
        let plane = Self { folder: tempfile::tempdir().expect("a temporary folder"), _turn: turn };
        let scheduler = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": plane.path("kubeconfig"), "qps": 1000, "burst": 2000},
            "leaderElection": {"leaderElect": false},
            "podMaxBackoffSeconds": if hasty { 1 } else { 10 },
        });
        std::fs::write(plane.path("scheduler.json"), scheduler.to_string()).expect("a scheduler configuration");
        let mut script = Command::new(repository("tests/rig/control-plane.sh"));
        script.arg("start").arg(tool("kubernetes/bin")).arg(plane.folder.path());
        // The stand-in kubelets renew no Leases.
        script
            .env("KCM_FLAGS", "--node-monitor-grace-period=24h --pvclaimbinder-sync-period=1s")
            .env("SCHEDULER_FLAGS", format!("--config={}", plane.path("scheduler.json").display()));
        succeed(&mut script, "");

        if let Some(folder) = std::env::var_os("PLIMSOLL_TEST_CRDS") {
            plane.apply_file(folder.as_ref());
        }
        plane.install_chart(&[]);
        plane.kubectl(&["create", "--filename=-"], ENI_CONFIG_CRD);
        plane.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=120s"], "");
        plane
    }

    /// Installs or upgrades it, with no replica: the tests run the binary themselves.
    pub fn install_chart(&self, values: &[&str]) {
        let mut helm = Command::new(tool("kubernetes/bin/helm"));
        helm.env("KUBECONFIG", self.path("kubeconfig")).env("HOME", self.path("home"));
        helm.args(["upgrade", "--install", "--namespace=kube-system", "plimsoll"]).arg(repository("deploy/chart"));
        let values =
            [&["replicas=0", "image.repository=plimsoll", "settings.clusterName=rig"], values].concat().join(",");
        succeed(helm.args(["--set", &values]), "");
    }

    /// Kills it, and returns when another is ready on the same port.
    pub fn restart_api_server(&self) {
        succeed(
            Command::new(repository("tests/rig/control-plane.sh")).arg("restart-apiserver").arg(self.folder.path()),
            "",
        );
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A kubeconfig with only the rights of the chart's ServiceAccount.
    pub fn controller_kubeconfig(&self) -> PathBuf {
        let token = self.kubectl(&["create", "token", "plimsoll", "--namespace=kube-system", "--duration=4h"], "");
        let mut config: Value = serde_json::from_str(&self.kubectl(&["config", "view", "--raw", "--output=json"], ""))
            .expect("a kubeconfig");
        config["users"][0]["user"] = json!({"token": token.trim()});
        std::fs::write(self.path("controller.kubeconfig"), config.to_string()).expect("a kubeconfig");
        self.path("controller.kubeconfig")
    }

    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        let mut kubectl = Command::new(tool("kubernetes/bin/kubectl"));
        succeed(
            kubectl
                .arg("--kubeconfig")
                .arg(self.path("kubeconfig"))
                .arg("--cache-dir")
                .arg(self.path("kubectl"))
                .args(arguments),
            input,
        )
    }

    pub fn apply_file(&self, file: &Path) {
        self.kubectl(&["apply", "--server-side", "--force-conflicts", &format!("--filename={}", file.display())], "");
    }

    pub fn apply(&self, objects: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.kubectl(
            &["apply", "--server-side", "--force-conflicts", "--validate=false", "--filename=-"],
            &list.to_string(),
        );
    }

    /// `kubectl get` with these arguments, as JSON.
    pub fn get(&self, arguments: &str) -> Value {
        let arguments: Vec<&str> = ["get", "--output=json"].into_iter().chain(arguments.split(' ')).collect();
        serde_json::from_str(&self.kubectl(&arguments, "")).expect("JSON")
    }

    /// The messages of the events with this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        let events = self.get(&format!("events --all-namespaces --field-selector=reason={reason},source=plimsoll"));
        events["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|event| Some(event["message"].as_str()?.into()))
            .collect()
    }
}

impl Drop for ControlPlane {
    fn drop(&mut self) {
        let _ = Command::new(repository("tests/rig/control-plane.sh")).arg("stop").arg(self.folder.path()).status();
    }
}

fn succeed(command: &mut Command, input: &str) -> String {
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().expect("a child process");
    child.stdin.take().expect("its stdin").write_all(input.as_bytes()).expect("its input");
    let output = child.wait_with_output().expect("its output");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}
