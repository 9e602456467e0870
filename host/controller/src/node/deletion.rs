//! Deletes a claim that something has gone wrong with.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_cluster::write::Edit;

use crate::Effect;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reporting::metrics::Count;
use crate::signal::Signal;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Urgency {
    /// Its node is drained as usual, and its pods are planned with the next batch.
    Usual,
    /// Its node is drained, and its pods are planned at once.
    Hurried,
    /// Its pods are dead or failing, so neither they nor its volumes are waited for.
    Forced,
}

pub struct Deletion {
    pub reason: Reason,
    pub why: String,
    pub urgency: Urgency,
}

impl Deletion {
    pub fn usual(reason: Reason, why: impl Into<String>) -> Self {
        Self { reason, why: why.into(), urgency: Urgency::Usual }
    }

    pub fn forced(reason: Reason, why: impl Into<String>) -> Self {
        Self { reason, why: why.into(), urgency: Urgency::Forced }
    }

    /// Takes the next step, and returns whether none was left.
    pub fn advance<Tag>(&self, claim: &Object<NodeClaim>, world: &World, out: &mut Outbox<Tag>) -> bool {
        let meta = &claim.meta;
        if self.urgency == Urgency::Forced && claim.deadline.is_none_or(|deadline| world.now < deadline) {
            out.send(Effect::update(Kind::NodeClaim, meta, [Edit::SetDeadline(world.now)]));
            return false;
        }
        if meta.deleted.is_none() {
            let mut if_done = vec![
                Signal::warn(Kind::NodeClaim, meta, self.reason, self.why.clone()),
                Signal::Count(Count::disrupted(self.reason.name(), meta)),
                if self.urgency == Urgency::Usual { Signal::Replan } else { Signal::ReplanNow },
            ];
            let pool =
                meta.label(plimsoll_model::names::NODE_POOL).filter(|_| self.reason == Reason::RegistrationTimeout);
            if_done.extend(pool.map(|pool| Signal::Registration { pool: pool.into(), has_joined: false }));
            out.send_then(Effect::delete(Kind::NodeClaim, meta), if_done);
        }
        meta.deleted.is_some()
    }
}

/// By claim: deletions that rest on a finding which the world doesn't show, such as a listing of instances.
#[derive(Default)]
pub struct Deletions(pub BTreeMap<Arc<str>, Deletion>);

impl Deletions {
    pub fn advance<Tag>(&mut self, world: &World, out: &mut Outbox<Tag>) {
        for (name, deletion) in std::mem::take(&mut self.0) {
            if let Some(claim) = world.index.claims.get(&name)
                && !deletion.advance(claim, world, out)
            {
                self.0.insert(name, deletion);
            }
        }
    }
}
