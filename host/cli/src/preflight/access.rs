//! Whether the cluster has the CRDs, and the controller its rights.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, PostParams};
use plimsoll_cluster::Kind;
use plimsoll_controller::Settings;
use serde_json::json;

use super::{Check, Findings};

/// Each is a group, a resource and verbs.
const WRITES: [(&str, &str, &[&str]); 12] = [
    ("", "nodes", &["patch", "delete"]),
    ("", "pods", &["delete"]),
    ("", "pods/status", &["patch"]),
    ("", "pods/eviction", &["create"]),
    ("", "events", &["create"]),
    ("karpenter.sh", "nodeclaims", &["create", "patch", "delete"]),
    ("karpenter.sh", "nodeclaims/status", &["patch"]),
    ("karpenter.sh", "nodepools", &["patch"]),
    ("karpenter.sh", "nodepools/status", &["patch"]),
    ("karpenter.k8s.aws", "ec2nodeclasses", &["patch"]),
    ("karpenter.k8s.aws", "ec2nodeclasses/status", &["patch"]),
    ("plimsoll.sh", "nodepolicies/status", &["patch"]),
];

pub async fn check_crds(client: &kube::Client, findings: &mut Findings) {
    for kind in [Kind::NodePool, Kind::NodeClaim, Kind::NodeClass, Kind::NodePolicy] {
        let served = client.list_api_group_resources(kind.api_version()).await;
        if !served.is_ok_and(|served| served.resources.iter().any(|resource| resource.name == kind.plural())) {
            findings.add(Check::Crds, kind.name(), format!("the cluster doesn't serve it as {}", kind.api_version()));
        }
    }
}

/// Those of a ServiceAccount in the controller's namespace, or else the caller's own.
pub async fn check_rights(
    client: &kube::Client,
    account: Option<&str>,
    (lease_namespace, lease): (&str, &str),
    settings: &Settings,
    findings: &mut Findings,
) -> kube::Result<()> {
    let group_of = |kind: Kind| kind.api_version().split_once('/').map_or("", |(group, _)| group);
    let watched = Kind::watched(settings.planner.surge, &settings.features)
        .map(|kind| (group_of(kind), kind.plural(), &["list", "watch"][..]));
    let surge = settings.planner.surge.then_some(("apps", "deployments", &["patch"][..]));
    let everywhere = watched.chain(WRITES).chain(surge).map(|right| (right, ""));
    let namespaced = [
        (("", "configmaps", &["list", "watch", "create", "patch"][..]), settings.namespace.as_str()),
        (("coordination.k8s.io", "leases", &["create", "get", "update"]), lease_namespace),
    ];
    let kind = if account.is_some() { "SubjectAccessReview" } else { "SelfSubjectAccessReview" };
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("authorization.k8s.io", "v1", kind));
    let reviews = Api::<DynamicObject>::all_with(client.clone(), &resource);
    for ((group, path, verbs), namespace) in everywhere.chain(namespaced) {
        let (name, subresource) = path.split_once('/').unwrap_or((path, ""));
        let mut denied = Vec::new();
        for verb in verbs {
            let mut spec = json!({"resourceAttributes": {"group": group, "resource": name, "subresource": subresource, "verb": verb, "namespace": namespace}});
            if name == "leases" && *verb != "create" {
                spec["resourceAttributes"]["name"] = lease.into();
            }
            if let Some(account) = account {
                spec["user"] = format!("system:serviceaccount:{}:{account}", settings.namespace).into();
            }
            let review = DynamicObject::new("", &resource).data(json!({"spec": spec}));
            if reviews.create(&PostParams::default(), &review).await?.data["status"]["allowed"] != true {
                denied.push(*verb);
            }
        }
        if !denied.is_empty() {
            findings.add(Check::Rights, path, format!("it may not {}", denied.join(", ")));
        }
    }
    Ok(())
}
