//! What the controller needs of EC2.

use std::collections::BTreeSet;
use std::time::Duration;

use async_trait::async_trait;

use crate::{
    CapacityType, Catalog, ConnectionTracking, Disk, FoundGroup, Image, Labels, MetadataOptions, Network,
    NetworkInterface, NodeClass, PlacementTarget, Reservation, ReservationTarget, Time,
};

#[async_trait]
pub trait Cloud: Send + Sync {
    async fn catalog(&self) -> Result<Catalog, CloudError>;

    /// Every subnet, and the ENIs and CIDR reservations of those `in_detail`. Leaves `read_at` for the caller to set.
    async fn network(&self, in_detail: &[String]) -> Result<Network, CloudError>;

    /// Those that it selects, best first, and then those of `in_use` that it doesn't and that can still be launched.
    async fn images(&self, class: &NodeClass, in_use: &[String]) -> Result<Vec<Image>, CloudError>;

    /// Those that are active, and that a node could use.
    async fn reservations(&self) -> Result<Vec<Reservation>, CloudError>;

    async fn security_groups(&self, class: &NodeClass) -> Result<Vec<String>, CloudError>;

    /// `None` if the class has no selector for one.
    async fn placement_group(&self, class: &NodeClass) -> Result<Option<FoundGroup>, CloudError>;

    /// Those that are applied to the cluster.
    async fn zonal_shifts(&self, cluster: &str) -> Result<Vec<ZonalShift>, CloudError>;

    /// The name of a profile with this role: `known` if that has it, or else one that is made for the class.
    async fn instance_profile(
        &self,
        cluster: &str,
        class: &str,
        role: &str,
        known: Option<&str>,
    ) -> Result<String, CloudError>;

    /// Deletes those that were made for the class.
    async fn delete_instance_profiles(&self, cluster: &str, class: &str) -> Result<(), CloudError>;

    /// Launches at most one instance, however often the same request is repeated.
    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError>;

    /// Asks whether the launch would be allowed, and launches nothing. It may create the request's templates.
    async fn check_permissions(&self, request: &FleetRequest) -> Result<Option<Denial>, CloudError>;

    /// The cluster's instances that carry a NodePool tag and have not finished terminating.
    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError>;

    /// For each of at most 1,000 instances, whether it is gone already.
    async fn terminate(&self, instances: &[String]) -> Vec<Result<bool, CloudError>>;

    /// Those of the instances that have not finished terminating.
    async fn remaining(&self, instances: &[String]) -> Result<Vec<String>, CloudError>;

    /// What is wrong with any of the account's instances.
    async fn health(&self) -> Result<Vec<(String, InstanceProblem)>, CloudError>;

    /// Deletes the launch templates that were made for the cluster and haven't been used for so long. Returns how many.
    async fn collect_templates(&self, cluster: &str, unused_for: Duration) -> Result<usize, CloudError>;

    /// What has come since the last call. Never waits.
    async fn interruptions(&self) -> Result<Vec<Interruption>, CloudError>;

    /// One that isn't acknowledged comes again.
    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CloudError>;
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CloudError {
    /// The call may or may not have taken effect. Repeat it unchanged.
    #[error("{0}")]
    Retry(Cause),
    /// The call had no effect, and repeating it won't help until something is changed.
    #[error("{0}")]
    Rejected(Cause),
}

/// Decisions go by the code. The message is for people.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Cause {
    /// As AWS spells it, if it gave one.
    pub code: Option<String>,
    pub message: String,
}

impl Cause {
    pub fn coded(code: &str, message: impl Into<String>) -> Self {
        Self { code: Some(code.into()), message: message.into() }
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self { code: None, message }
    }
}

