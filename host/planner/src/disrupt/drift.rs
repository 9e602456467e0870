//! Whether a node is still what its pool would launch.

use std::time::Duration;

use plimsoll_model::policy::Policies;
use plimsoll_model::{DisruptionState, Node, NodeClass, NodePool, Origin, Requirement, Snapshot, names};

/// The catalog is read this often, so it may not have a younger node's type yet.
const CATALOG_LAG: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq)]
pub struct Drift {
    /// As Karpenter names it in the claim's Drifted condition.
    pub reason: &'static str,
    pub message: String,
}

/// What a node that is launched now is made from.
pub fn origin(pool: &NodePool, policies: &dyn Policies) -> Origin {
    let revisions = policies.revisions(pool).into_iter();
    Origin {
        version: Origin::VERSION,
        pool: pool.template_hash.clone(),
        class: pool.class.spec_hash.clone(),
        security_groups: pool.class.security_groups.clone(),
        policies: revisions.map(|revision| (revision.policy.to_string(), revision.hash.to_string())).collect(),
        authority: pool.class.authority.clone(),
    }
}

/// What isn't known of a node is never taken for drift.
pub fn drift(snapshot: &Snapshot, node: &Node, pool: &NodePool, policies: &dyn Policies) -> Option<Drift> {
    let (state, class) = (node.disruption_state.as_ref()?, &pool.class);
    let origin = state.origin.as_ref();
    let found = |reason, message| Some(Drift { reason, message });
    if state.outdated_pool || origin.is_some_and(|origin| origin.pool != pool.template_hash) {
        return found("NodePoolDrifted", format!("the template of NodePool {} has changed", pool.name));
    }
    if let Some((requirement, value)) = unmet_requirement(snapshot, node, pool) {
        let has = value.map_or("lacks that label".into(), |value| format!("has {value}"));
        return found("RequirementsDrifted", format!("NodePool {} requires {requirement}, and it {has}", pool.name));
    }
    if state.outdated_class || origin.is_some_and(|origin| origin.class != class.spec_hash) {
        return found("NodeClassDrift", format!("EC2NodeClass {} has changed", class.name));
    }
    let unselected = |what: String| format!("EC2NodeClass {} no longer selects its {what}", class.name);
    // With no image for its hardware, as while a new one is being built, nothing newer could take its place.
    let instance_type = node.label(names::INSTANCE_TYPE).and_then(|name| snapshot.region.catalog.get(name));
    if let Some(image) = &state.image
        && class
            .images
            .iter()
            .any(|selected| instance_type.is_none_or(|instance_type| selected.suits(&instance_type.hardware)))
        && class.images.iter().all(|selected| selected.id != *image)
    {
        let chosen = pool.image_policy.as_ref().and_then(|policy| policy.split('@').next());
        let by_policy = chosen.map(|policy| format!("policy {policy} has chosen another image than its {image}"));
        return found("AMIDrift", by_policy.unwrap_or_else(|| unselected(format!("image {image}"))));
    }
    let subnet = snapshot.region.network.subnets.iter().find(|subnet| state.subnet.as_ref() == Some(&subnet.id));
    if let Some(subnet) = subnet.filter(|subnet| !class.selects(subnet)) {
        return found("SubnetDrift", unselected(format!("subnet {}", subnet.id)));
    }
    let reservation = snapshot.region.reservations.of(node).filter(|_| !class.reservation_terms.is_empty());
    if let Some(reservation) = reservation.filter(|reservation| !class.selects_reservation(reservation)) {
        return found("CapacityReservationDrift", unselected(format!("reservation {}", reservation.id)));
    }
    let group = node.label(names::PLACEMENT_GROUP).filter(|own| class.placement_id().is_some_and(|id| id != *own));
    if let Some(group) = group {
        return found("PlacementGroupDrift", unselected(format!("placement group {group}")));
    }
    if let Some(groups) = outdated_security_groups(state, class) {
        let [has, wanted] = [groups, &class.security_groups].map(|groups| groups.join(", "));
        return found("SecurityGroupDrift", format!("it has {has}, and EC2NodeClass {} selects {wanted}", class.name));
    }
    // A claim from before these two checks is spared them, so that an upgrade drifts nothing.
    let is_spared = origin.is_some_and(|origin| origin.authority.is_empty());
    if let Some((kind, zone)) = withdrawn_offering(snapshot, node, state).filter(|_| !is_spared) {
        return found("InstanceTypeNotFound", format!("EC2 no longer offers {kind} in {zone}"));
    }
    let origin = origin?;
    if !is_spared && !class.authority.is_empty() && origin.authority != class.authority {
        return found("ClusterCADrift", "the cluster's certificate authority has changed".into());
    }
    let changed = policies.revisions(pool).into_iter().find(|revision| {
        revision.drifts_nodes && origin.policies.get(&*revision.policy).is_none_or(|hash| **hash != *revision.hash)
    })?;
    found("NodePolicyDrifted", format!("NodePolicy {} has changed, and sets driftNodes", changed.policy))
}

/// What is done to one of our instances after its launch is no drift, since it might be done to each replacement too.
fn outdated_security_groups<'a>(state: &'a DisruptionState, class: &NodeClass) -> Option<&'a [String]> {
    let differs = |groups: &&[String]| !class.security_groups.is_empty() && **groups != class.security_groups;
    let launched_with = state.origin.as_ref().map(|origin| origin.security_groups.as_slice());
    let known = [state.security_groups.as_deref(), launched_with].into_iter().flatten();
    known.clone().next().filter(|_| known.clone().all(|groups| differs(&groups)))
}

fn withdrawn_offering<'a>(snapshot: &Snapshot, node: &'a Node, state: &DisruptionState) -> Option<(&'a str, &'a str)> {
    let catalog = &snapshot.region.catalog;
    state.created.filter(|&created| catalog.is_complete && snapshot.now > created + CATALOG_LAG)?;
    let (kind, zone) = node.label(names::INSTANCE_TYPE).zip(node.label(names::ZONE))?;
    catalog.get(kind).is_none_or(|kind| kind.offers.iter().all(|offer| *offer.zone != *zone)).then_some((kind, zone))
}

fn unmet_requirement<'a>(
    snapshot: &'a Snapshot,
    node: &'a Node,
    pool: &'a NodePool,
) -> Option<(&'a Requirement, Option<&'a str>)> {
    let instance_type = node.label(names::INSTANCE_TYPE).and_then(|name| snapshot.region.catalog.get(name));
    pool.requirements.iter().find_map(|requirement| {
        let key = names::canonical(&requirement.key);
        let value = node.label(key).or_else(|| instance_type?.labels.get(key));
        let known =
            value.is_some() || !names::is_well_known(key) || (instance_type.is_some() && names::describes_type(key));
        (known && !requirement.allows(value)).then_some((requirement, value))
    })
}
