//! Opens new nodes to pods so that each gets the pods that were planned for it.
//!
//! The scheduler keeps room for a nominated pod, but clears the nomination whenever it fails that pod, and opening one
//! node makes it try every pending pod again. So a pool's nodes that are ready open together, once their nominations
//! hold.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Node, NodeClaim, Object};
use plimsoll_cluster::write::{Edit, Target, Write};
use plimsoll_model::{DaemonSet, NODE_NAME_FIELD, PodShape, Taint, Time, names};
use rustc_hash::FxHashMap;

use super::registration::{devices_are_advertised, is_in_service};
use crate::disruption::is_replacement;
use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Placement};

/// A node that isn't Ready by then may be waiting for a DaemonSet that `unregistered` keeps out.
const MAX_HOLD: Duration = Duration::from_secs(60);
const DAEMONS_ARRIVE_WITHIN: Duration = Duration::from_secs(15);
/// How long room on a new node is kept for its own pods. The scheduler's longest back-off is ten seconds.
const MAX_RESERVATION: Duration = Duration::from_secs(20);
/// Nominations that last this long show that the scheduler is not going through these pods.
const HOLD_FOR: Duration = Duration::from_secs(1);
/// A scheduler at its default rate of 50 writes a second goes through a thousand pods in this time.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct NodeRelease {
    /// By pool.
    waits: BTreeMap<String, Wait>,
    /// Pending pods that have been nominated once, successfully or not.
    tried: BTreeSet<Arc<str>>,
    /// Nodes that are to be opened, until they are.
    opening: BTreeSet<String>,
    /// By node: since when it has been open only to its own pods.
    reserved: BTreeMap<String, Time>,
    /// The index's revision when no node was last found to need anything.
    settled_at: Option<u64>,
}

struct Wait {
    since: Time,
    /// Since when none of the pool's nominations has been cleared.
    held_since: Option<Time>,
}

#[derive(Clone, Copy)]
struct ReadyNode<'a> {
    node: &'a Object<Node>,
    claim: &'a Object<NodeClaim>,
}

/// Pending pods that are alike. One with volumes is like no other.
struct Sort<'a> {
    shape: &'a PodShape,
    /// The one that all of them are planned for, if there is one.
    claim: Option<&'a str>,
}

impl Reconciler for NodeRelease {
    const NAME: &'static str = "node release";
    /// The pod that is nominated.
    type Tag = Arc<str>;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Arc<str>>) {
        let index = &world.index;
        if self.settled_at == Some(index.revision) {
            return;
        }
        let has_taint = |node: &String, key| index.nodes.get(node.as_str()).is_some_and(|node| node.has_taint(key));
        self.opening.retain(|node| has_taint(node, names::UNREGISTERED));
        self.reserved.retain(|node, _| has_taint(node, names::RESERVED));
        // A plan may yet assign pods to a node that has only just opened.
        self.settled_at = index.unbound_pods.is_empty().then_some(index.revision);
        let daemons = LazyCell::new(|| world.view().daemon_sets());
        let sorts = LazyCell::new(|| pending_sorts(world));
        let mut ready: BTreeMap<&str, Vec<ReadyNode>> = BTreeMap::new();
        for (node, claim) in index.claimed_nodes() {
            let is_closed = node.has_taint(names::UNREGISTERED);
            let is_new = claim
                .status
                .conditions
                .true_since("Initialized")
                .is_none_or(|opened| world.now < opened + MAX_RESERVATION);
            let is_due = is_new || is_closed || node.has_taint(names::RESERVED);
            if !is_due || claim.meta.deleted.is_some() || !claim.status.conditions.is_true("Registered") {
                continue;
            }
            self.settled_at = None;
            let (each, in_service) = (ReadyNode { node, claim }, is_in_service(node, claim));
            if self.opening.contains(&node.meta.name) {
                each.open(world, out);
            } else if !is_closed {
                // A pod that was tried before its turn, as under a spread, has lost its nomination.
                if in_service {
                    nominate(each, |_| true, world, out);
                }
                self.end_reservation(each, world, out);
            } else if each.may_be_kept_from_starting(world)
                || (in_service && (each.has_waited_for(&daemons, world) || each.has_no_rivals(&sorts, world)))
            {
                if in_service {
                    ready.entry(claim.meta.label(names::NODE_POOL).unwrap_or_default()).or_default().push(each);
                } else {
                    // It can't take its pods yet, so a nomination would be cleared.
                    out.send_then(
                        Effect::update_node(node, [Edit::RemoveTaint(names::UNREGISTERED)]),
                        [Signal::Replan],
                    );
                }
            }
        }
        self.waits.retain(|pool, _| ready.contains_key(pool.as_str()));
        if ready.is_empty() {
            self.tried.clear();
        }
        for (pool, nodes) in ready {
            self.open_together(pool, &nodes, || is_contested(&nodes, &sorts, world), world, out);
        }
    }

    fn on_outcome(&mut self, pod: Arc<str>, _: Outcome, _: &World, _: &mut Outbox<Arc<str>>) {
        self.tried.insert(pod);
    }
}

