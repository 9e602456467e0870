//! Seeded clusters and workloads that use every scheduling rule that the planner knows.

mod related;
mod volumes;

use fastrand::Rng;
use plimsoll_model::names::{ARCH, CAPACITY_TYPE, HOSTNAME, ZONE};
use serde_json::{Value, json};

use crate::manifests::{With, class, daemon_set, pool, requirement, roomy_region};
pub use related::MUST_RUN;
pub use volumes::provisioned;

pub const NAMESPACES: [&str; 2] = ["red", "blue"];
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const RACK: &str = "example.com/rack";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// What stays the same from one seed to the next.
pub fn fixtures() -> Vec<Value> {
    let namespaces = NAMESPACES.map(
        |name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"colour": name}}}),
    );
    let others = [
        roomy_region(),
        class(),
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "boxed"}, "handler": "boxed", "overhead": {"podFixed": {"cpu": "250m"}}}),
        json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "defaults", "namespace": "blue"},
               "spec": {"limits": [{"type": "Container", "defaultRequest": {"cpu": "150m", "memory": "100Mi"}}]}}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "two-zones"}, "provisioner": "ebs.csi.aws.com",
               "volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": &ZONES[..2]}]}]}),
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "static"},
               "provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"}),
    ];
    namespaces.into_iter().chain(others).collect()
}

/// Pools, DaemonSets, nodes, volumes and pods, each after what it needs.
pub fn cluster(seed: u64) -> Vec<Value> {
    let mut maker = Maker { random: Rng::with_seed(seed), seed, objects: Vec::new() };
    maker.pools();
    maker.daemon_sets();
    let nodes = maker.random.usize(0..4);
    for number in 0..nodes {
        maker.node(number);
    }
    let apps = maker.random.usize(3..9);
    for app in 0..apps {
        maker.app(app, apps, nodes);
    }
    maker.related_pods();
    maker.objects
}

/// The zone in which EC2 has no capacity.
pub fn failed_zone(seed: u64) -> Option<&'static str> {
    ZONES.get(Rng::with_seed(!seed).usize(..4 * ZONES.len())).copied()
}

struct Maker {
    random: Rng,
    /// In names, so that nothing is mistaken for an object of the last seed that is still being deleted.
    seed: u64,
    objects: Vec<Value>,
}

