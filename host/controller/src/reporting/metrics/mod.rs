//! Prometheus metrics. Dashboards depend on these names, so they are only ever added to.

mod cluster;
mod policies;
mod quantiles;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use plimsoll_cluster::objects::Meta;
use plimsoll_model::cloud::{InstanceProblem, InterruptionKind};
use plimsoll_model::{Phase, Plan, RemovalReason, Snapshot, names};
use plimsoll_planner::Ledger;
use plimsoll_planner::disrupt::Budgets;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::{Action, Outcome, Reply};
pub use cluster::Detail;
pub use policies::PolicyChange;
use quantiles::Quantiles;

/// What is counted only once an effect is done.
pub enum Count {
    /// `replaces` is why the node that it replaces goes.
    ClaimCreated {
        pool: String,
        replaces: Option<RemovalReason>,
    },
    NodeRegistered {
        claim: Box<Meta>,
    },
    ClaimDisrupted {
        reason: String,
        pool: String,
        capacity_type: String,
    },
    ClaimTerminated {
        claim: Box<Meta>,
        had_node: bool,
        took: Duration,
    },
}

impl Count {
    pub fn disrupted(reason: String, claim: &Meta) -> Self {
        let label = |key| claim.label(key).unwrap_or_default().to_owned();
        Self::ClaimDisrupted { reason, pool: label(names::NODE_POOL), capacity_type: label(names::CAPACITY_TYPE) }
    }
}

