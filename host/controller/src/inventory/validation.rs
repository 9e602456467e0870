//! Asks EC2 whether each node class's launches would be allowed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_model::Time;
use plimsoll_model::cloud::{Denial, LaunchCall};

use crate::effect::Key;
use crate::node::trial_request;
use crate::outbox::Outbox;
use crate::reason::{Problem, Reason};
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Rejection, Reply};

const AFTER_SUCCESS: Duration = Duration::from_secs(1800);
const AFTER_FAILURE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct ClassValidator {
    /// By class: the generation that was last asked about, and when it is next.
    due: BTreeMap<Arc<str>, (i64, Time)>,
}

impl Reconciler for ClassValidator {
    const NAME: &'static str = "class validation";
    /// A class and its generation.
    type Tag = (Arc<str>, i64);

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>) {
        if world.survey.is_none() || !world.settings.validates_classes {
            return;
        }
        self.due.retain(|name, _| world.index.classes.contains_key(name));
        for (name, class) in world.index.classes.iter().filter(|(_, class)| class.meta.deleted.is_none()) {
            let generation = class.meta.generation;
            let is_due = self.due.get(name).is_none_or(|&(asked, due)| asked != generation || world.now >= due);
            if is_due
                && out.may(&Key::new(Kind::NodeClass, name, Action::ValidateClass))
                && let Some(request) = trial_request(name, world)
            {
                let effect = Effect::ValidateClass { class: name.clone(), request: request.into() };
                let _ = out.send_tagged(effect, (name.clone(), generation));
            }
        }
    }

    fn on_outcome(
        &mut self,
        (name, generation): Self::Tag,
        outcome: Outcome,
        world: &World,
        out: &mut Outbox<Self::Tag>,
    ) {
        let problem = match outcome {
            Outcome::Done(Reply::Validated(denial)) => denial.map(describe),
            // It says nothing of permissions, and a real launch will tell more.
            Outcome::Refused(Rejection::Denied(_)) => {
                self.due.insert(name, (generation, world.now + AFTER_FAILURE));
                return;
            }
            _ => return,
        };
        let wait = if problem.is_some() { AFTER_FAILURE } else { AFTER_SUCCESS };
        self.due.insert(name.clone(), (generation, world.now + wait));
        if let Some((reason, why)) = &problem {
            out.warn(Kind::NodeClass, &name, *reason, why.clone());
        }
        let mut denials = world.inventory.denials.clone();
        denials.retain(|other, _| *other != name && world.index.classes.contains_key(other));
        denials.extend(problem.map(|problem| (name, problem)));
        if denials != world.inventory.denials {
            out.signal(Signal::Denials(denials));
        }
    }
}

fn describe(denial: Denial) -> Problem {
    let reason = match denial.call {
        LaunchCall::CreateLaunchTemplate => Reason::CreateLaunchTemplateAuthCheckFailed,
        LaunchCall::CreateFleet => Reason::CreateFleetAuthCheckFailed,
        LaunchCall::RunInstances => Reason::RunInstancesAuthCheckFailed,
    };
    (reason, denial.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_denial_is_asked_about_each_minute_until_it_ends() {
        let mut harness = Harness::new(ClassValidator::default(), [pool("default", &["c5.xlarge"])]);
        assert_eq!(harness.run(1), ["ValidateClass EC2NodeClass default"]);
        let is_own_type = |effect: &Effect| matches!(effect, Effect::ValidateClass { request, .. } if request.choices[0].instance_type == "c5.xlarge");
        assert!(harness.in_flight().all(is_own_type));
        let denial = Denial { call: LaunchCall::RunInstances, message: "no iam:PassRole".into() };
        harness.answer(Action::ValidateClass, Outcome::Done(Reply::Validated(Some(denial))));
        assert_eq!(harness.run(80).len(), 1);
        assert_eq!(harness.events, ["RunInstancesAuthCheckFailed"]);
        harness.answer(Action::ValidateClass, Outcome::Done(Reply::Validated(None)));
        assert_eq!(harness.run(600), NOTHING);
        assert!(harness.world().inventory.denials.is_empty());
    }
}
