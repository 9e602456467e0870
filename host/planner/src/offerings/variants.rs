//! A pool's custom labels. A requirement such as `team In [a, b]` makes one variant of the pool for each value.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{Labels, NodePool, NodeTerms, Operator, Preference, Requirement, Snapshot, names};

use crate::groups::Group;

/// Pods that need a variant beyond these get one from a later plan, once the others have their nodes.
const MAX_VARIANTS: usize = 128;
/// The value of a label that a pool requires to exist, where no pod names one.
const ANY_VALUE: &str = "any";

/// What pending pods say about custom labels.
#[derive(Default)]
pub struct Wanted<'a> {
    requirements: BTreeMap<&'a str, Vec<&'a Requirement>>,
    topology_keys: BTreeSet<&'a str>,
    /// A DaemonSet or a running pod tells partitions apart.
    others_name_partitions: bool,
}

impl<'a> Wanted<'a> {
    pub fn by(groups: &[Group<'a>], snapshot: &Snapshot) -> Self {
        let mut wanted = Self { others_name_partitions: others_name_partitions(snapshot), ..Self::default() };
        for Group { shape, volumes, .. } in groups {
            for terms in shape.node_terms.iter().chain(volumes.iter().flat_map(|volumes| &volumes.node_terms)) {
                wanted.add(terms);
            }
            wanted.topology_keys.extend(shape.spread.iter().map(|spread| spread.key.as_str()));
            wanted
                .topology_keys
                .extend(shape.affinity.iter().chain(&shape.anti_affinity).map(|term| term.key.as_str()));
            for preference in &shape.preferences {
                match preference {
                    Preference::Node(terms) => wanted.add(terms),
                    Preference::Spread(spread) => wanted.topology_keys.extend([spread.key.as_str()]),
                    Preference::Affinity(term) | Preference::AntiAffinity(term) => {
                        wanted.topology_keys.extend([term.key.as_str()])
                    }
                }
            }
        }
        wanted
    }

    fn add(&mut self, terms: &'a NodeTerms) {
        let is_open = |key: &str| !names::is_well_known(key) || key == names::TENANCY || key == names::PARTITION;
        for requirement in terms.0.iter().flat_map(|term| &term.0).filter(|requirement| is_open(&requirement.key)) {
            self.requirements.entry(&requirement.key).or_default().push(requirement);
        }
    }
}

/// The labels of each variant, without zone, capacity type or instance type.
pub fn of(pool: &NodePool, region: &str, wanted: &Wanted) -> Vec<Labels> {
    let common = pool.common_labels(region);
    let keys = pool.requirements.iter().map(|requirement| requirement.key.as_str());
    let open: BTreeSet<&str> =
        keys.filter(|key| !names::is_well_known(names::canonical(key)) && !common.contains_key(*key)).collect();
    let mut variants = vec![common];
    for key in open.into_iter().chain([names::TENANCY, names::PARTITION]) {
        let values = match key {
            names::TENANCY => tenancies(pool, wanted),
            names::PARTITION => partitions(pool, wanted),
            _ => values(pool, key, wanted),
        };
        let with = |labels: &Labels, value: &Option<String>| {
            labels.clone().into_iter().chain(value.clone().map(|value| (key.into(), value))).collect()
        };
        variants = variants
            .iter()
            .flat_map(|labels| values.iter().map(move |value| with(labels, value)))
            .take(MAX_VARIANTS)
            .collect();
    }
    variants
}

/// Dedicated instances cost more, so they are offered only where the pool or a pod takes nothing else.
fn tenancies(pool: &NodePool, wanted: &Wanted) -> Vec<Option<String>> {
    let own = pool.requirements.iter().filter(|requirement| requirement.key == names::TENANCY);
    let mut all = own.chain(wanted.requirements.get(names::TENANCY).into_iter().flatten().copied());
    let is_refused = all.any(|requirement| !requirement.allows(Some(names::SHARED_TENANCY)))
        || pool.labels.get(names::TENANCY).is_some_and(|tenancy| tenancy != names::SHARED_TENANCY);
    let offered = [names::SHARED_TENANCY].into_iter().chain(is_refused.then_some(names::DEDICATED_TENANCY));
    offered.map(|tenancy| Some(tenancy.into())).collect()
}

/// Where nothing tells them apart, a node is given one once it has a zone.
fn partitions(pool: &NodePool, wanted: &Wanted) -> Vec<Option<String>> {
    let key = names::PARTITION;
    let matter = wanted.others_name_partitions
        || wanted.requirements.contains_key(key)
        || wanted.topology_keys.contains(key)
        || pool.labels.contains_key(key)
        || pool.requirements.iter().any(|requirement| requirement.key == key);
    match pool.class.placement_group.as_ref().map(|group| group.partitions) {
        Some(count @ 1..) if matter => (1..=count).map(|number| Some(number.to_string())).collect(),
        _ => vec![None],
    }
}

fn others_name_partitions(snapshot: &Snapshot) -> bool {
    let daemons = snapshot.daemon_sets.iter().flat_map(|daemon| &daemon.shape.node_terms);
    let required = daemons.flat_map(|terms| &terms.0).flat_map(|term| &term.0).map(|each| &each.key);
    let repelled = snapshot.pods.iter().flat_map(|pod| &pod.shape.anti_affinity).map(|term| &term.key);
    snapshot.pools.iter().any(|pool| pool.class.placement_group.is_some())
        && required.chain(repelled).any(|key| key == names::PARTITION)
}

/// The values worth offering for a label. `None` leaves it off the node.
fn values(pool: &NodePool, key: &str, wanted: &Wanted) -> Vec<Option<String>> {
    let own: Vec<&Requirement> = pool.requirements.iter().filter(|requirement| requirement.key == key).collect();
    let asked = wanted.requirements.get(key).map_or(&[][..], Vec::as_slice);
    // One more number from each bound than there are excluded values always reaches one that is allowed.
    let excluded =
        own.iter().chain(asked).filter(|each| each.operator == Operator::NotIn).map(|each| each.values.len());
    let steps = excluded.sum::<usize>().min(MAX_VARIANTS) as i64;
    let inward = |requirement: &Requirement, first: i64, direction: i64| -> Vec<String> {
        let from =
            |bound: i64| (first..=first + steps).map(move |step| bound.saturating_add(direction * step).to_string());
        requirement.bound().into_iter().flat_map(from).collect()
    };
    let named = own.iter().chain(asked).flat_map(|requirement| match requirement.operator {
        Operator::In => requirement.values.iter().cloned().collect(),
        Operator::Exists => vec![ANY_VALUE.into()],
        Operator::Gt => inward(requirement, 1, 1),
        Operator::Gte => inward(requirement, 0, 1),
        Operator::Lt => inward(requirement, 1, -1),
        Operator::Lte => inward(requirement, 0, -1),
        Operator::NotIn | Operator::DoesNotExist => Vec::new(),
    });
    let candidates: BTreeSet<Option<String>> = named.map(Some).chain([None]).collect();
    let mut values: Vec<_> =
        candidates.into_iter().filter(|value| own.iter().all(|each| each.allows(value.as_deref()))).collect();
    if !wanted.topology_keys.contains(key) {
        // Values that every pod treats alike are one choice.
        let mut seen = BTreeSet::new();
        values.retain(|value| seen.insert(asked.iter().map(|each| each.allows(value.as_deref())).collect::<Vec<_>>()));
    }
    values
}
