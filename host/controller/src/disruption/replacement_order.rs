//! Fills replacements one at a time.
//!
//! An evicted pod's successor can't be nominated before the scheduler sees it, and the scheduler picks the emptiest
//! node. With several replacements open it would mix their pods and leave some over. So each stays closed until the
//! pods planned for the open nodes have moved, and then only its own are evicted.

use std::collections::BTreeSet;
use std::time::Duration;

use plimsoll_cluster::objects::{Node, NodeClaim, Object};
use plimsoll_cluster::write::Edit;
use plimsoll_cluster::{Index, Surge};
use plimsoll_model::names;

use crate::Effect;
use crate::effect::Lane;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;

/// With no pod evicted, made or bound for this long, the last turn's pods have found their nodes.
const QUIET: Duration = Duration::from_secs(2);
const MAX_LINGERING: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ReplacementOrder {
    looks: Interval,
}

/// The nodes that wait for their turn.
pub fn on_standby(index: &Index) -> impl Iterator<Item = (&Object<Node>, &Object<NodeClaim>)> {
    let any = index.nodes.values().any(|node| node.has_taint(names::STANDBY));
    any.then(|| index.claimed_nodes()).into_iter().flatten().filter(|(node, _)| node.has_taint(names::STANDBY))
}

/// Claims, by how the pods that are assigned to them stand.
#[derive(Default)]
struct Demand<'a> {
    pending: BTreeSet<&'a str>,
    /// A pod is on a node that is being drained.
    due: BTreeSet<&'a str>,
    /// A pod is on a node that is yet to be.
    early: BTreeSet<&'a str>,
}

impl Reconciler for ReplacementOrder {
    const NAME: &'static str = "replacement order";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        // Every pod that is planned for an open node should have been tried first.
        let is_calm = world.batch.has_planned() && world.claims.are_settled() && out.is_idle(Lane::Evictions);
        if !is_calm || !self.looks.is_due(world.now, world.settings.timers.drain) {
            return;
        }
        let closed: Vec<_> = on_standby(&world.index).collect();
        if closed.is_empty() {
            return;
        }
        let Demand { pending, due, early } = demand(world);
        // Pods that a PodDisruptionBudget holds back would lose their room to the next turn's.
        let is_lingering = due.iter().any(|claim| closed.iter().all(|(_, own)| own.meta.name != *claim));
        let mut turn_is_free = world.last_move.is_none_or(|moved| match is_lingering {
            true => world.now >= moved + MAX_LINGERING,
            // In a busy cluster it is never quiet.
            false => world.now >= (moved.max(world.last_arrival) + QUIET).min(moved + world.settings.timers.reschedule),
        });
        for (node, claim) in closed {
            let name = claim.meta.name.as_str();
            let is_unplanned = !due.contains(name) && !early.contains(name);
            let takes_turn = turn_is_free && due.contains(name);
            turn_is_free &= !takes_turn;
            if takes_turn || is_unplanned || pending.contains(name) {
                out.send_then(Effect::update_node(node, [Edit::RemoveTaint(names::STANDBY)]), [Signal::Moved]);
            }
        }
    }
}

fn demand(world: &World) -> Demand<'_> {
    let deleted = world.index.claims.values().filter(|claim| claim.meta.deleted.is_some());
    let draining: BTreeSet<&str> = deleted.map(|claim| claim.status.node_name.as_str()).collect();
    let mut demand = Demand::default();
    for (pod, claim) in world.live.assignments.iter() {
        let Some(pod) = world.index.pods.get(pod).filter(|pod| pod.meta.deleted.is_none()) else { continue };
        if matches!(world.index.surge(pod), Some(Surge::Started(_))) {
            continue;
        }
        let claims = match &pod.node {
            None => &mut demand.pending,
            Some(node) if draining.contains(&**node) => &mut demand.due,
            Some(node) if world.index.nodes.get(node).is_some_and(|node| node.has_taint(names::DISRUPTED)) => {
                &mut demand.early
            }
            Some(_) => continue,
        };
        claims.insert(&**claim);
    }
    demand
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;
    use plimsoll_cluster::Kind;

    #[test]
    fn one_replacement_opens_at_a_time() {
        let pods = [replica("one", "old", 100), replica("two", "old", 100)];
        let mut harness =
            Harness::new(ReplacementOrder::default(), [managed("old"), managed("a"), managed("b"), pods].concat());
        harness.run(1);
        for (claim, pod) in [("a", "default/one"), ("b", "default/two")] {
            harness.patch(Kind::Node, claim, tainted(names::STANDBY));
            harness.world().apply(Signal::AssignPods { claim: claim.into(), pods: vec![pod.into()] });
        }
        harness.delete(Kind::NodeClaim, "old");
        harness.world().apply(Signal::PlanEnded);
        assert_eq!(harness.run(30), [format!("Update Node a -{}", names::STANDBY)]);
        harness.store.remove(Kind::Pod, "default/one");
        assert_eq!(harness.run(5), [format!("Update Node b -{}", names::STANDBY)]);
    }
}
