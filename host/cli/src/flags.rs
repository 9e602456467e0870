//! The settings that every command which plans shares. Their names are Karpenter's, where it has them.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{ArgAction, ValueEnum};
use plimsoll_cluster::objects::read_default_spread;
use plimsoll_controller::{MetricDetail, Placement, Timers};
use plimsoll_model::{DefaultSpread, Features, ResourceList, parse_duration};
use plimsoll_sandbox::{PolicySet, Runtime, Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Planning")]
pub struct Planning {
    /// Where pods get their addresses
    #[arg(long, env = "POD_NETWORK", value_enum, default_value_t = PodNetwork::Vpc)]
    pod_network: PodNetwork,

    /// A flat share of memory lost to the hypervisor, as a fraction (0.075), in place of the memory model
    #[arg(long, env = "VM_MEMORY_OVERHEAD_PERCENT", value_name = "FRACTION", value_parser = fraction)]
    vm_memory_overhead_percent: Option<f64>,

    /// ENIs that carry no pod addresses
    #[arg(long, env = "RESERVED_ENIS", value_name = "COUNT")]
    reserved_enis: Option<u32>,

    /// Whether to launch nodes for pods' preferred affinity and ScheduleAnyway spread
    #[arg(long, env = "PREFERENCE_POLICY", value_enum, ignore_case = true, default_value_t = PreferencePolicy::Respect)]
    preference_policy: PreferencePolicy,

    /// Karpenter's gates, such as SpotToSpotConsolidation=true,NodeRepair=true
    #[arg(long, env = "FEATURE_GATES", value_name = "NAME=BOOL,...", value_parser = gates, default_value = "", hide_default_value = true)]
    feature_gates: Gates,

    /// The gates of Karpenter's AWS provider. NodeClassCEL=true allows expressions in a class's kubelet
    #[arg(long, env = "AWS_FEATURE_GATES", value_name = "NAME=BOOL,...", value_parser = gates, default_value = "", hide_default_value = true)]
    aws_feature_gates: Gates,

    /// Whether a launch that can't meet its pool's minValues is refused, or goes ahead with the types that there are
    #[arg(long, env = "MIN_VALUES_POLICY", value_enum, ignore_case = true, default_value_t = MinValuesPolicy::Strict)]
    min_values_policy: MinValuesPolicy,

    /// With false, plan for pods' ResourceClaims. That needs the right to watch resource.k8s.io
    #[arg(long, env = "IGNORE_DRA_REQUESTS", value_name = "BOOL", action = ArgAction::Set, value_parser = true_unless_set, default_value = "true")]
    ignore_dra_requests: bool,

    /// The scheduler's podTopologySpread.defaultConstraints, as YAML. That needs the right to watch Services and workloads
    #[arg(long, env = "SCHEDULER_CONFIG", value_name = "YAML", value_parser = default_spread, default_value = "", hide_default_value = true)]
    scheduler_config: Arc<[DefaultSpread]>,

    /// Replace expired nodes as drifted ones are: within the budgets, and only once their replacements are ready
    #[arg(long, env = "EXPIRY_OBEYS_BUDGETS")]
    expiry_obeys_budgets: bool,

    /// Where a full subnet has no room for a drifted node's replacement, remove the node first
    #[arg(long, env = "TERMINATE_FIRST")]
    terminate_first: bool,

    /// Start the successor of a Deployment's only replica before that replica goes. Needs `patch` on Deployments
    #[arg(long, env = "SURGE")]
    surge: bool,

    /// Limits on the nodes of all NodePools together, such as cpu=1000,memory=4000Gi,nodes=50
    #[arg(long, env = "CLUSTER_LIMITS", value_name = "NAME=AMOUNT,...", value_parser = limits, default_value = "", hide_default_value = true)]
    pub cluster_limits: ResourceList,

    /// Where compiled policy modules are kept [default: ~/.cache/plimsoll]
    #[arg(long, env = "PLIMSOLL_CACHE_DIR", value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct Gates {
    spot_to_spot: bool,
    node_repair: bool,
    features: Features,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "PascalCase")]
