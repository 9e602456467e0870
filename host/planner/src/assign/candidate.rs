//! A group's rules at one level of relaxation, turned into the nodes and cells that it may use and the checks left.

use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;
use plimsoll_model::{AffinityTerm, NodeTerms, PodShape, Spread};
use rustc_hash::FxHashMap;

use super::host_spread::HostSpread;
use super::hosts::Score;
use super::{Assigner, QuotaKey};
use crate::groups::{Group, Rules};
use crate::masks::{Mask, Masks};
use crate::supply::Choice;
use crate::topology::{Counted, Counter, Counters, DomainCounts, Footprint, Tally, Zoned};

pub struct Candidate<'a> {
    pub group: &'a Group<'a>,
    pub preferred_nodes: Vec<&'a NodeTerms>,
    pub avoid_soft_taints: bool,
    /// On a new node.
    pub footprint: Footprint,
    /// On an existing one, where spreads over the hostname are checked apart from it.
    pub node_footprint: Footprint,
    pub host_spreads: Vec<HostSpread<'a>>,
    /// Existing nodes that suit it and had room, last choice first.
    pub nodes: Vec<usize>,
    /// In place of those, for pods that are to be evicted: the nodes by how empty they are.
    pub emptiest: BinaryHeap<Score>,
    pub cells: Vec<Cell>,
    /// Whether a pod that gets no node after all calls for another attempt.
    pub matters: bool,
    /// The rule by which DaemonSets closed offerings to it.
    pub daemon_objection: Option<String>,
    /// The group's.
    pub index: usize,
    level: usize,
    pub marks: &'a [Counter],
    checks: Vec<Check<'a>>,
}

/// The offerings that share a domain under every key that concerns the group.
pub struct Cell {
    pub mask: Mask,
    pub example: usize,
    /// `None` if nothing there can hold a pod.
    pub choice: Option<Choice>,
    pub taken: u32,
    pub item: Option<usize>,
}

impl Cell {
    pub fn place(&self) -> Zoned {
        Zoned::New { mask: self.mask, example: self.example }
    }
}

#[derive(Clone, Copy)]
pub enum Check<'a> {
    Spread {
        counter: Counter,
        rule: &'a Spread,
        counts_itself: bool,
        domain_set: usize,
    },
    Apart {
        counter: Counter,
        rule: &'a AffinityTerm,
    },
    /// Other pods' anti-affinity.
    Unwelcome {
        counter: Counter,
    },
    Near {
        counter: Counter,
        rule: &'a AffinityTerm,
        local: bool,
        /// It matches its own terms, so the first such pod may go anywhere.
        may_start: bool,
        /// Every new node that it may use runs a DaemonSet that matches.
        by_daemon: bool,
    },
}

impl Check<'_> {
    pub fn describe(&self, domain_counts: &DomainCounts, place: Zoned, counters: &Counters) -> String {
        match *self {
            Self::Spread { counter, rule, domain_set, .. } => match domain_counts.count(counter, place) {
                None => format!("it spreads over {}, which the nodes that suit it lack", rule.key),
                Some(count) => format!(
                    "its spread over {} allows a skew of {}; a domain that it can use has {count} of its pods, and the scheduler counts from {}",
                    rule.key,
                    rule.max_skew,
                    domain_counts.minimum(counter, rule, domain_set),
                ),
            },
            Self::Apart { rule, .. } => {
                format!("its anti-affinity rules out each {} that it can use, for {}", rule.key, rule.pods)
            }
            Self::Unwelcome { counter } => {
                format!(
                    "other pods' anti-affinity keeps it out of each {} that it can use",
                    counters.all[counter].domain_key().unwrap_or("node")
                )
            }
            Self::Near { rule, .. } => {
                format!("its affinity needs a {} with {}, and none that it can use has room", rule.key, rule.pods)
            }
        }
    }
}

