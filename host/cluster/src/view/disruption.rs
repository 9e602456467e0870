//! What decides whether a node may be removed.

use plimsoll_model::{DisruptionState, Node, Origin, names};

use super::View;
use crate::objects::{self, Meta, NodeClaim, Object};

impl View<'_> {
    /// `None` for a node that Plimsoll doesn't manage. In a cluster that takes a claim, since that is what it deletes.
    pub(super) fn disruption_state(
        &self,
        node: &Node,
        real: Option<&Object<objects::Node>>,
        claim: Option<&Object<NodeClaim>>,
    ) -> Option<DisruptionState> {
        let pool = self.index.pools.get(node.pool()?);
        let metas = || real.map(|node| &*node.meta).into_iter().chain(claim.map(|claim| &*claim.meta));
        let own = claim.map(|claim| &*claim.meta).or(real.filter(|_| self.is_offline()).map(|node| &*node.meta))?;
        let spec = claim.map(|claim| &claim.spec).or(pool.map(|pool| &pool.node));
        let class = spec.and_then(|spec| self.index.classes.get(spec.node_class_ref.name.as_str()));
        let created = own.created.or_else(|| real?.meta.created);
        let noted = self.live.and_then(|live| live.pod_events.get(&node.name).copied());
        let recorded = claim.and_then(|claim| claim.status.last_pod_event_time);
        let bound = self.is_offline().then(|| {
            let pods = self.index.pods_on(&node.name).filter(|(_, pod)| pod.shape.is_movable());
            pods.filter_map(|(_, pod)| pod.bound_at).max()
        });
        let holding = node.instance.as_ref().and_then(|instance| self.region.network.holdings.get(instance));
        let protects = |meta: &Meta| {
            [names::DO_NOT_DISRUPT, "karpenter.sh/do-not-consolidate"]
                .iter()
                .any(|key| meta.annotation(key) == Some("true"))
        };
        let origin = own.annotation(names::ORIGIN).and_then(Origin::read);
        Some(DisruptionState {
            created,
            lifetime: spec.and_then(|spec| spec.expire_after.0),
            has_deadline: spec.is_some_and(|spec| spec.termination_grace_period.0.is_some()),
            terminating: metas().any(|meta| meta.deleted.is_some()),
            last_pod_event: [noted, recorded, bound.flatten(), node.initialized_at, created]
                .into_iter()
                .flatten()
                .max(),
            protected: metas().any(protects),
            unreadable: None,
            is_shifted: node.label(names::ZONE).is_some_and(|zone| self.region.is_shifted(zone)),
            security_groups: self.live.and_then(|live| live.security_groups.get(node.instance.as_ref()?)).cloned(),
            hold: self.live.and_then(|live| live.holds.get(node.claim.as_ref()?)).cloned(),
            outdated_pool: origin.is_none() && differs(own, pool.map(|pool| &*pool.meta), names::POOL_HASH),
            outdated_class: origin.is_none() && differs(own, class.map(|class| &*class.meta), names::CLASS_HASH),
            origin: origin.and_then(|origin| upgraded(origin, class)),
            image: claim.map(|claim| claim.status.image_id.clone()).filter(|image| !image.is_empty()),
            subnet: holding.map(|holding| &holding.subnet).or_else(|| Some(&claim?.option()?.subnet)).cloned(),
        })
    }
}

/// An origin of version 1 stays as it is if its class has changed, and so counts as drifted until that is undone.
fn upgraded(origin: Origin, class: Option<&Object<objects::NodeClass>>) -> Option<Origin> {
    match (origin.version, class) {
        (1, Some(class)) if class.raw_hashes.contains(&origin.class) => {
            Some(Origin { version: Origin::VERSION, class: class.unresolved.spec_hash.clone(), ..origin })
        }
        (1 | Origin::VERSION, _) => Some(origin),
        _ => None,
    }
}

/// Whether Karpenter's hashes show drift. They can be compared only when one version of it wrote both.
fn differs(claim: &Meta, owner: Option<&Meta>, key: &str) -> bool {
    let version = format!("{key}-version");
    let stamp = |meta: &Meta| Some((meta.annotation(&version)?.to_owned(), meta.annotation(key)?.to_owned()));
    stamp(claim).zip(owner.and_then(stamp)).is_some_and(|(own, owners)| own.0 == owners.0 && own.1 != owners.1)
}
