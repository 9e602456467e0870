//! Takes a launched node through registration and initialization, or gives it up.

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{LaunchRecord, Node, NodeClaim, Object};
use plimsoll_cluster::write::{Edit, StatusEdit, Target};
use plimsoll_model::{Hardware, Taint, Time, format_duration, names};

use super::Deletion;
use crate::Effect;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::metrics::Count;
use crate::reporting::{compare_with_prediction, condition, consistency};
use crate::signal::Signal;
use crate::world::World;

#[derive(Default)]
pub struct Registration {
    /// The index's revision when every claim was last found to need nothing.
    settled_at: Option<u64>,
}

impl Reconciler for Registration {
    const NAME: &'static str = "registration";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        if self.settled_at == Some(world.index.revision) {
            return;
        }
        self.settled_at = Some(world.index.revision);
        for (node, claim) in world.index.paired() {
            let Some(claim) =
                claim.filter(|claim| claim.meta.deleted.is_none() && !claim.status.provider_id.is_empty())
            else {
                continue;
            };
            match node {
                Some(node) if node.meta.deleted.is_some() => {
                    let why = format!("its Node {} was deleted", node.meta.name);
                    Deletion::usual(Reason::NodeDeleted, why).advance(claim, world, out);
                }
                Some(_) if claim.is_initialized() => continue,
                Some(node) => advance(node, claim, world, out),
                None => await_node(claim, world, out),
            }
            self.settled_at = None;
        }
    }
}

/// The time by which the claim should have been initialized, if it has passed and the claim isn't.
pub fn missed_deadline(claim: &Object<NodeClaim>, world: &World) -> Option<Time> {
    let launched = claim.status.conditions.true_since("Launched").or(claim.meta.created)?;
    Some(launched + world.settings.registration_timeout)
        .filter(|&deadline| world.now >= deadline && !claim.is_initialized())
}

/// Whether it could take its pods, but for `unregistered`.
pub(super) fn is_in_service(node: &Node, claim: &Object<NodeClaim>) -> bool {
    let is_passing = |taint: &Taint| taint.key != names::UNREGISTERED && claim.is_temporary(taint);
    node.is_ready() && !node.taints.iter().any(is_passing) && devices_are_advertised(node, claim)
}

/// Whether the node lists each device that its pods request.
pub(super) fn devices_are_advertised(node: &Node, claim: &Object<NodeClaim>) -> bool {
    missing_device(node, claim).is_none()
}

fn missing_device<'a>(node: &Node, claim: &'a Object<NodeClaim>) -> Option<&'a String> {
    let mut requested = claim.spec.resources.requests.extended.keys();
    requested.find(|name| {
        node.allocatable.get(name) == 0
            && (Hardware::is_device(name)
                || name.starts_with("vpc.amazonaws.com/")
                || name.starts_with(names::DEVICE_CLASS_PREFIX)
                || *name == names::SANDBOX
                || claim.meta.annotation(names::CAPACITY_OVERLAID).is_some())
    })
}

/// A Ready node may have other pods, so it is given up only if we launched it and nobody has asked to keep it.
fn may_give_up(node: &Object<Node>, claim: &Object<NodeClaim>, world: &World) -> bool {
    let is_protected =
        [&node.meta, &claim.meta].iter().any(|meta| meta.annotation(names::DO_NOT_DISRUPT) == Some("true"));
    missed_deadline(claim, world).is_some() && claim.record.is_some() && !is_protected
}

fn await_node(claim: &Object<NodeClaim>, world: &World, out: &mut Outbox<()>) {
    if world.index.unreadable_node(claim).is_some() {
        return;
    }
    if claim.status.conditions.is_true("Registered") {
        if world.index.meta(Kind::Node, &claim.status.node_name).is_none() {
            let why = format!("its Node {} no longer exists", claim.status.node_name);
            Deletion::usual(Reason::NodeGone, why).advance(claim, world, out);
        }
    } else if missed_deadline(claim, world).is_some() {
        time_out(claim, "no node joined the cluster", world, out);
    }
}

fn time_out(claim: &Object<NodeClaim>, what: &str, world: &World, out: &mut Outbox<()>) {
    let why = format!("{what} within {}", format_duration(world.settings.registration_timeout));
    Deletion::usual(Reason::RegistrationTimeout, why).advance(claim, world, out);
}

/// Takes the first step that the two objects don't show as taken.
fn advance(node: &Object<Node>, claim: &Object<NodeClaim>, world: &World, out: &mut Outbox<()>) {
    let is_owned = node.meta.owner_references.iter().any(|owner| owner.uid == claim.meta.uid);
    if !claim.status.conditions.is_true("Registered") {
        if is_owned && node.meta.label(names::REGISTERED).is_some() {
            let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default().to_owned();
            let mut if_done = compare_with_prediction(node, claim, world);
            if_done.extend([
                Signal::Registration { pool, has_joined: true },
                Signal::Count(Count::NodeRegistered { claim: claim.meta.clone() }),
                Signal::Replan,
            ]);
            out.send_then(reach(node, claim, &["Registered"], world), if_done);
        } else {
            out.send(Effect::update_node(node, registration(node, claim, world)));
        }
    } else if let Some((record, option)) =
        claim.record.as_ref().filter(|record| record.options.len() > 1).zip(claim.option())
    {
        // The instance is on record, so the options that EC2 didn't choose are no longer needed.
        let record =
            LaunchRecord { options: vec![option.clone()], debits: option.debits.clone(), ..(**record).clone() };
        out.send(Effect::update(Kind::NodeClaim, &claim.meta, [Edit::RecordLaunch(record)]));
    } else if !node.is_ready() && missed_deadline(claim, world).is_some() {
        time_out(claim, "its node did not become Ready", world, out);
    } else if let Some(device) = missing_device(node, claim).filter(|_| may_give_up(node, claim, world)) {
        time_out(claim, &format!("its node did not get the {device} that it was launched for"), world, out);
    } else if is_in_service(node, claim) && !node.has_taint(names::UNREGISTERED) {
        if node.meta.label(names::INITIALIZED).is_none() {
            out.send(Effect::update_node(node, [Edit::label(names::INITIALIZED, "true")]));
        } else {
            let event = Signal::inform(
                Kind::NodeClaim,
                &claim.meta,
                Reason::Initialized,
                format!("Node {} is taking pods", node.meta.name),
            );
            out.send_then(reach(node, claim, &["Initialized", "Ready"], world), [event]);
        }
    }
}

