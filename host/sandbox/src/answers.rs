//! A session as the planner sees it.

use std::sync::Arc;

use plimsoll_model::policy::{
    AdmitQuery, Blocked, Delay, Departure, DrainQuery, DriftedByZone, Fleet, GateAnswer, GateQuery, Hook, Identity,
    ImageUse, Mode, NodesQuery, OnFailure, OverheadAnswer, OverheadQuery, PlannedNode, Policies, Priced, ProposedMove,
    Revision, RunningNode, Settlement, SubnetLedger, Verdict, Veto, ZoneChoice,
};
use plimsoll_model::{Hardware, NodePool, Price};

use crate::{Policy, Session, hooks};

impl Policies for Session<'_> {
    fn overhead(&mut self, pool: &NodePool, query: &OverheadQuery) -> Result<Arc<OverheadAnswer>, Blocked> {
        hooks::overhead::ask(self, pool, query)
    }

    fn admit(&mut self, pool: &NodePool, query: &AdmitQuery) -> Result<Vec<Vec<Verdict>>, Blocked> {
        hooks::ip_headroom::admit(self, pool, query)
    }

    fn settle(&mut self, pool: &NodePool, query: &NodesQuery<PlannedNode>) -> Result<Vec<Settlement>, Blocked> {
        hooks::ip_headroom::settle(self, pool, query)
    }

    fn guard(&mut self, pool: &NodePool, query: &NodesQuery<RunningNode>) -> Result<Vec<bool>, Blocked> {
        hooks::ip_headroom::guard(self, pool, query)
    }

    fn zone_spread(&mut self, pool: &NodePool, spot: bool, zones: &[ZoneChoice]) -> Result<Vec<Vec<usize>>, Blocked> {
        hooks::zone_spread::ask(self, pool, spot, zones)
    }

    fn subnet_rank(
        &mut self,
        pool: &NodePool,
        kind: &Hardware,
        subnets: &[SubnetLedger],
    ) -> Result<Vec<usize>, Blocked> {
        hooks::subnet_rank::ask(self, pool, kind, subnets)
    }

    fn prices(&mut self, pool: &NodePool, offerings: &[Priced], running: &[&Fleet]) -> Result<Vec<Price>, Blocked> {
        hooks::offering_price::ask(self, pool, offerings, running)
    }

    fn gate(&mut self, pool: &NodePool, query: &GateQuery) -> Result<GateAnswer, Blocked> {
        hooks::launch_gate::ask(self, pool, query)
    }

    fn choose_image(&mut self, pool: &NodePool, images: &[ImageUse]) -> Result<usize, Blocked> {
        hooks::image_choice::ask(self, pool, images)
    }

    fn order_drain(&mut self, pool: &NodePool, query: &DrainQuery) -> Vec<u32> {
        hooks::drain_order::ask(self, pool, query)
    }

    fn veto(
        &mut self,
        pool: &NodePool,
        nodes: &[Departure],
        drifted: &DriftedByZone,
    ) -> Result<Vec<Option<Veto>>, Blocked> {
        hooks::disruption_veto::ask(self, pool, nodes, drifted)
    }

    fn review_move(&mut self, pool: &NodePool, proposal: &ProposedMove) -> Result<Option<Delay>, Blocked> {
        hooks::move_review::ask(self, pool, proposal)
    }

    fn failure(&self, pool: &NodePool, hook: Hook) -> Option<Blocked> {
        self.set.exporting(&pool.policies, hook, Mode::Enforce).find_map(|policy| {
            Some(Blocked { policy: policy.name.to_string(), error: self.failure_of(policy, hook)?.clone() })
        })
    }

    fn is_named(&self, pool: &NodePool, hook: Hook) -> bool {
        let doubted = hook == Hook::DisruptionVeto && self.doubt(pool).is_some();
        self.set.exports(&pool.policies, hook) || doubted || self.unblocked(pool).is_err()
    }

    fn revisions(&self, pool: &NodePool) -> Vec<Revision> {
        let named = pool.policies.iter().filter_map(|name| self.set.named.get(name));
        let revision = |policy: &Arc<Policy>| Revision {
            policy: policy.name.clone(),
            hash: policy.revision.clone(),
            // Otherwise the replacements would not be what the new version asks for.
            drifts_nodes: policy.spec.drift_nodes
                && policy.health().faults.is_empty()
                && !self.set.doubts.contains_key(&*policy.name),
        };
        named.filter(|policy| policy.spec.mode == Mode::Enforce).map(revision).collect()
    }

    fn identity(&self, pool: &NodePool, hook: Hook) -> Identity {
        let mut by: Vec<&Policy> = Vec::new();
        for policy in self.set.chain(&pool.policies, hook) {
            let mut versions = [Some(policy), self.set.previous_of(policy, hook)].into_iter().flatten();
            let working = versions.find(|version| self.failure_of(version, hook).is_none());
            let blocking = (policy.spec.on_failure == OnFailure::Block).then_some(policy);
            by.extend(working.or(blocking).or(self.set.builtin(hook).filter(|_| by.is_empty())));
        }
        let joined = |part: fn(&Policy) -> &str| Vec::from_iter(by.iter().map(|policy| part(policy))).join("+").into();
        match by[..] {
            [] => Identity { name: "none".into(), digest: "".into() },
            [only] => Identity { name: only.name.clone(), digest: only.module.digest.clone() },
            _ => Identity { name: joined(|policy| &policy.name), digest: joined(|policy| &policy.module.digest) },
        }
    }
}
