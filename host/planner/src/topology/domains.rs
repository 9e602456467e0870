//! Pods by domain, for the rules on a zone or on any other key that several nodes share.

use std::collections::BTreeSet;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use plimsoll_model::{Node, Phase, Spread, names};
use rustc_hash::FxHashMap;

use super::{Counted, Counter, Counters, Filter};
use crate::masks::{Mask, Masks};
use crate::offerings::OfferingFilter;

/// A value of a topology key, or `None` on a node without the key.
pub type Domain = Option<u32>;

/// Each node's and offering's domain under every key in use, and the nodes that each spread counter sees.
pub struct Keys {
    keys: Vec<Key>,
    scopes: Vec<Scope>,
    /// By counter: its key and scope, unless it is local.
    counters: Vec<Option<(usize, usize)>>,
}

struct Key {
    values: usize,
    nodes: Vec<Domain>,
    offerings: Vec<Domain>,
}

struct Scope {
    key: usize,
    nodes: FixedBitSet,
    offerings: Mask,
}

/// Where a pod is put: on a node, or on a new one from among some offerings that share its domains.
#[derive(Clone, Copy)]
pub enum Zoned {
    Node(usize),
    New { mask: Mask, example: usize },
}

impl Keys {
    pub fn new<'a>(offering_filter: &mut OfferingFilter<'a>, counters: &Counters<'a>) -> Self {
        let mut all = Self { keys: Vec::new(), scopes: Vec::new(), counters: Vec::new() };
        let (mut keys, mut scopes) = (FxHashMap::default(), FxHashMap::default());
        let unfiltered = Filter::default();
        for counted in &counters.all {
            all.counters.push(counted.domain_key().map(|name| {
                let key = *keys.entry(names::canonical(name)).or_insert_with(|| {
                    all.keys.push(Key::new(offering_filter, name));
                    all.keys.len() - 1
                });
                let filter = if let Counted::Spread { filter, .. } = counted { filter } else { &unfiltered };
                let scope = *scopes.entry((key, filter)).or_insert_with(|| {
                    all.scopes.push(Scope::new(offering_filter, key, filter));
                    all.scopes.len() - 1
                });
                (key, scope)
            }));
        }
        all
    }

    pub fn key_of(&self, counter: Counter) -> Option<usize> {
        self.counters[counter].map(|(key, _)| key)
    }

    pub fn offering_domain(&self, key: usize, offering: usize) -> Domain {
        self.keys[key].offerings[offering]
    }

    pub fn values(&self, key: usize) -> usize {
        self.keys[key].values
    }

    pub fn domain(&self, counter: Counter, place: Zoned) -> Option<usize> {
        let key = &self.keys[self.key_of(counter)?];
        let domain = match place {
            Zoned::Node(node) => key.nodes[node],
            Zoned::New { example, .. } => key.offerings[example],
        };
        domain.map(|domain| domain as usize)
    }
}

impl Key {
    fn new(offering_filter: &OfferingFilter, name: &str) -> Self {
        let mut ids: FxHashMap<&str, u32> = FxHashMap::default();
        let mut id = |value| {
            let next = ids.len() as u32;
            *ids.entry(value).or_insert(next)
        };
        let nodes = offering_filter.snapshot.nodes.iter().map(|node| node.label(name).map(&mut id)).collect();
        let offerings = (0..offering_filter.offerings.all.len())
            .map(|offering| offering_filter.offerings.label(offering, name).map(&mut id))
            .collect();
        Self { values: ids.len(), nodes, offerings }
    }
}

impl Scope {
    fn new<'a>(offering_filter: &mut OfferingFilter<'a>, key: usize, filter: &Filter<'a>) -> Self {
        let passes = |node: &Node| {
            node.phase != Phase::Leaving
                && filter.keys.iter().all(|key| node.label(key).is_some())
                && filter.terms.iter().all(|terms| terms.matches_with(|key| node.label(key)))
                && filter
                    .tolerations
                    .is_none_or(|tolerations| OfferingFilter::tolerates(&node.taints, tolerations, false))
        };
        let mut nodes = FixedBitSet::with_capacity(offering_filter.snapshot.nodes.len());
        nodes.extend(
            offering_filter.snapshot.nodes.iter().enumerate().filter(|(_, node)| passes(node)).map(|(index, _)| index),
        );
        let tolerated = filter
            .tolerations
            .map_or(offering_filter.everything, |tolerations| offering_filter.tolerated(tolerations, false));
        let (matching, all) = (offering_filter.narrow(tolerated, filter.terms), offering_filter.offerings);
        let offerings = offering_filter
            .masks
            .filter(matching, |offering| filter.keys.iter().all(|key| all.label(offering, key).is_some()));
        Self { key, nodes, offerings }
    }
}

#[derive(Clone, Copy, Default)]
struct Count {
    /// A pod on a new node may end up on one that the counter doesn't see. It adds to `most` alone.
    most: u32,
    least: u32,
    /// Pods here whose anti-affinity keeps out those that the counter counts.
    repellers: u32,
}

#[derive(Clone)]
pub struct DomainCounts {
    keys: Rc<Keys>,
    /// By counter, then domain.
    counts: Vec<Vec<Count>>,
    /// By counter, local ones too: the pods that it counts anywhere.
    totals: Vec<u32>,
    /// The offerings of the nodes that are known to be launched.
    pub launched: Vec<usize>,
    /// By scope: the domains that have a node.
    present: Vec<FixedBitSet>,
    /// The domains that each spread is measured over.
    domain_sets: Vec<Vec<usize>>,
    /// Scopes, each with a domain that a spread left out.
    left_out: BTreeSet<(usize, usize)>,
}