fn registration(node: &Object<Node>, claim: &Object<NodeClaim>, world: &World) -> Vec<Edit> {
    let mut edits = vec![
        Edit::AddLabels((*claim.meta.labels).clone()),
        Edit::label(names::REGISTERED, "true"),
        Edit::AddAnnotations(claim.meta.annotations.clone()),
        Edit::AddFinalizer(names::TERMINATION_FINALIZER),
        Edit::SetOwner(Target::of(Kind::NodeClaim, &claim.meta).as_owner(true)),
    ];
    if node.meta.label(names::DO_NOT_SYNC_TAINTS) != Some("true") {
        let startup = claim.spec.startup_taints.iter().filter(|taint| !booted_with(node, claim, taint, world));
        edits.extend(claim.spec.taints.iter().chain(startup).cloned().map(Edit::AddTaint));
    }
    edits
}

/// Whether the node is taken to have booted with this startup taint, which an agent may have lifted since.
fn booted_with(node: &Object<Node>, claim: &NodeClaim, taint: &Taint, world: &World) -> bool {
    let class = world.index.classes.get(claim.spec.node_class_ref.name.as_str());
    let was_written = class.is_none_or(|class| plimsoll_userdata::carries_taint(&class.unresolved, taint));
    node.meta.label(names::REGISTERED).is_some() || (was_written && node.has_taint(names::UNREGISTERED))
}

/// Makes these conditions true, and records what the node really has.
fn reach(node: &Object<Node>, claim: &Object<NodeClaim>, conditions: &[&'static str], world: &World) -> Effect {
    let mut edits = vec![
        StatusEdit::NodeName(node.meta.name.as_str().into()),
        StatusEdit::Resources { capacity: node.capacity.clone(), allocatable: node.allocatable.clone() },
    ];
    if conditions.contains(&"Initialized") {
        edits.push(consistency(&node.capacity, claim));
    } else {
        let awaited = match missing_device(node, claim) {
            _ if !node.is_ready() => (Reason::NodeNotReady, "the node is not Ready yet".into()),
            Some(device) => (Reason::ResourceNotRegistered, format!("the node has no {device} yet")),
            None => (Reason::StartupTaintsExist, "the node has yet to lose the taints that it started with".into()),
        };
        edits.extend(["Initialized", "Ready"].map(|kind| condition(kind, Err(awaited.clone()))));
    }
    edits.extend(conditions.iter().copied().map(StatusEdit::reached));
    Effect::write_status(Kind::NodeClaim, &claim.meta, &claim.status.conditions, edits, world.now)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn launched() -> [Value; 2] {
        let [node, claim] = managed("a");
        let unlabelled = json!({"metadata": {"labels": {names::REGISTERED: null, names::INITIALIZED: null}}});
        let launched = json!([{"type": "Launched", "status": "True", "lastTransitionTime": START}]);
        let node = node.with(unlabelled.clone()).with(tainted(names::UNREGISTERED));
        [node, claim.with(unlabelled).with(json!({"status": {"nodeName": null, "conditions": launched}}))]
    }

    #[test]
    fn a_node_is_registered_and_is_initialized_once_it_is_open() {
        let mut harness = Harness::new(Registration::default(), launched());
        let adopted = "Update Node a AddLabels AddLabels AddAnnotations AddFinalizer SetOwner";
        assert_eq!(harness.run(5), [adopted, "WriteStatus NodeClaim a ?Initialized ?Ready +Registered"]);
        harness.patch(Kind::Node, "a", json!({"spec": {"taints": []}}));
        assert_eq!(
            harness.run(5),
            ["Update Node a AddLabels", "WriteStatus NodeClaim a +ConsistentStateFound +Initialized +Ready"]
        );
    }

    #[test]
    fn a_node_gets_its_claims_taints_unless_it_says_that_they_are_kept_for_it() {
        for (label, is_added) in [(Value::Null, true), ("true".into(), false)] {
            let [node, claim] = launched();
            let node = node.with(json!({"metadata": {"labels": {names::DO_NOT_SYNC_TAINTS: label}}}));
            let mut harness = Harness::new(Registration::default(), [node, claim.with(tainted("team"))]);
            assert_eq!(harness.run(1)[0].contains("+team"), is_added);
        }
    }

    #[test]
    fn a_claim_whose_node_never_joins_is_given_up() {
        let [_, claim] = launched();
        let mut harness = Harness::new(Registration::default(), [claim]);
        assert_eq!(harness.run(899), NOTHING);
        assert_eq!(harness.run(2), ["Delete NodeClaim a"]);
        assert_eq!(harness.events, ["RegistrationTimeout"]);
    }
}
