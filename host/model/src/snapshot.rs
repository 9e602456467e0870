//! Everything that one decision is made from.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::{Cni, DaemonSet, History, Labels, Node, NodePool, Pod, PodBudget, Region, ResourceList, Time};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: Time,
    pub region: Region,
    pub cni: Cni,
    /// Those that can launch, in order of name.
    pub pools: Vec<NodePool>,
    /// Why each of the others can't.
    pub broken_pools: BTreeMap<String, String>,
    pub nodes: Vec<Node>,
    /// Bound pods that haven't finished, and pending pods that want a node.
    pub pods: Vec<Pod>,
    pub daemon_sets: Vec<DaemonSet>,
    pub pod_budgets: Vec<PodBudget>,
    /// On the nodes of all pools together.
    pub limits: ResourceList,
    /// Each namespace's labels.
    pub namespaces: BTreeMap<String, Labels>,
    pub history: Arc<History>,
}

impl Snapshot {
    /// `None` for a node of no pool, or of one that can't launch.
    pub fn pool_of(&self, node: &Node) -> Option<&NodePool> {
        let name = node.pool()?;
        self.pools.iter().find(|pool| pool.name == name)
    }
}
