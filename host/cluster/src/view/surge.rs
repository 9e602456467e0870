//! Whether a Deployment's only replica can have its successor started first, by a restart of its rollout.

use plimsoll_model::{Snapshot, Time, names};

use crate::Index;
use crate::objects::{Mount, Object, Pod, Workload};

pub enum Surge<'a> {
    Possible(&'a Object<Workload>),
    /// Its rollout was restarted for this pod, at this time.
    Started(Time),
    Impossible(SurgeObstacle),
}

/// Each reads on from the Deployment's name.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SurgeObstacle {
    #[error("has the Recreate strategy")]
    Recreate,
    #[error("has a maxUnavailable that lets its only pod go first")]
    NoSurge,
    #[error("is paused")]
    Paused,
    #[error("has a volume that only one node can mount")]
    Volume,
    #[error("may not be patched")]
    Denied,
}

impl Index {
    /// `None` unless the pod is a Deployment's only replica, and is Ready.
    pub fn surge(&self, pod: &Object<Pod>) -> Option<Surge<'_>> {
        let namespace = &pod.meta.namespace;
        let deployment = self.deployments.get(format!("{namespace}/{}", pod.shape.deployment.as_ref()?).as_str())?;
        if deployment.replicas != 1 || deployment.meta.deleted.is_some() || !pod.ready {
            return None;
        }
        let template = &deployment.template.metadata;
        if template.annotation(names::SURGED_FOR) == Some(&pod.meta.uid) {
            return Some(Surge::Started(template.annotation(names::RESTARTED_AT)?.parse().ok()?));
        }
        let is_exclusive = |mount: &Mount| {
            let claim = self.volume_claims.get(format!("{namespace}/{}", mount.claim).as_str());
            mount.template.is_none() && claim.is_none_or(|claim| !claim.is_shareable())
        };
        Some(match deployment.rollout.limits(1) {
            None => Surge::Impossible(SurgeObstacle::Recreate),
            Some(limits) if limits.max_unavailable > 0 => Surge::Impossible(SurgeObstacle::NoSurge),
            Some(_) if deployment.is_paused => Surge::Impossible(SurgeObstacle::Paused),
            Some(_) if pod.mounts.iter().any(is_exclusive) => Surge::Impossible(SurgeObstacle::Volume),
            Some(_) => Surge::Possible(deployment),
        })
    }

    /// A pod whose successor has been asked for needs no node of its own.
    pub fn mark_surges(&self, snapshot: &mut Snapshot) {
        for pod in snapshot.pods.iter_mut().filter(|pod| pod.shape.deployment.is_some()) {
            match self.pods.get(&pod.name).and_then(|object| self.surge(object)) {
                Some(Surge::Possible(_)) => {
                    pod.surges = true;
                    // It moves with no eviction, so no budget keeps it.
                    pod.held.take_if(|_| !pod.shape.protection.holds(pod.started, snapshot.now));
                }
                Some(Surge::Started(_)) => pod.terminating = true,
                Some(Surge::Impossible(_)) | None => {}
            }
        }
    }
}
