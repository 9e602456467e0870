//! Compares real nodes with what was predicted, and keeps what they reported on their node class.

use std::collections::BTreeMap;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Node, NodeClaim, Object, Observed};
use plimsoll_cluster::write::Edit;
use plimsoll_model::{Resources, names};

use crate::Effect;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;

/// Keeps the annotation well under the 256 KiB that an object's annotations may take in all.
const MAX_TYPES: usize = 300;

pub struct Observations;

impl Reconciler for Observations {
    const NAME: &'static str = "observations";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        let pools = world.survey.iter().flat_map(|survey| &survey.pools);
        let classes: BTreeMap<&str, _> = pools.map(|pool| (pool.class.name.as_str(), &pool.class)).collect();
        for (name, class) in classes {
            let own = class.observations.iter().filter(|seen| seen.written.is_some());
            // A pool's own copy of the class may have the images that a policy chose.
            let images = world.live.resolved.get(name).into_iter().flatten().flat_map(|resolved| &resolved.images);
            let observed = Observed {
                version: Observed::VERSION,
                class: class.fingerprint.clone(),
                images: images.map(|image| image.id.clone()).collect(),
                nodes: own.take(MAX_TYPES).cloned().collect(),
            };
            let observed = Some(observed).filter(|observed| !observed.nodes.is_empty());
            if let Some(stored) = world.index.classes.get(name).filter(|stored| stored.observed != observed) {
                out.send(Effect::update(Kind::NodeClass, &stored.meta, [Edit::RecordObserved(observed)]));
            }
        }
    }
}

/// Speaks up only where a node offers less than predicted. The next prediction allows for it, so it is said once.
pub fn compare_with_prediction(node: &Node, claim: &Object<NodeClaim>, world: &World) -> Vec<Signal> {
    let Some(option) = claim.option() else { return Vec::new() };
    let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default();
    let mut shortfalls = Vec::new();
    for resource in [names::CPU, names::MEMORY, names::DISK, names::PODS] {
        let (predicted, reported) = (option.allocatable.get(resource), node.allocatable.get(resource));
        world.metrics.predicted(pool, &option.instance_type, resource, predicted, reported);
        if reported < predicted && reported > 0 {
            let [predicted, reported] =
                [predicted, reported].map(|amount| Resources::describe_amount(resource, amount));
            shortfalls.push(format!("{reported} {resource} where {predicted} was predicted"));
        }
    }
    let class = world.index.meta(Kind::NodeClass, &claim.spec.node_class_ref.name);
    let Some(class) = class.filter(|_| !shortfalls.is_empty()) else { return Vec::new() };
    let message =
        format!("{} offers {}. Later launches allow for that", option.instance_type, shortfalls.join(", and "));
    // It must be stored before this node can go.
    vec![Signal::warn(Kind::NodeClass, class, Reason::AllocatableDiffers, message), Signal::Survey]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;
    use crate::provisioning::{ClaimCreator, Provisioner};
    use crate::reconciler::register;
    use crate::testing::*;

    #[test]
    fn what_a_launched_node_reports_is_stored_on_its_class_once() {
        let settings = Settings::default();
        let reconcilers = vec![register(Provisioner::new(&settings)), register(ClaimCreator), register(Observations)];
        let mut harness = Harness::of(reconcilers, settings, [pool("default", &["m5.large"]), pending("web", 500)]);
        harness.run(3);
        harness.store.remove(Kind::Pod, "default/web");
        let (name, claim) = harness.store.index.claims.first_key_value().unwrap();
        let (name, zone) = (name.clone(), claim.record.as_ref().unwrap().options[0].zone.clone());
        let labels = json!({"metadata": {"labels": {names::INSTANCE_TYPE: "m5.large", names::ZONE: zone}}});
        let [node, registered] = managed("a");
        harness.apply(node.with(labels.clone()));
        harness.patch(Kind::NodeClaim, &name, labels.with(json!({"status": registered["status"]})));
        harness.patch(Kind::NodeClaim, &name, json!({"status": {"imageID": "ami-amd64"}}));
        assert_eq!(harness.run(60), ["Update EC2NodeClass default RecordObserved"]);
    }
}
