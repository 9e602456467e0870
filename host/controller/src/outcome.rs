//! What came of an effect.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::ApiError;
use plimsoll_cluster::{ChosenImages, Decoded, Resolved};
use plimsoll_model::cloud::{
    Cause, CloudError, Denial, FleetOutcome, Instance, InstanceProblem, Interruption, ZonalShift,
};
use plimsoll_model::{Artifact, Catalog, Network, Plan, PullError, Reservations};
use plimsoll_planner::disrupt::{Doubt, Drift};
use plimsoll_planner::guard::Exhausted;
use plimsoll_sandbox::{Policy, Usage};

pub enum Outcome {
    Done(Reply),
    /// It had no effect.
    Refused(Rejection),
    /// It may have taken effect, or may yet.
    Unknown(Cause),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    NotFound,
    /// The object has changed since it was read, or exists already.
    Conflict,
    /// A PodDisruptionBudget forbids the eviction for now, or the API server is shedding load.
    NotNow(String),
    /// Repeating it won't help until something is changed.
    Denied(Cause),
    NotLeader,
}

pub enum Reply {
    Nothing,
    /// As a write left it, or as a read found them. The core stores them, and a reconciler gets `Stored`.
    Objects(Vec<Decoded>),
    /// The UIDs of those objects.
    Stored(Vec<String>),
    Catalog(Catalog),
    Subnets(Network),
    Class(Resolved),
    Fleet(FleetOutcome),
    Validated(Option<Denial>),
    Instances(Vec<Instance>),
    Reservations(Reservations),
    ZonalShifts(Vec<ZonalShift>),
    Remaining(Vec<String>),
    Health(Vec<(String, InstanceProblem)>),
    /// For each instance that was named, whether it is gone.
    Terminated(Vec<Result<bool, CloudError>>),
    /// How many launch templates were deleted.
    Collected(usize),
    Interruptions(Vec<Interruption>),
    File(Result<Arc<[u8]>, String>),
    /// `None` if it still has the digest that was known.
    Pulled(Result<Option<Artifact>, PullError>),
    Compiled(Result<Arc<Policy>, String>),
    Decided(Decision, Usage),
}

pub enum Decision {
    Plan(Box<Plan>),
    /// `plan` is absent if the review was the same as last time. `drifts` is by removed node.
    Search {
        digest: u64,
        /// How many nodes could go, for each of `RemovalReason::VOLUNTARY`.
        eligible: [usize; 3],
        plan: Option<Box<Plan>>,
        drifts: BTreeMap<Arc<str>, Drift>,
    },
    Doubts(BTreeMap<Arc<str>, Doubt>),
    Exhausted(Vec<Exhausted>),
    /// By pool.
    Images(BTreeMap<String, ChosenImages>),
    /// By node and pod.
    Tiers(BTreeMap<Arc<str>, BTreeMap<Arc<str>, u32>>),
}

impl Outcome {
    pub fn timed_out(deadline: Duration) -> Self {
        Self::Unknown(format!("no answer came in {deadline:?}").into())
    }

    pub fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    /// What went wrong, for people.
    pub fn error(&self) -> Option<String> {
        match self {
            Self::Done(_) => None,
            Self::Refused(rejection) => Some(rejection.to_string()),
            Self::Unknown(cause) => Some(cause.to_string()),
        }
    }
}

impl fmt::Display for Rejection {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotFound => ApiError::NotFound.fmt(formatter),
            Self::Conflict => ApiError::Conflict.fmt(formatter),
            Self::NotNow(message) => message.fmt(formatter),
            Self::Denied(cause) => cause.fmt(formatter),
            Self::NotLeader => formatter.write_str("this replica is not the leader"),
        }
    }
}

impl From<Result<Reply, ApiError>> for Outcome {
    fn from(result: Result<Reply, ApiError>) -> Self {
        match result {
            Ok(reply) => Self::Done(reply),
            Err(ApiError::NotFound) => Self::Refused(Rejection::NotFound),
            Err(ApiError::Conflict) => Self::Refused(Rejection::Conflict),
            Err(ApiError::NotNow(message)) => Self::Refused(Rejection::NotNow(message)),
            Err(ApiError::Rejected(message)) => Self::Refused(Rejection::Denied(message.into())),
            Err(ApiError::Failed(message)) => Self::Unknown(message.into()),
        }
    }
}

impl From<Result<Reply, CloudError>> for Outcome {
    fn from(result: Result<Reply, CloudError>) -> Self {
        match result {
            Ok(reply) => Self::Done(reply),
            Err(CloudError::Rejected(cause)) => Self::Refused(Rejection::Denied(cause)),
            Err(CloudError::Retry(cause)) => Self::Unknown(cause),
        }
    }
}
