//! Checks a plan against its snapshot, knowing nothing of how it was made. Shares no logic with the packer.

mod relations;
mod removals;
mod sites;

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::{Phase, PlacementGroup, Plan, Pod, Refusal, Snapshot, Strategy, Unplaced, names};
use rustc_hash::FxHashMap;

use crate::Ledger;
pub use removals::removals;
use sites::Site;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    /// The pods that must lose their place for the plan to be sound.
    pub pods: Vec<Arc<str>>,
    pub message: String,
}

/// Takes every pod at fault out of the plan, so that one bad decision stops nothing else, and lists the faults.
pub(crate) fn strike_faults(snapshot: &Snapshot, plan: &mut Plan) {
    loop {
        let mut struck: BTreeMap<Arc<str>, Arc<Refusal>> = BTreeMap::new();
        for Fault { pods, message } in audit(snapshot, plan) {
            plan.audit_faults.push(message.clone());
            let refusal = Arc::new(Refusal::Audit(message));
            struck.extend(pods.into_iter().map(|pod| (pod, refusal.clone())));
        }
        if struck.is_empty() {
            return;
        }
        for launch in &mut plan.launch {
            launch.pods.retain(|pod| !struck.contains_key(pod));
        }
        plan.launch.retain(|launch| !launch.pods.is_empty() || !launch.purpose.is_pods());
        plan.place.retain(|placement| !struck.contains_key(&placement.pod));
        plan.unschedulable.retain(|unplaced| !struck.contains_key(&unplaced.pod));
        let waiting = waiting(snapshot);
        struck.retain(|pod, _| waiting.contains_key(&**pod));
        plan.unschedulable.extend(struck.into_iter().map(|(pod, refusal)| Unplaced { pod, refusal }));
    }
}

/// The snapshot must show the nodes that the plan removes as leaving.
pub fn audit(snapshot: &Snapshot, plan: &Plan) -> Vec<Fault> {
    let waiting = waiting(snapshot);
    let mut faults = accounting(&waiting, plan);
    if !faults.is_empty() || (plan.launch.is_empty() && plan.place.is_empty()) {
        return faults;
    }
    let sites = Site::all(snapshot, plan, &waiting, &mut faults);
    for site in sites.iter() {
        site.check(snapshot, &mut faults);
    }
    addresses(snapshot, plan, &mut faults);
    limits(snapshot, plan, &mut faults);
    reservations(snapshot, plan, &mut faults);
    placement_groups(snapshot, plan, &mut faults);
    relations::check(snapshot, &sites, &mut faults);
    faults
}

/// The pods that the plan has to account for.
fn waiting(snapshot: &Snapshot) -> FxHashMap<&str, &Pod> {
    let phases: FxHashMap<&str, Phase> = snapshot.nodes.iter().map(|node| (&*node.name, node.phase)).collect();
    let waits = |pod: &&Pod| match &pod.node {
        None => true,
        Some(node) => phases.get(&**node) == Some(&Phase::Leaving) && pod.shape.is_movable() && !pod.is_ending(),
    };
    snapshot.pods.iter().filter(waits).map(|pod| (&*pod.name, pod)).collect()
}

fn accounting(waiting: &FxHashMap<&str, &Pod>, plan: &Plan) -> Vec<Fault> {
    let launched = plan.launch.iter().flat_map(|launch| &launch.pods);
    let listed =
        launched.chain(plan.place.iter().map(|each| &each.pod)).chain(plan.unschedulable.iter().map(|each| &each.pod));
    let mut unlisted = waiting.clone();
    let mut faults = Vec::new();
    for pod in listed.filter(|pod| unlisted.remove(&***pod).is_none()) {
        faults.push(Fault { pods: vec![pod.clone()], message: format!("{pod} is listed twice, or needs no node") });
    }
    faults.extend(
        unlisted
            .values()
            .map(|pod| Fault { pods: vec![pod.name.clone()], message: format!("{} is missing", pod.name) }),
    );
    faults
}

