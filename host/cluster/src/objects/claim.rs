//! NodeClaims, and the record that Plimsoll keeps on them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::policy::Hook;
use plimsoll_model::{Debit, LaunchOption, Purpose, RemovalReason, Resources, Taint, Time, names};
use serde::{Deserialize, Serialize};

use super::{Conditions, Meta, NodeSpec, Object, Parts, Read, instance_id, parse};

#[derive(Clone, Debug)]
pub struct NodeClaim {
    pub spec: NodeSpec,
    pub status: ClaimStatus,
    /// Absent on a claim that something else made, or whose record can't be read.
    pub record: Option<Arc<LaunchRecord>>,
    pub removal: Option<RemovalRecord>,
    /// When its drain ends, by its annotation or by its grace period.
    pub deadline: Option<Time>,
    /// The option that the claim's labels name.
    chosen: Option<usize>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub node_name: String,
    #[serde(rename = "providerID")]
    pub provider_id: String,
    #[serde(rename = "imageID")]
    pub image_id: String,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub conditions: Conditions,
    pub last_pod_event_time: Option<Time>,
}

/// Everything decided about a launch, written before EC2 is called so that a restart can finish the job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LaunchRecord {
    pub version: u32,
    pub client_token: String,
    /// The node class's fingerprint when the launch was planned.
    pub class: String,
    /// Cut down to the one that EC2 chose, once its node has registered.
    pub options: Vec<Arc<LaunchOption>>,
    pub debits: Vec<Debit>,
    pub pods: Vec<Arc<str>>,
    pub policies: BTreeMap<Hook, String>,
    #[serde(default, skip_serializing_if = "Purpose::is_pods")]
    pub purpose: Purpose,
}

impl LaunchRecord {
    pub const VERSION: u32 = 1;

    fn read(meta: &Meta) -> Option<Self> {
        let record: Self = serde_json::from_str(meta.annotation(names::LAUNCH_RECORD)?).ok()?;
        (record.version == Self::VERSION && !record.options.is_empty()).then_some(record)
    }
}

/// A removal that waits for its replacements.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemovalRecord {
    pub version: u32,
    pub reason: RemovalReason,
    pub message: String,
    /// The same for all that one plan removes.
    pub since: Time,
    /// Which of that plan's moves it is in.
    #[serde(default, rename = "move")]
    pub move_number: usize,
    /// Claims that must be initialized first.
    pub awaits: BTreeSet<Arc<str>>,
}

impl RemovalRecord {
    pub const VERSION: u32 = 1;
}

impl NodeClaim {
    pub fn instance(&self) -> Option<&str> {
        instance_id(&self.status.provider_id)
    }

    /// The option that was launched or, until then, the first choice.
    pub fn option(&self) -> Option<&Arc<LaunchOption>> {
        self.record.as_ref()?.options.get(self.chosen.unwrap_or(0))
    }

    /// What the option that was launched takes or, until then, the most that any would.
    pub fn debits(&self) -> &[Debit] {
        let launched = self.option().filter(|_| self.chosen.is_some()).map(|option| &option.debits);
        launched.or(self.record.as_ref().map(|record| &record.debits)).map_or(&[], Vec::as_slice)
    }

    pub fn is_initialized(&self) -> bool {
        self.status.conditions.is_true("Initialized")
    }

    /// Whether a node loses this taint by itself as it starts.
    pub fn is_temporary(&self, taint: &Taint) -> bool {
        let known = [
            names::UNREGISTERED,
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
            "node.cloudprovider.kubernetes.io/uninitialized",
        ];
        known.contains(&taint.key.as_str())
            || taint.key.starts_with("readiness.k8s.io/")
            || self.spec.startup_taints.iter().any(|startup| startup.same_as(taint))
    }
}

impl Object<NodeClaim> {
    /// Whether someone made it by itself, and it has yet to be planned.
    pub fn is_unplanned_standalone(&self) -> bool {
        self.awaits_launch() && self.record.is_none() && self.meta.label(names::NODE_POOL).is_none()
    }

    pub fn awaits_launch(&self) -> bool {
        self.meta.deleted.is_none() && self.status.provider_id.is_empty()
    }
}

impl Read for NodeClaim {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<NodeSpec, ClaimStatus> { metadata: mut meta, spec, status } = parse(json)?;
        let record = LaunchRecord::read(&meta).map(Arc::new);
        meta.annotations.remove(names::LAUNCH_RECORD);
        let named = |option: &Arc<LaunchOption>| {
            meta.label(names::INSTANCE_TYPE) == Some(&option.instance_type)
                && meta.label(names::ZONE) == Some(&option.zone)
        };
        let chosen = record.as_ref().and_then(|record| record.options.iter().position(named));
        let removal = meta.annotation(names::REMOVAL).and_then(|text| serde_json::from_str::<RemovalRecord>(text).ok());
        let removal = removal.filter(|removal| removal.version == RemovalRecord::VERSION);
        let annotated = meta.annotation(names::TERMINATION_DEADLINE).and_then(|text| text.parse().ok());
        let by_grace = meta.deleted.zip(spec.termination_grace_period.0).map(|(deleted, grace)| deleted + grace);
        let deadline = annotated.into_iter().chain(by_grace).min();
        Ok((meta, Self { spec, status, record, removal, deadline, chosen }))
    }
}
