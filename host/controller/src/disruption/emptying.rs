//! Keeps soft taints on the nodes that should be left to empty.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::write::Edit;
use plimsoll_model::{Effect as TaintEffect, Phase, Taint, names};
use plimsoll_planner::disrupt::emptying;

use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::world::World;
use crate::{Action, Effect};

#[derive(Default)]
pub struct EmptyingTaints {
    /// By node: how many the last survey found that it should have, until the lane has had room.
    due: BTreeMap<Arc<str>, usize>,
}

impl Reconciler for EmptyingTaints {
    const NAME: &'static str = "emptying taints";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        // While pods move, nodes are emptier than they will be, and a plan counts on the taints that it saw.
        let is_moving = world.last_move.is_some_and(|moved| world.now < moved + world.settings.timers.reschedule);
        if let Some(survey) = world.survey.as_ref().filter(|_| !is_moving) {
            let wanted = if world.settings.emptying_taints { emptying(survey) } else { vec![0; survey.nodes.len()] };
            self.due.clear();
            for (node, wanted) in survey.nodes.iter().zip(wanted) {
                let Some(claim) = node.claim.as_ref().filter(|_| node.phase != Phase::Leaving) else { continue };
                let is_new = node.initialized_at.is_none_or(|at| world.now < at + world.settings.timers.settle);
                let is_filling =
                    is_new
                        || world.live.assignments.on(claim).any(|pod| {
                            world.index.pods.get(pod).is_some_and(|pod| pod.node.as_ref() != Some(&node.name))
                        });
                if wanted < node.emptying || (wanted > node.emptying && !is_filling) {
                    self.due.insert(node.name.clone(), wanted);
                }
            }
        }
        while out.has_room(Action::Update)
            && let Some((name, wanted)) = self.due.pop_first()
        {
            let edit = |(place, key): (usize, &'static str)| match place < wanted {
                true => Edit::AddTaint(Taint::new(key, "", TaintEffect::PreferNoSchedule)),
                false => Edit::RemoveTaint(key),
            };
            if let Some(node) = world.index.nodes.get(&name) {
                out.send(Effect::update_node(
                    node,
                    names::EMPTYING.into_iter().enumerate().map(edit).collect::<Vec<_>>(),
                ));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn taints(harness: &Harness) -> Vec<usize> {
        harness.store.index.nodes.values().map(|node| node.taints.len()).collect()
    }

    #[test]
    fn the_emptier_node_has_more_taints_until_it_fills_or_its_pool_stops_consolidating() {
        let objects = [
            pool("default", &["m5.large"]).with_disruption(json!({})),
            replica("web", "a", 100),
            replica("db", "b", 1800),
        ];
        let mut harness =
            Harness::new(EmptyingTaints::default(), [managed("a"), managed("b")].concat().into_iter().chain(objects));
        harness.run(1);
        assert_eq!(taints(&harness), [3, 0]);
        harness.apply(replica("more", "a", 1250));
        harness.run(10);
        assert_eq!(taints(&harness), [1, 0]);
        harness.apply(pool("default", &["m5.large"]));
        harness.run(10);
        assert_eq!(taints(&harness), [0, 0]);
    }
}