impl<'a> Candidate<'a> {
    /// The first rule that keeps a pod from a place. `tally` is that of the node, and is not consulted for a `new` one.
    pub fn objection(&self, domain_counts: &DomainCounts, place: Zoned, tally: &Tally, new: bool) -> Option<Check<'a>> {
        self.checks.iter().copied().find(|check| match *check {
            Check::Spread { counter, rule, counts_itself, domain_set } => {
                domain_counts.count(counter, place).is_none_or(|count| {
                    count + u32::from(counts_itself)
                        > domain_counts.minimum(counter, rule, domain_set).saturating_add(rule.max_skew)
                })
            }
            Check::Apart { counter, .. } => domain_counts.count(counter, place).is_some_and(|count| count > 0),
            Check::Unwelcome { counter } => domain_counts.repels(counter, place),
            Check::Near { local: true, .. } if new => false,
            Check::Near { counter, local, may_start, by_daemon, .. } => {
                let count = if local { Some(tally.count(counter)) } else { domain_counts.count(counter, place) };
                count.is_none_or(|count| {
                    count == 0 && !(by_daemon && new) && !(may_start && domain_counts.total(counter) == 0)
                })
            }
        })
    }

    pub fn objection_to_new(&self, domain_counts: &DomainCounts, place: Zoned) -> Option<Check<'a>> {
        self.objection(domain_counts, place, &Tally::default(), true)
    }

    /// The hostname affinities that only another pending pod on the same new node can meet.
    pub fn company(&self, domain_counts: &DomainCounts) -> impl Iterator<Item = Counter> {
        self.checks.iter().filter_map(|check| match *check {
            Check::Near { counter, local: true, by_daemon: false, may_start, .. } => {
                (!may_start || domain_counts.total(counter) > 0).then_some(counter)
            }
            _ => None,
        })
    }

    pub fn needs_company(&self, domain_counts: &DomainCounts) -> bool {
        self.company(domain_counts).next().is_some()
    }

    pub fn company_rule(&self) -> Option<Check<'a>> {
        self.checks.iter().copied().find(|check| matches!(check, Check::Near { local: true, by_daemon: false, .. }))
    }

    /// Whether its pods draw one another into one domain.
    pub fn gathers(&self) -> bool {
        self.checks.iter().any(|check| matches!(check, Check::Near { may_start: true, .. }))
    }

    /// How many of the pods that it spreads with are there already.
    pub fn crowding(&self, domain_counts: &DomainCounts, place: Zoned) -> u32 {
        let spread = |check: &Check| {
            if let Check::Spread { counter, .. } = *check { domain_counts.count(counter, place) } else { None }
        };
        self.checks.iter().filter_map(spread).sum()
    }

    pub fn record(&self, domain_counts: &mut DomainCounts, place: Zoned, masks: &mut Masks) {
        for &counter in self.marks {
            domain_counts.add(counter, place, masks);
        }
        for check in &self.checks {
            // A preference binds only its own pod.
            if let Check::Apart { counter, rule } = *check
                && self.group.shape.anti_affinity.contains(rule)
            {
                domain_counts.add_repeller(counter, place);
            }
        }
    }

    /// For the cell, and for the whole group.
    pub fn quota_keys(&self, cell: &Cell) -> [QuotaKey; 2] {
        [Some((self.level, cell.mask)), None].map(|route| QuotaKey { group: self.index, route })
    }

    fn add_rules(&mut self, rules: &Rules<'a>, counters: &Counters<'a>) {
        let shape = self.group.shape;
        for &rule in &rules.anti_affinity {
            let counter = counters.id(&Counted::term(rule));
            match counters.is_local(counter) {
                true => self.footprint.cap(counter, self.footprint.added_to(counter)),
                false => self.checks.push(Check::Apart { counter, rule }),
            }
        }
        for port in &shape.host_ports {
            self.footprint.cap(counters.id(&Counted::Port(port)), 1);
        }
        let shared = self.marks.iter().filter(|&&counter| !counters.is_local(counter));
        self.checks.extend(shared.map(|&counter| Check::Unwelcome { counter }));
    }
}

