//! A control plane, an EC2 and kubelets, wired together, with the `plimsoll run` binary beside them.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use futures::StreamExt;
use kube::api::DeleteParams;
use kube::config::{KubeConfigOptions, Kubeconfig};
use plimsoll_cluster::api::{ApiError, Cluster, Request, split_key};
use plimsoll_cluster::live::{self, LiveCluster};
use plimsoll_cluster::objects::{Object, Pod};
use plimsoll_cluster::offline::Input;
use plimsoll_cluster::write::Target;
use plimsoll_cluster::{Change, Index, Kind, View};
use plimsoll_model::{Catalog, Region, names};
use plimsoll_simulator::ec2::Ec2;
use plimsoll_simulator::kubelets::{Kubelets, Write};
use plimsoll_simulator::scenario::Scenario;
use serde_json::Value;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::process::{Process, http};
use crate::{ControlPlane, TIMEOUT, aws, manifests, poll};

const SERVICE_CIDR: &str = "10.96.0.0/16";
const BOOT_TIME: Duration = Duration::from_secs(2);
/// These nodes start in seconds, so the controller needn't wait as it would for real ones.
const TIMERS: &str = "disruption=1s,settle=3s,reschedule=4s,drain=500ms,upkeep=500ms,replan=2s,stranded=2s,pull=1s";

pub struct State {
    /// The cluster, as an administrator's watch sees it.
    pub index: Index,
    pub region: Region,
    pub ec2: Ec2,
    pub account: aws::Account,
    pub kubelets: Kubelets,
}

impl State {
    pub fn view(&self) -> View<'_> {
        View { index: &self.index, now: SystemTime::now().into(), region: &self.region, overlay: false, live: None }
    }

    /// The pods of ordinary workloads that aren't on their way out.
    pub fn pods(&self) -> impl Iterator<Item = &Object<Pod>> {
        self.index.pods.values().filter(|pod| pod.shape.is_movable() && pod.meta.deleted.is_none())
    }

    pub fn running(&self) -> usize {
        self.pods().filter(|pod| pod.running).count()
    }

    /// For each running instance of a pool.
    pub fn subnets_of(&self, pool: &str) -> Vec<&str> {
        let own =
            self.ec2.running().filter(|machine| machine.tags.get(names::NODE_POOL).is_some_and(|name| name == pool));
        own.map(|machine| self.ec2.subnets[machine.subnet].subnet.id.as_str()).collect()
    }
}

#[derive(Clone)]
pub(crate) struct SharedState(Arc<Mutex<State>>);

impl SharedState {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The fields are dropped in order, so the control plane outlives its clients.
pub struct Rig {
    controller: Option<Process>,
    pub client: kube::Client,
    pub cluster: Arc<LiveCluster>,
    pub runtime: tokio::runtime::Runtime,
    state: SharedState,
    /// Where the controller finds EC2.
    pub endpoint: String,
    /// More for the controller's environment.
    pub variables: Vec<(&'static str, String)>,
    pub plane: ControlPlane,
}

impl Rig {
    /// The Region and the Scenario's image describe EC2. Every other object is created in the cluster.
    pub fn start(objects: &[Value]) -> Self {
        Self::on(ControlPlane::shared(), objects)
    }

