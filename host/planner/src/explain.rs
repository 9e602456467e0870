//! Why a pod gets no node: the offerings go through each check in turn, and the last ones standing tell the reason.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_model::{NodeTerms, Refusal, Shortfall, names};

use crate::amounts::{self, Dimension, Dimensions};
use crate::groups::Group;
use crate::masks::Mask;
use crate::offerings::OfferingFilter;
use crate::supply::Supply;

/// `topology` holds the offerings that the pod's relations to other pods allow, and the rule against the others.
pub fn refusal<'a>(
    offering_filter: &mut OfferingFilter<'a>,
    supply: &Supply,
    dimensions: &Dimensions,
    group: &Group<'a>,
    topology: (Mask, Option<String>),
) -> Arc<Refusal> {
    let fitting = by_fit(offering_filter, dimensions, group);
    match (fitting, topology) {
        (Err(refusal), _) => Arc::new(refusal),
        (Ok(fitting), (allowed, rule)) => match offering_filter.masks.and(fitting, allowed) {
            Mask::NONE => Arc::new(Refusal::Topology(
                rule.unwrap_or_else(|| "its affinity rules out every node that suits it".into()),
            )),
            mask => by_supply(offering_filter, supply, mask, &group.demand),
        },
    }
}

/// The offerings that could hold the pod in an empty cluster.
fn by_fit<'a>(
    offering_filter: &mut OfferingFilter<'a>,
    dimensions: &Dimensions,
    group: &Group<'a>,
) -> Result<Mask, Refusal> {
    let (snapshot, shape) = (offering_filter.snapshot, group.shape);
    let tolerated = offering_filter.tolerated(&shape.tolerations, false);
    if tolerated == Mask::NONE {
        return Err(without_pool(offering_filter, group));
    }
    let mut mask = tolerated;
    for terms in &shape.node_terms {
        let before = mask;
        mask = offering_filter.narrow(mask, [terms]);
        if mask == Mask::NONE {
            return Err(unmet_requirements(offering_filter, before, terms));
        }
    }
    if let Some(problem) = group.volumes.and_then(|volumes| volumes.problem.clone()) {
        return Err(problem.into());
    }
    for terms in group.volumes.iter().flat_map(|volumes| &volumes.node_terms) {
        mask = offering_filter.narrow(mask, [terms]);
        if mask == Mask::NONE {
            return Err(match shape.resource_claims.is_empty() {
                true => Refusal::VolumeTopology(terms.clone()),
                false => Refusal::Devices(format!("its claims need {terms}, which no NodePool that suits it offers")),
            });
        }
    }
    for (daemon, port) in offering_filter.port_holders(&shape.host_ports) {
        mask = offering_filter.split_by_daemons(mask, vec![daemon]).1;
        if mask == Mask::NONE {
            return Err(Refusal::HostPort {
                port: port.clone(),
                daemon_set: snapshot.daemon_sets[daemon].name.clone(),
            });
        }
    }
    let offerings = offering_filter.offerings;
    match offering_filter.masks.filter(mask, |offering| amounts::fits(&group.demand, offerings.room(offering))) {
        Mask::NONE => Err(shortfall(offering_filter, dimensions, mask, &group.demand)),
        fitting => Ok(fitting),
    }
}

fn without_pool(offering_filter: &OfferingFilter, group: &Group) -> Refusal {
    let (mut taints, mut broken) = (Vec::new(), Vec::new());
    for pool in &offering_filter.snapshot.pools {
        match pool.taints.iter().find(|taint| taint.repels(&group.shape.tolerations)) {
            Some(taint) => taints.push((pool.name.clone(), taint.clone())),
            None if pool.replicas.is_some() => broken.push(format!("{} is a static pool", pool.name)),
            None => broken.push(format!(
                "no instance type in its subnets' zones meets the requirements of {} and its class",
                pool.name
            )),
        }
    }
    broken.extend(offering_filter.snapshot.broken_pools.iter().map(|(name, why)| format!("{name}: {why}")));
    if broken.is_empty() && !taints.is_empty() { Refusal::Taints(taints) } else { Refusal::NoPool(broken) }
}

