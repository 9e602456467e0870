//! Which offerings a pod's selectors, tolerations, volumes and host ports allow.

use fixedbitset::FixedBitSet;
use plimsoll_model::{Effect, HostPort, NodeTerms, Snapshot, Taint, Toleration, names};
use rustc_hash::FxHashMap;

use super::Offerings;
use crate::masks::{Mask, Masks};

impl Offerings<'_> {
    pub(super) fn matching(&self, terms: &NodeTerms) -> FixedBitSet {
        let mut matching = FixedBitSet::with_capacity(self.all.len());
        for term in &terms.0 {
            let keyed = term.0.iter().map(|requirement| (names::canonical(&requirement.key), requirement));
            let (on_type, on_offering_group): (Vec<_>, Vec<_>) = keyed.partition(|(key, _)| names::describes_type(key));
            let mut type_passes: FxHashMap<usize, bool> = FxHashMap::default();
            for offering_group in self.offering_groups.iter().filter(|offering_group| {
                on_offering_group.iter().all(|(key, each)| each.allows(offering_group.label(key)))
            }) {
                if on_type.is_empty() {
                    matching.insert_range(offering_group.offerings.clone());
                    continue;
                }
                matching.extend(offering_group.offerings.clone().filter(|&index| {
                    let offering = &self.all[index];
                    let label = |key: &str| offering.instance_type.labels.get(key);
                    *type_passes
                        .entry(offering.catalog_index)
                        .or_insert_with(|| on_type.iter().all(|(key, each)| each.allows(label(key))))
                }));
            }
        }
        matching
    }

    pub(super) fn tolerating(&self, snapshot: &Snapshot, tolerations: &[Toleration], avoid_soft: bool) -> FixedBitSet {
        let mut tolerated = FixedBitSet::with_capacity(self.all.len());
        for offering_group in &self.offering_groups {
            if OfferingFilter::tolerates(&snapshot.pools[offering_group.pool].taints, tolerations, avoid_soft) {
                tolerated.insert_range(offering_group.offerings.clone());
            }
        }
        tolerated
    }
}

/// Answers each question about the offerings once.
pub struct OfferingFilter<'a> {
    pub snapshot: &'a Snapshot,
    pub offerings: &'a Offerings<'a>,
    pub masks: Masks,
    pub everything: Mask,
    by_terms: FxHashMap<&'a NodeTerms, Mask>,
    by_tolerations: FxHashMap<(&'a [Toleration], bool), Mask>,
    by_daemons: FxHashMap<Vec<usize>, (Mask, Mask)>,
}

impl<'a> OfferingFilter<'a> {
    pub fn new(snapshot: &'a Snapshot, offerings: &'a Offerings<'a>) -> Self {
        let mut masks = Masks::new(offerings.all.len());
        let everything = masks.of(0..offerings.all.len());
        let (by_terms, by_tolerations, by_daemons) = Default::default();
        Self { snapshot, offerings, masks, everything, by_terms, by_tolerations, by_daemons }
    }

    pub fn tolerates(taints: &[Taint], tolerations: &[Toleration], avoid_soft: bool) -> bool {
        taints
            .iter()
            .all(|taint| (taint.effect == Effect::PreferNoSchedule && !avoid_soft) || taint.tolerated_by(tolerations))
    }

    pub fn tolerated(&mut self, tolerations: &'a [Toleration], avoid_soft: bool) -> Mask {
        let entry = self.by_tolerations.entry((tolerations, avoid_soft));
        *entry
            .or_insert_with(|| self.masks.of(self.offerings.tolerating(self.snapshot, tolerations, avoid_soft).ones()))
    }

    /// The part of `mask` that meets every one of the terms.
    pub fn narrow(&mut self, mask: Mask, all_terms: impl IntoIterator<Item = &'a NodeTerms>) -> Mask {
        all_terms.into_iter().fold(mask, |mask, terms| {
            let matching =
                *self.by_terms.entry(terms).or_insert_with(|| self.masks.of(self.offerings.matching(terms).ones()));
            self.masks.and(mask, matching)
        })
    }

    /// Splits `mask` into the offerings that run one of these DaemonSets and those that run none.
    pub fn split_by_daemons(&mut self, mask: Mask, daemons: Vec<usize>) -> (Mask, Mask) {
        if daemons.is_empty() {
            return (Mask::NONE, mask);
        }
        let (with, without) = *self.by_daemons.entry(daemons).or_insert_with_key(|daemons| {
            let runs =
                |offering| self.offerings.daemons(offering).members.iter().any(|member| daemons.contains(member));
            (self.masks.filter(self.everything, runs), self.masks.filter(self.everything, |offering| !runs(offering)))
        });
        (self.masks.and(mask, with), self.masks.and(mask, without))
    }

    /// The DaemonSets that take one of these ports, each with the port.
    pub fn port_holders(&self, ports: &'a [HostPort]) -> impl Iterator<Item = (usize, &'a HostPort)> + use<'a> {
        let daemons = self.snapshot.daemon_sets.iter().enumerate().filter(|_| !ports.is_empty());
        daemons.filter_map(|(index, daemon)| {
            let port =
                ports.iter().find(|port| daemon.shape.host_ports.iter().any(|held| held.conflicts_with(port)))?;
            Some((index, port))
        })
    }
}
