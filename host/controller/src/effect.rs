//! What the core asks an executor to do.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::write::{Edit, Write};
use plimsoll_model::NodeClass;
use plimsoll_model::cloud::{FleetRequest, Interruption};

use crate::Job;

/// Later effects have higher ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct EffectId(pub u64);

pub enum Effect {
    Write(Write),
    /// Changes to these ConfigMaps are wanted from now on.
    FollowConfigMaps(Vec<String>),
    Launch {
        claim: Arc<str>,
        request: Arc<FleetRequest>,
    },
    Terminate(Vec<String>),
    Acknowledge(Interruption),
    /// Reads a class's images and security groups and, if told to, finds or makes the instance profile for its role.
    ResolveClass {
        class: Box<NodeClass>,
        ensure_profile: bool,
        known_profile: Option<String>,
        /// Images that a policy may keep a pool on, whether or not the class still selects them.
        in_use: Vec<String>,
    },
    /// Asks whether a launch like this would be allowed.
    ValidateClass {
        class: Arc<str>,
        request: Arc<FleetRequest>,
    },
    DeleteProfiles {
        class: Arc<str>,
    },
    CollectTemplates {
        unused_for: Duration,
    },
    Read(Read),
    /// Work for a thread other than the core's.
    Run(Box<Job>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Read {
    Catalog,
    /// All of them, and the ENIs of some.
    Subnets {
        in_detail: Vec<String>,
    },
    Instances,
    /// With the cluster's instances, which are listed first.
    Reservations,
    /// Which of these instances have not finished terminating.
    Remaining(Vec<String>),
    Health,
    ZonalShifts,
    Interruptions,
    /// From the API server itself, since a watch may be behind.
    PodsOn(Arc<str>),
    /// All of them, or the one with this name.
    Claims(Option<Arc<str>>),
    File(PathBuf),
    /// A module in a registry, unless its manifest still has the known digest.
    Artifact {
        reference: String,
        known: Option<String>,
    },
}

/// An effect without its details.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Action {
    CreateClaim,
    CreateConfigMap,
    Update,
    WriteStatus,
    Delete,
    Evict,
    Nominate,
    Tolerate,
    Publish,
    FollowConfigMaps,
    Launch,
    Terminate,
    Acknowledge,
    ResolveClass,
    DeleteProfiles,
    CollectTemplates,
    ReadCatalog,
    ReadSubnets,
    ReadInstances,
    ReadInterruptions,
    ReadPods,
    ReadClaims,
    ReadFile,
    Provision,
    Search,
    Confirm,
    Guard,
    DryRun,
    Compile,
    ValidateClass,
    ReadRemaining,
    ReadHealth,
    Pull,
    LoadData,
    ChooseImages,
    OrderDrains,
    ReadReservations,
    ReadZonalShifts,
}

/// An action, and the object that it is for if there is one. Failures are counted by this.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub object: Option<(Kind, Arc<str>)>,
    pub action: Action,
}

impl Key {
    pub fn new(kind: Kind, name: &Arc<str>, action: Action) -> Self {
        Self { object: Some((kind, name.clone())), action }
    }
}

/// Each has a limit on its effects in flight, so one that hangs holds back only those of its own sort.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    ClaimCreation,
    Writes,
    Nominations,
    Evictions,
    Events,
    ClusterReads,
    Launches,
    Terminations,
    Queue,
    Classes,
    Validations,
    /// Each of these has at most one call in flight anyway.
    Periodic,
    Compiling,
}

impl Effect {
    pub fn action(&self) -> Action {
        match self {
            Self::Write(Write::CreateClaim(_)) => Action::CreateClaim,
            Self::Write(Write::CreateConfigMap(_)) => Action::CreateConfigMap,
            Self::Write(Write::Update(_)) => Action::Update,
            Self::Write(Write::UpdateStatus(_)) => Action::WriteStatus,
            Self::Write(Write::Delete { .. }) => Action::Delete,
            Self::Write(Write::Evict(_)) => Action::Evict,
            Self::Write(Write::Nominate { .. }) => Action::Nominate,
            Self::Write(Write::Tolerate { .. }) => Action::Tolerate,
            Self::Write(Write::Publish(_)) => Action::Publish,
            Self::FollowConfigMaps(_) => Action::FollowConfigMaps,
            Self::Launch { .. } => Action::Launch,
            Self::Terminate(_) => Action::Terminate,
            Self::Acknowledge(_) => Action::Acknowledge,
            Self::ResolveClass { .. } => Action::ResolveClass,
            Self::ValidateClass { .. } => Action::ValidateClass,
            Self::DeleteProfiles { .. } => Action::DeleteProfiles,
            Self::CollectTemplates { .. } => Action::CollectTemplates,
            Self::Read(Read::Catalog) => Action::ReadCatalog,
            Self::Read(Read::Subnets { .. }) => Action::ReadSubnets,
            Self::Read(Read::Remaining(_)) => Action::ReadRemaining,
            Self::Read(Read::Reservations) => Action::ReadReservations,
            Self::Read(Read::ZonalShifts) => Action::ReadZonalShifts,
            Self::Read(Read::Health) => Action::ReadHealth,
            Self::Read(Read::Instances) => Action::ReadInstances,
            Self::Read(Read::Interruptions) => Action::ReadInterruptions,
            Self::Read(Read::PodsOn(_)) => Action::ReadPods,
            Self::Read(Read::Claims(_)) => Action::ReadClaims,
            Self::Read(Read::File(_)) => Action::ReadFile,
            Self::Read(Read::Artifact { .. }) => Action::Pull,
            Self::Run(job) => job.action(),
        }
    }

