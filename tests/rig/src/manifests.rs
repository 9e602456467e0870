//! Small builders for the objects that tests are made of.

use std::path::Path;

use plimsoll_cluster::manifest;
use plimsoll_cluster::offline::Input;
use plimsoll_model::names;
use serde_json::{Value, json};

pub const DISCOVERY: &str = "karpenter.sh/discovery";

pub fn load(objects: &[Value]) -> Input {
    let documents = manifest::parse(Path::new("test.json"), json!(objects).to_string().as_bytes());
    documents.and_then(Input::load).unwrap_or_else(|error| panic!("{error}"))
}

/// The objects in one of `examples/`.
pub fn example(name: &str) -> Vec<Value> {
    let documents = manifest::read(&[crate::repository(&format!("examples/{name}.yaml"))])
        .unwrap_or_else(|error| panic!("{error}"));
    documents.iter().map(manifest::Document::value).collect()
}

/// The objects in a folder of `tests/fixtures`, each with its name.
pub fn fixtures(folder: &str) -> Vec<(String, Value)> {
    let documents = manifest::read(&[crate::repository(&format!("tests/fixtures/{folder}"))])
        .unwrap_or_else(|error| panic!("{error}"));
    assert!(!documents.is_empty());
    let named = |object: Value| (object["metadata"]["name"].as_str().expect("a name").to_owned(), object);
    documents.iter().map(manifest::Document::value).map(named).collect()
}

pub trait With {
    /// The object with a merge patch applied.
    fn with(self, patch: Value) -> Value;

    /// A workload with a merge patch applied to its pods' spec.
    fn with_pod(self, patch: Value) -> Value;

    fn with_policies(self, names: &str) -> Value;

    /// A pool that consolidates at once and without limit, but for what the patch says.
    fn with_disruption(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }

    fn with_pod(self, patch: Value) -> Value {
        self.with(json!({"spec": {"template": {"spec": patch}}}))
    }

    fn with_disruption(self, patch: Value) -> Value {
        self.with(json!({"spec": {"disruption": json!({"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}).with(patch)}}))
    }

    fn with_policies(self, names: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {"plimsoll.sh/policies": names}}}))
    }
}

/// Each subnet is a name whose first letter is its zone's, a prefix length and its free addresses.
pub fn region(subnets: &[(&str, u8, u32)]) -> Value {
    let subnet = |(index, (name, prefix, free)): (usize, &(&str, u8, u32))| {
        let (zone, cidr) = (format!("us-east-1{}", &name[..1]), format!("10.{index}.0.0/{prefix}"));
        json!({"id": format!("subnet-{name}"), "zone": zone, "cidr": cidr, "availableIPs": free, "tags": {DISCOVERY: "demo"}})
    };
    let subnets: Vec<Value> = subnets.iter().enumerate().map(subnet).collect();
    json!({"apiVersion": "plimsoll.sh/v1alpha1", "kind": "Region", "metadata": {"name": "us-east-1"}, "spec": {"subnets": subnets}})
}

pub fn roomy_region() -> Value {
    region(&[("a", 16, 65_531), ("b", 16, 65_531), ("c", 16, 65_531)])
}

pub fn scenario(spec: Value) -> Value {
    json!({"apiVersion": "plimsoll.sh/v1alpha1", "kind": "Scenario", "metadata": {"name": "test"}, "spec": spec})
}

pub fn class() -> Value {
    let tagged = json!([{"tags": {DISCOVERY: "demo"}}]);
    json!({"apiVersion": "karpenter.k8s.aws/v1", "kind": "EC2NodeClass", "metadata": {"name": "default"}, "spec": {
        "amiFamily": "AL2023",
        "amiSelectorTerms": [{"id": "ami-amd64"}, {"id": "ami-arm64"}],
        "instanceProfile": "node",
        "subnetSelectorTerms": tagged,
        "securityGroupSelectorTerms": tagged,
    }})
}

pub fn requirement(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"key": key, "operator": operator, "values": values})
}