type By<M> = Family<Vec<(&'static str, String)>, M>;

pub struct Metrics {
    registry: Registry,
    pub(crate) unschedulable: Gauge,
    pub(crate) stranded: Counter,
    pub(crate) evicted: Counter,
    planning: Histogram,
    searching: Histogram,
    cluster: cluster::ClusterGauges,
    synced: Gauge,
    unsynced: Gauge<f64, AtomicU64>,
    pub(crate) pod_startups: Quantiles,
    node_terminations: Quantiles,
    claim_terminations: By<Histogram>,
    acknowledged: Counter,
    queueing: Histogram,
    unhealthy: By<Counter>,
    pub(crate) called_off: Counter,
    eligible: By<Gauge>,
    launch_failures: By<Counter>,
    termination_failures: Counter,
    cloud_calls: By<Histogram>,
    cloud_errors: By<Counter>,
    nodes_created: By<Counter>,
    nodes_terminated: By<Counter>,
    disrupted: By<Counter>,
    decisions: By<Counter>,
    interruptions: By<Counter>,
    allowed_disruptions: By<Gauge>,
    created: By<Counter>,
    terminated: By<Counter>,
    pub(crate) policies: policies::PolicyCounters,
    audit_faults: Counter,
    free: By<Gauge>,
    in_flight: By<Gauge>,
    promised: By<Gauge>,
    zone_nodes: By<Gauge>,
    prediction_error: By<Gauge<f64, AtomicU64>>,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn snake_case(name: &str) -> String {
    let part = |(index, letter): (usize, char)| {
        (index > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_lowercase())
    };
    name.char_indices().flat_map(part).collect()
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::default();
        let planning = Histogram::new(exponential_buckets(0.001, 2.0, 15));
        registry.register(
            "karpenter_scheduler_scheduling_duration_seconds",
            "Time to make and audit one plan",
            planning.clone(),
        );
        let searching = Histogram::new(exponential_buckets(0.001, 2.0, 15));
        registry.register(
            "karpenter_voluntary_disruption_decision_evaluation_duration_seconds",
            "Time to search for nodes to remove",
            searching.clone(),
        );
        let cloud_calls =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(0.01, 2.0, 14))) as fn() -> Histogram);
        registry.register("karpenter_cloudprovider_duration_seconds", "Time in calls to AWS", cloud_calls.clone());
        let build: By<Gauge> = add(&mut registry, "karpenter_build_info", "The version of Plimsoll");
        build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").into())]).set(1);
        let claim_terminations =
            Family::new_with_constructor((|| Histogram::new(exponential_buckets(1.0, 2.0, 12))) as fn() -> Histogram);
        registry.register(
            "karpenter_nodeclaims_termination_duration_seconds",
            "From a NodeClaim's deletion to its end",
            claim_terminations.clone(),
        );
        let queueing = Histogram::new(exponential_buckets(0.1, 2.0, 13));
        registry.register(
            "karpenter_interruption_message_queue_duration_seconds",
            "From an event until its message is read",
            queueing.clone(),
        );
        let cluster = cluster::ClusterGauges::default();
        registry.register_collector(Box::new(cluster.clone()));
        let all = &mut registry;
        Self {
            cluster,
            claim_terminations,
            queueing,
            unhealthy: add(
                all,
                "karpenter_interruption_instance_status_unhealthy",
                "Instances that are replaced for a status check or a scheduled event",
            ),
            synced: add(all, "karpenter_cluster_state_synced", "Whether the whole cluster has been seen"),
            unsynced: add(all, "karpenter_cluster_state_unsynced_time_seconds", "For how long it hasn't"),
            pod_startups: add(all, "karpenter_pods_startup_duration_seconds", "From a pod's creation until it runs"),
            node_terminations: add(
                all,
                "karpenter_nodes_termination_duration_seconds",
                "From a node's deletion to its end",
            ),
            acknowledged: add(
                all,
                "karpenter_interruption_deleted_messages",
                "Messages deleted from the interruption queue",
            ),
            called_off: add(all, "karpenter_voluntary_disruption_queue_failures", "Removals that were called off"),
            eligible: add(
                all,
                "karpenter_voluntary_disruption_eligible_nodes",
                "Nodes that the last search could choose from",
            ),
            launch_failures: add(
                all,
                "karpenter_cloudprovider_instance_launch_failures",
                "Errors of fleets that launched nothing",
            ),
            termination_failures: add(
                all,
                "karpenter_cloudprovider_instance_termination_failures",
                "Instances that EC2 refused to terminate",
            ),
            cloud_calls,
            cloud_errors: add(all, "karpenter_cloudprovider_errors", "Calls to AWS that failed"),
            nodes_created: add(all, "karpenter_nodes_created", "Nodes that registered"),
            nodes_terminated: add(all, "karpenter_nodes_terminated", "Nodes that were terminated"),
            searching,
            evicted: add(all, "plimsoll_drained_pods_evicted", "Pods evicted by drains"),
            disrupted: add(all, "karpenter_nodeclaims_disrupted", "NodeClaims that Plimsoll deleted"),
            decisions: add(all, "karpenter_voluntary_disruption_decisions", "Nodes that were chosen for removal"),
            interruptions: add(all, "karpenter_interruption_received_messages", "Messages from the interruption queue"),
            allowed_disruptions: add(
                all,
                "karpenter_nodepools_allowed_disruptions",
                "Nodes that the budgets let go at once",
            ),
            unschedulable: add(
                all,
                "karpenter_scheduler_unschedulable_pods_count",
                "Pods that the last plan found no node for",
            ),
            created: add(all, "karpenter_nodeclaims_created", "NodeClaims created"),
            terminated: add(all, "karpenter_nodeclaims_terminated", "NodeClaims terminated"),
            stranded: add(all, "plimsoll_stranded_pods_evicted", "Pods evicted because they could not get an address"),
            policies: policies::PolicyCounters::new(all),
            audit_faults: add(all, "plimsoll_audit_faults", "Decisions that the audit struck from a plan"),
            free: add(all, "plimsoll_subnet_free_addresses", "Addresses that a launch may take"),
            in_flight: add(
                all,
                "plimsoll_subnet_in_flight_addresses",
                "Addresses held for launches that EC2 doesn't count yet",
            ),
            promised: add(all, "plimsoll_subnet_promised_addresses", "Addresses that running nodes could still take"),
            zone_nodes: add(all, "plimsoll_zone_nodes", "Nodes of a pool in a zone"),
            prediction_error: add(
                all,
                "plimsoll_prediction_error_ratio",
                "Predicted allocatable over the last real node's, less one",
            ),
            planning,
            registry,
        }
    }
}

