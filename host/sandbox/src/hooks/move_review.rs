//! `move-review`: whether a move that saves money is worth its evictions yet.

use std::time::Duration;

use plimsoll_model::policy::{self as model, Blocked, Delay, Hook, ProposedMove};
use plimsoll_model::{self as host, NodePool, names};

use super::Call;
use super::wit::move_review::{Node, Replacement, Request, Verdict, Workload};
use crate::sample::{self, Sample};
use crate::session::Asked;
use crate::wire::{attributes, seconds};
use crate::{Session, limits};

/// The longest delay that any policy asks for. Nothing answers for one that fails.
pub fn ask(session: &mut Session, pool: &NodePool, proposal: &ProposedMove) -> Result<Option<Delay>, Blocked> {
    session.undoubted(pool)?;
    let request = session.prepare(pool, request(&pool.name, session.now, proposal));
    let (answers, mut delays) = (session.ask_every(pool, &request, Asked::AsWritten)?, Vec::new());
    for (policy, verdict) in &answers {
        let delay = if let Verdict::Wait(delay) = verdict { Some(delay) } else { None };
        for removed in &proposal.nodes {
            let says = || delay.map_or("the move may go".into(), |delay| format!("the move waits: {}", delay.why));
            session.trace(&removed.node.name, Hook::MoveReview, policy, says);
        }
        delays.extend(delay.map(|delay| (policy, delay)));
    }
    let longest = delays.into_iter().max_by_key(|(_, delay)| delay.seconds.unwrap_or(u64::MAX));
    let verdict = longest.map_or(Verdict::Go, |(_, delay)| Verdict::Wait(delay.clone()));
    session.observe(pool, answers.iter().map(|(policy, _)| *policy), &request, &verdict);
    Ok(longest.map(|(policy, delay)| Delay {
        policy: policy.name.clone(),
        why: limits::message(&delay.why),
        until: delay.seconds.map(|seconds| session.now + Duration::from_secs(seconds)),
    }))
}

impl Call for Request {
    const HOOK: Hook = Hook::MoveReview;
    const FUNCTION: &'static str = "review";
    type Answer = Verdict;

    has_extra!();

    fn items(&self) -> usize {
        let pods: usize = self.workloads.iter().map(|workload| workload.ages.len()).sum();
        self.nodes.len() + self.replacements.len() + self.workloads.len() + pods / 10
    }

    fn validate(&self, _: &Self::Answer) -> Result<(), String> {
        Ok(())
    }

    fn trial(sample: &Sample) -> Self {
        let proposal = ProposedMove {
            nodes: vec![model::RemovedNode { node: &sample.node, price: sample::PRICE, used: 0.25 }],
            replacements: &[],
            workloads: vec![(&sample.pod, vec![Some(host::Time(0))])],
            saving: sample::PRICE,
            price_per_pod: host::Price(24_000),
            waste_age: Some(Duration::ZERO),
            leaving: 0,
        };
        request(sample::POOL, host::Time(0), &proposal)
    }
}

fn request(pool: &str, now: host::Time, proposal: &ProposedMove) -> Request {
    let node = |&model::RemovedNode { node, price, used }: &model::RemovedNode| Node {
        name: node.name.to_string(),
        instance_type: node.label(names::INSTANCE_TYPE).unwrap_or_default().into(),
        spot: node.is_spot(),
        price: price.0,
        used,
        extra: Vec::new(),
    };
    let replacement = |launch: &host::Launch| Replacement {
        instance_type: launch.first().instance_type.clone(),
        zone: launch.first().zone.clone(),
        spot: launch.capacity_type == host::CapacityType::Spot,
        price: launch.first().price.0,
        extra: Vec::new(),
    };
    let workload = |(shape, starts): &(&host::PodShape, Vec<Option<host::Time>>)| Workload {
        namespace: shape.namespace.clone(),
        labels: attributes(&shape.labels),
        disruption_cost: shape.disruption_cost(),
        ages: starts.iter().map(|start| start.map(|start| now.since(start).as_secs())).collect(),
        extra: Vec::new(),
    };
    Request {
        pool: pool.into(),
        now: seconds(now),
        nodes: proposal.nodes.iter().map(node).collect(),
        replacements: proposal.replacements.iter().map(replacement).collect(),
        workloads: proposal.workloads.iter().map(workload).collect(),
        saving: proposal.saving.0,
        price_per_pod: proposal.price_per_pod.0,
        waste_seconds: proposal.waste_age.map(|age| age.as_secs()),
        leaving: proposal.leaving,
        extra: Vec::new(),
    }
}
