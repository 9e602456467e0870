//! The status of NodeOverlays and CapacityBuffers.

use plimsoll_cluster::objects::{CapacityBuffer, Object};
use plimsoll_cluster::write::StatusEdit;
use plimsoll_cluster::{BufferFault, Kind};

use super::status::Name;
use super::{condition, holds_for};
use crate::reason::Reason;
use crate::world::World;

pub fn statuses(world: &World) -> Vec<(Name, Vec<StatusEdit>)> {
    let (index, mut statuses) = (&world.index, Vec::new());
    let (_, conflicts) = world.view().overlays();
    for name in index.overlays.keys().filter(|_| index.features.node_overlay) {
        let why =
            |other| (Reason::Conflict, format!("it is dropped, since {other} has the same weight and sets the same"));
        let state = conflicts.get(name).map(why).map_or(Ok(()), Err);
        statuses.push((
            (Kind::NodeOverlay, name.clone()),
            ["ValidationSucceeded", "Ready"].map(|kind| condition(kind, state.clone())).into(),
        ));
    }
    for (key, buffer) in index.buffers.iter().filter(|_| index.features.capacity_buffer) {
        statuses.push(((Kind::CapacityBuffer, key.clone()), of_buffer(key, buffer, world)));
    }
    statuses
}

fn of_buffer(key: &str, buffer: &Object<CapacityBuffer>, world: &World) -> Vec<StatusEdit> {
    let resolved = world.view().resolve_buffer(buffer).map(|(_, count)| count);
    let is_ready = match &resolved {
        Ok(_) => holds_for("ReadyForProvisioning", Reason::Resolved),
        Err(fault) => {
            let reason = match fault {
                BufferFault::NoTemplate(_) => Reason::PodTemplateNotFound,
                BufferFault::NoWorkload(..) => Reason::ScalableRefNotFound,
                _ => Reason::ResolutionFailed,
            };
            condition("ReadyForProvisioning", Err((reason, fault.to_string())))
        }
    };
    let unless = |reason, why: &str| condition("Provisioning", Err((reason, why.into())));
    let provisioning = match (&resolved, world.buffers.get(key)) {
        (Err(_), _) => unless(Reason::NotReadyForProvisioning, "it is not resolved"),
        (Ok(0), _) => unless(Reason::BufferEmpty, "it keeps room for no pod"),
        (_, None) => unless(Reason::AwaitingReconciliation, "it has yet to be planned"),
        (_, Some(false)) => unless(Reason::RequiresNewCapacity, "the nodes that exist lack some of its room"),
        (_, Some(true)) => holds_for("Provisioning", Reason::FitsExistingCapacity),
    };
    vec![StatusEdit::Replicas(resolved.ok()), is_ready, provisioning]
}