impl Metrics {
    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }

    pub(crate) fn effect_ended(&self, action: Action, outcome: &Outcome, took: Duration) {
        match outcome {
            Outcome::Done(Reply::Fleet(fleet)) if fleet.instance.is_none() => {
                for error in &fleet.errors {
                    self.launch_failures.get_or_create(&vec![("reason", error.code.clone())]).inc();
                }
            }
            Outcome::Done(Reply::Terminated(answers)) => {
                self.termination_failures.inc_by(answers.iter().filter(|answer| answer.is_err()).count() as u64);
            }
            Outcome::Done(_) if action == Action::Acknowledge => {
                self.acknowledged.inc();
            }
            _ => {}
        }
        let methods: &[&str] = match action {
            Action::Provision => return self.planning.observe(took.as_secs_f64()),
            Action::Search => return self.searching.observe(took.as_secs_f64()),
            Action::ReadCatalog => &["GetInstanceTypes"],
            Action::ReadSubnets => &["GetSubnets"],
            Action::ResolveClass => &["GetImages", "GetSecurityGroups"],
            Action::DeleteProfiles => &["DeleteInstanceProfiles"],
            Action::Launch => &["Create"],
            Action::ReadInstances => &["List"],
            Action::ReadRemaining => &["Get"],
            Action::ReadHealth => &["GetInstanceStatus"],
            Action::ReadZonalShifts => &["GetZonalShifts"],
            Action::ValidateClass => &["DryRun"],
            Action::Terminate => &["Delete"],
            Action::CollectTemplates => &["CollectLaunchTemplates"],
            _ => return,
        };
        let failed = match outcome {
            Outcome::Done(Reply::Terminated(answers)) => answers.iter().any(Result::is_err),
            outcome => !outcome.is_done(),
        };
        for method in methods {
            self.called_cloud(method, took, failed);
        }
    }

    pub(crate) fn count(&self, count: Count) {
        let of_claim = |claim: &Meta, labels: &[(&'static str, &str)]| {
            let labels = [("nodepool", names::NODE_POOL)].iter().chain(labels);
            labels.map(|(name, key)| (*name, claim.label(key).unwrap_or_default().to_owned())).collect::<Vec<_>>()
        };
        let (zone, capacity_type) = (("zone", names::ZONE), ("capacity_type", names::CAPACITY_TYPE));
        match count {
            Count::ClaimCreated { pool, replaces } => {
                let reason = replaces.map_or("provisioned".into(), |reason| snake_case(&format!("{reason:?}")));
                self.created.get_or_create(&vec![("nodepool", pool), ("reason", reason)]).inc()
            }
            Count::NodeRegistered { claim } => self.nodes_created.get_or_create(&of_claim(&claim, &[zone])).inc(),
            Count::ClaimDisrupted { reason, pool, capacity_type } => {
                let labels =
                    vec![("reason", snake_case(&reason)), ("nodepool", pool), ("capacity_type", capacity_type)];
                self.disrupted.get_or_create(&labels).inc()
            }
            Count::ClaimTerminated { claim, had_node, took } => {
                if had_node {
                    self.node_terminations.observe(took);
                }
                self.claim_terminations.get_or_create(&of_claim(&claim, &[])).observe(took.as_secs_f64());
                self.nodes_terminated.get_or_create(&of_claim(&claim, &[zone])).inc_by(had_node.into());
                self.terminated.get_or_create(&of_claim(&claim, &[capacity_type, zone])).inc()
            }
        };
    }

    /// `nodes` is how many go together.
    pub(crate) fn decided(&self, reason: RemovalReason, replaced: bool, nodes: usize) {
        let decision = if replaced { "replace" } else { "delete" };
        let consolidation = match reason {
            RemovalReason::Empty => "empty",
            RemovalReason::Underutilized if nodes > 1 => "multi",
            RemovalReason::Underutilized => "single",
            _ => "",
        };
        let reason = snake_case(&format!("{reason:?}"));
        self.decisions
            .get_or_create(&vec![
                ("decision", decision.into()),
                ("reason", reason),
                ("consolidation_type", consolidation.into()),
            ])
            .inc();
    }

    /// The counts are for `RemovalReason::VOLUNTARY`.
    pub(crate) fn reviewed(&self, eligible: [usize; 3]) {
        for (reason, nodes) in RemovalReason::VOLUNTARY.into_iter().zip(eligible) {
            self.eligible.get_or_create(&vec![("reason", snake_case(&format!("{reason:?}")))]).set(nodes as i64);
        }
    }

    /// `None` once the whole cluster has been seen.
    pub(crate) fn set_unsynced(&self, time: Option<Duration>) {
        self.synced.set(time.is_none().into());
        self.unsynced.set(time.unwrap_or_default().as_secs_f64());
    }

    pub(crate) fn found_unhealthy(&self, problem: &InstanceProblem) {
        let category = if *problem == InstanceProblem::Scheduled { "scheduled_event" } else { "status_check" };
        self.unhealthy.get_or_create(&vec![("category", category.into())]).inc();
    }

    pub(crate) fn interrupted(&self, kind: InterruptionKind, waited: Option<Duration>) {
        if let Some(waited) = waited {
            self.queueing.observe(waited.as_secs_f64());
        }
        let kind = match kind {
            InterruptionKind::SpotWarning => "spot_interrupted",
            InterruptionKind::ReservationWarning => "capacity_reservation_interrupted",
            InterruptionKind::Rebalance => "rebalance_recommendation",
            InterruptionKind::ScheduledChange => "scheduled_change",
            InterruptionKind::Stopped => "instance_stopped",
            InterruptionKind::Terminated => "instance_terminated",
            InterruptionKind::Other => "no_op",
        };
        self.interruptions.get_or_create(&vec![("message_type", kind.into())]).inc();
    }

    pub(crate) fn audited(&self, plan: &Plan) {
        self.audit_faults.inc_by(plan.audit_faults.len() as u64);
    }

    pub fn is_synced(&self) -> bool {
        self.synced.get() == 1
    }

    fn called_cloud(&self, method: &str, took: Duration, failed: bool) {
        let labels = vec![("method", method.into())];
        self.cloud_calls.get_or_create(&labels).observe(took.as_secs_f64());
        self.cloud_errors.get_or_create(&labels).inc_by(failed.into());
    }

    pub(crate) fn predicted(&self, pool: &str, instance_type: &str, resource: &str, predicted: i64, reported: i64) {
        if reported > 0 {
            let labels =
                vec![("nodepool", pool.into()), ("instance_type", instance_type.into()), ("resource", resource.into())];
            self.prediction_error.get_or_create(&labels).set(predicted as f64 / reported as f64 - 1.0);
        }
    }

    pub(crate) fn describe(&self, snapshot: &Arc<Snapshot>, detail: Detail) {
        for gauges in [&self.free, &self.in_flight, &self.promised, &self.zone_nodes, &self.allowed_disruptions] {
            gauges.clear();
        }
        self.cluster.describe(snapshot.clone(), detail);
        let budgets = Budgets::new(snapshot);
        for (index, pool) in snapshot.pools.iter().enumerate() {
            for reason in RemovalReason::VOLUNTARY {
                let labels = vec![("nodepool", pool.name.clone()), ("reason", format!("{reason:?}"))];
                self.allowed_disruptions.get_or_create(&labels).set(budgets.most(index, reason).into());
            }
        }
        for account in Ledger::new(&snapshot.region, &snapshot.cni, &snapshot.nodes).accounts() {
            let subnet = account.subnet;
            let for_pods = snapshot.cni.eni_configs.values().any(|id| *id == subnet.id)
                || account.in_flight + account.promised > 0;
            if for_pods || snapshot.pools.iter().any(|pool| pool.class.selects(subnet)) {
                let labels = vec![("subnet", subnet.id.clone()), ("zone", subnet.zone.clone())];
                for (gauge, addresses) in [
                    (&self.free, account.free),
                    (&self.in_flight, account.in_flight),
                    (&self.promised, account.promised),
                ] {
                    gauge.get_or_create(&labels).set(addresses.into());
                }
            }
        }
        let mut nodes: BTreeMap<(&str, &str), i64> = BTreeMap::new();
        for node in snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving) {
            if let Some(place) = node.pool().zip(node.label(names::ZONE)) {
                *nodes.entry(place).or_default() += 1;
            }
        }
        for ((pool, zone), count) in nodes {
            self.zone_nodes.get_or_create(&vec![("nodepool", pool.into()), ("zone", zone.into())]).set(count);
        }
    }
}
