//! Reads NodeClaims from the API server where the watch can't be relied on: all of them when this replica starts to
//! lead, and one after a write to it whose outcome is unknown.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::write::Target;

use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Read, Reply};

pub struct UnconfirmedWrites;

pub struct Reading {
    name: Option<Arc<str>>,
    serial: u64,
    /// Those that the index had when the read began. One that came later may rightly be missing from the reply.
    known: Vec<Target>,
}

impl Reconciler for UnconfirmedWrites {
    const NAME: &'static str = "unconfirmed writes";
    type Tag = Reading;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Reading>) {
        let claims = &world.index.claims;
        if !world.claims.have_been_listed() && out.may(&Key { object: None, action: Action::ReadClaims }) {
            let known = claims.values().map(|claim| Target::of(Kind::NodeClaim, &claim.meta)).collect();
            let _ = out.send_tagged(Effect::Read(Read::Claims(None)), Reading { name: None, serial: 0, known });
        }
        for (name, serial) in world.claims.unconfirmed() {
            let known = Vec::from_iter(claims.get(name).map(|claim| Target::of(Kind::NodeClaim, &claim.meta)));
            let name = Some(name.clone());
            let _ = out.send_tagged(Effect::Read(Read::Claims(name.clone())), Reading { name, serial, known });
        }
    }

    fn on_outcome(
        &mut self,
        Reading { name, serial, known }: Reading,
        outcome: Outcome,
        _: &World,
        out: &mut Outbox<Reading>,
    ) {
        let Outcome::Done(Reply::Stored(found)) = outcome else { return };
        let found: BTreeSet<String> = found.into_iter().collect();
        for gone in known.into_iter().filter(|claim| !found.contains(&claim.uid)) {
            out.signal(Signal::Forget(gone));
        }
        out.signal(Signal::ClaimsRead { name, serial });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_doubted_claim_is_read_and_forgotten_if_it_has_gone() {
        let mut harness = Harness::new(UnconfirmedWrites, managed("a"));
        assert_eq!(harness.run(1), NOTHING);
        harness.store.remove(Kind::NodeClaim, "a");
        harness.store.take_changes();
        harness.world().claims.doubt(&"a".into());
        assert_eq!(harness.run(1), ["ReadClaims NodeClaim a"]);
        assert!(harness.world().index.claims.is_empty() && harness.world().claims.are_settled());
    }

    #[test]
    fn a_read_that_began_before_the_latest_doubt_settles_nothing() {
        let mut harness = Harness::new(UnconfirmedWrites, managed("a"));
        harness.hanging = vec![Action::ReadClaims];
        harness.world().claims.doubt(&"a".into());
        harness.run(1);
        harness.answer_late(Action::ReadClaims, |harness| harness.world().claims.doubt(&"a".into()));
        assert_eq!(harness.run(1), ["ReadClaims NodeClaim a"]);
        assert!(!harness.world().claims.are_settled());
    }
}
