//! How the controller is set up.

use std::time::Duration;

use plimsoll_model::{Features, ResourceList};
use plimsoll_userdata::ClusterAccess;

use crate::{MetricDetail, Timers};

#[derive(Clone, Debug)]
pub struct Settings {
    pub cluster: ClusterAccess,
    /// Where the controller keeps ConfigMaps of its own.
    pub namespace: String,
    /// Pods take no VPC addresses.
    pub overlay: bool,
    pub features: Features,
    pub planner: plimsoll_planner::Options,
    /// A batch of pending pods closes after this long with no new one, or at the latest after `batch_max`.
    pub batch_idle: Duration,
    pub batch_max: Duration,
    pub subnet_refresh: Duration,
    pub image_refresh: Duration,
    pub placement: Placement,
    pub address_guard: bool,
    pub emptying_taints: bool,
    /// How long a bound pod may go without an address before the guard moves it.
    pub stranded_after: Duration,
    pub registration_timeout: Duration,
    pub collect_interval: Duration,
    pub timers: Timers,
    /// On the nodes of all pools together.
    pub limits: ResourceList,
    /// The fingerprints of keys. With any, a module must be built in or signed by one of them.
    pub signing_keys: Vec<String>,
    pub metric_detail: MetricDetail,
    pub node_repair: bool,
    pub zonal_shift: bool,
    pub drain_on_rebalance: bool,
    /// Only logs what it would do.
    pub dry_run: bool,
    /// With EC2's dry-run calls.
    pub validates_classes: bool,
    /// Calls to CreateFleet, after a burst of ten seconds' worth.
    pub launches_per_second: u32,
    /// For claims' names, client tokens and jitter.
    pub seed: u64,
}

/// How pods are steered to the nodes that were planned for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    /// Sets each pod's nominated node, which the scheduler tries first and keeps room on.
    #[default]
    Nominate,
    /// Also keeps other pods off a new node for a few seconds, with a taint that only its own pods are made to tolerate.
    Exact,
}

impl Settings {
    /// In flight at once. It keeps up the pace while each takes no more than sixteen seconds.
    pub(crate) fn max_launches_of_pool(&self) -> usize {
        16 * self.launches_per_second as usize
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            cluster: ClusterAccess::default(),
            namespace: "kube-system".into(),
            overlay: false,
            features: Features::default(),
            planner: plimsoll_planner::Options::default(),
            batch_idle: Duration::from_secs(1),
            batch_max: Duration::from_secs(10),
            subnet_refresh: Duration::from_secs(60),
            image_refresh: Duration::from_secs(60),
            placement: Placement::Nominate,
            address_guard: true,
            emptying_taints: true,
            stranded_after: Duration::from_secs(60),
            registration_timeout: Duration::from_secs(15 * 60),
            collect_interval: Duration::from_secs(120),
            timers: Timers::default(),
            limits: ResourceList::default(),
            signing_keys: Vec::new(),
            metric_detail: MetricDetail::default(),
            node_repair: false,
            zonal_shift: false,
            drain_on_rebalance: false,
            dry_run: false,
            validates_classes: true,
            launches_per_second: 5,
            seed: 0,
        }
    }
}