impl NodeRelease {
    fn open_together(
        &mut self,
        pool: &str,
        nodes: &[ReadyNode],
        is_contested: impl Fn() -> bool,
        world: &World,
        out: &mut Outbox<Arc<str>>,
    ) {
        let (now, is_exact) = (world.now, world.settings.placement == Placement::Exact);
        let mut nominated = Vec::new();
        for &each in nodes {
            let taint = reservation(&each.claim.meta.name);
            if is_exact && !each.node.taints.contains(&taint) {
                out.send(Effect::update_node(each.node, [Edit::RemoveTaint(names::RESERVED), Edit::AddTaint(taint)]));
            } else if !nominate(each, |pod| !self.tried.contains(pod), world, out) {
                nominated.push(each);
            }
        }
        // Pods that the scheduler keeps clearing must not take the lane from those that have yet to be tried.
        let mut any_cleared = false;
        for &each in nominated.iter().filter(|_| !is_exact) {
            any_cleared |= nominate(each, |_| true, world, out);
        }
        let wait = self.waits.entry(pool.into()).or_insert(Wait { since: now, held_since: None });
        // A first nomination doesn't start the count again, or a stream of new nodes would keep them all closed.
        wait.held_since = (!any_cleared && !nominated.is_empty()).then(|| wait.held_since.unwrap_or(now));
        let holds_at = wait.held_since.map(|since| since + HOLD_FOR);
        let may_open = match is_exact {
            true => nominated.len() == nodes.len(),
            false => holds_at.is_some_and(|at| now >= at) || !is_contested(),
        };
        if nominated.is_empty() || !(may_open || now >= wait.since + MAX_WAIT) {
            return out.wake_at(holds_at.unwrap_or(now));
        }
        self.waits.remove(pool);
        for each in nominated {
            self.opening.insert(each.node.meta.name.clone());
            each.open(world, out);
        }
    }

    fn end_reservation(&mut self, ReadyNode { node, claim }: ReadyNode, world: &World, out: &mut Outbox<Arc<str>>) {
        if node.has_taint(names::RESERVED) {
            let since = *self.reserved.entry(node.meta.name.clone()).or_insert(world.now);
            if !world.is_awaited(&claim.meta.name) || world.now >= since + MAX_RESERVATION {
                out.send(Effect::update_node(node, [Edit::RemoveTaint(names::RESERVED)]));
            }
        }
    }
}

/// Whether a pod could take room on these nodes that is meant for one of another sort. Pods that are alike may swap.
fn is_contested(nodes: &[ReadyNode], sorts: &[Sort], world: &World) -> bool {
    let is_suited = |sort: &&Sort| nodes.iter().any(|each| suits(each.node, &each.claim.spec.taints, sort.shape));
    world.live.assignments.claims().filter(|claim| world.is_awaited(claim)).nth(1).is_some()
        && sorts.iter().filter(is_suited).nth(1).is_some()
        && !nodes.iter().all(|each| each.has_no_rivals(sorts, world))
}

fn pending_sorts(world: &World) -> Vec<Sort<'_>> {
    let mut sorts = FxHashMap::default();
    for key in &world.index.unbound_pods {
        let (pod, claim) = (&world.index.pods[key], world.live.assignments.of(key).map(|claim| &**claim));
        let likeness = (Arc::as_ptr(&pod.shape), (!pod.mounts.is_empty()).then_some(key));
        let sort = sorts.entry(likeness).or_insert(Sort { shape: &pod.shape, claim });
        sort.claim = sort.claim.filter(|_| sort.claim == claim);
    }
    sorts.into_values().collect()
}

fn suits(node: &Object<Node>, taints: &[Taint], shape: &PodShape) -> bool {
    let value = |key: &str| if key == NODE_NAME_FIELD { Some(node.meta.name.as_str()) } else { node.meta.label(key) };
    !taints.iter().any(|taint| taint.repels(&shape.tolerations))
        && shape.node_terms.iter().all(|terms| terms.matches_with(value))
}