fn unmet_requirements(offering_filter: &OfferingFilter, mask: Mask, terms: &NodeTerms) -> Refusal {
    let offerings = offering_filter.offerings;
    let mut offered: Vec<(String, Vec<String>)> = Vec::new();
    for requirement in terms.0.iter().flat_map(|term| &term.0) {
        let values: BTreeSet<Option<&str>> =
            offering_filter.masks[mask].ones().map(|offering| offerings.label(offering, &requirement.key)).collect();
        if values.iter().all(|&value| !requirement.allows(value))
            && offered.iter().all(|(key, _)| *key != requirement.key)
        {
            offered.push((requirement.key.clone(), values.into_iter().flatten().map(Into::into).collect()));
        }
    }
    let broken = offering_filter.snapshot.broken_pools.iter().map(|(name, why)| format!("{name}: {why}")).collect();
    Refusal::Requirements { terms: terms.clone(), offered, broken }
}

/// The offering whose worst resource comes closest, and of those the cheapest.
fn shortfall(offering_filter: &OfferingFilter, dimensions: &Dimensions, mask: Mask, demand: &[i64]) -> Refusal {
    let offerings = offering_filter.offerings;
    let worst = |offering: usize| {
        let lacking = demand
            .iter()
            .zip(offerings.room(offering))
            .enumerate()
            .filter(|(_, (demand, room))| demand > room && **demand > 0);
        // A node that its DaemonSets overfill has no slots, which says less than the resource that they overfill.
        let share = |(dimension, (&demand, &room)): (usize, (&i64, &i64))| {
            (if dimension == amounts::SLOTS { 0.999 } else { (demand - room) as f64 / demand as f64 }, dimension)
        };
        let (share, dimension) = lacking.map(share).max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default();
        (share, offerings.all[offering].price, dimension, offering)
    };
    let closest = offering_filter.masks[mask].ones().map(worst).min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let (_, _, dimension, offering) = closest.unwrap_or_default();
    let (hardware, prediction, pool) =
        (offerings.hardware(offering), offerings.prediction(offering), offerings.offering_group(offering).pool);
    let (requested, daemon_sets) = (demand[dimension], offerings.daemons(offering).demand[dimension]);
    let allocatable = offerings.room(offering)[dimension] + daemon_sets;
    let instance_type = hardware.name.clone();
    let resource = match dimensions.0[dimension] {
        Dimension::Volumes(driver) => {
            return Refusal::VolumeLimit {
                driver: driver.into(),
                wanted: requested,
                instance_type,
                limit: allocatable,
            };
        }
        Dimension::Addresses => "pod addresses",
        Dimension::Resource(name) => name,
    };
    Refusal::Resources(Box::new(Shortfall {
        pool: offering_filter.snapshot.pools[pool].name.clone(),
        instance_type,
        resource: resource.into(),
        requested,
        advertised: (resource == names::MEMORY).then_some((hardware.memory_mib << 20) as i64),
        capacity: prediction.capacity.get(resource).max(allocatable),
        allocatable,
        daemon_sets,
        learned: prediction.unwritten.get(resource),
        policy: offerings.overhead_policies[pool].to_string(),
    }))
}