/// An on-demand pool of these instance types or, where the names have no dot, families. It never consolidates.
pub fn pool(name: &str, types: &[&str]) -> Value {
    let key =
        if types[0].contains('.') { "node.kubernetes.io/instance-type" } else { "karpenter.k8s.aws/instance-family" };
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodePool", "metadata": {"name": name}, "spec": {
        "disruption": {"consolidateAfter": "Never"},
        "template": {"spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": [requirement(key, "In", types), requirement("karpenter.sh/capacity-type", "In", &["on-demand"])],
        }},
    }})
}

pub fn policy(name: &str, module: Value, settings: Value) -> Value {
    json!({"apiVersion": "plimsoll.sh/v1alpha1", "kind": "NodePolicy", "metadata": {"name": name}, "spec": {"module": module, "settings": settings}})
}

/// The built-in `move-review`, named `toll`.
pub fn toll(minutes: u32) -> Value {
    policy("toll", json!({"builtin": "move-review"}), json!({"tollMinutes": minutes}))
}

fn workload(kind: &str, name: &str, requests: Value) -> Value {
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": name, "image": name, "resources": {"requests": requests}}]}},
    }})
}

pub fn deployment(name: &str, replicas: usize, millicores: u32, mib: u32) -> Value {
    workload("Deployment", name, json!({"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi")}))
        .with(json!({"spec": {"replicas": replicas}}))
}

/// A ready node of the pool `default`, of an m5 type. `zone` is a letter.
pub fn node(name: &str, instance_type: &str, zone: &str) -> Value {
    let cores = match instance_type.trim_start_matches("m5.") {
        "large" => 2,
        size => 4 * size.trim_end_matches("xlarge").parse().unwrap_or(1),
    };
    let labels = json!({names::HOSTNAME: name, names::ZONE: format!("us-east-1{zone}"), names::INSTANCE_TYPE: instance_type, names::CAPACITY_TYPE: "on-demand", names::NODE_POOL: "default"});
    let room = |spare: u32| json!({"cpu": format!("{}m", cores * 1000 - spare), "memory": format!("{}Mi", cores * 3800 - spare * 10), "pods": "29"});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"providerID": format!("aws:///us-east-1{zone}/i-{name}")},
           "status": {"capacity": room(0), "allocatable": room(70), "conditions": [{"type": "Ready", "status": "True"}]}})
}

/// A pool, a claim and a node of EKS Auto Mode's, all with this name. The claim has expired.
pub fn auto_mode(name: &str) -> [Value; 3] {
    let class = json!({"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"});
    let pool = pool(name, &["m5.large"])
        .with_disruption(json!({}))
        .with_pod(json!({"nodeClassRef": class, "expireAfter": "1s"}));
    let labels = json!({names::NODE_POOL: name, names::REGISTERED: "true", names::INITIALIZED: "true"});
    let metadata = json!({"name": name, "labels": labels, "finalizers": [names::TERMINATION_FINALIZER]});
    let node = node(name, "m5.large", "a").with(json!({"metadata": metadata}));
    let conditions = ["Launched", "Registered", "Initialized"]
        .map(|kind| json!({"type": kind, "status": "True", "reason": kind, "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"}));
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": metadata, "spec": pool["spec"]["template"]["spec"],
                       "status": {"nodeName": name, "providerID": node["spec"]["providerID"], "conditions": conditions}});
    [pool, claim, node]
}

/// A ready pod, with its name as its `app` label.
pub fn running(name: &str, node: &str, millicores: u32) -> Value {
    let container = json!({"name": name, "image": name, "resources": {"requests": {"cpu": format!("{millicores}m")}}});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": {"nodeName": node, "containers": [container]},
           "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
}

pub fn pod_budget(name: &str, app: &str, spec: Value) -> Value {
    json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec.with(json!({"selector": {"matchLabels": {"app": app}}}))})
}

/// It tolerates every taint.
pub fn daemon_set(name: &str, millicores: u32) -> Value {
    let daemon = workload("DaemonSet", name, json!({"cpu": format!("{millicores}m")}));
    daemon
        .with(json!({"metadata": {"namespace": "kube-system"}}))
        .with_pod(json!({"tolerations": [{"operator": "Exists"}]}))
}

