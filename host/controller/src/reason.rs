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
    CapacityBlockExpiring,
    CapacityReservationEnded,
    ConsistencyCheckFailed,
    Draining,
    Expired,
    NodeNotFound,
    NodeNotReady,
    ResourceNotRegistered,
    StartupTaintsExist,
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
    NoOfferings,
    NodeClassNotReady,
    RegistrationFailed,
    PolicyFailed,
    PolicyFailing,
    PolicyNotFound,
    PolicyNotLoaded,
    ZonalShiftEnded,
    ZonalShiftStarted,
    // Of EC2NodeClasses.
    AllocatableDiffers,
    AwaitingReconciliation,
    CreateFleetAuthCheckFailed,
    CreateLaunchTemplateAuthCheckFailed,
    NotResolved,
    PlacementGroupNotFound,
    PlacementGroupResolutionFailed,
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
    // Of NodeOverlays and CapacityBuffers.
    BufferEmpty,
    Conflict,
    FitsExistingCapacity,
    NotReadyForProvisioning,
    PodTemplateNotFound,
    RequiresNewCapacity,
    ResolutionFailed,
    Resolved,
    ScalableRefNotFound,
    // Of any object.
    Invalid,
    NotReady,
    Unsupported,
}

impl Reason {
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether a condition with this reason is `Unknown`. Tools such as Argo CD take `False` for a failure.
    pub fn is_pending(self) -> bool {
        use Reason::*;
        matches!(
            self,
            AwaitingReconciliation
                | AwaitingVolumeDetachment
                | Draining
                | Loading
                | NodeNotFound
                | NodeNotReady
                | ResourceNotRegistered
                | StartupTaintsExist
        )
    }
}

/// Why a condition is false.
pub type Problem = (Reason, String);
