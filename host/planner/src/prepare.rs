//! What is worked out once, however many sets of pods are then placed.

use std::rc::Rc;

use plimsoll_model::policy::Policies;
use plimsoll_model::{Pod, Snapshot};

use crate::amounts::Dimensions;
use crate::assign::{Hosts, Setting, Ties};
use crate::groups::{self, Group, Waiting};
use crate::offerings::{OfferingFilter, Offerings, Pools};
use crate::site::SubnetAssigner;
use crate::supply::Supply;
use crate::topology::{Counters, Keys};
use crate::{Ledger, Options};

pub struct Tables<'a> {
    pub groups: Vec<Group<'a>>,
    pub dimensions: Dimensions<'a>,
    pub offerings: Offerings<'a>,
    /// By pod. It means nothing for one that is in no group.
    pub group_of: Vec<usize>,
    ledger: Ledger<'a>,
    counters: Counters<'a>,
}

pub struct Planner<'a> {
    pub setting: Setting<'a>,
    pub offering_filter: OfferingFilter<'a>,
}

/// What placing pods and removing nodes change. A trial works on a copy, so dropping that undoes it.
#[derive(Clone)]
pub struct State<'a> {
    pub subnet_assigner: SubnetAssigner<'a>,
    pub hosts: Hosts<'a>,
}

impl<'a> Tables<'a> {
    /// For the pods that may come to need a node. `None` if there are none.
    pub fn new(
        snapshot: &'a Snapshot,
        may_need_node: impl Fn(&Pod) -> bool,
        pools: Pools,
        policies: &mut dyn Policies,
    ) -> Option<Self> {
        let (groups, dimensions) = groups::gather(snapshot, may_need_node);
        if groups.is_empty() {
            return None;
        }
        let mut group_of = vec![0; snapshot.pods.len()];
        for (index, group) in groups.iter().enumerate() {
            for &pod in &group.pods {
                group_of[pod] = index;
            }
        }
        let ledger = Ledger::new(&snapshot.region, &snapshot.cni, &snapshot.nodes);
        let offerings = Offerings::new(snapshot, &groups, &dimensions, &ledger, pools, policies);
        let counters = Counters::new(snapshot, &groups);
        Some(Self { groups, dimensions, offerings, group_of, ledger, counters })
    }

    pub fn waiting(&self, pods: impl IntoIterator<Item = usize>) -> Waiting {
        let mut pods: Vec<(usize, usize)> = pods.into_iter().map(|pod| (self.group_of[pod], pod)).collect();
        pods.sort_unstable();
        pods.chunk_by(|a, b| a.0 == b.0).map(|same| (same[0].0, same.iter().map(|&(_, pod)| pod).collect())).collect()
    }
}

impl<'a> Planner<'a> {
    pub fn new(
        snapshot: &'a Snapshot,
        tables: &'a Tables<'a>,
        policies: &mut dyn Policies,
        options: &Options,
    ) -> (Self, State<'a>) {
        let Tables { groups, dimensions, offerings, ledger, counters, .. } = tables;
        let mut offering_filter = OfferingFilter::new(snapshot, offerings);
        let keys = Rc::new(Keys::new(&mut offering_filter, counters));
        let mut subnet_assigner = SubnetAssigner::new(Supply::new(snapshot, offerings), ledger.clone(), policies);
        let zone_order = match counters.all.is_empty() {
            true => vec![0; offerings.offering_groups.len()],
            false => subnet_assigner.zone_order(policies),
        };
        let setting = Setting {
            groups,
            dimensions,
            counters,
            keys,
            cells: Default::default(),
            zone_order,
            ignore_preferences: options.ignore_preferences,
            has_gates: subnet_assigner.charges.is_some(),
            ties: Ties::Level,
        };
        let hosts = Hosts::new(&setting, &mut offering_filter);
        (Self { setting, offering_filter }, State { subnet_assigner, hosts })
    }
}

impl State<'_> {
    /// Its pods are then to be placed. Its addresses and any discount that it has stay taken, as they do until it
    /// has gone.
    pub fn remove_node(&mut self, node: usize, pool: usize) {
        let supply = &mut self.subnet_assigner.supply;
        supply.remove_node(pool, &supply.snapshot.nodes[node]);
        if let Some(charges) = &mut self.subnet_assigner.charges {
            charges.remove_node(node);
        }
        self.hosts.remove(node);
    }
}