/// Nominates those of the node's pending pods that are `wanted` and have no nomination. Returns whether there are any.
fn nominate(
    ReadyNode { node, claim }: ReadyNode,
    wanted: impl Fn(&Arc<str>) -> bool,
    world: &World,
    out: &mut Outbox<Arc<str>>,
) -> bool {
    let mut found = false;
    let reserved = node.taints.iter().find(|taint| taint.key == names::RESERVED);
    let pods = world.pending_on(&claim.meta.name).filter_map(|key| world.index.pods.get_key_value(key));
    for (key, pod) in pods.filter(|(key, pod)| pod.nominated.is_none() && wanted(key)) {
        found = true;
        if !out.has_room_for(Action::Nominate, claim.meta.label(names::NODE_POOL)) {
            break;
        }
        let target = Target::of(Kind::Pod, &pod.meta);
        match reserved.filter(|taint| pod.reservation.as_deref() != Some(&taint.value)) {
            Some(taint) if !out.is_backing_off(&Key::new(Kind::Pod, key, Action::Tolerate)) => {
                out.send(Effect::Write(Write::Tolerate { pod: target, taint: taint.clone() }));
            }
            _ => {
                let nomination = Write::Nominate { pod: target, node: node.meta.name.as_str().into() };
                let _ = out.send_tagged(Effect::Write(nomination), key.clone());
            }
        }
    }
    found
}

impl ReadyNode<'_> {
    fn held_for(self, world: &World) -> Duration {
        self.node.meta.created.map_or(Duration::MAX, |joined| world.now.since(joined))
    }

    /// Startup taints and device plugins wait for DaemonSets, which may not tolerate `unregistered`.
    fn may_be_kept_from_starting(self, world: &World) -> bool {
        !self.claim.spec.startup_taints.is_empty()
            || !devices_are_advertised(self.node, self.claim)
            || self.held_for(world) >= MAX_HOLD
    }

    /// Each DaemonSet that can already run there should have its pod, so that no other pod takes its room.
    fn has_waited_for(self, daemons: &[DaemonSet], world: &World) -> bool {
        let node = self.node;
        let has_arrived = |DaemonSet { shape, .. }: &DaemonSet| {
            !suits(node, &node.taints, shape)
                || world.index.pods_on(&node.meta.name).any(|(_, pod)| pod.shape.owner == shape.owner)
        };
        self.held_for(world) >= DAEMONS_ARRIVE_WITHIN || daemons.iter().all(has_arrived)
    }

    /// Whether only its own pods are waiting to run there. Their plan has left room for the DaemonSets.
    fn has_no_rivals(self, sorts: &[Sort], world: &World) -> bool {
        let name = self.claim.meta.name.as_str();
        let is_rival = |sort: &Sort| {
            sort.shape.is_movable() && sort.claim != Some(name) && suits(self.node, &self.claim.spec.taints, sort.shape)
        };
        world.is_awaited(name) && !sorts.iter().any(is_rival) && !is_replacement(&world.index, name)
    }

    /// A replacement waits for its turn, unless a pending pod needs it.
    fn open(self, world: &World, out: &mut Outbox<Arc<str>>) {
        if !out.has_room_for(Action::Update, self.claim.meta.label(names::NODE_POOL)) {
            return;
        }
        let (name, mut edits) = (&self.claim.meta.name, vec![Edit::RemoveTaint(names::UNREGISTERED)]);
        if !world.is_awaited(name) && is_replacement(&world.index, name) {
            edits.push(Edit::AddTaint(Taint::no_schedule(names::STANDBY, "")));
        }
        // This spares the API server, and all who watch nodes, a second write.
        if is_in_service(self.node, self.claim) {
            edits.push(Edit::label(names::INITIALIZED, "true"));
        }
        out.send_then(Effect::update_node(self.node, edits), [Signal::Replan]);
    }
}

