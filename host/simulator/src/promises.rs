//! Checks the controller's promises against what really is, with none of its code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object, Pod};
use plimsoll_model::{Time, names};

use crate::ec2::{Ec2, Machine};
use crate::eviction;
use crate::store::Store;

/// Several of the controller's collections, any of which may fail.
const LONGEST_LEAK: Duration = Duration::from_secs(900);

#[derive(Default)]
pub struct Promises {
    pub broken: BTreeSet<String>,
    cluster: String,
    /// By instance: since when it has had no claim.
    unclaimed: BTreeMap<String, Time>,
    /// Claims that have been chosen for removal at some time. Their replacements may overlap with them.
    replaced: BTreeSet<Arc<str>>,
    /// By pool: the most claims that it has had, which is the most that a percentage can have been taken of.
    largest: BTreeMap<String, u32>,
}

fn claim_of<'a>(store: &'a Store, machine: &Machine) -> Option<&'a Object<NodeClaim>> {
    let named = machine.tags.get(names::NODE_CLAIM).and_then(|name| store.index.claims.get(name.as_str()));
    named.or_else(|| store.index.claims.values().find(|claim| claim.instance() == Some(&machine.id)))
}

impl Promises {
    pub(crate) fn new(cluster: &str) -> Self {
        Self { cluster: cluster.into(), ..Self::default() }
    }

    fn is_ours(&self, machine: &Machine) -> bool {
        machine.tags.get(names::CLUSTER_NAME_TAG) == Some(&self.cluster)
    }

    pub(crate) fn after_step(&mut self, store: &Store, ec2: &Ec2) {
        let (mut claimed, mut unclaimed) = (BTreeSet::new(), BTreeMap::new());
        for machine in ec2.running().filter(|machine| self.is_ours(machine)).collect::<Vec<_>>() {
            match claim_of(store, machine).map(|claim| &claim.meta.name) {
                Some(claim) => {
                    self.broken.extend((!claimed.insert(claim)).then(|| format!("NodeClaim {claim} has two instances")))
                }
                None => {
                    let since = self.unclaimed.get(&machine.id).copied().unwrap_or(store.now);
                    self.broken.extend(
                        (store.now >= since + LONGEST_LEAK)
                            .then(|| format!("{} is left without a NodeClaim", machine.id)),
                    );
                    unclaimed.insert(machine.id.clone(), since);
                }
            }
        }
        self.unclaimed = unclaimed;
        for (name, pool) in &store.index.pools {
            let own =
                || store.index.claims.iter().filter(|(_, claim)| claim.meta.label(names::NODE_POOL) == Some(name));
            let largest = self.largest.entry(name.to_string()).or_default();
            *largest = (own().count() as u32).max(*largest);
            let going: Vec<_> = own().filter_map(|(name, claim)| Some((name, claim.removal.as_ref()?))).collect();
            let newest =
                going.iter().filter(|(name, _)| !self.replaced.contains(*name)).map(|(_, removal)| removal.reason);
            for budget in newest.flat_map(|reason| {
                pool.disruption.budgets.iter().filter(move |budget| budget.applies(reason, store.now))
            }) {
                let counted =
                    going.iter().filter(|(_, removal)| budget.applies(removal.reason, store.now)).count() as u32;
                self.broken.extend(
                    (counted > budget.nodes.of(*largest))
                        .then(|| format!("{counted} nodes of {name} go at once, past a budget of {}", budget.nodes)),
                );
            }
            self.replaced.extend(going.into_iter().map(|(name, _)| name.clone()));
        }
    }

    pub(crate) fn on_launch(&mut self, store: &Store, ec2: &Ec2, pool: &str) {
        let Some(limits) = store.index.pools.get(pool).map(|pool| &pool.limits.0) else { return };
        let stays = |claim: &Object<NodeClaim>| {
            claim.meta.deleted.is_none() && claim.removal.is_none() && !self.replaced.contains(claim.meta.name.as_str())
        };
        let own = ec2.running().filter(|machine| machine.tags.get(names::NODE_POOL).is_some_and(|own| own == pool));
        let (nodes, millicores) = own
            .filter(|machine| claim_of(store, machine).is_some_and(stays))
            .fold((0, 0), |(nodes, millicores), machine| {
                (nodes + 1, millicores + 1000 * i64::from(machine.hardware.vcpus))
            });
        for (resource, used) in [(names::NODES, nodes), (names::CPU, millicores)] {
            self.broken.extend(
                limits
                    .get(resource)
                    .filter(|&&limit| used > limit)
                    .map(|_| format!("a launch takes {pool} over its limit on {resource}")),
            );
        }
    }

    /// A drain waits for a budget that is spent for now. One that can never allow an eviction must keep the node.
    pub(crate) fn on_delete(&mut self, store: &Store, kind: Kind, key: &str) {
        let claim = store.index.claims.get(key).filter(|claim| kind == Kind::NodeClaim && claim.meta.deleted.is_none());
        let voluntary =
            claim.filter(|claim| claim.removal.is_some() && claim.spec.termination_grace_period.0.is_none());
        let Some(claim) = voluntary
            .filter(|claim| claim.deadline.is_none() && claim.meta.label(names::CAPACITY_TYPE) != Some("spot"))
        else {
            return;
        };
        for (pod, _) in
            store.index.pods_on(&claim.status.node_name).filter(|(_, pod)| eviction::is_never_allowed(store, pod))
        {
            self.broken.insert(format!("NodeClaim {key} is removed although a PodDisruptionBudget keeps {pod}"));
        }
    }

    pub(crate) fn on_evict(&mut self, store: &Store, pod: &Object<Pod>) {
        self.broken.extend(
            pod.shape
                .protection
                .holds(pod.started, store.now)
                .then(|| format!("{} is evicted despite do-not-disrupt", pod.meta.key())),
        );
    }

    pub(crate) fn on_terminate(&mut self, store: &Store, ec2: &Ec2, instance: &str) {
        let Some(machine) = ec2.machines.get(instance).filter(|machine| !machine.terminated) else { return };
        let claim = claim_of(store, machine);
        if !self.is_ours(machine)
            || claim.is_some_and(|claim| claim.meta.deleted.is_none() && claim.instance() == Some(instance))
        {
            self.broken.insert(format!("{instance} is terminated although it is not ours to end"));
        }
        let unhurried = claim.filter(|claim| claim.deadline.is_none_or(|deadline| store.now < deadline));
        let pods = unhurried.into_iter().flat_map(|claim| store.index.pods_on(&claim.status.node_name));
        for (pod, _) in pods.filter(|(_, pod)| pod.meta.deleted.is_none() && !pod.finished && pod.shape.is_drained()) {
            self.broken.insert(format!("{instance} is terminated under {pod}"));
        }
    }
}