impl Maker {
    fn one_in(&mut self, chances: u32) -> bool {
        self.random.u32(..chances) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())].clone()
    }

    fn pools(&mut self) {
        let only_special = self.one_in(3).then(|| self.pick(&ZONES));
        for (name, families) in [("main", ["m5", "c5"]), ("arm", ["m6g", "c6g"]), ("special", ["g5", "r5"])] {
            let mut requirements = vec![
                requirement("karpenter.k8s.aws/instance-family", "In", &families)
                    .with(json!({"minValues": self.one_in(6).then_some(2)})),
                requirement("karpenter.k8s.aws/instance-cpu", "Lt", &["17"]),
                requirement(CAPACITY_TYPE, "In", self.pick(&[&["on-demand"][..], &["spot", "on-demand"]])),
            ];
            let closed = only_special.filter(|_| name != "special").or(self.one_in(4).then(|| self.pick(&ZONES)));
            requirements.extend(closed.map(|zone| requirement(ZONE, "NotIn", &[zone])));
            requirements.extend((!self.one_in(4)).then(|| requirement(RACK, "In", &["1", "2"])));
            let taint =
                json!({"key": "dedicated", "value": name, "effect": self.pick(&["NoSchedule", "PreferNoSchedule"])});
            let spec = json!({
                "weight": self.one_in(3).then(|| self.random.u32(1..100)),
                "limits": self.one_in(6).then(|| json!({"cpu": self.random.u32(8..60)})),
                "template": {"metadata": {"labels": {"team": name}}, "spec": {"requirements": requirements, "taints": (name == "special").then_some([taint])}},
            });
            self.objects.push(pool(name, &families).with(json!({"spec": spec})));
        }
    }

    fn daemon_sets(&mut self) {
        for number in 0..self.random.usize(0..3) {
            let name = format!("daemon-{}-{number}", self.seed);
            let mut daemon = daemon_set(&name, self.pick(&[50, 200, 400]))
                .with(json!({"spec": {"template": {"metadata": {"labels": {"role": "daemon"}}}}}));
            let spec = &mut daemon["spec"]["template"]["spec"];
            if self.one_in(2) {
                spec["affinity"] =
                    json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [self.node_term(), self.node_term()]}}});
            }
            if self.one_in(3) {
                spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 7000 + number}]);
            }
            self.objects.push(daemon);
        }
    }

    fn node(&mut self, number: usize) {
        let name = format!("old-{}-{number}", self.seed);
        let labels = json!({HOSTNAME: name, ZONE: self.pick(&ZONES), ARCH: "amd64", CAPACITY_TYPE: "on-demand", RACK: self.pick(&["1", "2", "3"])});
        let room = json!({"cpu": self.pick(&["2", "4"]), "memory": "8Gi", "pods": "20", "hugepages-2Mi": "256Mi"});
        let taints =
            Vec::from_iter(self.one_in(4).then(|| json!({"key": "dedicated", "value": "old", "effect": "NoSchedule"})));
        self.objects.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": {"taints": taints},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}}));
    }

    fn node_term(&mut self) -> Value {
        let (zone, team) = (self.pick(&ZONES), self.pick(&["main", "arm", "special"]));
        let choices = [
            requirement(ZONE, "In", &[zone]),
            requirement(ZONE, "NotIn", &[zone]),
            requirement(ARCH, "In", &["arm64"]),
            requirement("team", "In", &[team]),
            requirement(RACK, "Exists", &[]),
            requirement(RACK, "In", &["2"]),
            requirement(CAPACITY_TYPE, "In", &["on-demand"]),
            requirement("karpenter.k8s.aws/instance-gpu-name", "DoesNotExist", &[]),
            requirement("karpenter.k8s.aws/instance-cpu", "Gt", &["3"]),
            requirement("karpenter.k8s.aws/instance-memory", "Lt", &["20000"]),
        ];
        json!({"matchExpressions": (0..self.random.usize(1..3)).map(|_| self.pick(&choices)).collect::<Vec<_>>()})
    }

    fn pod_term(&mut self, own: usize, apps: usize) -> Value {
        let target = if self.one_in(2) { own } else { self.random.usize(..apps) };
        let mut term = json!({"topologyKey": self.pick(&[HOSTNAME, HOSTNAME, ZONE, RACK]), "labelSelector": {"matchLabels": {"app": format!("app{target}")}}});
        match self.random.u32(..8) {
            0 | 1 => term["namespaces"] = json!(NAMESPACES),
            2 => term["namespaceSelector"] = json!({"matchLabels": {"colour": "red"}}),
            3 => {
                term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"role": "daemon"}}, "namespaceSelector": {}})
            }
            _ => {}
        }
        term
    }

    fn spread(&mut self, app: usize, key: &str) -> Value {
        let hard = !self.one_in(4);
        let by_tier = self.one_in(4);
        json!({"topologyKey": key}).with(json!({
            "maxSkew": self.random.u32(1..3),
            "whenUnsatisfiable": if hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "labelSelector": {"matchLabels": if by_tier { json!({"tier": "web"}) } else { json!({"app": format!("app{app}")}) }},
            "matchLabelKeys": (by_tier && self.one_in(2)).then_some(["app"]),
            "minDomains": (hard && self.one_in(4)).then(|| self.random.u32(2..5)),
            "nodeAffinityPolicy": self.one_in(4).then_some("Ignore"),
            "nodeTaintsPolicy": self.one_in(4).then_some("Honor"),
        }))
    }

    fn requests(&mut self) -> Value {
        let amounts = json!({"cpu": self.pick(&["100m", "250m", "500m", "1", "1500m", "3"]), "memory": self.pick(&["128Mi", "512Mi", "1Gi", "3Gi"])});
        self.pick(&[json!({"requests": amounts}), json!({"requests": amounts}), json!({"limits": amounts}), json!({})])
    }

    fn pod_spec(&mut self, app: usize, apps: usize) -> Value {
        let mut spec = json!({"containers": [{"name": "app", "image": "app", "resources": self.requests()}], "automountServiceAccountToken": false});
        match self.random.u32(..12) {
            0 => {
                let sidecar =
                    json!({"name": "sidecar", "image": "app", "restartPolicy": "Always", "resources": self.requests()});
                spec["initContainers"] =
                    json!([sidecar, {"name": "init", "image": "app", "resources": self.requests()}]);
            }
            1 => spec["resources"] = json!({"requests": {"cpu": "3500m", "memory": "4Gi"}}),
            2 => spec["runtimeClassName"] = "boxed".into(),
            3 => spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = 1.into(),
            6 => spec["containers"][0]["resources"] = json!({"limits": {"cpu": "100m", "hugepages-2Mi": "100Mi"}}),
            4 | 5 => {
                spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": self.pick(&[7000, 8000])}])
            }
            _ => {}
        }
        if spec["resources"].is_object() {
            spec["containers"][0]["resources"] = json!({});
        }
        if self.one_in(2) {
            spec["tolerations"] = json!([{"key": "dedicated", "operator": "Exists"}]);
        }
        if self.one_in(3) {
            spec["affinity"]["nodeAffinity"][REQUIRED] = json!({"nodeSelectorTerms": (0..self.random.usize(1..3)).map(|_| self.node_term()).collect::<Vec<_>>()});
        }
        if self.one_in(6) {
            spec["affinity"]["nodeAffinity"][PREFERRED] =
                json!([{"weight": 10, "preference": self.node_term()}, {"weight": 50, "preference": self.node_term()}]);
        }
        for kind in ["podAffinity", "podAntiAffinity"] {
            match self.random.u32(..8) {
                0 => spec["affinity"][kind][REQUIRED] = json!([self.pod_term(app, apps)]),
                1 => {
                    spec["affinity"][kind][PREFERRED] =
                        json!([{"weight": 10, "podAffinityTerm": self.pod_term(app, apps)}])
                }
                _ => {}
            }
        }
        let keys = [(ZONE, 3), (HOSTNAME, 6), (RACK, 10), (CAPACITY_TYPE, 12)];
        let keys: Vec<_> = keys.into_iter().filter(|&(_, chances)| self.one_in(chances)).collect();
        let spread: Vec<Value> = keys.into_iter().map(|(key, _)| self.spread(app, key)).collect();
        spec.with(json!({"topologySpreadConstraints": spread}))
    }

    fn app(&mut self, app: usize, apps: usize, nodes: usize) {
        let (namespace, spec) = (self.pick(&["red", "red", "blue"]), self.pod_spec(app, apps));
        let (tier, volumes) = (self.pick(&["web", "back"]), self.storage());
        for replica in 0..self.random.usize(1..8) {
            let (name, mut spec) = (format!("app{app}-{}-{replica}", self.seed), spec.clone());
            if let Some(storage) = volumes {
                spec["volumes"] = json!([self.mount(storage, namespace, &name, replica)]);
            } else if replica == 0 && nodes > 0 && self.one_in(3) {
                spec["nodeName"] = format!("old-{}-{}", self.seed, self.random.usize(..nodes)).into();
            }
            let metadata =
                json!({"name": name, "namespace": namespace, "labels": {"app": format!("app{app}"), "tier": tier}});
            self.objects.push(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}));
        }
    }
}
