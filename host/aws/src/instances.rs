//! Lists and terminates the cluster's instances.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{InstanceStateChange, InstanceStateName};
use plimsoll_model::cloud::{CloudError, Instance};
use plimsoll_model::names;

use crate::{Aws, MAX_FILTER_VALUES, errors, filter, labels, time};

/// Enough to find one instance among a thousand by halving.
const MAX_CALLS: usize = 24;
const LIVING: [&str; 5] = ["pending", "running", "stopping", "stopped", "shutting-down"];

/// By instance: whether it is gone.
type Outcomes = BTreeMap<String, Result<bool, CloudError>>;

impl Aws {
    pub(crate) async fn list_instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        let call = self
            .ec2
            .describe_instances()
            .filters(filter(format!("tag:{}", names::CLUSTER_NAME_TAG), [cluster]))
            .filters(filter("tag-key", [names::NODE_POOL]))
            .filters(filter("instance-state-name", LIVING));
        let (mut reservations, mut found) = (call.into_paginator().page_size(1000).items().send(), Vec::new());
        while let Some(reservation) = reservations.try_next().await.map_err(errors::of("DescribeInstances"))? {
            let instances = reservation.instances().iter().map(|instance| Instance {
                id: instance.instance_id().unwrap_or_default().into(),
                instance_type: instance.instance_type().map_or("", |kind| kind.as_str()).into(),
                subnet: instance.subnet_id().unwrap_or_default().into(),
                tags: labels(instance.tags()),
                reservation: instance.capacity_reservation_id.clone(),
                security_groups: instance.security_groups().iter().filter_map(|each| each.group_id.clone()).collect(),
                launched_at: instance.launch_time().map(time),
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

    pub(crate) async fn list_remaining(&self, instances: &[String]) -> Result<Vec<String>, CloudError> {
        let mut remaining = Vec::new();
        for some in instances.chunks(MAX_FILTER_VALUES) {
            // Unlike a list of ids, a filter is not failed by one that EC2 has forgotten.
            let call = self.ec2.describe_instances().filters(filter("instance-id", some));
            let pages = call.filters(filter("instance-state-name", LIVING)).into_paginator().page_size(1000);
            let listed = pages.items().send().try_collect().await.map_err(errors::of("DescribeInstances"))?;
            remaining
                .extend(listed.iter().flat_map(|each| each.instances()).filter_map(|each| each.instance_id.clone()));
        }
        Ok(remaining)
    }

    pub(crate) async fn terminate_all(&self, instances: &[String]) -> Vec<Result<bool, CloudError>> {
        let mut outcomes = Outcomes::new();
        let ended = self.terminate_into(instances, &mut outcomes).await;
        let error = ended.err().unwrap_or(CloudError::Retry("TerminateInstances: EC2 gave no answer for it".into()));
        instances.iter().map(|id| outcomes.remove(id).unwrap_or_else(|| Err(error.clone()))).collect()
    }

    /// One unknown or protected instance fails a whole call, so the others are asked for again without it.
    async fn terminate_into(&self, instances: &[String], outcomes: &mut Outcomes) -> Result<(), CloudError> {
        let (mut batches, mut has_looked) = (vec![instances.to_vec()], false);
        for _ in 0..MAX_CALLS {
            batches.retain(|batch| !batch.is_empty());
            let Some(mut batch) = batches.pop() else { break };
            self.terminations.turn().await;
            let reply = self.ec2.terminate_instances().set_instance_ids(Some(batch.clone())).send().await;
            match reply.map_err(errors::of("TerminateInstances")) {
                Ok(reply) => outcomes.extend(reply.terminating_instances().iter().filter_map(outcome)),
                Err(error @ CloudError::Retry(_)) => return Err(error),
                // A forgotten instance has no tags, so a policy that goes by tags denies it as it would a stranger's.
                // Just after a launch EC2's reads may only lag. Garbage collection covers that.
                Err(_) if !std::mem::replace(&mut has_looked, true) => {
                    let remaining = self.list_remaining(&batch).await?;
                    outcomes.extend(batch.extract_if(.., |id| !remaining.contains(id)).map(|id| (id, Ok(true))));
                    batches.push(batch);
                }
                Err(error) if batch.len() == 1 => outcomes.extend([(batch.remove(0), Err(error))]),
                Err(_) => batches.extend([batch.split_off(batch.len() / 2), batch]),
            }
        }
        Ok(())
    }
}

fn outcome(change: &InstanceStateChange) -> Option<(String, Result<bool, CloudError>)> {
    let mut states = [change.current_state(), change.previous_state()].into_iter().flatten();
    Some((change.instance_id.clone()?, Ok(states.any(|state| state.name() == Some(&InstanceStateName::Terminated)))))
}