    /// The kind and name of the object that it is for.
    pub fn object(&self) -> Option<(Kind, Arc<str>)> {
        match self {
            Self::Write(Write::CreateClaim(claim)) => Some((Kind::NodeClaim, claim.name.clone())),
            Self::Write(Write::CreateConfigMap(map)) => Some((Kind::ConfigMap, map.key.clone())),
            Self::Write(write) => write.target().map(|target| (target.kind, target.key.clone())),
            Self::Launch { claim, .. } | Self::Read(Read::Claims(Some(claim))) => {
                Some((Kind::NodeClaim, claim.clone()))
            }
            Self::ResolveClass { class, .. } => Some((Kind::NodeClass, class.name.as_str().into())),
            Self::ValidateClass { class, .. } | Self::DeleteProfiles { class } => {
                Some((Kind::NodeClass, class.clone()))
            }
            Self::Read(Read::PodsOn(node)) => Some((Kind::Node, node.clone())),
            Self::Run(job) => job.policy().map(|name| (Kind::NodePolicy, name.clone())),
            _ => None,
        }
    }

    /// Whether only the leader may do it. Receiving a message hides it from the leader, so that counts.
    pub fn is_write(&self) -> bool {
        match self {
            Self::Read(read) => *read == Read::Interruptions,
            Self::ResolveClass { ensure_profile, .. } => *ensure_profile,
            Self::FollowConfigMaps(_) | Self::Run(_) => false,
            _ => true,
        }
    }

    /// After this long its outcome is `Unknown`. Work on a thread can't be cut short, and has none.
    pub fn deadline(&self) -> Option<Duration> {
        let seconds = match self {
            Self::Run(_) | Self::Read(Read::File(_)) | Self::FollowConfigMaps(_) => return None,
            Self::Write(_) | Self::Read(Read::PodsOn(_) | Read::Claims(Some(_))) => 20,
            // These take many pages or many calls.
            Self::Read(
                Read::Catalog | Read::Subnets { .. } | Read::Instances | Read::Reservations | Read::Claims(None),
            )
            | Self::CollectTemplates { .. } => 600,
            _ => 90,
        };
        Some(Duration::from_secs(seconds))
    }

    /// Whether it changes what counts against limits, subnets or budgets.
    pub(crate) fn changes_claims(&self) -> bool {
        match self {
            Self::Write(Write::CreateClaim(_)) => true,
            Self::Write(Write::Delete { target, .. }) => target.kind == Kind::NodeClaim,
            Self::Write(Write::Update(update)) => {
                // A standalone claim gets its finalizer with its plan.
                update.target.kind == Kind::NodeClaim
                    && update.edits.iter().any(|edit| matches!(edit, Edit::RecordRemoval(_) | Edit::AddFinalizer(_)))
            }
            _ => false,
        }
    }
}

impl Action {
    pub(crate) fn lane(self) -> Lane {
        match self {
            Self::CreateClaim => Lane::ClaimCreation,
            Self::CreateConfigMap | Self::Update | Self::WriteStatus | Self::Delete => Lane::Writes,
            Self::Nominate | Self::Tolerate => Lane::Nominations,
            Self::Evict => Lane::Evictions,
            Self::Publish => Lane::Events,
            Self::ReadPods | Self::ReadClaims => Lane::ClusterReads,
            Self::Launch => Lane::Launches,
            Self::Terminate => Lane::Terminations,
            Self::Acknowledge => Lane::Queue,
            Self::ResolveClass | Self::DeleteProfiles => Lane::Classes,
            Self::ValidateClass => Lane::Validations,
            Self::Compile | Self::LoadData => Lane::Compiling,
            Self::FollowConfigMaps
            | Self::CollectTemplates
            | Self::ReadCatalog
            | Self::ReadSubnets
            | Self::ReadInstances
            | Self::ReadRemaining
            | Self::ReadHealth
            | Self::ReadReservations
            | Self::ReadZonalShifts
            | Self::ReadInterruptions
            | Self::ReadFile
            | Self::Pull
            | Self::ChooseImages
            | Self::OrderDrains
            | Self::Provision
            | Self::Search
            | Self::Confirm
            | Self::Guard
            | Self::DryRun => Lane::Periodic,
        }
    }

    /// Whether it writes the object that it is for. Each object takes one such at a time.
    pub(crate) fn writes_object(self) -> bool {
        matches!(self.lane(), Lane::ClaimCreation | Lane::Writes | Lane::Nominations | Lane::Evictions)
    }

    /// Whether several may be in flight for no one object. Their reconcilers do any backing off.
    pub(crate) fn is_repeatable(self) -> bool {
        matches!(self, Self::Publish | Self::Terminate | Self::Acknowledge | Self::ReadFile | Self::Pull)
    }
}
