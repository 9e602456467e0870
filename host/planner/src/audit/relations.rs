//! Spread, affinity and anti-affinity in the end state. Each check holds in whatever order the pods are bound.

use std::collections::BTreeMap;

use plimsoll_model::{AffinityTerm, Operator, Pod, PodSelector, PodShape, Snapshot, Spread, names};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Fault;
use super::sites::Site;

#[derive(Clone, Copy)]
struct Resident<'a> {
    site: usize,
    shape: &'a PodShape,
    /// `None` for a DaemonSet's pod that is yet to start.
    pod: Option<&'a Pod>,
    planned: bool,
}

/// Each site's domain, where it has one that counts, and how many different ones there are.
struct Domains {
    of_site: Vec<Option<usize>>,
    count: usize,
}

struct Residents<'a> {
    snapshot: &'a Snapshot,
    sites: &'a [Site<'a>],
    by_shape: Vec<Vec<Resident<'a>>>,
    by_label: FxHashMap<(&'a str, &'a str), Vec<usize>>,
}

pub fn check(snapshot: &Snapshot, sites: &[Site], faults: &mut Vec<Fault>) {
    let has_rules =
        |shape: &PodShape| !(shape.spread.is_empty() && shape.affinity.is_empty() && shape.anti_affinity.is_empty());
    if !snapshot
        .pods
        .iter()
        .map(|pod| &pod.shape)
        .chain(snapshot.daemon_sets.iter().map(|daemon| &daemon.shape))
        .any(|shape| has_rules(shape))
    {
        return;
    }
    let residents = Residents::new(snapshot, sites);
    let mut by_key = FxHashMap::default();
    let mut by_constraint = FxHashMap::default();
    for kin in residents.by_shape.iter().filter(|kin| has_rules(kin[0].shape)) {
        let shape = kin[0].shape;
        for key in shape.anti_affinity.iter().chain(&shape.affinity).map(|term| term.key.as_str()) {
            by_key.entry(key).or_insert_with(|| residents.domains(key, |_| true));
        }
        for term in &shape.anti_affinity {
            residents.apart(kin, term, &by_key[term.key.as_str()], faults);
        }
        if kin.iter().any(|resident| resident.planned) {
            for term in &shape.affinity {
                residents.near(kin, term, &by_key[term.key.as_str()], faults);
            }
            for spread in &shape.spread {
                let terms = spread.honor_node_affinity.then_some(&shape.node_terms);
                let tolerations = spread.honor_taints.then_some(&shape.tolerations);
                let keys: Vec<&String> = shape.spread.iter().map(|each| &each.key).collect();
                let domains =
                    by_constraint.entry((&spread.key, terms, tolerations, keys.clone())).or_insert_with(|| {
                        residents.domains(&spread.key, |site| {
                            keys.iter().all(|key| site.label(snapshot, key).is_some())
                                && terms
                                    .into_iter()
                                    .flatten()
                                    .all(|terms| terms.matches_with(|key| site.label(snapshot, key)))
                                && tolerations.is_none_or(|tolerations| {
                                    !site.taints.iter().any(|taint| taint.repels(tolerations))
                                })
                        })
                    });
                residents.spread(kin, spread, domains, faults);
            }
        }
    }
}

fn blame<'a>(residents: impl IntoIterator<Item = &'a Resident<'a>>, rule: &str, key: &str, faults: &mut Vec<Fault>) {
    let pods: Vec<_> =
        residents.into_iter().filter(|each| each.planned).filter_map(|each| Some(each.pod?.name.clone())).collect();
    if let Some(first) = pods.first() {
        faults.push(Fault { message: format!("{first} would break {rule} on {key}"), pods });
    }
}

impl Domains {
    fn sort<'a>(
        &self,
        residents: impl IntoIterator<Item = &'a Resident<'a>>,
    ) -> BTreeMap<Option<usize>, Vec<&'a Resident<'a>>> {
        let mut sorted: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for resident in residents {
            sorted.entry(self.of_site[resident.site]).or_default().push(resident);
        }
        sorted
    }
}

