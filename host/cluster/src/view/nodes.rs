//! Pairs Nodes with their NodeClaims.

use std::sync::Arc;

use plimsoll_model::{Labels, LaunchOption, Node, Phase, names};
use rustc_hash::{FxHashMap, FxHashSet};

use super::View;
use crate::objects::{self, NodeClaim, Object, instance_id};
use crate::{Index, Kind};

type Pair<'a> = (Option<&'a Object<objects::Node>>, Option<&'a Object<NodeClaim>>);
/// By a claim's own labels and its first option, which most of a scale-up's claims share.
type UnlaunchedLabels = FxHashMap<(*const Labels, *const LaunchOption), Arc<Labels>>;

impl Index {
    /// Every Node with its claim, if it has one, and then every claim that has no Node.
    pub fn paired(&self) -> Vec<Pair<'_>> {
        let launched = self.claims.values().filter(|claim| !claim.status.provider_id.is_empty());
        let by_provider: FxHashMap<&str, _> =
            launched.map(|claim| (claim.status.provider_id.as_str(), claim)).collect();
        let by_node: FxHashMap<&str, _> =
            self.claims.values().map(|claim| (claim.status.node_name.as_str(), claim)).collect();
        let mut unpaired: std::collections::BTreeMap<&str, _> =
            self.claims.iter().map(|(name, claim)| (&**name, claim)).collect();
        let mut pairs = Vec::new();
        for (name, node) in &self.nodes {
            // EC2 reuses host names, so a name alone pairs the two only where an id is missing.
            let named =
                by_node.get(&**name).filter(|claim| node.provider_id.is_empty() || claim.status.provider_id.is_empty());
            let claim = by_provider.get(node.provider_id.as_str()).or(named);
            // An instance may register again under another name. Its claim stays with the Node that has its pods.
            let has_other_node = |claim: &Object<NodeClaim>| {
                let own = &*claim.status.node_name;
                own != &**name && self.nodes.get(own).is_some_and(|own| own.provider_id == node.provider_id)
            };
            let claim = claim.filter(|claim| !has_other_node(claim));
            pairs.push((Some(node), claim.and_then(|claim| unpaired.remove(claim.meta.name.as_str()))));
        }
        pairs.extend(unpaired.into_values().map(|claim| (None, Some(claim))));
        pairs
    }

    /// The Nodes that have a claim, each with it.
    pub fn claimed_nodes(&self) -> impl Iterator<Item = (&Object<objects::Node>, &Object<NodeClaim>)> {
        self.paired().into_iter().filter_map(|(node, claim)| node.zip(claim))
    }
}

