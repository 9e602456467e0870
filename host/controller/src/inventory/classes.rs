//! Asks EC2 what each node class selects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_cluster::{Kind, Resolved};
use plimsoll_model::{NodeClass, Time};

use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Rejection, Reply};

#[derive(Default)]
pub struct ClassResolver {
    /// By class: the generation that is being followed, and when it is next read.
    classes: BTreeMap<Arc<str>, (Generation, Time)>,
}

/// A class's UID and generation.
type Generation = (String, i64);

impl Reconciler for ClassResolver {
    const NAME: &'static str = "classes";
    type Tag = (Arc<str>, Generation);

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>) {
        for (name, _) in self.classes.extract_if(.., |name, _| !world.index.classes.contains_key(name)) {
            out.signal(Signal::Resolved { class: name.to_string(), answer: None });
        }
        for (name, class) in &world.index.classes {
            let generation = (class.meta.uid.clone(), class.meta.generation);
            if self.classes.get(name).is_none_or(|(known, _)| *known != generation) {
                self.classes.insert(name.clone(), (generation.clone(), world.now));
                out.signal(Signal::Resolved { class: name.to_string(), answer: None });
            }
            // A deleted class must not have its instance profile made again.
            let is_due = world.now >= self.classes[name].1 && class.meta.deleted.is_none();
            if is_due && out.may(&Key::new(Kind::NodeClass, name, Action::ResolveClass)) {
                let unresolved = &class.unresolved;
                let effect = Effect::ResolveClass {
                    class: unresolved.clone().into(),
                    ensure_profile: unresolved.role.is_some()
                        && unresolved.instance_profile.is_none()
                        && !world.settings.dry_run,
                    known_profile: class.status.instance_profile.clone(),
                    in_use: images_in_use(name, world),
                };
                let _ = out.send_tagged(effect, (name.clone(), generation));
            }
        }
    }

    fn on_outcome(&mut self, (name, asked): Self::Tag, outcome: Outcome, world: &World, out: &mut Outbox<Self::Tag>) {
        let current = self.classes.get_mut(&name).filter(|(generation, _)| *generation == asked);
        let Some(((_, due), class)) = current.zip(world.index.classes.get(&name)) else { return };
        let answer = match outcome {
            Outcome::Done(Reply::Class(found)) => usable(&class.unresolved, found).map_err(String::from),
            Outcome::Refused(Rejection::Denied(cause)) => Err(format!("can't be resolved: {cause}")),
            // A passing failure leaves the last answer in force.
            _ => return,
        };
        *due = world.now + world.settings.image_refresh;
        if world.live.resolved.get(&*name) != Some(&answer) {
            out.signal(Signal::Resolved { class: name.to_string(), answer: Some(answer) });
        }
    }
}

/// None unless a policy could ask for them. Those that are selected now are listed, since they may be chosen before
/// the answer comes.
fn images_in_use(class: &str, world: &World) -> Vec<String> {
    let mut pools = world.index.pools.values().filter(|pool| pool.node.node_class_ref.name == class);
    if pools.all(|pool| pool.policies.is_empty()) {
        return Vec::new();
    }
    let claims = world.index.claims.values().filter(|claim| claim.spec.node_class_ref.name == class);
    let chosen = world
        .live
        .chosen_images
        .values()
        .filter(|chosen| chosen.class.0 == class)
        .flat_map(|chosen| chosen.images.iter().flatten());
    let selected = world.live.resolved.get(class).into_iter().flatten().flat_map(|resolved| &resolved.images);
    let ids = claims.map(|claim| &claim.status.image_id).chain(chosen.chain(selected).map(|image| &image.id));
    Vec::from_iter(ids.filter(|id| !id.is_empty()).cloned().collect::<BTreeSet<_>>())
}

/// An error reads on from the class's name.
fn usable(class: &NodeClass, found: Resolved) -> Result<Resolved, &'static str> {
    if class.role.is_some() == class.instance_profile.is_some() {
        Err("needs exactly one of role and instanceProfile")
    } else if found.images.is_empty() {
        Err("selects no image")
    } else if found.security_groups.is_empty() {
        Err("selects no security group")
    } else {
        Ok(Resolved { instance_profile: class.instance_profile.clone().or(found.instance_profile), ..found })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_passing_failure_leaves_the_last_answer_and_an_edit_voids_it() {
        let mut harness = Harness::new(ClassResolver::default(), []);
        assert_eq!(harness.run(1), ["ResolveClass EC2NodeClass default"]);
        harness.answer(Action::ResolveClass, Outcome::Done(Reply::Class(resolved())));
        assert_eq!(harness.run(61), ["ResolveClass EC2NodeClass default"]);
        harness.answer(Action::ResolveClass, lost());
        assert_eq!(harness.world().live.resolved["default"], Ok(resolved()));

        harness.run(2);
        harness.patch(Kind::NodeClass, "default", json!({"spec": {"instanceProfile": "other"}}));
        harness.run(1);
        harness.answer(Action::ResolveClass, Outcome::Done(Reply::Class(resolved())));
        assert!(harness.world().live.resolved.is_empty(), "that was the answer for the class as it had been");
    }

    #[test]
    fn a_class_with_no_image_is_not_usable() {
        let mut harness = Harness::new(ClassResolver::default(), []);
        harness.run(1);
        harness
            .answer(Action::ResolveClass, Outcome::Done(Reply::Class(Resolved { images: Vec::new(), ..resolved() })));
        assert_eq!(harness.world().live.resolved["default"], Err("selects no image".into()));
    }
}
