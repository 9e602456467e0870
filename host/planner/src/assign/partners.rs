//! Looks ahead at related pods, so that one's choice of a domain doesn't strand another that has fewer to choose from.

use fixedbitset::FixedBitSet;

use super::Assigner;
use super::candidate::{Candidate, Cell};
use crate::groups::{Waiting, rank};
use crate::topology::{Counted, Counter};

/// Longer chains of affinity are followed only this far.
const MAX_CHAIN: usize = 4;

/// A waiting group whose affinity needs a pod of this counter in one of these domains.
pub struct Follower {
    group: usize,
    counter: Counter,
    domains: FixedBitSet,
}

impl Assigner<'_, '_> {
    /// Those that can use only some domains.
    pub(super) fn find_followers(&mut self, waiting: &Waiting) -> Vec<Follower> {
        let (groups, counters, keys) = (self.setting.groups, self.setting.counters, &self.setting.keys);
        let mut all = Vec::new();
        for &(group, _) in waiting {
            let terms = groups[group].shape.affinity.as_slice();
            for counter in terms.iter().map(|term| counters.id(&Counted::Pods { terms, key: &term.key })) {
                all.push(Follower { group, counter, domains: self.usable_domains(&groups[group], counter) });
            }
        }
        all.retain(|follower| !follower.domains.is_clear());
        // A follower that is followed itself passes the limits on to its own target.
        for _ in 0..MAX_CHAIN {
            let limited: Vec<_> = all
                .iter()
                .filter(|each| !each.domains.is_full())
                .map(|each| (each.counter, each.domains.clone()))
                .collect();
            for (counter, domains) in limited {
                let is_target = |each: &&mut Follower| {
                    counters.marks(groups[each.group].shape).contains(&counter)
                        && keys.key_of(each.counter) == keys.key_of(counter)
                };
                for target in all.iter_mut().filter(is_target).filter(|target| !target.domains.is_disjoint(&domains)) {
                    target.domains.intersect_with(&domains);
                }
            }
        }
        all.retain(|follower| !follower.domains.is_full());
        all
    }

    /// How many followers, of those that have no target yet, a pod in this cell would be of no use to.
    pub(super) fn stranded_followers(&self, candidate: &Candidate, cell: &Cell) -> usize {
        let is_stranded = |Follower { counter, domains, .. }: &&Follower| {
            candidate.marks.contains(counter)
                && self.setting.keys.domain(*counter, cell.place()).is_none_or(|domain| !domains.contains(domain))
                && !self.hosts.domain_counts.has_any(*counter, domains)
        };
        self.followers.iter().filter(is_stranded).count()
    }

    /// Of pods that an anti-affinity keeps in different domains, those with fewest to choose from go first.
    pub(super) fn put_constrained_first(&mut self, waiting: &mut Waiting) {
        let (groups, counters) = (self.setting.groups, self.setting.counters);
        let own = |group: usize| {
            let all = groups[group].shape.anti_affinity.iter().map(|term| counters.id(&Counted::term(term)));
            all.filter(|&counter| !counters.is_local(counter))
        };
        let contested: std::collections::BTreeSet<Counter> =
            waiting.iter().flat_map(|&(group, _)| own(group)).collect();
        if contested.is_empty() {
            return;
        }
        waiting.sort_by_cached_key(|&(group, _)| {
            let marked =
                counters.marks(groups[group].shape).iter().copied().filter(|counter| contested.contains(counter));
            let usable = own(group).chain(marked).map(|counter| self.usable_domains(&groups[group], counter));
            let fewest = usable.filter(|domains| !domains.is_full()).map(|domains| domains.count_ones(..)).min();
            (rank(groups[group].shape), fewest.unwrap_or(usize::MAX))
        });
    }
}
