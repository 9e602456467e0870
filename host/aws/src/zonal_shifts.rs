//! The zones that Application Recovery Controller has shifted the cluster away from.

use aws_sdk_arczonalshift::types::{AppliedStatus, AutoshiftAppliedStatus};
use plimsoll_model::cloud::{CloudError, ZonalShift};

use crate::{Aws, errors, time};

impl Aws {
    pub(crate) async fn read_zonal_shifts(&self, cluster: &str) -> Result<Vec<ZonalShift>, CloudError> {
        let find_arn = async || {
            let reply =
                self.eks.describe_cluster().name(cluster).send().await.map_err(errors::of("DescribeCluster"))?;
            let arn = reply.cluster.and_then(|cluster| cluster.arn);
            arn.ok_or_else(|| CloudError::Retry("DescribeCluster: the answer has no ARN".into()))
        };
        let arn = self.cluster_arn.get_or_try_init(find_arn).await?;
        let call = self.arczonalshift.get_managed_resource().resource_identifier(arn);
        let reply = call.send().await.map_err(errors::of("GetManagedResource"))?;
        let started = reply.zonal_shifts.iter().filter(|shift| shift.applied_status == AppliedStatus::Applied);
        let automatic =
            reply.autoshifts().iter().filter(|shift| shift.applied_status == AutoshiftAppliedStatus::Applied);
        Ok(started
            .map(|shift| ZonalShift { zone_id: shift.away_from.clone(), ends: Some(time(&shift.expiry_time)) })
            .chain(automatic.map(|shift| ZonalShift { zone_id: shift.away_from.clone(), ends: None }))
            .collect())
    }
}
