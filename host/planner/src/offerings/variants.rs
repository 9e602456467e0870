//! A pool's custom labels. A requirement such as `team In [a, b]` makes one variant of the pool for each value.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{Labels, NodePool, NodeTerms, Operator, Preference, Requirement, names};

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
}

impl<'a> Wanted<'a> {
    pub fn by(groups: &[Group<'a>]) -> Self {
        let mut wanted = Self::default();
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
        let is_open = |key: &str| !names::is_well_known(key) || key == names::TENANCY;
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
    for key in open.into_iter().chain([names::TENANCY]) {
        let values = if key == names::TENANCY { tenancies(pool, wanted) } else { values(pool, key, wanted) };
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