impl DomainCounts {
    pub fn new(keys: Rc<Keys>) -> Self {
        let counts = |counter: &Option<(usize, usize)>| {
            vec![Count::default(); counter.map_or(0, |(key, _)| keys.keys[key].values)]
        };
        let (counts, totals) = (keys.counters.iter().map(counts).collect(), vec![0; keys.counters.len()]);
        Self {
            keys,
            counts,
            totals,
            launched: Vec::new(),
            present: Vec::new(),
            domain_sets: Vec::new(),
            left_out: BTreeSet::new(),
        }
    }

    /// `removed` are the nodes that have been taken out since the keys were made.
    pub fn find_domains(&mut self, masks: &Masks, removed: &FixedBitSet) {
        let present = |scope: &Scope| {
            let key = &self.keys.keys[scope.key];
            let launched = self.launched.iter().filter(|&&offering| masks[scope.offerings].contains(offering));
            let all = (scope.nodes.difference(removed).map(|node| key.nodes[node]))
                .chain(launched.map(|&offering| key.offerings[offering]));
            let mut present = FixedBitSet::with_capacity(key.values);
            present.extend(all.flatten().map(|domain| domain as usize));
            present
        };
        (self.present, self.domain_sets) = (self.keys.scopes.iter().map(present).collect(), Vec::new());
    }

    /// The offerings whose nodes a counter sees.
    pub fn seen_offerings(&self, counter: Counter) -> Mask {
        self.keys.counters[counter].map_or(Mask::NONE, |(_, scope)| self.keys.scopes[scope].offerings)
    }

    /// The scheduler knows only domains that have a node. So a spread is measured over those, and over the `usable`
    /// ones, where its own pod could get one.
    pub fn add_domain_set(&mut self, counter: Counter, mut usable: FixedBitSet) -> usize {
        if let Some((_, scope)) = self.keys.counters[counter] {
            usable.union_with(&self.present[scope]);
            self.left_out.extend(usable.zeroes().map(|domain| (scope, domain)));
        }
        self.domain_sets.push(usable.ones().collect());
        self.domain_sets.len() - 1
    }

    /// Whether a node of this offering would make a domain of one that a spread left out.
    pub fn was_left_out(&self, offering: usize, masks: &Masks) -> bool {
        self.left_out.iter().any(|&(scope, domain)| {
            let scope = &self.keys.scopes[scope];
            self.keys.keys[scope.key].offerings[offering] == Some(domain as u32)
                && masks[scope.offerings].contains(offering)
        })
    }

    /// Undoes `add` for a pod on a node.
    pub fn remove(&mut self, counter: Counter, node: usize) {
        self.totals[counter] -= 1;
        if let Some((domain, (_, scope))) =
            self.keys.domain(counter, Zoned::Node(node)).zip(self.keys.counters[counter])
            && self.keys.scopes[scope].nodes.contains(node)
        {
            let count = &mut self.counts[counter][domain];
            (count.most, count.least) = (count.most - 1, count.least - 1);
        }
    }

    pub fn remove_repeller(&mut self, counter: Counter, node: usize) {
        if let Some(domain) = self.keys.domain(counter, Zoned::Node(node)) {
            self.counts[counter][domain].repellers -= 1;
        }
    }

    pub fn add(&mut self, counter: Counter, place: Zoned, masks: &mut Masks) {
        self.totals[counter] += 1;
        let (Some(domain), Some((_, scope))) = (self.keys.domain(counter, place), self.keys.counters[counter]) else {
            return;
        };
        let scope = &self.keys.scopes[scope];
        let (maybe, surely) = match place {
            Zoned::Node(node) => (scope.nodes.contains(node), scope.nodes.contains(node)),
            Zoned::New { mask, .. } => {
                let seen = masks.and(mask, scope.offerings);
                (seen != Mask::NONE, seen == mask)
            }
        };
        let count = &mut self.counts[counter][domain];
        count.most += u32::from(maybe);
        count.least += u32::from(surely);
    }

    pub fn add_repeller(&mut self, counter: Counter, place: Zoned) {
        if let Some(domain) = self.keys.domain(counter, place) {
            self.counts[counter][domain].repellers += 1;
        }
    }

    /// `None` where the node lacks the counter's key.
    pub fn count(&self, counter: Counter, place: Zoned) -> Option<u32> {
        Some(self.counts[counter][self.keys.domain(counter, place)?].most)
    }

    /// Whether any of these domains has a pod that the counter counts.
    pub fn has_any(&self, counter: Counter, domains: &FixedBitSet) -> bool {
        domains.ones().any(|domain| self.counts[counter][domain].most > 0)
    }

    pub fn total(&self, counter: Counter) -> u32 {
        self.totals[counter]
    }

    pub fn repels(&self, counter: Counter, place: Zoned) -> bool {
        self.keys.domain(counter, place).is_some_and(|domain| self.counts[counter][domain].repellers > 0)
    }

    /// The count that kube-scheduler measures skew from.
    pub fn minimum(&self, counter: Counter, spread: &Spread, domain_set: usize) -> u32 {
        let domains = &self.domain_sets[domain_set];
        let least = domains.iter().map(|&domain| self.counts[counter][domain].least).min();
        least.filter(|_| domains.len() >= spread.min_domains as usize).unwrap_or(0)
    }
}
