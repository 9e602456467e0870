//! Asks each leaving node's `drain-order` policy once, and keeps its answer for the drain.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{Node, Object};
use plimsoll_model::policy::{DrainQuery, Hook};
use plimsoll_model::{NodePool, Snapshot, Time, names};

use super::drain::{Step, Terminating, pods_left};
use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::world::World;
use crate::{Job, Outcome, Reply};

/// A drain waits no longer than this for a policy to load and answer.
const MAX_WAIT: Duration = Duration::from_secs(10);
/// A spot node that EC2 may be taking back keeps to the order no longer than this.
const MAX_SPOT_ORDER: Duration = Duration::from_secs(30);

/// By pod. One that is not listed is in the first tier.
pub type Tiers = BTreeMap<Arc<str>, u32>;

/// By node: when its drain began, and the answer.
#[derive(Default)]
pub struct DrainOrders(BTreeMap<Arc<str>, (Time, Option<Tiers>)>);

impl DrainOrders {
    pub fn ask(&mut self, terminating: &[Terminating], world: &World, out: &mut Outbox<Step>) {
        self.0.retain(|node, _| world.index.nodes.contains_key(node));
        let mut questions = Vec::new();
        // No more pods come to a node once it is tainted.
        for node in terminating.iter().filter_map(|each| each.node).filter(|node| node.has_taint(names::DISRUPTED)) {
            let name: Arc<str> = node.meta.name.as_str().into();
            let (_, tiers @ None) = self.0.entry(name.clone()).or_insert((world.now, None)) else { continue };
            let pool = node.meta.label(names::NODE_POOL).and_then(|pool| world.index.pools.get(pool));
            match pool {
                Some(pool) if pool.policies.iter().any(|policy| world.policies.is_pending(policy)) => {}
                Some(pool) if world.policies.set.exports(&pool.policies, Hook::DrainOrder) => {
                    let pods = pods_left(&name, world).map(|(key, pod)| (key.clone(), pod.shape.clone())).collect();
                    // A pool that is being deleted is in no snapshot, and its nodes are drained in order too.
                    let (labels, policies) = (pool.labels.clone(), pool.policies.clone());
                    let pool = NodePool { name: pool.meta.name.clone(), labels, policies, ..NodePool::default() };
                    questions.push((pool, DrainQuery { node: name, labels: node.meta.labels.clone(), pods }));
                }
                _ => *tiers = Some(Tiers::new()),
            }
        }
        if !questions.is_empty() {
            let (snapshot, options) =
                (Snapshot { now: world.now, ..Snapshot::default() }, world.settings.planner.clone());
            let _ = out.send_tagged(
                Job::decide(world, Question::OrderDrains(questions), snapshot.into(), options),
                Step::Order,
            );
        }
    }

    pub fn on_outcome(&mut self, outcome: Outcome) {
        let Outcome::Done(Reply::Decided(Decision::Tiers(answers), _)) = outcome else { return };
        for (node, tiers) in answers {
            self.0.entry(node).and_modify(|(_, known)| *known = Some(tiers));
        }
    }

    /// `None` while the drain waits for them.
    pub fn tiers(&self, node: &Object<Node>, terminating: Terminating, now: Time) -> Option<&Tiers> {
        static AT_ONCE: Tiers = Tiers::new();
        match self.0.get(node.meta.name.as_str())? {
            (since, _) if terminating.may_be_reclaimed() && now >= *since + MAX_SPOT_ORDER => Some(&AT_ONCE),
            (since, None) => (now >= *since + MAX_WAIT).then_some(&AT_ONCE),
            (_, tiers) => tiers.as_ref(),
        }
    }
}