fn addresses(snapshot: &Snapshot, plan: &Plan, faults: &mut Vec<Fault>) {
    let before = Ledger::new(&snapshot.region, &snapshot.cni, &snapshot.nodes);
    let mut taken: FxHashMap<&str, (u64, u64)> = FxHashMap::default();
    for launch in &plan.launch {
        let mut fail =
            |why: String| faults.push(Fault { pods: launch.pods.clone(), message: format!("{} {why}", launch.name) });
        for debit in &launch.debits {
            let (addresses, prefixes) = taken.entry(&debit.subnet).or_default();
            (*addresses, *prefixes) = (*addresses + u64::from(debit.addresses), *prefixes + u64::from(debit.prefixes));
            let (free, free_prefixes) =
                before.account(&debit.subnet).map_or((0, None), |account| (account.free, account.free_prefixes));
            if *addresses > free.into() || free_prefixes.is_some_and(|free| *prefixes > free.into()) {
                fail(format!("overdraws {}, which has {free} addresses", debit.subnet));
            }
        }
        for option in &launch.options {
            let held = |subnet: &str| {
                launch.debits.iter().find(|debit| debit.subnet == subnet).map_or(0, |debit| debit.addresses)
            };
            if held(&option.subnet) == 0 || option.debits.iter().any(|debit| debit.addresses > held(&debit.subnet)) {
                fail(format!("doesn't hold the addresses that {} takes in {}", option.instance_type, option.subnet));
            }
            if before.account(&option.subnet).is_none_or(|account| account.subnet.zone != option.zone) {
                fail(format!("names {}, which is not in {}", option.subnet, option.zone));
            }
        }
    }
}

fn limits(snapshot: &Snapshot, plan: &Plan, faults: &mut Vec<Fault>) {
    let of_pools = snapshot.pools.iter().map(|pool| (Some(pool.name.as_str()), &pool.limits));
    for (pool, (name, &limit)) in of_pools
        .chain([(None, &snapshot.limits)])
        .flat_map(|(pool, limits)| limits.0.iter().map(move |limit| (pool, limit)))
    {
        let counts = |own: &str| pool.is_none_or(|pool| pool == own);
        let amount = |capacity: &plimsoll_model::Resources| if name == names::NODES { 1 } else { capacity.get(name) };
        let staying =
            snapshot.nodes.iter().filter(|node| node.phase != Phase::Leaving && node.pool().is_some_and(counts));
        let mut used = staying.map(|node| amount(&node.capacity)).fold(0, i64::saturating_add);
        for launch in plan.launch.iter().filter(|launch| counts(&launch.pool)) {
            used = used.saturating_add(launch.options.iter().map(|option| amount(&option.capacity)).max().unwrap_or(0));
            if used > limit {
                faults.push(Fault {
                    pods: launch.pods.clone(),
                    message: format!("{} breaks a limit on {name}", launch.name),
                });
            }
        }
    }
}

fn reservations(snapshot: &Snapshot, plan: &Plan, faults: &mut Vec<Fault>) {
    let reservations = &snapshot.region.reservations;
    for (reservation, free) in reservations.all.iter().zip(reservations.free_slots(&snapshot.nodes)) {
        let own = plan.launch.iter().filter(|launch| launch.labels.get(names::RESERVATION) == Some(&reservation.id));
        for launch in own.skip(if reservation.takes_launches(snapshot.now) { free as usize } else { 0 }) {
            faults.push(Fault {
                pods: launch.pods.clone(),
                message: format!("{} overdraws {}", launch.name, reservation.id),
            });
        }
    }
}

fn placement_groups(snapshot: &Snapshot, plan: &Plan, faults: &mut Vec<Fault>) {
    let groups = snapshot.pools.iter().filter_map(|pool| pool.class.placement_group.as_ref());
    for (id, strategy) in BTreeMap::from_iter(groups.map(|group| (&group.id, group.strategy))) {
        let members = snapshot.nodes.iter().filter(|node| node.label(names::PLACEMENT_GROUP) == Some(id));
        let mut zones: Vec<&str> = members.filter_map(|node| node.label(names::ZONE)).collect();
        for launch in plan.launch.iter().filter(|launch| launch.labels.get(names::PLACEMENT_GROUP) == Some(id)) {
            zones.push(&launch.first().zone);
            let breaks = |zone: &str| {
                let there = zones.iter().filter(|other| **other == zone).count();
                match strategy {
                    Strategy::Cluster => there < zones.len(),
                    Strategy::Spread => there > PlacementGroup::MAX_APART as usize,
                    Strategy::Partition | Strategy::Other => false,
                }
            };
            if launch.options.iter().any(|option| breaks(&option.zone)) {
                faults.push(Fault { pods: launch.pods.clone(), message: format!("{} doesn't fit {id}", launch.name) });
            }
        }
    }
}