    pub fn on(plane: ControlPlane, objects: &[Value]) -> Self {
        let input = manifests::load(objects);
        let region = Region { catalog: Arc::new(types_in_use(&input)), ..input.region.clone() };
        let state = SharedState(Arc::new(Mutex::new(State {
            index: Index::default(),
            account: aws::Account::default(),
            ec2: Ec2::new(&region, SystemTime::now().into()),
            kubelets: Kubelets::new(BOOT_TIME, Scenario::find(&input).expect("a valid scenario").image),
            region,
        })));
        state.lock().kubelets.serve_dns_in(SERVICE_CIDR);
        let runtime = tokio::runtime::Runtime::new().expect("a runtime");
        let (client, cluster, endpoint) = runtime.block_on(async {
            let kubeconfig = Kubeconfig::read_from(plane.kubeconfig()).expect("a kubeconfig");
            let config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
                .await
                .expect("a kubeconfig");
            let client = kube::Client::try_from(config).expect("a client");
            let (sender, changes) = tokio::sync::mpsc::unbounded_channel();
            let cluster =
                Arc::new(LiveCluster::watch(client.clone(), Kind::watched(false, &Default::default()), sender));
            tokio::spawn(play_kubelets(state.clone(), client.clone(), cluster.clone(), changes));
            (client, cluster, aws::serve(state.clone()).await)
        });
        let in_cluster = objects.iter().filter(|object| object["kind"] != "Region" && object["kind"] != "Scenario");
        plane.apply(&in_cluster.cloned().collect::<Vec<_>>());
        Self { controller: None, client, cluster, runtime, state, endpoint, variables: Vec::new(), plane }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// For benchmarks. The tests' short ones make a controller look at the cluster up to ten times as often.
    pub fn use_default_timers(&mut self) {
        // Naming one at its default leaves the rest at theirs.
        self.variables.push(("TIMERS", "drain=2s".into()));
    }

    /// The binary, with the controller's access to the cluster and to EC2.
    pub fn command(&self, binary: impl AsRef<Path>) -> Command {
        self.command_as(binary, "plimsoll")
    }

    /// The same, with the rights of another ServiceAccount.
    pub fn command_as(&self, binary: impl AsRef<Path>, account: &str) -> Command {
        let mut command = Command::new(binary.as_ref());
        command
            .env_clear()
            .env("KUBECONFIG", self.plane.kubeconfig_of(account))
            .env("HOME", self.plane.path("home"))
            .env("PLIMSOLL_CACHE_DIR", crate::tool("").join("compiled"))
            .envs([
                ("AWS_ENDPOINT_URL", self.endpoint.as_str()),
                ("AWS_REGION", "us-east-1"),
                ("AWS_ACCESS_KEY_ID", "testing"),
                ("AWS_SECRET_ACCESS_KEY", "testing"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("ISOLATED_VPC", "true"),
                ("TIMERS", TIMERS),
                ("CLUSTER_NAME", "rig"),
                ("CLUSTER_ENDPOINT", "https://cluster.invalid"),
                ("CLUSTER_CA_BUNDLE", "Y2E="),
                ("CLUSTER_CIDR", SERVICE_CIDR),
            ])
            .envs(self.variables.clone());
        command
    }

    /// Kills the controller if there is one, and starts another.
    pub fn run_controller(&mut self, binary: impl AsRef<Path>, flags: &[&str]) {
        self.stop_controller();
        self.controller = Some(self.spawn_controller(binary, flags, "controller.log"));
    }

    pub fn spawn_controller(&self, binary: impl AsRef<Path>, flags: &[&str], log: &str) -> Process {
        Process::spawn(self.controller_command(binary).args(flags), &self.plane.path(log))
    }

    pub fn controller_command(&self, binary: impl AsRef<Path>) -> Command {
        let mut command = self.command(binary);
        command.args(["run", "--bind-address=127.0.0.1", "--metrics-port=0", "--health-probe-port=0"]);
        command
    }

    /// Kills it, and frees any Lease that it held, so that the next needn't wait that out.
    pub fn stop_controller(&mut self) {
        if self.controller.take().is_some_and(|controller| controller.log().contains("now the leader")) {
            self.plane.kubectl(&["delete", "lease", "karpenter-leader-election", "--namespace=kube-system"], "");
        }
    }

    pub fn controller(&self) -> &Process {
        self.controller.as_ref().expect("a running controller")
    }

    pub fn metrics(&self) -> String {
        http(&format!("http://{}/metrics", self.controller().address()), None, &[])
    }

    pub fn scale(&self, deployment: &str, replicas: usize) {
        self.plane.kubectl(&["scale", "deployment", deployment, &format!("--replicas={replicas}")], "");
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&State) -> bool) {
        if poll(TIMEOUT, || holds(&self.state()).then_some(())).is_none() {
            let state = self.state();
            let denied = &state.account.denied;
            let stuck = state
                .pods()
                .filter(|pod| !pod.running)
                .map(|pod| format!("{} on {:?}: {:?}", pod.meta.name, pod.node, pod.unschedulable));
            panic!(
                "gave up waiting until {what}; denied: {denied:?}; not running: {}",
                plimsoll_model::some_of(stuck, 8, "\n")
            );
        }
    }

    #[track_caller]
    pub fn wait_for_running(&self, pods: usize) {
        self.wait_until(&format!("{pods} pods run"), |state| state.running() == pods && state.pods().count() == pods);
    }

    /// The messages of the events with this reason, once there are any.
    #[track_caller]
    pub fn wait_for_events(&self, reason: &str) -> Vec<String> {
        poll(TIMEOUT, || Some(self.plane.events(reason)).filter(|events| !events.is_empty()))
            .unwrap_or_else(|| panic!("no {reason} event came"))
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        let aws::Account { denied, expects_denials, .. } = &self.state().account;
        assert!(denied.is_empty() || *expects_denials || std::thread::panicking(), "the IAM policy denied {denied:?}");
    }
}

/// An unoptimised SDK takes long to read all of a region's types, so only the families that the pools name are served.
fn types_in_use(input: &Input) -> Catalog {
    let requirements = input.index.pools.values().flat_map(|pool| &pool.node.requirements);
    let named = requirements
        .filter(|requirement| requirement.key == names::INSTANCE_TYPE || requirement.key.ends_with("/instance-family"));
    let family = |name: &str| name.split('.').next().unwrap_or_default().to_owned();
    let families: BTreeSet<String> =
        named.flat_map(|requirement| &requirement.values).map(|name| family(name)).collect();
    let types = input
        .region
        .catalog
        .types()
        .iter()
        .filter(|kind| families.is_empty() || families.contains(&family(kind.name())));
    Catalog::new(input.region.catalog.region(), types.cloned().collect())
}

async fn play_kubelets(
    state: SharedState,
    client: kube::Client,
    cluster: Arc<LiveCluster>,
    mut changes: UnboundedReceiver<Change>,
) {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let writes = {
            let state = &mut *state.lock();
            for change in std::iter::from_fn(|| changes.try_recv().ok()) {
                state.index.apply(change);
            }
            let view = state.view();
            let (now, cni) = (view.now, view.cni(&mut Vec::new()));
            if state.index.is_synced(false) {
                state.kubelets.step(&state.index, &mut state.ec2, &cni, now)
            } else {
                Vec::new()
            }
        };
        let attempt = async |write| match write {
            Write::CreateNode(node) => cluster.send(Request::Create(Kind::Node, node)).await.map(drop),
            Write::Patch(kind, key, patch) => cluster.send(Request::Patch(kind, key, patch)).await.map(drop),
            Write::DeleteNode { name, uid } => {
                let target = Target { kind: Kind::Node, key: name, uid };
                cluster.send(Request::Delete { target, version: None }).await.map(drop)
            }
            Write::RemovePod(key) => {
                let (namespace, name) = split_key(&key);
                let _ = live::api::<kube::api::DynamicObject>(&client, Kind::Pod, namespace)
                    .delete(name, &DeleteParams::default().grace_period(0))
                    .await;
                Ok(())
            }
        };
        // Each write is asked for only once, so it has to outlast a restart of the API server.
        let perform = async |write: Write| {
            for tries_left in (0..60).rev() {
                match attempt(write.clone()).await {
                    Err(ApiError::Rejected(error)) => return eprintln!("a stand-in kubelet was refused: {error}"),
                    Err(ApiError::Failed(error)) if tries_left == 0 => eprintln!("a stand-in kubelet failed: {error}"),
                    Err(ApiError::Failed(_) | ApiError::NotNow(_)) => tokio::time::sleep(Duration::from_secs(1)).await,
                    _ => return,
                }
            }
        };
        futures::stream::iter(writes).for_each_concurrent(8, perform).await;
    }
}
