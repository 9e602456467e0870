//! Checks the controller's promises against what really is, with none of its code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object, Pod};
use plimsoll_model::{ResourceList, Time, names};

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
    /// Claims that were deleted by choice, and that haven't gone yet.
    going: BTreeSet<Arc<str>>,
    /// By pool: the most claims that it has had, which is the most that a percentage can have been taken of.
    largest: BTreeMap<String, u32>,
    /// By pool: its limits as the watches last brought them.
    watched_limits: BTreeMap<Arc<str>, ResourceList>,
    /// By claim.
    sent: BTreeMap<Arc<str>, Sent>,
}

/// The room that a launch had when it was sent. It can't be recalled if a limit falls or a removal is called off.
struct Sent {
    limits: ResourceList,
    /// Claims whose removal was on record.
    leaving: BTreeSet<Arc<str>>,
}

fn claim_of<'a>(store: &'a Store, machine: &Machine) -> Option<&'a Object<NodeClaim>> {
    let named = machine.tags.get(names::NODE_CLAIM).and_then(|name| store.index.claims.get(name.as_str()));
    named.or_else(|| store.index.claims.values().find(|claim| claim.instance() == Some(&machine.id)))
}

/// A node is another controller's if its claim or its pool is, and so are its pods.
fn is_foreign(store: &Store, kind: Kind, key: &str) -> bool {
    let listed = |kind, key: &str| store.foreign.contains_key(&(kind, key.into()));
    match (kind, store.get(kind, key)) {
        (Kind::Pod, Ok(pod)) => {
            pod["spec"]["nodeName"].as_str().is_some_and(|node| is_foreign(store, Kind::Node, node))
        }
        (Kind::Node, Ok(node)) => {
            let (pool, id) = (&node["metadata"]["labels"][names::NODE_POOL], &node["spec"]["providerID"]);
            pool.as_str().is_some_and(|pool| listed(Kind::NodePool, pool))
                || (id.is_string() && store.foreign.values().any(|claimed| claimed == id))
        }
        _ => listed(kind, key),
    }
}

fn unreadable_pod_on(store: &Store, node: &str) -> Option<Arc<str>> {
    let is_there = |key: &str| store.get(Kind::Pod, key).is_ok_and(|pod| pod["spec"]["nodeName"] == node);
    store.index.invalid.keys().find(|(kind, key)| *kind == Kind::Pod && is_there(key)).map(|(_, key)| key.clone())
}

impl Promises {
    pub(crate) fn new(cluster: &str) -> Self {
        Self { cluster: cluster.into(), ..Self::default() }
    }

