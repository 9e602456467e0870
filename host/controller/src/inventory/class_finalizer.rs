//! Keeps a deleted node class until its last claim and its instance profiles have gone.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClass, Object};
use plimsoll_cluster::write::Edit;
use plimsoll_model::{names, some_of};

use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::world::World;
use crate::{Action, Effect, Outcome};

#[derive(Default)]
pub struct ClassFinalizer {
    /// The UIDs of the classes whose instance profiles have been deleted.
    cleaned: BTreeSet<String>,
}

impl Reconciler for ClassFinalizer {
    const NAME: &'static str = "class finalizer";
    /// The class's UID.
    type Tag = String;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<String>) {
        self.cleaned.retain(|uid| world.index.classes.values().any(|class| class.meta.uid == *uid));
        for (name, class) in &world.index.classes {
            match (class.meta.deleted.is_some(), class.meta.has_finalizer(names::CLASS_FINALIZER)) {
                (false, false) => {
                    out.send(Effect::update(Kind::NodeClass, &class.meta, [Edit::AddFinalizer(names::CLASS_FINALIZER)]))
                }
                (true, true) => self.release(name, class, world, out),
                (false, true) | (true, false) => {}
            }
        }
    }

    fn on_outcome(&mut self, uid: String, outcome: Outcome, _: &World, _: &mut Outbox<String>) {
        if outcome.is_done() {
            self.cleaned.insert(uid);
        }
    }
}

impl ClassFinalizer {
    fn release(&self, name: &Arc<str>, class: &Object<NodeClass>, world: &World, out: &mut Outbox<String>) {
        let readable = world.index.claims.values().filter(|claim| claim.spec.node_class_ref.name == **name);
        let unreadable = world.index.unreadable(Kind::NodeClaim);
        let unreadable = unreadable.filter(|claim| claim.class.as_ref().is_none_or(|class| class.name == **name));
        let users: Vec<&String> =
            readable.map(|claim| &claim.meta.name).chain(unreadable.map(|claim| &claim.meta.name)).collect();
        if !users.is_empty() {
            let message = format!("it is deleted once these NodeClaims are: {}", some_of(users, 5, ", "));
            out.inform(Kind::NodeClass, name, Reason::WaitingOnNodeClaimTermination, message);
        } else if out.is_in_flight(&Key::new(Kind::NodeClass, name, Action::ResolveClass)) {
            // That may make its instance profile again.
        } else if class.unresolved.role.is_some() && !self.cleaned.contains(&class.meta.uid) {
            let _ = out.send_tagged(Effect::DeleteProfiles { class: name.clone() }, class.meta.uid.clone());
        } else {
            out.send(Effect::update(Kind::NodeClass, &class.meta, [Edit::RemoveFinalizer(names::CLASS_FINALIZER)]));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Reply;
    use crate::testing::*;

    #[test]
    fn a_deleted_class_stays_until_its_claims_and_then_its_profiles_have_gone() {
        let with_role = class().with(json!({"spec": {"role": "node", "instanceProfile": null}}));
        let mut harness = Harness::new(ClassFinalizer::default(), managed("a").into_iter().chain([with_role]));
        assert_eq!(harness.run(1), ["Update EC2NodeClass default AddFinalizer"]);
        harness.delete(Kind::NodeClass, "default");
        assert_eq!(harness.run(5), NOTHING);
        assert_eq!(harness.events, ["WaitingOnNodeClaimTermination"]);
        harness.store.remove(Kind::NodeClaim, "a");
        assert_eq!(harness.run(5), ["DeleteProfiles EC2NodeClass default"]);
        harness.answer(Action::DeleteProfiles, Outcome::Done(Reply::Nothing));
        assert_eq!(harness.run(1), ["Update EC2NodeClass default RemoveFinalizer"]);
    }
}
