//! NodeClaims whose state isn't known, since a write's reply was lost and the watch may be slow to tell.
//!
//! Claims carry all that counts against limits, subnets and budgets, so nothing is planned, launched or removed until
//! they have been read again.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use plimsoll_cluster::{Change, Decoded, Kind};

use crate::Controller;
use crate::writes::concurrently;

const CHORE: &str = "NodeClaims";

#[derive(Default)]
pub struct Unsure(BTreeSet<Arc<str>>);

impl Unsure {
    pub fn note(&mut self, kind: Kind, key: &str) {
        self.0.extend((kind == Kind::NodeClaim).then(|| key.into()));
    }
}

impl Controller {
    /// A listing that began before we made a claim would otherwise erase it.
    pub(crate) fn doubt_unlisted_claims(&mut self, listed: &HashSet<Arc<str>>) {
        if self.started.is_some() {
            self.unsure.0.extend(self.index.claims.keys().filter(|name| !listed.contains(*name)).cloned());
        }
    }

    /// Returns whether every claim is now known.
    pub(crate) async fn reread_unsure_claims(&mut self) -> bool {
        if self.unsure.0.is_empty() || !self.retries.allows(CHORE, self.now) {
            return self.unsure.0.is_empty();
        }
        let names: Vec<Arc<str>> = self.unsure.0.iter().cloned().collect();
        let replies = concurrently(names.iter().map(|name| self.cluster.claims(Some(name)))).await;
        let mut outcome = Ok(());
        for (name, reply) in names.iter().zip(replies) {
            match reply.map(|mut found| found.pop()) {
                Ok(Some(claim)) => self.recover(claim),
                Ok(None) if self.index.claims.contains_key(name) => self.index.forget(Kind::NodeClaim, name),
                Ok(None) => {}
                Err(error) => {
                    outcome = Err(error);
                    continue;
                }
            }
            self.unsure.0.remove(name);
        }
        self.retries.note(CHORE, "read them again", outcome, self.now).is_some()
    }

    /// A standby's watch may be behind what the last leader wrote. Returns whether they could be read.
    pub(crate) async fn reread_all_claims(&mut self) -> bool {
        if !self.retries.allows(CHORE, self.now) {
            return false;
        }
        let reply = self.cluster.claims(None).await;
        let Some(claims) = self.retries.note(CHORE, "list them", reply, self.now) else { return false };
        let listed: HashSet<Arc<str>> = claims.iter().map(Decoded::key).collect();
        let gone: Vec<Arc<str>> = self.index.claims.keys().filter(|name| !listed.contains(*name)).cloned().collect();
        gone.iter().for_each(|name| self.index.forget(Kind::NodeClaim, name));
        claims.into_iter().for_each(|claim| self.index.apply(Change::Applied(Box::new(claim))));
        true
    }

    fn recover(&mut self, claim: Decoded) {
        let name = claim.key();
        self.index.apply(Change::Applied(Box::new(claim)));
        let waiting = self.index.claims.get(&name).filter(|claim| claim.awaits_launch());
        if let Some(record) = waiting.and_then(|claim| claim.record.clone()) {
            self.live.seats.assign(&name, record.pods.iter());
        }
    }
}
