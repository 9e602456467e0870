//! `launch-gate`: whether a planned node may be launched now, and as what.

use std::collections::BTreeSet;

use plimsoll_model::policy::{Blocked, GateAnswer, GateQuery, Hook, Priced, Total, Totals, Veto};
use plimsoll_model::{CapacityType, NodePool, PodShape, Time};

use super::Call;
use super::wit::launch_gate::{Exclusion, Launch, NamespaceTotal, Offering, PoolTotal, Request, Verdict, Workload};
use crate::sample::{self, Sample};
use crate::session::Asked;
use crate::wire::{attributes, seconds};
use crate::{Session, limits};

pub fn ask(session: &mut Session, pool: &NodePool, query: &GateQuery) -> Result<GateAnswer, Blocked> {
    session.unblocked(pool)?;
    let request = session.prepare(pool, request(&pool.name, session.now, query));
    let answers = session.ask_every(pool, &request, Asked::WithFallback)?;
    let (mut exclusions, mut wait) = (Vec::new(), None);
    for (policy, verdict) in &answers {
        let veto = |why: &str| Veto { policy: policy.name.clone(), why: limits::message(why) };
        match verdict {
            Verdict::Wait(why) => wait = wait.or_else(|| Some(veto(why))),
            Verdict::Exclude(Exclusion { offerings, why }) if !offerings.is_empty() => {
                exclusions.push((veto(why), offerings.iter().map(|&position| position as usize).collect()));
            }
            Verdict::Allow | Verdict::Exclude(_) => {}
        }
    }
    let combined = answers.iter().map(|(_, verdict)| verdict.clone()).fold(Verdict::Allow, stricter);
    session.observe(pool, answers.iter().map(|(policy, _)| *policy), &request, &combined);
    Ok(wait.map_or(GateAnswer::Allow(exclusions), GateAnswer::Wait))
}

fn stricter(one: Verdict, other: Verdict) -> Verdict {
    match (one, other) {
        (Verdict::Exclude(one), Verdict::Exclude(other)) => {
            let both: BTreeSet<u32> = one.offerings.into_iter().chain(other.offerings).collect();
            Verdict::Exclude(Exclusion { offerings: both.into_iter().collect(), why: one.why })
        }
        (verdict @ Verdict::Wait(_), _) | (verdict, Verdict::Allow) | (_, verdict) => verdict,
    }
}

impl Call for Request {
    const HOOK: Hook = Hook::LaunchGate;
    const FUNCTION: &'static str = "gate";
    const IS_TOLD_INTERRUPTIONS: bool = true;
    type Answer = Verdict;

    has_extra!();

    fn items(&self) -> usize {
        self.offerings.len() + self.workloads.len() + self.pools.len() + self.namespaces.len() + self.launches.len()
    }

    fn validate(&self, answer: &Verdict) -> Result<(), String> {
        let Verdict::Exclude(Exclusion { offerings, .. }) = answer else { return Ok(()) };
        let mut left: BTreeSet<u32> = (0..self.offerings.len() as u32).collect();
        for position in offerings {
            require!(left.remove(position), "offering {position} was not offered, or is excluded twice");
        }
        Ok(())
    }

    fn trial(sample: &Sample) -> Self {
        let (offerings, workloads) = (&[sample.offering()], &[(&sample.pod, 1, 1.0)]);
        request(
            sample::POOL,
            Time(0),
            &GateQuery { offerings, workloads, is_replacing: false, totals: &Totals::default() },
        )
    }
}

fn request(pool: &str, now: Time, query: &GateQuery) -> Request {
    let offering = |priced: &Priced| Offering {
        instance_type: priced.hardware.name.clone(),
        vcpus: priced.hardware.vcpus,
        memory_mib: priced.hardware.memory_mib,
        gpus: priced.hardware.gpu.as_ref().map_or(0, |gpu| gpu.count),
        zone: priced.zone.into(),
        spot: priced.capacity_type == CapacityType::Spot,
        price: priced.list_price.0,
        on_demand_price: priced.on_demand_price.map(|price| price.0),
        extra: Vec::new(),
    };
    let workload = |&(shape, pods, share): &(&PodShape, u32, f64)| Workload {
        namespace: shape.namespace.clone(),
        labels: attributes(&shape.labels),
        priority: shape.priority,
        pods,
        share,
        extra: Vec::new(),
    };
    let of_pool = |(&(pool, capacity_type), total): (&(&str, CapacityType), &Total)| PoolTotal {
        pool: pool.into(),
        spot: capacity_type == CapacityType::Spot,
        nodes: total.nodes.round() as u32,
        vcpus: total.vcpus.round() as u64,
        price: total.price.round() as u64,
        extra: Vec::new(),
    };
    let of_namespace = |(&namespace, total): (&&str, &Total)| NamespaceTotal {
        namespace: namespace.into(),
        vcpus: total.vcpus.max(0.0),
        price: total.price.round() as u64,
        extra: Vec::new(),
    };
    let launch = |(&(pool, at), &nodes): (&(&str, Time), &u32)| Launch {
        pool: pool.into(),
        age_seconds: now.since(at).as_secs(),
        nodes,
    };
    Request {
        pool: pool.into(),
        now: seconds(now),
        offerings: query.offerings.iter().map(offering).collect(),
        workloads: query.workloads.iter().map(workload).collect(),
        replacing: query.is_replacing,
        pools: query.totals.pools.iter().map(of_pool).collect(),
        namespaces: query.totals.namespaces.iter().map(of_namespace).collect(),
        launches: query.totals.launches.iter().map(launch).collect(),
        extra: Vec::new(),
    }
}
