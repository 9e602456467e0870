//! The annotations, PodDisruptionBudgets and policies that keep a node.

use std::sync::Arc;

use plimsoll_model::policy::{Departure, DriftedByZone, Hook, Policies, Veto};
use plimsoll_model::{
    DisruptionState, NodePool, Operator, Phase, Pod, PodBudget, PodShape, Protection, RemovalReason, Snapshot,
    format_duration, names,
};
use rustc_hash::FxHashMap;

use super::drift;

/// A budget's namespace, and a label that it requires if there is one.
type Scope<'a> = (&'a str, Option<(&'a str, &'a str)>);

pub struct Blockers<'a> {
    snapshot: &'a Snapshot,
    /// By node: its pods that aren't on their way out, as indices into the snapshot's.
    pub residents: Vec<Vec<usize>>,
    budgets: FxHashMap<Scope<'a>, Vec<&'a PodBudget>>,
    covering: FxHashMap<*const PodShape, Vec<&'a PodBudget>>,
    /// By pool.
    drifted: FxHashMap<String, DriftedByZone<'a>>,
}

impl<'a> Blockers<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let by_name: FxHashMap<&str, usize> = snapshot.nodes.iter().map(|node| &*node.name).zip(0..).collect();
        let mut residents = vec![Vec::new(); snapshot.nodes.len()];
        for (index, pod) in snapshot.pods.iter().enumerate().filter(|(_, pod)| !pod.is_ending()) {
            if let Some(&node) = pod.node.as_deref().and_then(|node| by_name.get(node)) {
                residents[node].push(index);
            }
        }
        let mut budgets: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for budget in &snapshot.pod_budgets {
            let required =
                budget.selector.0.iter().find(|each| each.operator == Operator::In && each.values.len() == 1);
            let label = required.and_then(|each| Some((each.key.as_str(), each.values.first()?.as_str())));
            budgets.entry((budget.namespace.as_str(), label)).or_default().push(budget);
        }
        Self { snapshot, residents, budgets, covering: FxHashMap::default(), drifted: FxHashMap::default() }
    }

    /// The pods that need another node if this one goes.
    pub fn movable(&self, node: usize) -> Vec<usize> {
        self.residents[node].iter().copied().filter(|&pod| self.snapshot.pods[pod].shape.is_movable()).collect()
    }

    pub fn of(
        &mut self,
        node: usize,
        state: &DisruptionState,
        pool: &NodePool,
        reason: RemovalReason,
    ) -> Option<String> {
        if let doubt @ Some(_) = state.doubt() {
            return doubt;
        }
        if pool.disruption.paused {
            return Some(format!("NodePool {} has {}", pool.name, names::PAUSE_DISRUPTION));
        }
        if state.protected {
            return Some(format!("it has {}", names::DO_NOT_DISRUPT));
        }
        // A deadline is the pool's word that pods can delay a replacement but not prevent it.
        if state.has_deadline && !reason.is_consolidation() {
            return None;
        }
        let pods = &self.snapshot.pods;
        (0..self.residents[node].len()).find_map(|place| self.of_pod(&pods[self.residents[node][place]]))
    }

    fn of_pod(&mut self, pod: &'a Pod) -> Option<String> {
        let shape = &*pod.shape;
        if shape.protection.holds(pod.started, self.snapshot.now) {
            let lasting = match shape.protection {
                Protection::For(span) => format!(" for its first {}", format_duration(span)),
                _ => String::new(),
            };
            return Some(format!("pod {} has {}{lasting}", pod.name, names::DO_NOT_DISRUPT));
        }
        if self.budgets.is_empty() || !pod.running || pod.surges {
            return None;
        }
        let covering = self.covering.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| {
            let labels = shape.labels.iter().map(|(key, value)| Some((key.as_str(), value.as_str()))).chain([None]);
            let near = labels.filter_map(|label| self.budgets.get(&(shape.namespace.as_str(), label))).flatten();
            near.copied().filter(|budget| budget.selector.matches(&shape.labels) && shape.is_drained()).collect()
        });
        match covering[..] {
            [] => None,
            [budget] => (budget.allowed == 0 && (pod.ready || !budget.lets_unready_go)).then(|| {
                format!(
                    "PodDisruptionBudget {}/{} allows no eviction of pod {}",
                    budget.namespace, budget.name, pod.name
                )
            }),
            [first, second, ..] => Some(format!(
                "pod {} has two PodDisruptionBudgets, {} and {}, so Kubernetes won't evict it",
                pod.name, first.name, second.name
            )),
        }
    }

    /// For each of some nodes of one pool, why a policy keeps it.
    pub fn vetoes(
        &mut self,
        pool: &NodePool,
        nodes: &[(usize, RemovalReason)],
        policies: &mut dyn Policies,
    ) -> Vec<Option<String>> {
        if nodes.is_empty() || !policies.is_named(pool, Hook::DisruptionVeto) {
            return vec![None; nodes.len()];
        }
        let snapshot = self.snapshot;
        self.drifted.entry(pool.name.clone()).or_insert_with(|| drifted_by_zone(snapshot, pool, policies));
        let departure = |&(node, reason): &(usize, RemovalReason)| {
            let mut workloads: Vec<(&PodShape, u32)> = Vec::new();
            for shape in self.movable(node).into_iter().map(|pod| &*self.snapshot.pods[pod].shape) {
                match workloads.iter_mut().find(|(known, _)| std::ptr::eq(*known, shape)) {
                    Some((_, pods)) => *pods += 1,
                    None => workloads.push((shape, 1)),
                }
            }
            let node = &snapshot.nodes[node];
            Departure {
                node,
                reason,
                drift: drift(snapshot, node, pool, policies).map(|drift| drift.reason),
                workloads,
            }
        };
        let departures: Vec<_> = nodes.iter().map(departure).collect();
        match policies.veto(pool, &departures, &self.drifted[&pool.name]) {
            Ok(vetoes) => {
                let describe = |Veto { policy, why }| format!("policy {policy} vetoes its removal: {why}");
                vetoes.into_iter().map(|veto| veto.map(describe)).collect()
            }
            Err(blocked) => {
                vec![Some(format!("policy {} blocks disruption: it {}", blocked.policy, blocked.error)); nodes.len()]
            }
        }
    }
}

fn drifted_by_zone<'a>(snapshot: &'a Snapshot, pool: &NodePool, policies: &dyn Policies) -> DriftedByZone<'a> {
    let mut zones = DriftedByZone::new();
    let own = snapshot.nodes.iter().filter(|node| node.pool() == Some(&pool.name));
    for node in own.filter(|node| drift(snapshot, node, pool, policies).is_some()) {
        let zone = zones.entry(node.label(names::ZONE).unwrap_or_default()).or_default();
        zone.nodes += 1;
        zone.leaving += u32::from(node.phase == Phase::Leaving);
    }
    zones
}