impl<'a> Residents<'a> {
    fn new(snapshot: &'a Snapshot, sites: &'a [Site<'a>]) -> Self {
        let mut residents = Self { snapshot, sites, by_shape: Vec::new(), by_label: FxHashMap::default() };
        let mut shapes = FxHashMap::default();
        for (index, site) in sites.iter().enumerate() {
            let pod =
                |planned| move |&pod: &&'a Pod| Resident { site: index, shape: &pod.shape, pod: Some(pod), planned };
            let daemons = site.daemons.iter().map(|&shape| Resident { site: index, shape, pod: None, planned: false });
            for resident in site.running.iter().map(pod(false)).chain(daemons).chain(site.planned.iter().map(pod(true)))
            {
                let next = residents.by_shape.len();
                let kin = *shapes.entry(std::ptr::from_ref(resident.shape)).or_insert(next);
                if kin == next {
                    residents.by_shape.push(Vec::new());
                    for (key, value) in &resident.shape.labels {
                        residents.by_label.entry((key, value)).or_default().push(kin);
                    }
                }
                residents.by_shape[kin].push(resident);
            }
        }
        residents
    }

    fn domains(&self, key: &str, counts: impl Fn(&Site<'a>) -> bool) -> Domains {
        let mut ids = FxHashMap::default();
        let mut id = |(index, site): (usize, &Site<'a>)| {
            let value = site.label(self.snapshot, key).filter(|_| counts(site))?;
            // A launch's name may happen to be that of a node.
            let next = ids.len();
            Some(*ids.entry((value, (key == names::HOSTNAME).then_some(index))).or_insert(next))
        };
        let of_site = self.sites.iter().enumerate().map(&mut id).collect();
        Domains { of_site, count: ids.len() }
    }

    fn matching(&self, selector: &'a PodSelector) -> impl Iterator<Item = &Resident<'a>> {
        let required = selector.labels.iter().flat_map(|labels| &labels.0).filter(|each| each.operator == Operator::In);
        let lists = required.map(|each| {
            each.values
                .iter()
                .filter_map(|value| self.by_label.get(&(each.key.as_str(), value.as_str())))
                .collect::<Vec<_>>()
        });
        let kinds: Vec<usize> = match lists.min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>()) {
            Some(lists) => lists.into_iter().flatten().copied().collect(),
            None => (0..self.by_shape.len()).collect(),
        };
        kinds
            .into_iter()
            .map(|kin| &self.by_shape[kin])
            .filter(|kin| selector.matches(kin[0].shape, &self.snapshot.namespaces))
            .flatten()
    }

    fn apart(&self, kin: &[Resident<'a>], term: &'a AffinityTerm, domains: &Domains, faults: &mut Vec<Fault>) {
        let matching = domains.sort(self.matching(&term.pods));
        for (domain, owners) in domains.sort(kin).into_iter().filter(|(domain, _)| domain.is_some()) {
            // One owner stays, a running one if there is any, and whoever conflicts with it goes.
            let kept = owners.iter().find(|owner| !owner.planned).unwrap_or(&owners[0]);
            let others: Vec<_> = matching
                .get(&domain)
                .into_iter()
                .flatten()
                .copied()
                .filter(|other| !std::ptr::eq(*other, *kept))
                .collect();
            let immovable = others.iter().any(|other| !other.planned);
            blame(
                others.into_iter().chain(owners.iter().copied().filter(|_| immovable)),
                "an anti-affinity",
                &term.key,
                faults,
            );
        }
    }

    fn near(&self, kin: &[Resident<'a>], term: &'a AffinityTerm, domains: &Domains, faults: &mut Vec<Fault>) {
        let shape = kin[0].shape;
        let matches_all =
            |other: &PodShape| shape.affinity.iter().all(|term| term.pods.matches(other, &self.snapshot.namespaces));
        let is_follower = |other: &Resident| other.planned && std::ptr::eq(other.shape, shape);
        let anchors: Vec<_> =
            self.matching(&term.pods).filter(|other| matches_all(other.shape) && !is_follower(other)).collect();
        let anchored: FxHashSet<usize> = anchors.iter().filter_map(|anchor| domains.of_site[anchor.site]).collect();
        // The first pod of a group that is drawn to itself may go anywhere.
        let mut may_start =
            matches_all(shape) && anchors.iter().all(|anchor| anchor.planned || domains.of_site[anchor.site].is_none());
        for (domain, followers) in domains.sort(kin.iter().filter(|resident| resident.planned)) {
            if !domain.is_some_and(|domain| anchored.contains(&domain) || std::mem::take(&mut may_start)) {
                blame(followers, "its affinity", &term.key, faults);
            }
        }
    }

    /// The last of a group's pods to enter a domain found at least the running pods and its own kin there, and a
    /// minimum no higher than the final one.
    fn spread(&self, kin: &[Resident<'a>], spread: &'a Spread, domains: &Domains, faults: &mut Vec<Fault>) {
        let mut counts: FxHashMap<usize, (usize, usize)> = FxHashMap::default();
        for resident in self.matching(&spread.pods).filter(|resident| resident.pod.is_none_or(|pod| !pod.terminating)) {
            let Some(domain) = domains.of_site[resident.site] else { continue };
            let (all, certain) = counts.entry(domain).or_default();
            *all += 1;
            *certain += usize::from(
                resident.pod.is_some() && (!resident.planned || std::ptr::eq(resident.shape, kin[0].shape)),
            );
        }
        let everywhere = counts.len() == domains.count && domains.count >= spread.min_domains as usize;
        let minimum = counts.values().map(|&(all, _)| all).min().filter(|_| everywhere).unwrap_or(0);
        for (domain, owners) in domains.sort(kin.iter().filter(|resident| resident.planned)) {
            let certain = |domain| counts.get(&domain).map_or(0, |&(_, certain)| certain);
            let excess =
                domain.map_or(usize::MAX, |domain| certain(domain).saturating_sub(minimum + spread.max_skew as usize));
            blame(owners.into_iter().rev().take(excess), "its spread", &spread.key, faults);
        }
    }
}