/// aws-node with these variables, and kube-proxy.
pub fn system_daemons(variables: &[(&str, &str)]) -> [Value; 2] {
    let mut daemons = [("aws-node", 25), ("kube-proxy", 100)]
        .map(|(name, cpu)| daemon_set(name, cpu).with_pod(json!({"hostNetwork": true})));
    daemons[0]["spec"]["template"]["spec"]["containers"][0]["env"] =
        variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    daemons
}

/// The region, a class, the system's DaemonSets and whatever else a test needs.
pub fn cluster(region: Value, rest: impl IntoIterator<Item = Value>) -> Vec<Value> {
    [region, class()].into_iter().chain(system_daemons(&[])).chain(rest).collect()
}

pub fn spread(app: &str, key: &str) -> Value {
    json!({"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": app}}}]})
}

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub fn affinity(kind: &str, app: &str, key: &str) -> Value {
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}})
}

/// A reservation of m5.xlarge in zone b, with the tag that `reserving_class` selects.
pub fn reservation(id: &str, available: u32) -> Value {
    json!({"id": id, "instanceType": "m5.xlarge", "zone": "us-east-1b", "available": available, "tags": {DISCOVERY: "demo"}})
}

pub fn reserving_class() -> Value {
    class().with(json!({"spec": {"capacityReservationSelectorTerms": [{"tags": {DISCOVERY: "demo"}}]}}))
}

/// A pool of m5.xlarge that may use reservations.
pub fn reserving_pool(name: &str) -> Value {
    let requirements = [
        requirement(names::INSTANCE_TYPE, "In", &["m5.xlarge"]),
        requirement(names::CAPACITY_TYPE, "In", &["reserved", "on-demand"]),
    ];
    pool(name, &["m5"]).with_pod(json!({"requirements": requirements}))
}

pub fn static_pool(name: &str, replicas: u32) -> Value {
    pool(name, &["m5.large"]).with(json!({"spec": {"replicas": replicas}}))
}

/// A NodeClaim of no pool, for an m5 with this many cores to spare.
pub fn standalone_claim(name: &str, cores: u32) -> Value {
    let spec = pool(name, &["m5"])["spec"]["template"]["spec"]
        .clone()
        .with(json!({"resources": {"requests": {"cpu": cores}}}));
    json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": {"name": name}, "spec": spec})
}

pub fn overlay(name: &str, instance_type: &str, spec: Value) -> Value {
    let spec = spec.with(json!({"requirements": [requirement(names::INSTANCE_TYPE, "In", &[instance_type])]}));
    json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": name}, "spec": spec})
}

/// Room for more pods of a Deployment.
pub fn buffer(deployment: &str, size: Value) -> Value {
    let spec = size.with(json!({"scalableRef": {"apiGroup": "apps", "kind": "Deployment", "name": deployment}}));
    json!({"apiVersion": "autoscaling.x-k8s.io/v1beta1", "kind": "CapacityBuffer", "metadata": {"name": "spare", "namespace": "default"}, "spec": spec})
}

/// A patch that drifts a pool's nodes. Their successors have the label `era`.
pub fn new_era() -> Value {
    json!({"spec": {"template": {"metadata": {"labels": {"era": "new"}}}}})
}

/// A Region with the placement group `pg-0123abcd`, and a class that selects it.
pub fn placed(strategy: &str, partitions: u32) -> [Value; 2] {
    let group = json!({"id": "pg-0123abcd", "name": "racks", "strategy": strategy, "partitions": partitions});
    [
        roomy_region().with(json!({"spec": {"placementGroups": [group]}})),
        class().with(json!({"spec": {"placementGroupSelector": {"name": "racks"}}})),
    ]
}

/// A class's `networkInterfaces`: the primary one, and one for EFA alone beside it.
pub fn with_efa_only() -> Value {
    let interface = |device, kind| json!({"networkCardIndex": 0, "deviceIndex": device, "interfaceType": kind});
    json!({"networkInterfaces": [interface(0, "interface"), interface(1, "efa-only")]})
}

/// One pod that asks for one of a resource.
pub fn asking_for(name: &str, resource: &str) -> Value {
    let mut workload = deployment(name, 1, 100, 64);
    workload["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({resource: 1});
    workload
}
