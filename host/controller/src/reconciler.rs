//! One part of the controller, with state of its own.

use std::collections::BTreeMap;

use crate::outbox::{Channels, Outbox};
use crate::world::World;
use crate::{EffectId, Outcome};

/// It decides from the world as it is, never from what woke it, so ordinary work and recovery are one path.
pub trait Reconciler {
    /// For its tracing span.
    const NAME: &'static str;
    type Tag;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>);

    /// The world already shows whatever objects the reply held.
    fn on_outcome(&mut self, _tag: Self::Tag, _outcome: Outcome, _world: &World, _out: &mut Outbox<Self::Tag>) {}
}

/// A reconciler with the tags of its effects in flight, whatever their type.
pub trait Registered {
    fn reconcile(&mut self, world: &World, channels: Channels);

    fn on_outcome(&mut self, id: EffectId, outcome: Outcome, world: &World, channels: Channels);
}

struct Tagged<R: Reconciler> {
    reconciler: R,
    tags: BTreeMap<EffectId, R::Tag>,
}

pub fn register<R: Reconciler + 'static>(reconciler: R) -> Box<dyn Registered> {
    Box::new(Tagged { reconciler, tags: BTreeMap::new() })
}

impl<R: Reconciler> Registered for Tagged<R> {
    fn reconcile(&mut self, world: &World, channels: Channels) {
        let _span = tracing::info_span!("reconcile", reconciler = R::NAME).entered();
        self.reconciler.reconcile(world, &mut Outbox::new(world, channels, &mut self.tags));
    }

    fn on_outcome(&mut self, id: EffectId, outcome: Outcome, world: &World, channels: Channels) {
        let _span = tracing::info_span!("reconcile", reconciler = R::NAME).entered();
        if let Some(tag) = self.tags.remove(&id) {
            self.reconciler.on_outcome(tag, outcome, world, &mut Outbox::new(world, channels, &mut self.tags));
        }
    }
}
