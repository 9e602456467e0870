//! How many more of each pool's nodes may be disrupted.

use plimsoll_model::{Budget, Node, Phase, RemovalReason, Snapshot, format_duration};

const REASONS: [RemovalReason; 5] = [
    RemovalReason::Empty,
    RemovalReason::Underutilized,
    RemovalReason::Drifted,
    RemovalReason::Expired,
    RemovalReason::Surplus,
];

/// Pools are named by their index in the snapshot.
#[derive(Clone)]
pub struct Budgets<'a> {
    snapshot: &'a Snapshot,
    pools: Vec<Account<'a>>,
}

#[derive(Clone)]
struct Account<'a> {
    initialized: u32,
    /// Leaving or NotReady, or removed by this plan.
    disrupted: u32,
    /// By reason: the tightest budget that applies now.
    tightest: [Option<&'a Budget>; REASONS.len()],
}

impl<'a> Budgets<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let initialized = |node: &&Node| match node.phase {
            Phase::Starting => false,
            Phase::Leaving => node.claim.is_none() || node.initialized_at.is_some(),
            Phase::Ready | Phase::NotReady => true,
        };
        let account = |pool: &'a plimsoll_model::NodePool| {
            let own = || {
                snapshot
                    .nodes
                    .iter()
                    .filter(|node| node.disruption_state.is_some() && node.pool() == Some(&pool.name))
                    .filter(initialized)
            };
            let initialized = own().count() as u32;
            let tightest = REASONS.map(|reason| {
                let active = pool.disruption.budgets.iter().filter(|budget| budget.applies(reason, snapshot.now));
                active.min_by_key(|budget| budget.nodes.of(initialized))
            });
            Account { initialized, disrupted: own().filter(|node| node.phase != Phase::Ready).count() as u32, tightest }
        };
        Self { snapshot, pools: snapshot.pools.iter().map(account).collect() }
    }

    /// How many may be disrupted at once, counting those that are.
    pub fn most(&self, pool: usize, reason: RemovalReason) -> u32 {
        let account = &self.pools[pool];
        account.tightest[reason as usize].map_or(u32::MAX, |budget| budget.nodes.of(account.initialized))
    }

    pub fn left(&self, pool: usize, reason: RemovalReason) -> u32 {
        self.most(pool, reason).saturating_sub(self.pools[pool].disrupted)
    }

    pub(super) fn spend(&mut self, pool: usize) {
        self.pools[pool].disrupted += 1;
    }

    /// Why no more may go.
    pub(super) fn describe(&self, pool: usize, reason: RemovalReason) -> String {
        let Account { initialized, disrupted, tightest } = &self.pools[pool];
        let budget = tightest[reason as usize];
        let window = budget.and_then(|budget| budget.window.as_ref());
        let window = window
            .map_or(String::new(), |(schedule, span)| format!(" for {} after \"{schedule}\"", format_duration(*span)));
        let most = self.most(pool, reason);
        let taken = if most == 0 { String::new() } else { format!(", and {disrupted} are leaving or not ready") };
        format!(
            "the budget of NodePool {} ({}{window}) lets {most} of {initialized} nodes go at once as {reason:?}{taken}",
            self.snapshot.pools[pool].name,
            budget.map_or(String::new(), |budget| format!("nodes: {}", budget.nodes)),
        )
    }
}
