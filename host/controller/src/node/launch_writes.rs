//! Writes to a claim what came of its launch.

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{LaunchRecord, NodeClaim, Object};
use plimsoll_cluster::write::{Edit, StatusEdit};
use plimsoll_model::cloud::Instance;
use plimsoll_model::{LaunchOption, Purpose, names};

use super::Deletion;
use super::launch::Call;
use super::request::RecordedClaim;
use crate::Effect;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reporting::condition;
use crate::signal::Signal;
use crate::world::World;

/// The next token follows from the last, so two processes that both renew it still launch only once.
pub fn renew_token(RecordedClaim { claim, record }: RecordedClaim, out: &mut Outbox<Call>) {
    let (base, tries) = record.client_token.split_once('-').unwrap_or((&record.client_token, "0"));
    let client_token = format!("{base}-{}", tries.parse::<u32>().unwrap_or(0).saturating_add(1));
    out.send(Effect::update(
        Kind::NodeClaim,
        &claim.meta,
        [Edit::RecordLaunch(LaunchRecord { client_token, ..record.clone() })],
    ));
}

/// Termination looks for an instance by its tags. Where there can be none, the claim just goes.
pub fn abandon(
    claim: &Object<NodeClaim>,
    may_have_instance: bool,
    (reason, why): (Reason, &String),
    world: &World,
    out: &mut Outbox<Call>,
) {
    let meta = &claim.meta;
    if may_have_instance {
        Deletion::usual(reason, why).advance(claim, world, out);
    } else if meta.has_finalizer(names::TERMINATION_FINALIZER) {
        let event = Signal::warn(Kind::NodeClaim, meta, reason, why.clone());
        out.send_then(
            Effect::update(Kind::NodeClaim, meta, [Edit::RemoveFinalizer(names::TERMINATION_FINALIZER)]),
            [event],
        );
    } else if meta.deleted.is_none() {
        out.send_then(Effect::delete(Kind::NodeClaim, meta), [Signal::ReplanNow]);
    }
}

/// Labels first, which say which option was chosen. The record itself stays, so that the request can be repeated.
pub fn record_instance(
    claim: &Object<NodeClaim>,
    instance: &Instance,
    image: &Option<String>,
    world: &World,
    out: &mut Outbox<Call>,
) {
    let Some(recorded) = RecordedClaim::of(claim) else { return };
    let is_chosen =
        |option: &&LaunchOption| option.instance_type == instance.instance_type && option.subnet == instance.subnet;
    let Some(option) = recorded.record.options.iter().map(AsRef::as_ref).find(is_chosen) else {
        let why = format!("EC2 launched {} in {}, which it was not offered", instance.instance_type, instance.subnet);
        if !Deletion::usual(Reason::LaunchFailed, &why).advance(claim, world, out) {
            out.signal(Signal::PausePool { pool: recorded.pool().into(), why });
        }
        return;
    };
    let mut labels =
        world.region.catalog.get(&option.instance_type).map(|each| each.labels.to_map()).unwrap_or_default();
    let subnet = world.region.network.subnets.iter().find(|subnet| subnet.id == option.subnet);
    labels.insert(names::ZONE.into(), option.zone.clone());
    labels.extend(subnet.and_then(|subnet| subnet.zone_id.clone()).map(|id| (names::ZONE_ID.into(), id)));
    if labels.iter().any(|(key, value)| claim.meta.label(key) != Some(value)) {
        return out.send(Effect::update(Kind::NodeClaim, &claim.meta, [Edit::AddLabels(labels)]));
    }
    let awaits_node = |kind| condition(kind, Err((Reason::NodeNotFound, "the node has yet to join".into())));
    let edits = [
        StatusEdit::Instance { zone: option.zone.clone(), id: instance.id.clone(), image: image.clone() },
        StatusEdit::Resources { capacity: option.capacity.clone(), allocatable: option.allocatable.clone() },
        StatusEdit::reached("Launched"),
        awaits_node("Registered"),
        awaits_node("Initialized"),
        awaits_node("Ready"),
    ];
    let LaunchOption { instance_type, zone, subnet, .. } = option;
    let price = option.cost();
    let (capacity_type, pods, id) = (recorded.capacity_type().label(), recorded.record.pods.len(), &instance.id);
    let purpose = match &recorded.record.purpose {
        Purpose::Pods => format!("{pods} pod{}", if pods == 1 { "" } else { "s" }),
        other => other.to_string(),
    };
    let message = format!("{capacity_type} {instance_type} in {zone} ({subnet}) at {price} for {purpose}, as {id}");
    out.send_then(
        Effect::write_status(Kind::NodeClaim, &claim.meta, &claim.status.conditions, edits, world.now),
        [Signal::inform(Kind::NodeClaim, &claim.meta, Reason::Launched, message)],
    );
}
