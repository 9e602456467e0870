//! Leaves pools and classes so that Karpenter can take their claims back.
//!
//! Karpenter finds no drift in a claim that lacks its hash, and stamps claims only when their owner's hash has another
//! version. With that version gone, it stamps each as it stands when it returns.

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_cluster::write::Edit;
use plimsoll_model::names;

use crate::Effect;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::world::World;

pub struct WayBack;

impl Reconciler for WayBack {
    const NAME: &'static str = "way back";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if world.survey.is_none() {
            return;
        }
        let pools = world.index.pools.values().map(|pool| (Kind::NodePool, &pool.meta, names::POOL_HASH));
        let classes = world.index.classes.values().map(|class| (Kind::NodeClass, &class.meta, names::CLASS_HASH));
        for (kind, owner, hash) in pools.chain(classes) {
            let version = format!("{hash}-version");
            let is_own = |claim: &&Object<NodeClaim>| {
                let pool = claim.meta.label(names::NODE_POOL);
                if kind == Kind::NodePool {
                    pool == Some(&owner.name)
                } else {
                    pool.is_some() && claim.spec.node_class_ref.name == owner.name
                }
            };
            let claims = || world.index.claims.values().filter(is_own).map(|claim| &claim.meta);
            // Until a claim of Karpenter's has been adopted, the version is needed to tell whether it has drifted.
            if owner.annotation(&version).is_some()
                && claims().any(|claim| claim.annotation(hash).is_none())
                && claims().all(|claim| claim.annotation(names::ORIGIN).is_some())
            {
                out.send(Effect::update(kind, owner, [Edit::RemoveAnnotation(version)]));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn karpenters_hash_version_goes_once_every_claim_is_adopted() {
        let stamped = json!({"metadata": {"annotations": {"karpenter.sh/nodepool-hash-version": "v3"}}});
        let mut harness =
            Harness::new(WayBack, managed("a").into_iter().chain([pool("default", &["m5"]).with(stamped)]));
        assert_eq!(harness.run(30), NOTHING);
        harness.patch(Kind::NodeClaim, "a", json!({"metadata": {"annotations": {names::ORIGIN: "{}"}}}));
        assert_eq!(harness.run(60), ["Update NodePool default RemoveAnnotation"]);
    }
}
