//! Lists and terminates the cluster's instances.

use std::collections::BTreeMap;

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::{InstanceState, InstanceStateName};
use plimsoll_model::cloud::{CloudError, Instance};
use plimsoll_model::{Time, names};

use crate::{Aws, errors, filter, labels};

/// Enough to find one instance among a thousand by halving.
const MAX_CALLS: usize = 24;

impl Aws {
    pub(crate) async fn list_instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        let call = self
            .ec2
            .describe_instances()
            .filters(filter(format!("tag:{}", names::CLUSTER_NAME_TAG), [cluster]))
            .filters(filter("tag-key", [names::NODE_POOL]))
            .filters(filter("instance-state-name", ["pending", "running", "stopping", "stopped", "shutting-down"]));
        let (mut reservations, mut found) = (call.into_paginator().page_size(1000).items().send(), Vec::new());
        while let Some(reservation) = reservations.try_next().await.map_err(errors::of("DescribeInstances"))? {
            let instances = reservation.instances().iter().map(|instance| Instance {
                id: instance.instance_id().unwrap_or_default().into(),
                instance_type: instance.instance_type().map_or("", |kind| kind.as_str()).into(),
                subnet: instance.subnet_id().unwrap_or_default().into(),
                tags: labels(instance.tags()),
                launched_at: instance.launch_time().map(|time| Time(time.secs().saturating_mul(1000))),
            });
            // What is listed here may be terminated, so the filters aren't taken on trust. EKS Auto Mode's own
            // instances carry a NodePool tag too, but no EC2NodeClass.
            found.extend(instances.filter(|instance| {
                instance.tags.get(names::CLUSTER_NAME_TAG).is_some_and(|name| name == cluster)
                    && instance.tags.contains_key(names::NODE_CLASS)
            }));
        }
        Ok(found)
    }

    /// One unknown or protected instance fails a whole call, so the others are asked for again without it.
    pub(crate) async fn terminate_all(&self, instances: &[String]) -> Vec<Result<bool, CloudError>> {
        let (mut batches, mut outcomes) = (vec![instances.to_vec()], BTreeMap::new());
        for _ in 0..MAX_CALLS {
            batches.retain(|batch| !batch.is_empty());
            let Some(mut batch) = batches.pop() else { break };
            self.terminations.turn().await;
            let error = match self.ec2.terminate_instances().set_instance_ids(Some(batch.clone())).send().await {
                Ok(reply) => {
                    let ended = |state: Option<&InstanceState>| {
                        state.and_then(InstanceState::name) == Some(&InstanceStateName::Terminated)
                    };
                    outcomes.extend(reply.terminating_instances().iter().filter_map(|change| {
                        Some((
                            change.instance_id.clone()?,
                            Ok(ended(change.current_state()) || ended(change.previous_state())),
                        ))
                    }));
                    continue;
                }
                Err(error) => error,
            };
            let words: Vec<&str> =
                error.message().unwrap_or_default().split(|c: char| !c.is_alphanumeric() && c != '-').collect();
            let mut named: Vec<String> = batch.extract_if(.., |id| words.contains(&id.as_str())).collect();
            // Just after a launch this may only mean that EC2's reads lag. Garbage collection covers that.
            let unknown = error.code() == Some("InvalidInstanceID.NotFound");
            let error = errors::of("TerminateInstances")(error);
            if matches!(error, CloudError::Retry(_)) {
                return instances.iter().map(|id| outcomes.remove(id).unwrap_or_else(|| Err(error.clone()))).collect();
            }
            match (named.is_empty(), batch.len()) {
                (true, 1) => named.append(&mut batch),
                (true, all) => batches.push(batch.split_off(all / 2)),
                (false, _) => {}
            }
            outcomes.extend(named.into_iter().map(|id| (id, if unknown { Ok(true) } else { Err(error.clone()) })));
            batches.push(batch);
        }
        let unanswered = || Err(CloudError::Retry("TerminateInstances: EC2 gave no answer for it".into()));
        instances.iter().map(|id| outcomes.remove(id).unwrap_or_else(unanswered)).collect()
    }
}