enum MinValuesPolicy {
    Strict,
    BestEffort,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PodNetwork {
    /// From the VPC, as the aws-node DaemonSet's settings say
    Vpc,
    /// From a network of their own, so that a node takes one address
    Overlay,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum PreferencePolicy {
    Respect,
    Ignore,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Controller")]
pub struct Behaviour {
    /// A batch of pending pods closes after this long with no new one
    #[arg(long, env = "BATCH_IDLE_DURATION", value_name = "DURATION", value_parser = parse_duration, default_value = "1s")]
    batch_idle_duration: Duration,

    /// A batch closes after this long at the latest
    #[arg(long, env = "BATCH_MAX_DURATION", value_name = "DURATION", value_parser = parse_duration, default_value = "10s")]
    batch_max_duration: Duration,

    /// How often subnets and their ENIs are read
    #[arg(long, env = "SUBNET_REFRESH_INTERVAL", value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    subnet_refresh_interval: Duration,

    /// How often images and security groups are resolved
    #[arg(long, env = "AMI_REFRESH_INTERVAL", value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    ami_refresh_interval: Duration,

    /// Keep other pods off a new node until its own are bound. Needs `patch` on pods
    #[arg(long, env = "EXACT_PLACEMENT")]
    exact_placement: bool,

    /// Neither taint nodes that are out of addresses nor evict pods that have none
    #[arg(long, env = "DISABLE_ADDRESS_GUARD")]
    disable_address_guard: bool,

    /// Don't steer new pods away from emptying nodes with PreferNoSchedule taints
    #[arg(long, env = "DISABLE_EMPTYING_TAINTS")]
    disable_emptying_taints: bool,

    /// How long a bound pod may go without an address before the guard moves it
    #[arg(long, env = "STRANDED_POD_TIMEOUT", value_name = "DURATION", value_parser = parse_duration, default_value = "1m")]
    stranded_pod_timeout: Duration,

    /// How long a launched node has to join the cluster and become Ready
    #[arg(long, env = "REGISTRATION_TIMEOUT", value_name = "DURATION", value_parser = parse_duration, default_value = "15m")]
    registration_timeout: Duration,

    /// Drain a spot node when EC2 recommends a rebalance, and not only when it gives notice
    #[arg(long, env = "DRAIN_ON_REBALANCE")]
    drain_on_rebalance: bool,

    /// Neither launch nor terminate in a zone that Application Recovery Controller has shifted the cluster away from
    #[arg(long, env = "ENABLE_ZONAL_SHIFT")]
    enable_zonal_shift: bool,

    /// How often leaked instances are looked for. A launch template goes after five of these without use
    #[arg(long, env = "GARBAGE_COLLECTION_INTERVAL", value_name = "DURATION", value_parser = parse_duration, default_value = "2m")]
    garbage_collection_interval: Duration,

    /// Launches a second, after a burst of ten times as many. EC2 allows an account 5 unless AWS has raised that
    #[arg(long, env = "LAUNCHES_PER_SECOND", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=1000), default_value_t = 5)]
    launches_per_second: u32,

    /// Leave out the metrics that have a series for each pod
    #[arg(long, env = "DISABLE_POD_METRICS")]
    disable_pod_metrics: bool,

    /// Leave out the metrics that have a series for each instance type or offering
    #[arg(long, env = "DISABLE_OFFERING_METRICS")]
    disable_offering_metrics: bool,

    /// Other times for the controller's own timers, such as disruption=30s,upkeep=10s
    #[arg(long, env = "TIMERS", value_name = "NAME=DURATION,...", value_parser = timers, default_value = "", hide_default_value = true)]
    timers: Timers,
}

impl Behaviour {
    pub fn settings(&self, planning: &Planning) -> plimsoll_controller::Settings {
        plimsoll_controller::Settings {
            overlay: planning.overlay(),
            features: planning.features(),
            metric_detail: MetricDetail { pods: !self.disable_pod_metrics, offerings: !self.disable_offering_metrics },
            planner: planning.options(),
            batch_idle: self.batch_idle_duration,
            batch_max: self.batch_max_duration,
            subnet_refresh: self.subnet_refresh_interval,
            image_refresh: self.ami_refresh_interval,
            placement: if self.exact_placement { Placement::Exact } else { Placement::Nominate },
            address_guard: !self.disable_address_guard,
            emptying_taints: !self.disable_emptying_taints,
            stranded_after: self.stranded_pod_timeout,
            registration_timeout: self.registration_timeout,
            collect_interval: self.garbage_collection_interval,
            launches_per_second: self.launches_per_second,
            timers: self.timers.clone(),
            limits: planning.cluster_limits.clone(),
            node_repair: planning.feature_gates.node_repair,
            zonal_shift: self.enable_zonal_shift,
            drain_on_rebalance: self.drain_on_rebalance,
            ..plimsoll_controller::Settings::default()
        }
    }
}

fn pairs(text: &str) -> impl Iterator<Item = Result<(&str, &str), String>> {
    let listed = text.split(',').map(str::trim).filter(|pair| !pair.is_empty());
    listed.map(|pair| {
        pair.split_once('=')
            .map(|(name, value)| (name.trim(), value.trim()))
            .ok_or_else(|| format!("\"{pair}\" lacks an ="))
    })
}

fn gates(text: &str) -> Result<Gates, String> {
    let mut gates = Gates::default();
    for pair in pairs(text) {
        let (name, value) = pair?;
        let on: bool = value.to_lowercase().parse().map_err(|_| format!("{name} must be true or false"))?;
        match name {
            "SpotToSpotConsolidation" => gates.spot_to_spot = on,
            "NodeRepair" => gates.node_repair = on,
            "ReservedCapacity" => gates.features.reserved_capacity = on,
            "StaticCapacity" => gates.features.static_capacity = on,
            "NodeOverlay" => gates.features.node_overlay = on,
            "CapacityBuffer" => gates.features.capacity_buffer = on,
            "NodeClassCEL" => gates.features.class_expressions = on,
            // Karpenter's chart always passes gates for what Plimsoll lacks, so these can't be errors.
            _ if on => crate::output::note("notice", format_args!("the feature gate {name} has no effect")),
            _ => {}
        }
    }
    Ok(gates)
}

fn timers(text: &str) -> Result<Timers, String> {
    const RANGE: std::ops::RangeInclusive<Duration> = Duration::from_millis(100)..=Duration::from_secs(3600);
    let mut timers = Timers::default();
    let names = timers.by_name().map(|(name, _)| name).join(", ");
    for pair in pairs(text) {
        let (name, value) = pair?;
        let found = timers.by_name().into_iter().find(|(known, _)| *known == name);
        let (_, timer) = found.ok_or_else(|| format!("there is no timer {name}; there are {names}"))?;
        *timer = parse_duration(value)?;
        if !RANGE.contains(timer) {
            return Err(format!("{name} must be from 100ms to 1h"));
        }
    }
    Ok(timers)
}

fn limits(text: &str) -> Result<ResourceList, String> {
    let limit = |(name, amount): (&str, &str)| {
        Ok((name.into(), ResourceList::parse_limit(name, amount).map_err(|error| format!("{name}: {error}"))?))
    };
    pairs(text).map(|pair| limit(pair?)).collect::<Result<_, String>>().map(ResourceList)
}

fn true_unless_set(text: &str) -> Result<bool, std::str::ParseBoolError> {
    if text.is_empty() { Ok(true) } else { text.to_lowercase().parse() }
}

fn default_spread(text: &str) -> Result<Arc<[DefaultSpread]>, String> {
    read_default_spread(text).map(Into::into)
}

fn fraction(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|share| (0.0..1.0).contains(share))
        .ok_or_else(|| "write a fraction below 1, such as 0.075 for 7.5%".into())
}

impl Planning {
    pub fn overlay(&self) -> bool {
        self.pod_network == PodNetwork::Overlay
    }

    pub fn features(&self) -> Features {
        let gates = self.feature_gates.features.clone();
        Features {
            class_expressions: gates.class_expressions || self.aws_feature_gates.features.class_expressions,
            relaxes_min_values: self.min_values_policy == MinValuesPolicy::BestEffort,
            devices: !self.ignore_dra_requests,
            default_spread: self.scheduler_config.clone(),
            ..gates
        }
    }

    pub fn options(&self) -> plimsoll_planner::Options {
        plimsoll_planner::Options {
            ignore_preferences: self.preference_policy == PreferencePolicy::Ignore,
            spot_to_spot: self.feature_gates.spot_to_spot,
            expiry_obeys_budgets: self.expiry_obeys_budgets,
            terminate_first: self.terminate_first,
            surge: self.surge,
            ..Default::default()
        }
    }

    /// The compiler and the built-in policies.
    pub fn sandbox(&self) -> anyhow::Result<(Runtime, PolicySet)> {
        let user_cache = || {
            std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")))
        };
        let cache = self.cache_dir.clone().or_else(|| Some(user_cache()?.join("plimsoll")));
        let runtime = Runtime::new(cache.and_then(|folder| std::path::absolute(folder).ok()).as_deref())?;
        let mut defaults = Settings::new();
        defaults.extend(
            self.vm_memory_overhead_percent.map(|share| ("memoryOverheadPercent".into(), (share * 100.0).into())),
        );
        defaults.extend(self.reserved_enis.map(|count| ("reservedENIs".into(), count.into())));
        let policies = PolicySet::new(&runtime, defaults)?;
        Ok((runtime, policies))
    }
}
