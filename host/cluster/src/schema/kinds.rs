//! The shape of each kind's `spec`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::Shape::{self, Amount, Any, Boolean, Choice, Integer, Text};
use super::{fields, list, map};
use crate::Kind;

pub static SPECS: LazyLock<BTreeMap<Kind, Shape>> = LazyLock::new(|| {
    let workloads = [Kind::Deployment, Kind::ReplicaSet, Kind::StatefulSet, Kind::DaemonSet, Kind::Job]
        .map(|kind| (kind, workload()));
    let own = [
        (Kind::NodePool, pool()),
        (Kind::NodeClaim, node(true)),
        (Kind::NodeClass, class()),
        (Kind::NodePolicy, policy()),
        (Kind::Pod, pod()),
    ];
    workloads.into_iter().chain(own).collect()
});

fn node(is_claim: bool) -> Shape {
    let operator = Choice(&["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt", "Gte", "Lte"]);
    let effect = Choice(&["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    fields([
        ("nodeClassRef!", fields([("name! group kind", Text)])),
        (
            "requirements",
            list(fields([("key!", Text), ("operator!", operator), ("values", list(Text)), ("minValues", Integer)])),
        ),
        ("taints startupTaints", list(fields([("key! value timeAdded", Text), ("effect!", effect)]))),
        ("expireAfter terminationGracePeriod", Text),
        (if is_claim { "resources" } else { "" }, fields([("requests", map(Amount))])),
    ])
}

fn pool() -> Shape {
    let budget = fields([
        ("nodes", Amount),
        ("schedule duration", Text),
        ("reasons", list(Choice(&["Empty", "Underutilized", "Drifted"]))),
    ]);
    let policy = Choice(&["WhenEmpty", "WhenEmptyOrUnderutilized", "Balanced"]);
    fields([
        ("template!", fields([("metadata", fields([("labels annotations", map(Text))])), ("spec!", node(false))])),
        (
            "disruption",
            fields([("consolidationPolicy", policy), ("consolidateAfter", Text), ("budgets", list(budget))]),
        ),
        ("limits", map(Amount)),
        ("weight replicas?", Integer),
    ])
}

fn class() -> Shape {
    let terms = |names| list(fields([(names, Text), ("tags", map(Text))]));
    let ebs = fields([
        ("volumeSize volumeType kmsKeyID snapshotID", Text),
        ("iops throughput volumeInitializationRate?", Integer),
        ("encrypted deleteOnTermination", Boolean),
    ]);
    fields([
        ("subnetSelectorTerms!", terms("id")),
        ("securityGroupSelectorTerms", terms("id name")),
        ("amiSelectorTerms", terms("id name owner alias ssmParameter")),
        ("capacityReservationSelectorTerms?", terms("id ownerID instanceMatchCriteria")),
        ("amiFamily role instanceProfile userData context?", Text),
        ("instanceStorePolicy", Choice(&["RAID0"])),
        ("tags", map(Text)),
        ("detailedMonitoring associatePublicIPAddress", Boolean),
        ("ipPrefixCount?", Integer),
        ("blockDeviceMappings", list(fields([("deviceName", Text), ("rootVolume", Boolean), ("ebs", ebs)]))),
        (
            "metadataOptions",
            fields([("httpEndpoint httpProtocolIPv6 httpTokens", Text), ("httpPutResponseHopLimit", Integer)]),
        ),
        ("kubelet placementGroupSelector? connectionTracking? cpuOptions?", Any),
        ("networkInterfaces?", list(Any)),
    ])
}

fn policy() -> Shape {
    fields([
        ("module!", fields([("builtin file sha256", Text), ("configMap", fields([("namespace! name! key!", Text)]))])),
        ("settings", Any),
        ("mode", Choice(&["Enforce", "Shadow"])),
        ("onFailure", Choice(&["Fallback", "Block"])),
        ("driftNodes", Boolean),
    ])
}

/// Of Kubernetes' own kinds, only what scheduling reads is described in depth.
fn pod() -> Shape {
    let resources = fields([("requests limits claims", Any)]);
    let container = fields([
        ("resources", resources.clone()),
        ("name image ports restartPolicy env envFrom args command securityContext", Any),
    ]);
    let rules = fields([(
        "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution",
        Any,
    )]);
    let spread = "maxSkew topologyKey whenUnsatisfiable labelSelector minDomains matchLabelKeys nodeAffinityPolicy nodeTaintsPolicy";
    fields([
        ("containers initContainers", list(container)),
        ("resources", resources),
        ("affinity", fields([("nodeAffinity podAffinity podAntiAffinity", rules)])),
        ("topologySpreadConstraints", list(fields([(spread, Any)]))),
        ("tolerations", list(fields([("key operator value effect tolerationSeconds", Any)]))),
        ("nodeName nodeSelector hostNetwork overhead priority priorityClassName runtimeClassName volumes", Any),
        ("terminationGracePeriodSeconds restartPolicy securityContext resourceClaims", Any),
    ])
}

fn workload() -> Shape {
    fields([
        ("template", fields([("metadata", Any), ("spec", pod())])),
        ("replicas selector parallelism completions suspend volumeClaimTemplates", Any),
    ])
}
