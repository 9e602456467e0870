//! Ends instances that have no NodeClaim, NodeClaims that have no instance, and launch templates that go unused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::cloud::Instance;
use plimsoll_model::pace::Bucket;
use plimsoll_model::{Time, names};

use crate::node::{Deletion, Deletions};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Effect, Outcome, Read, Reply};

/// EC2's reads lag its writes, and our watch may lag another writer's claim.
const GRACE: Duration = Duration::from_secs(120);
/// A launch template is kept for this many collections after its last use.
const TEMPLATE_LIFE: u32 = 5;

pub struct GarbageCollector {
    collections: Interval,
    is_listing_due: bool,
    /// With the time at which it was asked for. It waits for the claims to be known.
    listing: Option<(Vec<Instance>, Time)>,
    lost_claims: Deletions,
    pace: Bucket,
}

impl Default for GarbageCollector {
    fn default() -> Self {
        Self {
            collections: Interval::default(),
            is_listing_due: false,
            listing: None,
            lost_claims: Deletions::default(),
            pace: Bucket::new(100, 1),
        }
    }
}

pub enum Step {
    List(Time),
    Terminate(Vec<String>),
    CollectTemplates,
}

impl Reconciler for GarbageCollector {
    const NAME: &'static str = "garbage collection";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        let every = world.settings.collect_interval;
        if self.collections.is_due(world.now, every) {
            self.is_listing_due = true;
            let _ =
                out.send_tagged(Effect::CollectTemplates { unused_for: every * TEMPLATE_LIFE }, Step::CollectTemplates);
        }
        if self.is_listing_due {
            self.is_listing_due = out.send_tagged(Effect::Read(Read::Instances), Step::List(world.now)).is_err();
        }
        if let Some((instances, listed_at)) = self.listing.take_if(|_| world.claims.are_confirmed()) {
            out.signal(Signal::SecurityGroups(security_groups(&instances)));
            let mut leaked = leaked_instances(&instances, world);
            leaked.truncate(self.pace.available(world.now));
            if !leaked.is_empty() {
                self.pace.take(leaked.len(), world.now);
                let _ = out.send_tagged(Effect::Terminate(leaked.clone()), Step::Terminate(leaked));
            }
            self.lost_claims = lost_claims(&instances, listed_at, world);
        }
        self.lost_claims.advance(world, out);
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, _: &World, _: &mut Outbox<Step>) {
        match (step, outcome) {
            (Step::List(at), Outcome::Done(Reply::Instances(instances))) => self.listing = Some((instances, at)),
            (Step::Terminate(instances), Outcome::Done(Reply::Terminated(answers))) => {
                for (instance, answer) in instances.iter().zip(answers) {
                    match answer {
                        Ok(_) => tracing::warn!(instance, "terminated an instance that has no NodeClaim"),
                        Err(error) => {
                            tracing::warn!(instance, %error, "can't terminate an instance that has no NodeClaim")
                        }
                    }
                }
            }
            (Step::CollectTemplates, Outcome::Done(Reply::Collected(deleted @ 1..))) => {
                tracing::info!(deleted, "deleted unused launch templates");
            }
            _ => {}
        }
    }
}

fn security_groups(instances: &[Instance]) -> BTreeMap<String, Arc<[String]>> {
    let sorted = |instance: &Instance| BTreeSet::from_iter(instance.security_groups.clone()).into_iter().collect();
    instances
        .iter()
        .filter(|each| !each.security_groups.is_empty())
        .map(|each| (each.id.clone(), sorted(each)))
        .collect()
}

fn leaked_instances(instances: &[Instance], world: &World) -> Vec<String> {
    let (index, ownership) = (&world.index, world.index.ownership());
    let claimed: BTreeSet<&str> = index.claims.values().filter_map(|claim| claim.instance()).collect();
    let is_leaked = |instance: &&Instance| {
        let tagged = instance.tags.get(names::NODE_CLAIM).map(String::as_str);
        let named = tagged.and_then(|name| index.claims.get(name));
        let subnet = world.region.network.subnets.iter().find(|subnet| subnet.id == instance.subnet);
        !ownership.may_be_claimed(&instance.id, tagged)
            && !subnet.is_some_and(|subnet| world.region.is_shifted(&subnet.zone))
            && !claimed.contains(instance.id.as_str())
            && named.is_none_or(|claim| claim.instance().is_some())
            && instance.launched_at.is_some_and(|launched| world.now >= launched + GRACE)
    };
    instances.iter().filter(is_leaked).map(|instance| instance.id.clone()).collect()
}

fn lost_claims(instances: &[Instance], listed_at: Time, world: &World) -> Deletions {
    let running: BTreeSet<&str> = instances.iter().map(|instance| instance.id.as_str()).collect();
    let mut lost = Deletions::default();
    for (node, claim) in world.index.paired() {
        let Some((claim, instance)) = claim.and_then(|claim| Some((claim, claim.instance()?))) else { continue };
        let is_old_enough =
            claim.status.conditions.true_since("Launched").is_some_and(|launched| listed_at >= launched + GRACE);
        let is_silent = node.map_or(world.index.unreadable_node(claim).is_none(), |node| !node.is_ready());
        if is_old_enough && is_silent && !running.contains(instance) && !world.is_shifted(claim) {
            let deletion = Deletion::forced(Reason::InstanceGone, format!("its instance {instance} no longer exists"));
            lost.0.insert(claim.meta.name.as_str().into(), deletion);
        }
    }
    lost
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;
    use plimsoll_cluster::Kind;

    use crate::Action;

    fn list(harness: &mut Harness, instances: &[(&str, i64)]) {
        assert_eq!(harness.run(1), ["CollectTemplates", "ReadInstances"]);
        let describe = |&(id, age_seconds): &(&str, i64)| Instance {
            id: id.into(),
            instance_type: "m5.large".into(),
            subnet: "subnet-a".into(),
            launched_at: Some(Time(START.0 - 1000 * age_seconds)),
            ..Instance::default()
        };
        harness
            .answer(Action::ReadInstances, Outcome::Done(Reply::Instances(instances.iter().map(describe).collect())));
    }

    #[test]
    fn only_an_instance_that_has_long_had_no_claim_is_terminated() {
        let mut harness = Harness::new(GarbageCollector::default(), managed("a"));
        list(&mut harness, &[("i-a", 3600), ("i-leaked", 3600), ("i-new", 30)]);
        assert_eq!(harness.run(1), ["Terminate i-leaked"]);
    }

    #[test]
    fn a_claim_with_no_instance_goes_unless_its_node_is_ready() {
        let mut harness = Harness::new(GarbageCollector::default(), [managed("a"), managed("b")].concat());
        harness.patch(Kind::Node, "b", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
        list(&mut harness, &[]);
        assert_eq!(harness.run(1), ["Update NodeClaim b SetDeadline", "Delete NodeClaim b"]);
    }
}
