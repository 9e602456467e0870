//! Puts a move to its pool's `move-review` policy.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::policy::{Delay, ProposedMove, RemovedNode};
use plimsoll_model::{Phase, Price};
use rustc_hash::FxHashMap;

use super::consolidate::Consolidation;
use super::review::count;
use super::trial::Trial;

impl Consolidation<'_, '_, '_, '_> {
    /// Whether the move may go. If not, its nodes are told why. `within_reach` is all that the pool could save now.
    pub(super) fn passes_review(&mut self, trial: &Trial, within_reach: f64) -> bool {
        let waste_age = self.waste_age(trial, within_reach);
        let (search, snapshot) = (&mut *self.search, self.snapshot);
        let pool = &snapshot.pools[search.candidate(trial.going[0]).pool];
        let (mut workloads, mut places) = (Vec::new(), FxHashMap::default());
        for pod in trial.going.iter().flat_map(|&index| search.pods_of(index)).map(|&pod| &snapshot.pods[pod]) {
            let place = *places.entry(Arc::as_ptr(&pod.shape)).or_insert_with(|| {
                workloads.push((&*pod.shape, Vec::new()));
                workloads.len() - 1
            });
            workloads[place].1.push(pod.started);
        }
        let removed = |&index: &usize| {
            let node = search.candidate(index).node;
            RemovedNode { node: &snapshot.nodes[node], price: search.price(index), used: self.usage.share(node) }
        };
        let usage = self.usage.pools.get(pool.name.as_str()).copied().unwrap_or_default();
        let own = search.world.nodes.iter().filter(|node| node.pool() == Some(&pool.name));
        let proposal = ProposedMove {
            nodes: trial.going.iter().map(removed).collect(),
            replacements: &trial.plan.launch,
            workloads,
            saving: Price(trial.saving as u64),
            price_per_pod: Price((usage.used / usage.pods.max(1) as f64) as u64),
            waste_age,
            leaving: own.filter(|node| node.phase == Phase::Leaving).count() as u32,
        };
        let (why, is_obstacle) = match search.policies.review_move(pool, &proposal) {
            Ok(None) => return true,
            Ok(Some(Delay { policy, why, until })) => {
                search.next_move = search.next_move.into_iter().chain(until).min();
                let when = until.map_or(String::new(), |until| format!(". If nothing changes, it goes at {until}"));
                (format!("policy {policy} holds the move back: {why}{when}"), false)
            }
            Err(blocked) => (format!("policy {} can't review the move: it {}", blocked.policy, blocked.error), true),
        };
        let pods = count(proposal.workloads.iter().map(|(_, starts)| starts.len()).sum());
        let wastes = match trial.going.len() {
            1 => "it wastes".into(),
            nodes => format!("it is one of {nodes} nodes that waste"),
        };
        let message = format!("{wastes} {}, which moving {pods} would save, but {why}", proposal.saving);
        for &index in &trial.going {
            self.verdicts.insert(index, (message.clone(), is_obstacle));
        }
        false
    }

    /// The longer of two times for which the saving is known to have been there.
    fn waste_age(&self, trial: &Trial, within_reach: f64) -> Option<Duration> {
        let (search, now) = (&*self.search, self.snapshot.now);
        let removed = || trial.going.iter().map(|&index| search.candidate(index).node);
        let concerned = || removed().chain(trial.receivers.iter().copied()).map(|node| &self.snapshot.nodes[node]);
        let states = || concerned().filter_map(|node| node.disruption_state.as_ref());
        let unchanged_for = now.since(states().filter_map(|state| state.last_pod_event).max()?);
        // Waste is taken from the bottom, which is its oldest part, and is judged by its middle.
        let above = (within_reach - self.saved - trial.saving).max(0.0) + trial.saving / 2.0;
        let pools: BTreeSet<&str> = concerned().map(|node| node.pool().unwrap_or_default()).collect();
        let age_in = |pool: &str| {
            let level = self.usage.pools.get(pool).map_or(0.0, |usage| usage.waste()) - above;
            search.options.waste.age(pool, level, now)
        };
        let started = removed().filter_map(|node| self.snapshot.nodes[node].initialized_at).max();
        let recorded = pools.into_iter().map(age_in).chain(started.map(|started| now.since(started))).min();
        Some(unchanged_for.max(recorded.unwrap_or_default()))
    }
}
