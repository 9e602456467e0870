//! The reasons of events and conditions. Users' alerts match on these names.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    // Of pods.
    Evicted,
    EvictedWithoutAddress,
    FailedScheduling,
    NoAddress,
    Nominated,
    SurgeNotPossible,
    Surged,
    TerminationGracePeriodExpiring,
    // Of nodes.
    AddressesAvailable,
    AddressesExhausted,
    AwaitingVolumeDetachment,
    DisruptionBlocked,
    DisruptionCalledOff,
    DisruptionLaunching,
    FailedDraining,
    Unconsolidatable,
    // Of NodeClaims.
    AwaitingRegistration,
    CapacityReservationInstanceInterrupted,
    DisruptionTerminating,
    Initialized,
    InstanceGone,
    InstanceStopping,
    InstanceTerminating,
    InstanceUnhealthy,
    InsufficientCapacityError,
    LaunchAbandoned,
    LaunchFailed,
    Launched,
    NodeDeleted,
    NodeGone,
    NodeRepairBlocked,
    RegistrationTimeout,
    SpotInterrupted,
    SpotRebalanceRecommendation,
    Terminated,
    Unhealthy,
    // Of NodePools.
    FailedCreate,
    ImageChosen,
    NodeClassNotReady,
    PolicyFailed,
    PolicyFailing,
    PolicyNotFound,
    PolicyNotLoaded,
    // Of EC2NodeClasses.
    AllocatableDiffers,
    AwaitingReconciliation,
    CreateFleetAuthCheckFailed,
    CreateLaunchTemplateAuthCheckFailed,
    NotResolved,
    RunInstancesAuthCheckFailed,
    SubnetsNotFound,
    WaitingOnNodeClaimTermination,
    // Of NodePolicies.
    CopyNotStored,
    DataLoaded,
    Failing,
    LoadFailed,
    Loaded,
    Loading,
    Overridden,
    PullFailed,
    UpgradeFailed,
    // Of any object.
    Invalid,
    NotReady,
    Unsupported,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}")
    }
}

/// Why a condition is false.
pub type Problem = (Reason, String);
