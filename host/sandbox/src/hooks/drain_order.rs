//! `drain-order`: in what order a leaving node's pods are evicted.

use std::sync::Arc;

use plimsoll_model::policy::{DrainQuery, Hook};
use plimsoll_model::{NodePool, Owner, PodShape, Time};

use super::wit::drain_order::{Pod, Request};
use super::{Call, one_each};
use crate::Session;
use crate::sample::{self, Sample};
use crate::wire::{attributes, seconds};

pub fn ask(session: &mut Session, pool: &NodePool, query: &DrainQuery) -> Vec<u32> {
    let (request, at_once) =
        (session.prepare(pool, request(&pool.name, session.now, query)), vec![0; query.pods.len()]);
    session.ask_or(pool, &request, at_once.clone()).unwrap_or(at_once)
}

impl Call for Request {
    const HOOK: Hook = Hook::DrainOrder;
    const FUNCTION: &'static str = "order";
    type Answer = Vec<u32>;

    has_extra!();

    fn items(&self) -> usize {
        self.pods.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        one_each(self.pods.len(), answer.len(), "pods")
    }

    fn trial(sample: &Sample) -> Self {
        let pods = vec![("default/trial".into(), sample.pod.clone().into())];
        request(sample::POOL, Time(0), &DrainQuery { node: sample.node.name.clone(), labels: Arc::default(), pods })
    }
}

fn request(pool: &str, now: Time, query: &DrainQuery) -> Request {
    let pod = |(key, shape): &(Arc<str>, Arc<PodShape>)| Pod {
        namespace: shape.namespace.clone(),
        name: key.rsplit('/').next().unwrap_or_default().into(),
        labels: attributes(&shape.labels),
        priority: shape.priority,
        daemon_set: matches!(shape.owner, Owner::DaemonSet(_)),
        extra: Vec::new(),
    };
    Request {
        pool: pool.into(),
        now: seconds(now),
        node: query.node.to_string(),
        labels: attributes(&query.labels),
        pods: query.pods.iter().map(pod).collect(),
        extra: Vec::new(),
    }
}
