//! A reconciler's only way to act: effects for the executor, signals for the world, and a time to be called again.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Conditions, Meta, Node, Object};
use plimsoll_cluster::write::{Edit, StatusEdit, StatusUpdate, Target, Update, Write};
use plimsoll_model::Time;

use crate::dispatch::{Dispatcher, Held};
use crate::effect::{Key, Lane};
use crate::reason::Reason;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, EffectId};

/// What every reconciler's outbox leads to.
pub struct Channels<'a> {
    pub dispatcher: &'a mut Dispatcher,
    pub signals: &'a mut Vec<Signal>,
    pub wake: &'a mut Time,
    /// The reconciler's place in the order.
    pub owner: usize,
}

/// A `Tag` is the reconciler's own note of what an effect was for. It comes back with the outcome.
pub struct Outbox<'a, Tag> {
    world: &'a World,
    channels: Channels<'a>,
    tags: &'a mut BTreeMap<EffectId, Tag>,
}

pub type Sent = Result<(), Held>;

impl<'a, Tag> Outbox<'a, Tag> {
    pub fn new(world: &'a World, channels: Channels<'a>, tags: &'a mut BTreeMap<EffectId, Tag>) -> Self {
        Self { world, channels, tags }
    }

    /// For an effect whose result will show in the world. If it is held back, the next call decides afresh.
    pub fn send(&mut self, effect: Effect) {
        self.send_then(effect, []);
    }

    /// The signals are sent once the effect is done.
    pub fn send_then(&mut self, effect: Effect, if_done: impl Into<Vec<Signal>>) {
        let _ = self.dispatch(effect, None, if_done.into());
    }

    /// For an effect whose outcome the reconciler needs.
    pub fn send_tagged(&mut self, effect: Effect, tag: Tag) -> Sent {
        let id = self.dispatch(effect, Some(self.channels.owner), Vec::new())?;
        self.tags.insert(id, tag);
        Ok(())
    }

    fn dispatch(&mut self, effect: Effect, owner: Option<usize>, if_done: Vec<Signal>) -> Result<EffectId, Held> {
        if self.world.settings.dry_run && effect.is_write() {
            tracing::debug!(dry_run = true, object = ?effect.object(), "would {:?}", effect.action());
            return Err(Held::Busy);
        }
        self.channels.dispatcher.send(effect, owner, if_done, self.world)
    }

    /// Whether such an effect would be let out, for one that takes work to prepare.
    pub fn may(&self, key: &Key) -> bool {
        self.channels.dispatcher.check(key, self.world).is_ok()
    }

    pub fn is_backing_off(&self, key: &Key) -> bool {
        self.channels.dispatcher.check_backoff(key, &self.world.index, self.world.now).is_err()
    }

    pub fn has_room(&self, action: Action) -> bool {
        self.channels.dispatcher.has_room(action)
    }

    /// A full lane may still have room for a pool that has little in it.
    pub fn has_room_for(&self, action: Action, pool: Option<&str>) -> bool {
        self.channels.dispatcher.has_room_for(action, pool)
    }

    pub fn is_idle(&self, lane: Lane) -> bool {
        self.channels.dispatcher.count(lane) == 0
    }

    pub fn is_in_flight(&self, key: &Key) -> bool {
        self.channels.dispatcher.is_in_flight(key)
    }

    pub fn is_being_written(&self, kind: Kind, name: &Arc<str>) -> bool {
        self.channels.dispatcher.is_being_written(kind, name)
    }

    /// For one object's share in a call that was made for many.
    pub fn note_failure(&mut self, key: Key, error: &str) {
        self.channels.dispatcher.note_failure(key, error, self.world.now);
    }

    pub fn signal(&mut self, signal: Signal) {
        self.channels.signals.push(signal);
    }

    pub fn inform(&mut self, kind: Kind, key: &str, reason: Reason, message: String) {
        let event = self.world.index.meta(kind, key).map(|meta| Signal::inform(kind, meta, reason, message));
        self.channels.signals.extend(event);
    }

    pub fn warn(&mut self, kind: Kind, key: &str, reason: Reason, message: String) {
        let event = self.world.index.meta(kind, key).map(|meta| Signal::warn(kind, meta, reason, message));
        self.channels.signals.extend(event);
    }

    /// Reconcilers are called twice a second anyway, so this is for what should not wait that long.
    pub fn wake_at(&mut self, time: Time) {
        if time > self.world.now {
            *self.channels.wake = time.min(*self.channels.wake);
        }
    }
}

impl Effect {
    pub(crate) fn update(kind: Kind, meta: &Meta, edits: impl Into<Vec<Edit>>) -> Self {
        Self::Write(Write::Update(Update::new(kind, meta, edits)))
    }

    pub(crate) fn update_node(node: &Object<Node>, edits: impl Into<Vec<Edit>>) -> Self {
        Self::Write(Write::Update(Update::of_node(node, edits)))
    }

    pub(crate) fn write_status(
        kind: Kind,
        meta: &Meta,
        stored: &Conditions,
        edits: impl Into<Vec<StatusEdit>>,
        now: Time,
    ) -> Self {
        Self::Write(Write::UpdateStatus(StatusUpdate::new(kind, meta, stored, edits, now)))
    }

    pub(crate) fn delete(kind: Kind, meta: &Meta) -> Self {
        Self::Write(Write::Delete { target: Target::of(kind, meta), version: None })
    }

    /// A call that arrives late, after the decision was undone, then finds the object changed and does nothing.
    pub(crate) fn delete_unchanged(kind: Kind, meta: &Meta) -> Self {
        Self::Write(Write::Delete { target: Target::of(kind, meta), version: Some(meta.resource_version.clone()) })
    }

    pub(crate) fn evict(pod: &Meta) -> Self {
        Self::Write(Write::Evict(Target::of(Kind::Pod, pod)))
    }
}
