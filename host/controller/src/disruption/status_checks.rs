//! Replaces nodes whose instances fail EC2's status checks, or that AWS has scheduled an event for.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::Time;
use plimsoll_model::cloud::InstanceProblem;

use crate::node::{Deletion, Deletions, Urgency};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::world::World;
use crate::{Effect, Outcome, Read, Rejection, Reply};

const POLL: Duration = Duration::from_secs(60);
/// An IAM policy that lacks the right is not likely to get it soon.
const POLL_AFTER_DENIAL: Duration = Duration::from_secs(3600);
/// A check may fail for about this long while an instance reboots.
const TOLERATED: Duration = Duration::from_secs(120);

#[derive(Default)]
pub struct StatusChecks {
    due: Time,
    deletions: Deletions,
}

impl Reconciler for StatusChecks {
    const NAME: &'static str = "status checks";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if world.now >= self.due
            && !world.index.claims.is_empty()
            && out.send_tagged(Effect::Read(Read::Health), ()).is_ok()
        {
            self.due = world.now + POLL;
        }
        self.deletions.advance(world, out);
    }

    fn on_outcome(&mut self, (): (), outcome: Outcome, world: &World, _: &mut Outbox<()>) {
        match outcome {
            Outcome::Done(Reply::Health(problems)) if !problems.is_empty() => {
                self.deletions = deletions(&problems.into_iter().collect(), world);
            }
            Outcome::Refused(Rejection::Denied(_)) => self.due = world.now + POLL_AFTER_DENIAL,
            _ => {}
        }
    }
}

fn deletions(problems: &BTreeMap<String, InstanceProblem>, world: &World) -> Deletions {
    let mut deletions = Deletions::default();
    for (node, claim) in world.index.paired() {
        let Some((claim, problem)) = claim.and_then(|claim| Some((claim, *problems.get(claim.instance()?)?))) else {
            continue;
        };
        let (why, urgency) = match problem {
            InstanceProblem::Scheduled => {
                ("AWS has scheduled maintenance or retirement of its instance".into(), Urgency::Hurried)
            }
            InstanceProblem::Impaired(since) if world.now < since + TOLERATED || world.is_shifted(claim) => continue,
            InstanceProblem::Impaired(since) => {
                // While its kubelet answers, its pods may still be serving, and their budgets hold.
                let is_silent = node.map_or(world.index.unreadable_node(claim).is_none(), |node| !node.is_ready());
                let urgency = if is_silent { Urgency::Forced } else { Urgency::Hurried };
                (format!("its instance has failed a status check since {since}"), urgency)
            }
        };
        if claim.meta.deleted.is_none() {
            world.metrics.found_unhealthy(&problem);
        }
        deletions
            .0
            .insert(claim.meta.name.as_str().into(), Deletion { reason: Reason::InstanceUnhealthy, why, urgency });
    }
    deletions
}

#[cfg(test)]
mod tests {
    use plimsoll_cluster::Kind;

    use super::*;
    use crate::Action;
    use crate::testing::*;

    fn effects(problem: InstanceProblem, ready: &str) -> Vec<String> {
        let mut harness = Harness::new(StatusChecks::default(), [managed("a"), managed("b")].concat());
        harness.patch(Kind::Node, "a", json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}));
        assert_eq!(harness.run(1), ["ReadHealth"]);
        let problems = ["i-a", "i-stranger"].map(|id| (id.into(), problem));
        harness.answer(Action::ReadHealth, Outcome::Done(Reply::Health(problems.into())));
        harness.run(5)
    }

    #[test]
    fn only_a_silent_node_that_has_long_been_impaired_goes_without_a_drain() {
        let impaired = |seconds: i64| InstanceProblem::Impaired(Time(START.0 - 1000 * seconds));
        assert_eq!(effects(impaired(30), "Unknown"), NOTHING);
        assert_eq!(effects(impaired(150), "Unknown"), ["Update NodeClaim a SetDeadline", "Delete NodeClaim a"]);
        assert_eq!(effects(impaired(150), "True"), ["Delete NodeClaim a"]);
        assert_eq!(effects(InstanceProblem::Scheduled, "Unknown"), ["Delete NodeClaim a"]);
    }

    #[test]
    fn without_the_right_it_asks_once_an_hour() {
        let mut harness = Harness::new(StatusChecks::default(), managed("a"));
        harness.run(1);
        harness.answer(Action::ReadHealth, Outcome::Refused(Rejection::Denied("no".into())));
        assert_eq!(harness.run(900), NOTHING);
    }
}