impl From<&str> for Cause {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct FleetRequest {
    pub client_token: String,
    pub cluster: String,
    pub capacity_type: CapacityType,
    /// Best first.
    pub choices: Vec<FleetChoice>,
    /// Spot goes by that order too, and not by EC2's own prices.
    pub is_prioritized: bool,
    pub context: Option<String>,
    pub templates: Vec<LaunchTemplate>,
    pub tags: Labels,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct FleetChoice {
    /// An index into the request's `templates`.
    pub template: usize,
    pub instance_type: String,
    pub zone: String,
    pub subnet: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LaunchTemplate {
    pub image: String,
    pub user_data: String,
    pub instance_profile: Option<String>,
    pub security_groups: Vec<String>,
    pub disks: Vec<Disk>,
    pub metadata_options: MetadataOptions,
    pub detailed_monitoring: bool,
    pub public_address: Option<bool>,
    pub ipv6_address: bool,
    /// Empty for one plain interface.
    pub interfaces: Vec<NetworkInterface>,
    /// On each interface that has an address, and of that address's family.
    pub prefixes: u32,
    pub placement: Option<PlacementTarget>,
    pub nested_virtualization: Option<bool>,
    pub enclaves: bool,
    pub dedicated: bool,
    pub spot: bool,
    pub reservation: Option<ReservationTarget>,
    pub connection_tracking: Option<ConnectionTracking>,
    /// For itself, and for the ENIs and the spot request of its instances.
    pub tags: Labels,
}

impl LaunchTemplate {
    pub fn efa_interfaces(&self) -> u32 {
        self.interfaces.iter().filter(|each| each.is_efa()).count() as u32
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ZonalShift {
    /// Such as `use1-az1`.
    pub zone_id: String,
    /// One that AWS started by itself has no set end.
    pub ends: Option<Time>,
}

impl Network {
    /// By name, since a shift gives only its zone's id.
    pub fn shifted_zones(&self, shifts: &[ZonalShift]) -> BTreeSet<&String> {
        let is_shifted = |id: &String| shifts.iter().any(|shift| shift.zone_id == *id);
        let shifted = self.subnets.iter().filter(|subnet| is_shifted(subnet.zone_id.as_ref().unwrap_or(&subnet.zone)));
        shifted.map(|subnet| &subnet.zone).collect()
    }
}

/// A call that a launch needs and that the controller may not make.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("a dry run of ec2:{call:?} was denied: {message}")]
pub struct Denial {
    pub call: LaunchCall,
    /// EC2's own words, which may name a further action, such as `iam:PassRole`.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchCall {
    CreateLaunchTemplate,
    CreateFleet,
    RunInstances,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InstanceProblem {
    /// It has failed a status check ever since then.
    Impaired(Time),
    /// AWS will reboot, stop or retire it.
    Scheduled,
}

/// A fleet can report errors beside the instance that it launched.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FleetOutcome {
    pub instance: Option<Instance>,
    pub errors: Vec<FleetError>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct FleetError {
    /// As EC2 spells it, such as `InsufficientInstanceCapacity`.
    pub code: String,
    pub message: String,
    pub instance_type: Option<String>,
    pub subnet: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Instance {
    pub id: String,
    pub instance_type: String,
    pub subnet: String,
    pub tags: Labels,
    pub launched_at: Option<Time>,
    pub reservation: Option<String>,
    /// Where it was listed.
    pub security_groups: Vec<String>,
}

/// A message from the interruption queue.
#[derive(Clone, Debug, PartialEq)]
pub struct Interruption {
    pub kind: InterruptionKind,
    pub instances: Vec<String>,
    pub receipt: String,
    /// When its event happened, if it says.
    pub time: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub enum InterruptionKind {
    SpotWarning,
    ReservationWarning,
    Rebalance,
    ScheduledChange,
    Stopped,
    Terminated,
    /// Something that needs no action, or that can't be read.
    Other,
}

/// The cloud's own registries.
#[async_trait]
pub trait RegistryLogins: Send + Sync {
    /// A user name and a password, or `None` for a host that is not one of them.
    async fn login(&self, host: &str) -> Result<Option<(String, String)>, CloudError>;
}