/// Why none of the offerings that could hold this demand can be launched now.
pub fn by_supply(offering_filter: &OfferingFilter, supply: &Supply, mask: Mask, demand: &[i64]) -> Arc<Refusal> {
    let (offerings, pools) = (offering_filter.offerings, &offering_filter.snapshot.pools);
    let mut left: Vec<usize> = offering_filter.masks[mask]
        .ones()
        .filter(|&offering| amounts::fits(demand, offerings.room(offering)))
        .collect();
    left.sort_by_key(|&offering| offerings.all[offering].price);
    let min_values = |left: &[usize], offering_group: usize| {
        let pool = offerings.offering_groups[offering_group].pool;
        let on_offering_group =
            left.iter().copied().filter(|&offering| offerings.all[offering].offering_group == offering_group);
        let (requirement, found) = supply
            .unmet_min_values(pool, on_offering_group)
            .filter(|_| !supply.snapshot.features.relaxes_min_values)?;
        let wanted = requirement.min_values.unwrap_or(0);
        Some(Refusal::MinValues { pool: pools[pool].name.clone(), key: requirement.key.clone(), wanted, found })
    };
    let offering_groups: BTreeSet<usize> =
        left.iter().map(|&offering| offerings.all[offering].offering_group).collect();
    let unmet: Vec<(usize, Refusal)> = offering_groups
        .iter()
        .filter_map(|&offering_group| Some((offering_group, min_values(&left, offering_group)?)))
        .collect();
    left.retain(|&offering| {
        unmet.iter().all(|(offering_group, _)| *offering_group != offerings.all[offering].offering_group)
    });
    let Some(&cheapest) = left.first() else {
        return Arc::new(unmet.into_iter().next().map_or(Refusal::NoPool(Vec::new()), |(_, refusal)| refusal));
    };

    left.retain(|&offering| supply.over_limit(offering).is_none());
    if let Some((pool, resource, [limit, used, takes])) = supply.over_limit(cheapest).filter(|_| left.is_empty()) {
        let (pool, instance_type) = (pool.map(Into::into), offerings.hardware(cheapest).name.clone());
        return Arc::new(Refusal::Limits { pool, resource: resource.into(), limit, used, instance_type, takes });
    }

    let zone_of = |offering: &usize| offerings.offering_group(*offering).zone;
    if left.iter().all(|offering| supply.snapshot.region.is_shifted(zone_of(offering))) {
        let zones = distinct(left.iter().map(zone_of)).join(", ");
        return Arc::new(Refusal::Zone(format!("it fits only in {zones}, which is under a zonal shift")));
    }
    if left.iter().all(|&offering| supply.is_short(offering)) {
        return Arc::new(Refusal::Capacity {
            instance_types: distinct(left.iter().map(|&offering| offerings.hardware(offering).name.clone())),
            zones: distinct(left.iter().map(|&offering| offerings.offering_group(offering).zone.to_owned())),
            capacity_types: distinct(left.iter().map(|&offering| offerings.offering_group(offering).capacity_type)),
        });
    }
    left.retain(|&offering| !supply.is_short(offering));

    // What is open here failed only because too few of its fellows are.
    let open: Vec<usize> = left.iter().copied().filter(|&offering| supply.holds(offering, demand)).collect();
    let causes = || {
        left.iter()
            .filter(|offering| !open.contains(offering))
            .filter_map(|&offering| Some((offering, supply.cause(offering)?)))
    };
    if let Some((_, policy)) = causes().find(|(_, cause)| matches!(***cause, Refusal::Policy { .. })) {
        return policy.clone();
    }
    let (mut zones, mut reasons) = (BTreeSet::new(), Vec::new());
    for (offering, cause) in causes() {
        if let Refusal::Addresses(subnets) = &**cause
            && zones.insert(offerings.offering_group(offering).zone)
        {
            reasons.extend(subnets.iter().cloned());
        }
    }
    if let Some((_, full)) = causes().find(|(_, cause)| reasons.is_empty() && matches!(***cause, Refusal::Zone(_))) {
        return full.clone();
    }
    let too_few = open
        .first()
        .filter(|_| reasons.is_empty())
        .and_then(|&offering| min_values(&open, offerings.all[offering].offering_group));
    if reasons.is_empty() {
        reasons.push("what the subnets have left went to other pods of this plan".into());
    }
    Arc::new(too_few.unwrap_or(Refusal::Addresses(reasons)))
}

/// In the order first seen.
fn distinct<T: Ord + Clone>(values: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = BTreeSet::new();
    values.filter(|value| seen.insert(value.clone())).collect()
}
