//! Counts pods for the rules that relate them to one another: spread, affinity, anti-affinity and host ports.
//!
//! Each distinct rule has a counter. One on the hostname, or on a port, is *local*: it is kept node by node in a
//! [`Tally`], which is all that the packer sees. The others are kept by domain in [`DomainCounts`].

mod domains;
mod tally;

use std::sync::Arc;

use plimsoll_model::{
    AffinityTerm, HostPort, NodeTerms, Operator, PodSelector, PodShape, Preference, Snapshot, Spread, Toleration, names,
};
use rustc_hash::FxHashMap;

use crate::groups::{Group, Rules};
pub use domains::{DomainCounts, Keys, Zoned};
pub use tally::{Footprint, Tally};

pub type Counter = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Counted<'a> {
    /// Pods that match every term, by the key of one of them.
    Pods {
        terms: &'a [AffinityTerm],
        key: &'a str,
    },
    /// Pods that aren't terminating, on the nodes that pass the filter.
    Spread {
        pods: &'a PodSelector,
        key: &'a str,
        filter: Filter<'a>,
    },
    Port(&'a HostPort),
}

/// The nodes that a spread constraint takes into account.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Filter<'a> {
    pub terms: &'a [NodeTerms],
    pub tolerations: Option<&'a [Toleration]>,
    /// The keys of all the pod's required constraints. A node must have each.
    pub keys: Vec<&'a str>,
}

impl<'a> Counted<'a> {
    pub fn spread(shape: &'a PodShape, spread: &'a Spread) -> Self {
        let filter = Filter {
            terms: if spread.honor_node_affinity { &shape.node_terms } else { &[] },
            tolerations: spread.honor_taints.then_some(&shape.tolerations),
            keys: shape.spread.iter().map(|required| required.key.as_str()).collect(),
        };
        let filter = if spread.key == names::HOSTNAME { Filter::default() } else { filter };
        Self::Spread { pods: &spread.pods, key: &spread.key, filter }
    }

    pub fn term(term: &'a AffinityTerm) -> Self {
        Self::Pods { terms: std::slice::from_ref(term), key: &term.key }
    }

    /// `None` for a local counter.
    pub fn domain_key(&self) -> Option<&'a str> {
        match *self {
            Self::Pods { key, .. } | Self::Spread { key, .. } => Some(key).filter(|&key| key != names::HOSTNAME),
            Self::Port(_) => None,
        }
    }

    fn matches(&self, shape: &PodShape, snapshot: &Snapshot) -> bool {
        match self {
            Self::Pods { terms, .. } => terms.iter().all(|term| term.pods.matches(shape, &snapshot.namespaces)),
            Self::Spread { pods, .. } => pods.matches(shape, &snapshot.namespaces),
            Self::Port(port) => shape.host_ports.iter().any(|held| held.conflicts_with(port)),
        }
    }
}

/// The counters, and which of them each shape adds to.
pub struct Counters<'a> {
    pub all: Vec<Counted<'a>>,
    ids: FxHashMap<Counted<'a>, Counter>,
    marks: FxHashMap<*const PodShape, Vec<Counter>>,
}

impl<'a> Counters<'a> {
    pub fn new(snapshot: &'a Snapshot, groups: &[Group<'a>]) -> Self {
        let mut counters = Self { all: Vec::new(), ids: FxHashMap::default(), marks: FxHashMap::default() };
        for group in groups {
            let preferences: Vec<&Preference> = group.shape.preferences.iter().collect();
            let rules = Rules::new(group.shape, &preferences, false);
            for spread in &rules.spread {
                counters.register(Counted::spread(group.shape, spread));
            }
            for term in &rules.anti_affinity {
                counters.register(Counted::term(term));
            }
            for terms in rules.affinity {
                for term in terms.iter() {
                    counters.register(Counted::Pods { terms, key: &term.key });
                }
            }
            for port in &group.shape.host_ports {
                counters.register(Counted::Port(port));
            }
        }
        let mut seen = rustc_hash::FxHashSet::default();
        let all_shapes =
            snapshot.pods.iter().map(|pod| &pod.shape).chain(snapshot.daemon_sets.iter().map(|daemon| &daemon.shape));
        let shapes: Vec<&PodShape> =
            all_shapes.filter(|shape| seen.insert(Arc::as_ptr(shape))).map(Arc::as_ref).collect();
        for term in shapes.iter().flat_map(|shape| &shape.anti_affinity) {
            counters.register(Counted::term(term));
        }
        if !counters.all.is_empty() {
            counters.match_shapes(snapshot, &shapes);
        }
        counters
    }

    pub fn id(&self, counted: &Counted<'a>) -> Counter {
        self.ids[counted]
    }

    /// The counters that a pod of this shape adds to, in order.
    pub fn marks(&self, shape: &PodShape) -> &[Counter] {
        self.marks.get(&std::ptr::from_ref(shape)).map_or(&[], Vec::as_slice)
    }

    pub fn is_local(&self, counter: Counter) -> bool {
        self.all[counter].domain_key().is_none()
    }

    fn register(&mut self, counted: Counted<'a>) {
        self.ids.entry(counted).or_insert_with_key(|counted| {
            self.all.push(counted.clone());
            self.all.len() - 1
        });
    }

    /// Tries each counter only on shapes that have a label that it requires, to keep this from being quadratic.
    fn match_shapes(&mut self, snapshot: &Snapshot, shapes: &[&PodShape]) {
        let mut by_label: FxHashMap<(&str, &str), Vec<usize>> = FxHashMap::default();
        for (index, shape) in shapes.iter().enumerate() {
            for (key, value) in &shape.labels {
                by_label.entry((key, value)).or_default().push(index);
            }
        }
        let everyone: Vec<usize> = (0..shapes.len()).collect();
        let with_ports: Vec<usize> =
            everyone.iter().copied().filter(|&index| !shapes[index].host_ports.is_empty()).collect();
        for (counter, counted) in self.all.iter().enumerate() {
            let selector = match counted {
                Counted::Pods { terms, .. } => terms[0].pods.labels.as_ref(),
                Counted::Spread { pods, .. } => pods.labels.as_ref(),
                Counted::Port(_) => None,
            };
            let narrowing =
                selector.iter().flat_map(|selector| &selector.0).filter(|each| each.operator == Operator::In);
            let narrowed = narrowing.map(|each| {
                each.values
                    .iter()
                    .filter_map(|value| by_label.get(&(each.key.as_str(), value.as_str())))
                    .collect::<Vec<_>>()
            });
            let fallback = || vec![if selector.is_some() { &everyone } else { &with_ports }];
            let candidates = narrowed
                .min_by_key(|lists| lists.iter().map(|list| list.len()).sum::<usize>())
                .unwrap_or_else(fallback);
            for shape in candidates
                .into_iter()
                .flatten()
                .map(|&index| shapes[index])
                .filter(|shape| counted.matches(shape, snapshot))
            {
                self.marks.entry(shape).or_default().push(counter);
            }
        }
    }
}