impl<'a> Assigner<'_, 'a> {
    /// `level` is the number of preferences given up, and whether any remain. Without it no nodes are listed.
    pub(super) fn candidate(&mut self, index: usize, rules: Rules<'a>, level: Option<(usize, bool)>) -> Candidate<'a> {
        let (group, counters) = (&self.setting.groups[index], self.setting.counters);
        let marks = counters.marks(group.shape);
        let local = marks.iter().filter(|&&counter| counters.is_local(counter));
        let mut candidate = Candidate {
            group,
            preferred_nodes: rules.preferred_nodes.clone(),
            avoid_soft_taints: rules.avoid_soft_taints,
            footprint: Footprint { adds: local.map(|&counter| (counter, 1)).collect(), caps: Vec::new() },
            node_footprint: Footprint::default(),
            host_spreads: Vec::new(),
            nodes: Vec::new(),
            emptiest: BinaryHeap::new(),
            cells: Vec::new(),
            matters: false,
            daemon_objection: None,
            index,
            level: level.map_or(0, |(level, _)| level),
            marks,
            checks: Vec::new(),
        };
        self.add_domain_spreads(&mut candidate, &rules);
        candidate.add_rules(&rules, counters);
        self.add_host_spreads(&mut candidate, &rules);
        let mask = self.reachable(group, &rules);
        let mask = self.among_daemons(&mut candidate, &rules, mask);
        candidate.cells = self.cells(&candidate, mask);
        let followed = marks.iter().any(|&counter| matches!(counters.all[counter], Counted::Pods { .. }));
        candidate.matters = !candidate.checks.is_empty() || followed || level.is_some_and(|(_, relaxable)| relaxable);
        if level.is_some() {
            candidate.nodes = self.hosts.with_room(&candidate);
        }
        candidate
    }

    fn add_domain_spreads(&mut self, candidate: &mut Candidate<'a>, rules: &Rules<'a>) {
        for &rule in &rules.spread {
            let counter = self.setting.counters.id(&Counted::spread(candidate.group.shape, rule));
            if !self.setting.counters.is_local(counter) {
                let usable = self.usable_domains(candidate.group, counter);
                let domain_set = self.hosts.domain_counts.add_domain_set(counter, usable);
                candidate.checks.push(Check::Spread {
                    counter,
                    rule,
                    counts_itself: candidate.marks.contains(&counter),
                    domain_set,
                });
            }
        }
    }

    /// Those of a counter's domains in which a node could be launched that suits and holds one of the group's pods.
    pub(super) fn usable_domains(&mut self, group: &Group<'a>, counter: Counter) -> FixedBitSet {
        let keys = &self.setting.keys;
        let Some(key) = keys.key_of(counter) else { return FixedBitSet::new() };
        let reachable = self.reachable(group, &Rules::new(group.shape, &[], false));
        let seen = self.offering_filter.masks.and(reachable, self.hosts.domain_counts.seen_offerings(counter));
        let mut usable = FixedBitSet::with_capacity(keys.values(key));
        let cells = self.partition(seen, vec![key], &group.demand);
        usable.extend(
            cells.iter().filter(|cell| cell.choice.is_some()).filter_map(|cell| keys.domain(counter, cell.place())),
        );
        usable
    }

    fn reachable(&mut self, group: &Group<'a>, rules: &Rules<'a>) -> Mask {
        if group.volumes.is_some_and(|volumes| volumes.problem.is_some()) {
            return Mask::NONE;
        }
        let tolerated = self.offering_filter.tolerated(&group.shape.tolerations, rules.avoid_soft_taints);
        let of_volumes = group.volumes.into_iter().flat_map(|volumes| &volumes.node_terms);
        let matching = self.offering_filter.narrow(
            tolerated,
            group.shape.node_terms.iter().chain(of_volumes).chain(rules.preferred_nodes.iter().copied()),
        );
        let holders = self.offering_filter.port_holders(&group.shape.host_ports).map(|(daemon, _)| daemon).collect();
        self.offering_filter.split_by_daemons(matching, holders).1
    }

    /// Applies pod affinity and anti-affinity to the DaemonSets that a new node would run.
    fn among_daemons(&mut self, candidate: &mut Candidate<'a>, rules: &Rules<'a>, mut mask: Mask) -> Mask {
        let (counters, daemon_sets, marks) =
            (self.setting.counters, &self.offering_filter.snapshot.daemon_sets, candidate.marks);
        let daemons = |concerns: &dyn Fn(&'a PodShape) -> bool| {
            (0..daemon_sets.len()).filter(|&index| concerns(&daemon_sets[index].shape)).collect::<Vec<_>>()
        };
        if !rules.anti_affinity.is_empty() || !marks.is_empty() {
            let opposed = daemons(&|daemon| {
                rules
                    .anti_affinity
                    .iter()
                    .any(|term| counters.marks(daemon).contains(&counters.id(&Counted::term(term))))
                    || daemon.anti_affinity.iter().any(|term| marks.contains(&counters.id(&Counted::term(term))))
            });
            candidate.daemon_objection = opposed
                .first()
                .map(|&daemon| format!("anti-affinity keeps it from DaemonSet {}", daemon_sets[daemon].name));
            mask = self.offering_filter.split_by_daemons(mask, opposed).1;
        }
        for &terms in &rules.affinity {
            let ids: Vec<Counter> =
                terms.iter().map(|term| counters.id(&Counted::Pods { terms, key: &term.key })).collect();
            let matching = daemons(&|daemon| counters.marks(daemon).contains(&ids[0]));
            let may_start = marks.contains(&ids[0]) && matching.is_empty();
            let (with, _) = self.offering_filter.split_by_daemons(mask, matching);
            let by_daemon = with != Mask::NONE;
            mask = if by_daemon { with } else { mask };
            let near = |(rule, counter)| Check::Near {
                counter,
                rule,
                local: counters.is_local(counter),
                may_start,
                by_daemon,
            };
            candidate.checks.extend(terms.iter().zip(ids).map(near));
        }
        mask
    }

    fn cells(&mut self, candidate: &Candidate, mask: Mask) -> Vec<Cell> {
        let all_keys = &self.setting.keys;
        let counter = |check: &Check| match *check {
            Check::Spread { counter, .. }
            | Check::Apart { counter, .. }
            | Check::Unwelcome { counter }
            | Check::Near { counter, .. } => counter,
        };
        let mut keys: Vec<usize> =
            candidate.checks.iter().filter_map(|check| all_keys.key_of(counter(check))).collect();
        keys.sort_unstable();
        keys.dedup();
        self.partition(mask, keys, &candidate.group.demand)
    }

    fn partition(&mut self, mask: Mask, keys: Vec<usize>, demand: &[i64]) -> Vec<Cell> {
        let (all_keys, masks) = (&self.setting.keys, &mut self.offering_filter.masks);
        let mut known = self.setting.cells.borrow_mut();
        let cells = known.entry((mask, keys)).or_insert_with_key(|(_, keys)| {
            let mut members: FxHashMap<Vec<_>, Vec<usize>> = FxHashMap::default();
            for offering in masks[mask].ones() {
                members
                    .entry(keys.iter().map(|&key| all_keys.offering_domain(key, offering)).collect())
                    .or_default()
                    .push(offering);
            }
            let mut members: Vec<Vec<usize>> = members.into_values().collect();
            members.sort_unstable();
            members.into_iter().map(|cell| (masks.of(cell.iter().copied()), cell[0])).collect()
        });
        let cell = |&(mask, example): &(Mask, usize)| Cell {
            mask,
            example,
            choice: self.supply.choose(masks, mask, demand),
            taken: 0,
            item: None,
        };
        cells.iter().map(cell).collect()
    }
}
