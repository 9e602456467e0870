//! Lists and terminates the cluster's instances.

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::InstanceStateName;
use plimsoll_model::cloud::{CloudError, Instance};
use plimsoll_model::{Time, names};

use crate::{Aws, errors, filter, labels};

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

    pub(crate) async fn terminate_instance(&self, instance: &str) -> Result<bool, CloudError> {
        match self.ec2.terminate_instances().instance_ids(instance).send().await {
            Ok(reply) => {
                let mut states = reply
                    .terminating_instances()
                    .iter()
                    .map(|change| change.current_state().and_then(|state| state.name()));
                let mut before = reply
                    .terminating_instances()
                    .iter()
                    .map(|change| change.previous_state().and_then(|state| state.name()));
                let terminated = |state| state == Some(&InstanceStateName::Terminated);
                Ok(states.all(terminated) || before.all(terminated))
            }
            // Just after a launch this may only mean that EC2's reads lag. Garbage collection covers that.
            Err(error) if error.code() == Some("InvalidInstanceID.NotFound") => Ok(true),
            Err(error) => Err(errors::of("TerminateInstances")(error)),
        }
    }
}