impl View<'_> {
    pub fn nodes(&self) -> Vec<Node> {
        let ownership = self.index.ownership();
        let unreadable_pods: FxHashMap<&str, _> =
            self.index.unreadable(Kind::Pod).map(|pod| (pod.node_name.as_str(), &pod.meta)).collect();
        let (mut nodes, mut unlaunched) = (Vec::new(), UnlaunchedLabels::default());
        for (real, claim) in self.index.paired() {
            let mut node = self.node(real, claim, self.labels(real, claim, &mut unlaunched));
            if claim.is_none() && real.is_some_and(|real| ownership.is_foreign(real)) {
                (node.foreign, node.disruption_state) = (true, None);
                if node.phase == Phase::Leaving {
                    // Its own controller finds nodes for its pods.
                    node.phase = Phase::NotReady;
                }
            }
            let unreadable_node = claim.filter(|_| real.is_none()).and_then(|claim| self.index.unreadable_node(claim));
            let unreadable = (unreadable_node.map(|node| format!("Node {}", node.meta.name)))
                .or_else(|| unreadable_pods.get(&*node.name).map(|pod| format!("pod {}", pod.key())));
            // How much room it has left isn't known.
            node.cordoned |= unreadable.is_some();
            if let Some(state) = &mut node.disruption_state {
                state.unreadable = unreadable;
            }
            nodes.push(node);
        }
        // A second Node of one instance is no more capacity, and counts toward no pool.
        let claimed: FxHashSet<&str> = self.index.claims.values().filter_map(|claim| claim.instance()).collect();
        for node in nodes.iter_mut().filter(|node| node.claim.is_none()) {
            if node.instance.as_deref().is_some_and(|instance| claimed.contains(instance)) {
                Arc::make_mut(&mut node.labels).remove(names::NODE_POOL);
                (node.cordoned, node.disruption_state) = (true, None);
            }
        }
        nodes
    }

    fn node(
        &self,
        real: Option<&Object<objects::Node>>,
        claim: Option<&Object<NodeClaim>>,
        labels: Arc<Labels>,
    ) -> Node {
        let mut node = Node { labels, ..claim.map(|claim| self.expected(claim)).unwrap_or_default() };
        if let Some(real) = real {
            let starting = claim.filter(|claim| !claim.is_initialized());
            node.name = real.meta.name.as_str().into();
            node.instance = instance_id(&real.provider_id).map(Into::into).or(node.instance);
            node.cordoned = real.cordoned;
            node.emptying = names::EMPTYING.iter().filter(|key| real.has_taint(key)).count();
            if starting.is_none() {
                (node.taints, node.capacity, node.allocatable) = Default::default();
            }
            let lasting = real.taints.iter().filter(|taint| {
                taint.key != names::RESERVED
                    && taint.key != names::STANDBY
                    && !names::EMPTYING.contains(&taint.key.as_str())
                    && starting.is_none_or(|claim| !claim.is_temporary(taint))
            });
            node.taints.extend(lasting.cloned());
            // A starting node's device plugins have yet to report, so what it doesn't list is taken from its claim.
            for (expected, reported) in
                [(&mut node.capacity, &real.capacity), (&mut node.allocatable, &real.allocatable)]
            {
                for (name, amount) in reported.iter() {
                    expected.set(name, amount);
                }
            }
            if let Some(csi) = self.index.csi_nodes.get(&node.name) {
                node.volume_limits.extend(csi.limits());
            }
            let assumed_ready = self.is_offline() && real.conditions.get("Ready").is_none();
            // A controller makes the taint follow the claim's record, which may take several tries.
            let tainted = real.has_taint(names::DISRUPTED) && (self.is_offline() || claim.is_none());
            let chosen = claim.is_some_and(|claim| claim.removal.is_some());
            node.phase = match node.phase {
                _ if real.meta.deleted.is_some() || tainted || chosen => Phase::Leaving,
                Phase::Leaving => Phase::Leaving,
                _ if starting.is_some() => Phase::Starting,
                _ if real.is_ready() || assumed_ready => Phase::Ready,
                _ => Phase::NotReady,
            };
        }
        node.disruption_state = self.disruption_state(&node, real, claim);
        node
    }

    /// Those that the node has or, until it is initialized, will have.
    fn labels(
        &self,
        real: Option<&Object<objects::Node>>,
        claim: Option<&Object<NodeClaim>>,
        unlaunched: &mut UnlaunchedLabels,
    ) -> Arc<Labels> {
        let Some(claim) = claim.filter(|claim| real.is_none() || !claim.is_initialized()) else {
            return real.map(|real| real.meta.labels.clone()).unwrap_or_default();
        };
        // A claim that has an instance has been given its option's labels.
        let expected = match claim.option().filter(|_| claim.instance().is_none()) {
            None => &claim.meta.labels,
            Some(option) => unlaunched
                .entry((Arc::as_ptr(&claim.meta.labels), Arc::as_ptr(option)))
                .or_insert_with(|| self.with_labels_of(option, Labels::clone(&claim.meta.labels)).into()),
        };
        let Some(real) = real else { return expected.clone() };
        let mut labels = real.meta.labels.clone();
        for (key, value) in expected.iter().filter(|(key, _)| !real.meta.labels.contains_key(*key)) {
            Arc::make_mut(&mut labels).insert(key.clone(), value.clone());
        }
        labels
    }

    fn with_labels_of(&self, option: &LaunchOption, mut labels: Labels) -> Labels {
        labels.insert(names::ZONE.into(), option.zone.clone());
        labels.extend(self.region.catalog.get(&option.instance_type).into_iter().flat_map(|kind| kind.labels.to_map()));
        labels
    }

    /// The node that a claim stands for, but for its labels.
    fn expected(&self, claim: &Object<NodeClaim>) -> Node {
        let name: Arc<str> = claim.meta.name.as_str().into();
        let mut node = Node {
            name: name.clone(),
            claim: Some(name),
            instance: claim.instance().map(Into::into),
            taints: claim.spec.taints.clone(),
            capacity: claim.status.capacity.clone(),
            allocatable: claim.status.allocatable.clone(),
            phase: match (claim.meta.deleted, claim.is_initialized()) {
                (Some(_), _) => Phase::Leaving,
                (None, false) => Phase::Starting,
                (None, true) => Phase::NotReady,
            },
            initialized_at: claim.status.conditions.true_since("Initialized"),
            ..Node::default()
        };
        if let Some(option) = claim.option() {
            (node.capacity, node.allocatable) = (option.capacity.clone(), option.allocatable.clone());
            (node.debits, node.growth) = (claim.debits().to_vec(), option.growth.clone());
            node.pod_addresses = Some(option.pod_addresses);
            if let Some(kind) = self.region.catalog.get(&option.instance_type) {
                let class = self.index.classes.get(claim.spec.node_class_ref.name.as_str());
                let own_disks = class.map_or(1, |class| class.unresolved.own_disks());
                node.volume_limits.insert(names::EBS_DRIVER.into(), kind.hardware.attachable_volumes(own_disks));
            }
        }
        node
    }
}
