//! etcd, kube-apiserver, kube-scheduler and kube-controller-manager, with Plimsoll's CRDs and ServiceAccount.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};

use crate::process::{attempt, succeed};
use crate::servers::Servers;
use crate::turns::Turn;
use crate::{repository, tool};

/// Shared control planes that no test is using.
static IDLE: Mutex<Vec<Servers>> = Mutex::new(Vec::new());

fn idle() -> MutexGuard<'static, Vec<Servers>> {
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

const ENI_CONFIG_CRD: &str = r#"{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
  "metadata": {"name": "eniconfigs.crd.k8s.amazonaws.com"},
  "spec": {"group": "crd.k8s.amazonaws.com", "scope": "Cluster", "names": {"kind": "ENIConfig", "plural": "eniconfigs"},
    "versions": [{"name": "v1alpha1", "served": true, "storage": true,
      "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}"#;

pub struct ControlPlane {
    servers: Option<Servers>,
    is_shared: bool,
    /// This test's own logs and files.
    scratch: tempfile::TempDir,
    _turn: Turn,
}

impl ControlPlane {
    /// One that is emptied after the test and handed to the next. The test may add objects, but must not change the
    /// chart or the CRDs.
    pub fn shared() -> Self {
        let turn = Turn::wait();
        let reused = idle().pop();
        let is_new = reused.is_none();
        let mut plane = Self::of(reused.unwrap_or_else(|| Servers::start(10)), turn);
        if is_new {
            plane.install();
            plane.servers.iter_mut().for_each(Servers::mark_baseline);
        }
        plane.is_shared = true;
        plane
    }

    /// One for this test alone, with no chart and no CRDs.
    pub fn bare() -> Self {
        let turn = Turn::wait();
        Self::of(Servers::start(10), turn)
    }

    /// One for this test alone, whose scheduler retries a pod within a second. The default backs off for up to ten.
    pub fn hasty() -> Self {
        let turn = Turn::wait();
        let plane = Self::of(Servers::start(1), turn);
        plane.install();
        plane
    }

    /// One for this test alone, with the CRDs and the rights that NodeOverlays and CapacityBuffers need.
    pub fn with_gated_kinds() -> Self {
        let plane = Self::bare();
        plane.apply_file(
            &std::env::var_os("PLIMSOLL_TEST_CRDS").map_or_else(|| repository("deploy/crds"), PathBuf::from),
        );
        plane.install_chart("deploy/chart", &["settings.featureGates.capacityBuffer=true"]);
        plane.await_crds();
        plane
    }

    fn of(servers: Servers, turn: Turn) -> Self {
        let scratch = tempfile::tempdir().expect("a temporary folder");
        Self { servers: Some(servers), is_shared: false, scratch, _turn: turn }
    }

    fn servers(&self) -> &Servers {
        self.servers.as_ref().expect("they are taken only on drop")
    }

    /// `PLIMSOLL_TEST_CRDS` names a folder of Karpenter's own CRDs, to use in place of ours.
    pub fn install(&self) {
        if let Some(folder) = std::env::var_os("PLIMSOLL_TEST_CRDS") {
            self.apply_file(folder.as_ref());
        }
        self.install_chart("deploy/chart", &[]);
        self.kubectl(&["create", "--filename=-"], ENI_CONFIG_CRD);
        self.await_crds();
    }

    pub fn await_crds(&self) {
        self.kubectl(&["wait", "--for=condition=Established", "crd", "--all", "--timeout=120s"], "");
    }

    /// Installs or upgrades it, with no replica: the tests run the binary themselves.
    pub fn install_chart(&self, chart: &str, values: &[&str]) {
        let values =
            [&["replicas=0", "image.repository=plimsoll", "settings.clusterName=rig"], values].concat().join(",");
        self.helm(&["upgrade", "--install", "plimsoll", &repository(chart).to_string_lossy(), "--set", &values])
            .unwrap_or_else(|error| panic!("{error}"));
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<String, String> {
        assert!(!self.is_shared, "later tests would get the changed chart");
        let mut helm = Command::new(tool("kubernetes/bin/helm"));
        helm.env("KUBECONFIG", self.kubeconfig()).env("HOME", self.path("home"));
        attempt(helm.arg("--namespace=kube-system").args(arguments), "")
    }

    /// Kills it, and returns when another is ready on the same port.
    pub fn restart_api_server(&self) {
        self.servers().restart_api_server();
    }

    /// In a folder that ends with the test.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.servers().folder.join("kubeconfig")
    }

    /// A kubeconfig with only the rights of a ServiceAccount.
    pub(crate) fn kubeconfig_of(&self, account: &str) -> PathBuf {
        let path = self.servers().folder.join(format!("{account}.kubeconfig"));
        if !path.exists() {
            let token = self.kubectl(&["create", "token", account, "--namespace=kube-system", "--duration=24h"], "");
            let admin = self.kubectl(&["config", "view", "--raw", "--output=json"], "");
            let mut config: Value = serde_json::from_str(&admin).expect("a kubeconfig");
            config["users"][0]["user"] = json!({"token": token.trim()});
            std::fs::write(&path, config.to_string()).expect("a kubeconfig");
        }
        path
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        succeed(self.kubectl_command().args(arguments), input)
    }

    /// For a command that may be refused.
    pub fn try_kubectl(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        attempt(self.kubectl_command().args(arguments), input)
    }

    fn kubectl_command(&self) -> Command {
        let mut kubectl = Command::new(tool("kubernetes/bin/kubectl"));
        let cache = self.servers().folder.join("kubectl");
        kubectl.arg("--kubeconfig").arg(self.kubeconfig()).arg("--cache-dir").arg(cache);
        kubectl
    }

    /// A merge patch of `KIND/NAME`, which further arguments may follow.
    pub fn patch(&self, object: &str, patch: Value) {
        let patch = patch.to_string();
        self.kubectl(
            &["patch", "--type=merge", "-p", &patch].into_iter().chain(object.split(' ')).collect::<Vec<_>>(),
            "",
        );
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
        if let Some(servers) = self.servers.take().filter(|_| self.is_shared && !std::thread::panicking()) {
            servers.reset();
            idle().push(servers);
        }
    }
}
