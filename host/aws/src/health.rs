//! Failed status checks and scheduled events.

use aws_sdk_ec2::types::{Filter, InstanceStatus, InstanceStatusEvent, StatusType};
use plimsoll_model::cloud::{CloudError, InstanceProblem};

use crate::{Aws, errors, filter, time};

const EVENTS: [&str; 5] =
    ["instance-reboot", "system-reboot", "system-maintenance", "instance-retirement", "instance-stop"];

impl Aws {
    /// Filters must all hold, so each sort of problem takes a call.
    pub(crate) async fn read_health(&self) -> Result<Vec<(String, InstanceProblem)>, CloudError> {
        let filters = [
            filter("instance-status.status", ["impaired"]),
            filter("system-status.status", ["impaired"]),
            filter("event.code", EVENTS),
        ];
        let statuses = futures::future::try_join_all(filters.map(|filter| self.statuses(filter))).await?;
        Ok(statuses
            .iter()
            .flatten()
            .filter_map(|status| Some((status.instance_id()?.into(), problem(status)?)))
            .collect())
    }

    async fn statuses(&self, filter: Filter) -> Result<Vec<InstanceStatus>, CloudError> {
        let pages = self.ec2.describe_instance_status().filters(filter).into_paginator().page_size(1000);
        pages.items().send().try_collect().await.map_err(errors::of("DescribeInstanceStatus"))
    }
}

fn problem(status: &InstanceStatus) -> Option<InstanceProblem> {
    let checks =
        [status.instance_status(), status.system_status()].into_iter().flatten().flat_map(|each| each.details());
    let failed = checks.filter(|check| check.status() == Some(&StatusType::Failed));
    let impaired = failed.filter_map(|check| check.impaired_since().map(time)).min().map(InstanceProblem::Impaired);
    impaired.or(status.events().iter().any(is_pending).then_some(InstanceProblem::Scheduled))
}

/// An event that is over stays listed for a week, and only its description says so.
fn is_pending(event: &InstanceStatusEvent) -> bool {
    let description = event.description().unwrap_or_default();
    !["[Completed]", "[Canceled]"].iter().any(|mark| description.starts_with(mark))
}
