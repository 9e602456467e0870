//! Acts on EC2's word that an instance is about to go.

use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_model::cloud::InterruptionKind;
use plimsoll_model::{CapacityType, Shortage, names};

use crate::Controller;
use crate::facts::COOL_OFF;
use crate::writes::concurrently;

impl Controller {
    /// The pods of a deleted claim are planned in the same step, so their new node starts while the old one drains.
    pub(crate) async fn heed_interruptions(&mut self) {
        if !self.retries.allows("interruptions", self.now) {
            return;
        }
        let received = self.cloud.interruptions().await;
        let received = self.retries.note("interruptions", "read the interruption queue", received, self.now);
        let mut handled = Vec::new();
        for interruption in received.unwrap_or_default() {
            self.metrics.interrupted(interruption.kind);
            let concerned = self.index.claims.iter().filter(|(_, claim)| {
                claim.instance().is_some_and(|id| interruption.instances.iter().any(|named| named == id))
            });
            let mut done = true;
            for claim in concerned.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                done &= self.interrupt(&claim, interruption.kind).await;
            }
            handled.extend(done.then_some(interruption));
        }
        for outcome in concurrently(handled.iter().map(|interruption| self.cloud.acknowledge(interruption))).await {
            self.retries.note("acknowledgements", "delete a message from the interruption queue", outcome, self.now);
        }
    }

    /// Returns whether nothing is left to do.
    async fn interrupt(&mut self, claim: &Arc<str>, kind: InterruptionKind) -> bool {
        let (reason, why) = match kind {
            InterruptionKind::SpotWarning => ("SpotInterrupted", "EC2 takes its spot instance back in two minutes"),
            InterruptionKind::ReservationWarning => {
                ("CapacityReservationInstanceInterrupted", "EC2 takes its reserved capacity back")
            }
            InterruptionKind::Rebalance => {
                ("SpotRebalanceRecommendation", "its spot instance is at raised risk of interruption")
            }
            InterruptionKind::ScheduledChange => {
                ("InstanceUnhealthy", "AWS has scheduled maintenance or retirement of its instance")
            }
            InterruptionKind::Stopped => ("InstanceStopping", "its instance is stopping"),
            InterruptionKind::Terminated => ("InstanceTerminating", "its instance is being terminated"),
            InterruptionKind::Other => return true,
        };
        if kind == InterruptionKind::Rebalance && !self.settings.drain_on_rebalance {
            self.inform(Kind::NodeClaim, claim, reason, why.into());
            return true;
        }
        let Some(meta) = self.index.meta(Kind::NodeClaim, claim) else { return true };
        let (label, ending) = (|key| meta.label(key).map(String::from), meta.deleted.is_some());
        if matches!(kind, InterruptionKind::SpotWarning | InterruptionKind::Rebalance)
            && let (instance_type @ Some(_), zone @ Some(_)) = (label(names::INSTANCE_TYPE), label(names::ZONE))
        {
            self.note_shortage(Shortage { instance_type, zone, capacity_type: Some(CapacityType::Spot) }, COOL_OFF);
        }
        match kind {
            // Its pods are dead already, so no budget is kept by waiting.
            InterruptionKind::Stopped | InterruptionKind::Terminated => self.force_out(claim, reason, why.into()).await,
            _ if ending => {}
            _ => self.delete_claim(claim, reason, why.into()).await,
        }
        self.batch.close_now();
        self.index.meta(Kind::NodeClaim, claim).is_none_or(|meta| meta.deleted.is_some())
    }
}