    pub(crate) fn after_step(&mut self, store: &Store, ec2: &Ec2) {
        let (mut claimed, mut unclaimed) = (BTreeSet::new(), BTreeMap::new());
        for machine in ec2.running().filter(|machine| machine.is_of(&self.cluster)).collect::<Vec<_>>() {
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
        self.going.retain(|name| store.index.claims.contains_key(name));
        self.sent.retain(|name, _| store.index.claims.get(name).is_some_and(|claim| claim.instance().is_none()));
        for pool in store.index.pools.keys() {
            let own = store.index.claims.values().filter(|claim| claim.meta.label(names::NODE_POOL) == Some(pool));
            let largest = self.largest.entry(pool.to_string()).or_default();
            *largest = (own.count() as u32).max(*largest);
        }
    }

    pub(crate) fn on_watch(&mut self, store: &Store) {
        let limited = store.index.pools.iter().filter(|(_, pool)| !pool.limits.0.is_empty());
        self.watched_limits = limited.map(|(name, pool)| (name.clone(), pool.limits.clone())).collect();
    }

    pub(crate) fn on_send(&mut self, store: &Store, claim: &Arc<str>, pool: &str) {
        let Some(limits) = self.watched_limits.get(pool) else { return };
        let first = || Sent { limits: limits.clone(), leaving: BTreeSet::new() };
        let leaving = store.index.claims.iter().filter(|(_, other)| other.removal.is_some());
        self.sent.entry(claim.clone()).or_insert_with(first).leaving.extend(leaving.map(|(name, _)| name.clone()));
    }

    pub(crate) fn on_launch(&mut self, store: &Store, ec2: &Ec2, instance: &str, pool: &str) {
        let sent = claim_of(store, &ec2.machines[instance]).and_then(|claim| self.sent.get(claim.meta.name.as_str()));
        let Some(sent) = sent else { return };
        let stays = |claim: &Object<NodeClaim>| {
            claim.meta.deleted.is_none() && claim.removal.is_none() && !sent.leaving.contains(claim.meta.name.as_str())
        };
        let limits = store.index.pools.get(pool).map(|pool| &pool.limits.0).filter(|limits| !limits.is_empty());
        let Some(limits) = limits.filter(|_| claim_of(store, &ec2.machines[instance]).is_some_and(stays)) else {
            return;
        };
        let own = ec2.running().filter(|machine| machine.tags.get(names::NODE_POOL).is_some_and(|own| own == pool));
        let (nodes, millicores) = own
            .filter(|machine| claim_of(store, machine).is_some_and(stays))
            .fold((0, 0), |(nodes, millicores), machine| {
                (nodes + 1, millicores + 1000 * i64::from(machine.hardware.vcpus))
            });
        for (resource, used) in [(names::NODES, nodes), (names::CPU, millicores)] {
            if [limits, &sent.limits.0].iter().all(|limits| limits.get(resource).is_some_and(|&limit| used > limit)) {
                self.broken.insert(format!("a launch takes {pool} over its limit on {resource}"));
            }
        }
    }

    /// The controller can't know of an instance whose claim has gone.
    pub(crate) fn on_full_reservation(&mut self, store: &Store, ec2: &Ec2, id: &str) {
        let mut members = ec2.machines.values().filter(|machine| machine.is_in(id) && ec2.is_remaining(&machine.id));
        if members.all(|machine| claim_of(store, machine).is_some()) {
            self.broken.insert(format!("a launch would overdraw {id}"));
        }
    }

    pub(crate) fn on_write(&mut self, store: &Store, kind: Kind, key: &str) {
        if !store.foreign.is_empty() && is_foreign(store, kind, key) {
            self.broken.insert(format!("{} {key} is written although it is another controller's", kind.name()));
        }
    }

    pub(crate) fn on_delete(&mut self, store: &Store, ec2: &Ec2, kind: Kind, key: &str) {
        let claim = store.index.claims.get(key).filter(|claim| kind == Kind::NodeClaim && claim.meta.deleted.is_none());
        let is_sound = |claim: &&Object<NodeClaim>| {
            let machine = claim.instance().and_then(|id| ec2.machines.get(id));
            machine.is_some_and(|machine| !machine.terminated && machine.reclaimed_at.is_none())
        };
        let working = claim.filter(is_sound).filter(|claim| claim.is_initialized());
        if let Some(pod) = working.and_then(|claim| unreadable_pod_on(store, &claim.status.node_name)) {
            self.broken.insert(format!("NodeClaim {key} is removed although {pod} can't be read"));
        }
        let Some((claim, removal)) = claim.filter(is_sound).and_then(|claim| Some((claim, claim.removal.as_ref()?)))
        else {
            return;
        };
        let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default();
        self.going.insert(key.into());
        for budget in store.index.pools.get(pool).into_iter().flat_map(|pool| &pool.disruption.budgets) {
            let counts = |other: &&Object<NodeClaim>| {
                other.meta.label(names::NODE_POOL) == Some(pool)
                    && other.removal.as_ref().is_some_and(|removal| budget.applies(removal.reason, store.now))
            };
            let counted =
                self.going.iter().filter_map(|name| store.index.claims.get(name)).filter(counts).count() as u32;
            if budget.applies(removal.reason, store.now)
                && counted > budget.nodes.of(self.largest.get(pool).copied().unwrap_or(0))
            {
                self.broken.insert(format!("{counted} nodes of {pool} go at once, past a budget of {}", budget.nodes));
            }
        }
        // A drain waits for a PodDisruptionBudget that is spent for now. One that never allows an eviction keeps the node.
        let unhurried = claim.spec.termination_grace_period.0.is_none() && claim.deadline.is_none();
        let is_only_replica = |pod: &Object<Pod>| {
            let key = format!("{}/{}", pod.meta.namespace, pod.shape.deployment.as_deref().unwrap_or_default());
            store.surges && store.index.deployments.get(key.as_str()).is_some_and(|each| each.replicas == 1)
        };
        let pods = store.index.pods_on(&claim.status.node_name);
        for (pod, _) in
            pods.filter(|(_, pod)| unhurried && eviction::is_never_allowed(store, pod) && !is_only_replica(pod))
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
        if !machine.is_of(&self.cluster)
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