fn reservation(claim: &str) -> Taint {
    let suffix = &claim[claim.ceil_char_boundary(claim.len().saturating_sub(5))..];
    Taint::no_schedule(names::RESERVED, suffix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_node_opens_only_once_its_pods_are_nominated() {
        let mut harness = Harness::new(NodeRelease::default(), managed("a").into_iter().chain([pending("web", 100)]));
        harness.run(1);
        harness.patch(Kind::Node, "a", tainted(names::UNREGISTERED));
        harness.world().apply(Signal::AssignPods { claim: "a".into(), pods: vec!["default/web".into()] });
        harness.hanging = vec![Action::Nominate];
        assert_eq!(harness.run(10), ["Nominate Pod default/web"]);
        harness.answer_late(Action::Nominate, |_| {});
        assert_eq!(harness.run(1), ["Update Node a -karpenter.sh/unregistered AddLabels"]);
    }

    #[test]
    fn a_node_waits_for_its_nominations_to_hold_only_if_a_pod_of_another_sort_could_take_it() {
        let apart = json!({"spec": {"nodeSelector": {names::NODE_POOL: "other"}}});
        let twin = pending("web", 100).with(json!({"metadata": {"name": "rival"}}));
        let daemon = json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "name": "logs"}]}});
        for (rival, waits) in [
            (pending("rival", 200), true),
            (pending("rival", 200).with(apart), false),
            (twin, false),
            (pending("rival", 200).with(daemon), false),
        ] {
            let objects = [managed("a"), managed("b"), [pending("web", 100), rival]].concat();
            let mut harness = Harness::new(NodeRelease::default(), objects);
            harness.run(1);
            harness.patch(Kind::Node, "a", tainted(names::UNREGISTERED));
            for (claim, pod) in [("a", "default/web"), ("b", "default/rival")] {
                harness.world().apply(Signal::AssignPods { claim: claim.into(), pods: vec![pod.into()] });
            }
            let is_opened = |effects: Vec<String>| effects.iter().any(|effect| effect.starts_with("Update Node a"));
            assert_eq!([1, 2].map(|seconds| is_opened(harness.run(seconds))), [!waits, waits]);
        }
    }

    #[test]
    fn a_node_waits_for_its_daemons_only_if_another_pod_could_take_their_room() {
        let apart = json!({"spec": {"nodeSelector": {names::NODE_POOL: "other"}}});
        let twin = pending("web", 100).with(json!({"metadata": {"name": "rival"}}));
        for (rival, waits) in [(pending("rival", 200), true), (twin, true), (pending("rival", 200).with(apart), false)]
        {
            let [node, claim] = managed("a");
            let node = node.with(json!({"metadata": {"creationTimestamp": START}}));
            let objects = [node, claim, daemon_set("logs", 100), pending("web", 100), rival];
            let mut harness = Harness::new(NodeRelease::default(), objects);
            harness.run(1);
            harness.patch(Kind::Node, "a", tainted(names::UNREGISTERED));
            harness.world().apply(Signal::AssignPods { claim: "a".into(), pods: vec!["default/web".into()] });
            let is_opened = |effects: Vec<String>| effects.iter().any(|effect| effect.starts_with("Update Node a"));
            assert_eq!([5, 15].map(|seconds| is_opened(harness.run(seconds))), [!waits, waits]);
        }
    }

    #[test]
    fn a_node_opens_while_another_pools_nominations_fill_their_lane() {
        let mut harness = Harness::new(NodeRelease::default(), []);
        let mut add_node = |pool: &str, pods: usize| {
            let names: Vec<String> = (0..pods).map(|number| format!("{pool}-{number}")).collect();
            let own = managed(pool).map(|each| each.with(json!({"metadata": {"labels": {names::NODE_POOL: pool}}})));
            for object in own.into_iter().chain(names.iter().map(|name| pending(name, 10))) {
                harness.apply(object);
            }
            harness.run(1);
            let pods = names.iter().map(|name| format!("default/{name}").into()).collect();
            harness.world().apply(Signal::AssignPods { claim: pool.into(), pods });
            harness.patch(Kind::Node, pool, tainted(names::UNREGISTERED));
            harness.hanging = if pool == "bulk" { vec![Action::Nominate] } else { Vec::new() };
            harness.run(3)
        };
        assert_eq!(add_node("bulk", 20).len(), 16);
        assert_eq!(add_node("other", 3)[3..], ["Update Node other -karpenter.sh/unregistered AddLabels"]);
    }

    #[test]
    fn with_exact_placement_a_pod_is_let_onto_its_node_once() {
        let settings = crate::Settings { placement: Placement::Exact, ..Default::default() };
        let web = pending("web", 100).with(json!({"spec": {"tolerations": []}}));
        let reconcilers = vec![crate::reconciler::register(NodeRelease::default())];
        let mut harness = Harness::of(reconcilers, settings, managed("a").into_iter().chain([web]));
        harness.run(1);
        harness.patch(Kind::Node, "a", tainted(names::UNREGISTERED));
        harness.world().apply(Signal::AssignPods { claim: "a".into(), pods: vec!["default/web".into()] });
        assert_eq!(
            harness.run(10)[1..],
            [
                "Tolerate Pod default/web",
                "Nominate Pod default/web",
                "Update Node a -karpenter.sh/unregistered AddLabels"
            ]
        );
    }

    #[test]
    fn a_replacement_that_no_pending_pod_needs_opens_on_standby() {
        let mut harness = Harness::new(NodeRelease::default(), [managed("old"), managed("a")].concat());
        harness.patch(Kind::NodeClaim, "old", removal("Drifted", &["a"]));
        harness.patch(Kind::Node, "a", tainted(names::UNREGISTERED));
        assert_eq!(harness.run(2), [format!("Update Node a -karpenter.sh/unregistered +{} AddLabels", names::STANDBY)]);
    }
}
