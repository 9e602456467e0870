//! `disruption-veto`: whether a node may be consolidated or drifted now.

use plimsoll_model::policy::{Blocked, Departure, DriftedByZone, Hook, Veto};
use plimsoll_model::{self as host, NodePool};

use super::wit::disruption_veto::{Node, Reason, Request, Workload};
use super::{Call, one_each};
use crate::sample::{self, Sample};
use crate::session::Asked;
use crate::wire::{attributes, fact, seconds};
use crate::{Session, limits};

/// Keeps a request well inside a module's memory.
const NODES_PER_CALL: usize = 100;

/// Nothing answers for a veto that fails: even its last version may lack the rule that matters.
pub fn ask(
    session: &mut Session,
    pool: &NodePool,
    nodes: &[Departure],
    drifted: &DriftedByZone,
) -> Result<Vec<Option<Veto>>, Blocked> {
    session.undoubted(pool)?;
    let mut vetoes = Vec::with_capacity(nodes.len());
    for nodes in nodes.chunks(NODES_PER_CALL) {
        let request = session.prepare(pool, request(&pool.name, session.now, nodes, drifted));
        let answers = session.ask_every(pool, &request, Asked::AsWritten)?;
        let mut combined = Vec::with_capacity(nodes.len());
        for (index, Departure { node, .. }) in nodes.iter().enumerate() {
            for (policy, answer) in &answers {
                let says = || answer[index].as_ref().map_or("it may go".into(), |why| format!("it stays: {why}"));
                session.trace(&node.name, Hook::DisruptionVeto, policy, says);
            }
            let first = answers.iter().find_map(|(policy, answer)| Some((policy, answer[index].as_ref()?)));
            vetoes.push(first.map(|(policy, why)| Veto { policy: policy.name.clone(), why: limits::message(why) }));
            combined.push(first.map(|(_, why)| why.clone()));
        }
        session.observe(pool, answers.iter().map(|(policy, _)| *policy), &request, &combined);
    }
    Ok(vetoes)
}

impl Call for Request {
    const HOOK: Hook = Hook::DisruptionVeto;
    const FUNCTION: &'static str = "veto";
    type Answer = Vec<Option<String>>;

    has_extra!();

    fn items(&self) -> usize {
        self.nodes.iter().map(|node| 1 + node.workloads.len()).sum()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.nodes.len(), answer.len(), "nodes")
    }

    fn trial(sample: &Sample) -> Self {
        let (reason, workloads) = (host::RemovalReason::Underutilized, vec![(&sample.pod, 1)]);
        let nodes = [Departure { node: &sample.node, reason, drift: None, workloads }];
        request(sample::POOL, host::Time(0), &nodes, &DriftedByZone::new())
    }
}

fn request(pool: &str, now: host::Time, nodes: &[Departure], drifted: &DriftedByZone) -> Request {
    let workload = |&(shape, pods): &(&host::PodShape, u32)| Workload {
        namespace: shape.namespace.clone(),
        labels: attributes(&shape.labels),
        pods,
    };
    let node = |Departure { node, reason, drift, workloads }: &Departure| Node {
        name: node.name.to_string(),
        reason: match reason {
            host::RemovalReason::Empty => Reason::Empty,
            host::RemovalReason::Underutilized => Reason::Underutilized,
            host::RemovalReason::Drifted => Reason::Drifted,
            host::RemovalReason::Expired | host::RemovalReason::Surplus => Reason::Expired,
        },
        labels: attributes(&node.labels),
        age_seconds: node
            .disruption_state
            .as_ref()
            .and_then(|state| state.created)
            .map(|created| now.since(created).as_secs()),
        workloads: workloads.iter().map(workload).collect(),
        extra: Vec::from_iter(drift.map(|kind| fact("drift", kind))),
    };
    let (pool, now) = (pool.into(), seconds(now));
    Request { pool, now, nodes: nodes.iter().map(node).collect(), extra: vec![fact("drifted-by-zone", drifted)] }
}
