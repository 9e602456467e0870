//! Placement groups.

use aws_sdk_ec2::types as sdk;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{FoundGroup, GroupFault, GroupSelector, PlacementGroup, Strategy};

use crate::{Aws, count, errors, filter};

impl Aws {
    pub(crate) async fn select_placement_group(&self, selector: &GroupSelector) -> Result<FoundGroup, CloudError> {
        let call = self.ec2.describe_placement_groups().filters(filter("state", ["available"]));
        // A group that another account shares is found only by its id.
        let call = match &selector.id {
            Some(id) => call.group_ids(id),
            None => call.filters(filter("group-name", &selector.name)),
        };
        self.selector_reads.turn().await;
        match call.send().await.map_err(errors::of("DescribePlacementGroups")) {
            Ok(reply) => Ok(selector.find(&Vec::from_iter(reply.placement_groups().iter().filter_map(read)))),
            Err(CloudError::Rejected(cause)) => Ok(Err(match cause.code.as_deref() {
                Some(code) if code.starts_with("InvalidPlacementGroup") => GroupFault::NotFound,
                _ => GroupFault::Unreadable(cause.message),
            })),
            Err(passing) => Err(passing),
        }
    }
}

fn read(group: &sdk::PlacementGroup) -> Option<PlacementGroup> {
    Some(PlacementGroup {
        id: group.group_id()?.into(),
        name: group.group_name()?.into(),
        strategy: match group.strategy()? {
            sdk::PlacementStrategy::Cluster => Strategy::Cluster,
            sdk::PlacementStrategy::Partition => Strategy::Partition,
            sdk::PlacementStrategy::Spread => Strategy::Spread,
            _ => Strategy::Other,
        },
        partitions: count(group.partition_count()),
    })
}
