//! The made-up pods that CapacityBuffers keep room for.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{Owner, Pod, PodShape, Purpose, Refusal};

use super::View;
use crate::objects::{CapacityBuffer, Object};

const STRATEGY: &str = "buffer.x-k8s.io/active-capacity";
const MAX_PODS: u32 = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum BufferFault {
    #[error("there is no PodTemplate {0}")]
    NoTemplate(String),
    #[error("there is no {0} {1}")]
    NoWorkload(String, String),
    #[error("it needs exactly one of podTemplateRef and scalableRef")]
    NoShape,
    #[error("its provisioningStrategy is not {STRATEGY}")]
    OtherStrategy,
    #[error("it needs replicas, a percentage, or limits on what its pods request, for at most {MAX_PODS} pods")]
    NoCount,
}

impl View<'_> {
    /// The shape of its pods, and their number.
    pub fn resolve_buffer(&self, buffer: &Object<CapacityBuffer>) -> Result<(PodShape, u32), BufferFault> {
        let (index, spec, namespace) = (self.index, &buffer.spec, &buffer.meta.namespace);
        if spec.provisioning_strategy.as_ref().is_some_and(|strategy| strategy != STRATEGY) {
            return Err(BufferFault::OtherStrategy);
        }
        let (template, scale) = match (&spec.pod_template_ref, &spec.scalable_ref) {
            (Some(named), None) => {
                let key = format!("{namespace}/{}", named.name);
                (
                    index
                        .pod_templates
                        .get(key.as_str())
                        .and_then(|found| found.0.as_ref())
                        .ok_or(BufferFault::NoTemplate(key))?,
                    None,
                )
            }
            (None, Some(named)) => {
                let key = format!("{namespace}/{}", named.name);
                let found = match named.kind.as_str() {
                    _ if named.api_group.as_ref().is_some_and(|group| !group.is_empty() && group != "apps") => None,
                    "Deployment" => index.deployments.get(key.as_str()),
                    "StatefulSet" => index.stateful_sets.get(key.as_str()),
                    "ReplicaSet" => index.replica_sets.get(key.as_str()),
                    _ => None,
                };
                let workload = found.ok_or_else(|| BufferFault::NoWorkload(named.kind.clone(), key))?;
                (&workload.template, Some(workload.replicas))
            }
            _ => return Err(BufferFault::NoShape),
        };
        let shape = self.admit(namespace, &template.metadata, &template.spec, Owner::Controller);
        let by_share =
            spec.percentage.zip(scale).map(|(percent, scale)| (u64::from(percent) * u64::from(scale)).div_ceil(100));
        let wanted = spec.replicas.map(u64::from).max(by_share);
        let by_limits = spec
            .limits
            .0
            .iter()
            .filter_map(|(name, &limit)| (limit as u64).checked_div(shape.requests.get(name) as u64));
        let count = wanted.into_iter().chain(by_limits).min().filter(|&count| count <= MAX_PODS.into());
        Ok((shape, count.ok_or(BufferFault::NoCount)? as u32))
    }

    pub(super) fn placeholders(&self, notices: &mut Vec<String>) -> Vec<Pod> {
        let mut pods = Vec::new();
        for (key, buffer) in self.index.buffers.iter().filter(|_| self.index.features.capacity_buffer) {
            match self.resolve_buffer(buffer) {
                Err(fault) => notices.push(format!("CapacityBuffer {key} keeps no room: {fault}")),
                Ok((shape, count)) => {
                    // Every real pod chooses first.
                    let shape = Arc::new(PodShape { priority: i32::MIN, buffer: Some(key.clone()), ..shape });
                    let held = self.has_enough_idle_nodes(key, count).map(Arc::new);
                    let pod = |number| Pod {
                        name: format!("{key}#{number}").into(),
                        shape: shape.clone(),
                        held: held.clone(),
                        ..Pod::default()
                    };
                    pods.extend((0..count).map(pod));
                }
            }
        }
        pods
    }

    /// Nodes that come up unfit for its pods must not be followed by more without end. One for each pod may be replaced.
    fn has_enough_idle_nodes(&self, buffer: &Arc<str>, pods: u32) -> Option<Refusal> {
        let purpose = Purpose::Buffer(buffer.clone());
        let own = self.index.claims.values().filter(|claim| {
            claim.meta.deleted.is_none()
                && claim.removal.is_none()
                && claim.record.as_ref().is_some_and(|record| record.purpose == purpose)
        });
        let launches = own
            .filter(|claim| self.index.pods_on(&claim.status.node_name).all(|(_, pod)| !pod.shape.is_movable()))
            .count() as u32;
        (launches > pods).then(|| Refusal::LaunchLoop {
            launches,
            wait: Duration::ZERO,
            scheduler: "nothing, since the pod doesn't exist".into(),
        })
    }
}
