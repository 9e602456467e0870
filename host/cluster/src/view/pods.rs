//! The pods that a plan must account for, and those that DaemonSets and other workloads stand for.

use std::sync::Arc;

use plimsoll_model::{DaemonSet, Effect, Operator, Owner, Pod, PodShape, Selector, Toleration};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{PodAssignments, View};
use crate::Kind;
use crate::objects::{self, Admission, Meta, Mount, Object, PodSpec, Workload};

/// The node conditions that the DaemonSet controller makes its pods tolerate.
const DAEMON_TOLERATIONS: [(&str, Effect); 6] = [
    ("not-ready", Effect::NoExecute),
    ("unreachable", Effect::NoExecute),
    ("disk-pressure", Effect::NoSchedule),
    ("memory-pressure", Effect::NoSchedule),
    ("pid-pressure", Effect::NoSchedule),
    ("unschedulable", Effect::NoSchedule),
];

impl View<'_> {
    pub fn daemon_sets(&self) -> Vec<DaemonSet> {
        let daemon_set = |(key, workload): (&Arc<str>, &Object<Workload>)| {
            let template = &workload.template;
            let owner = Owner::DaemonSet(key.to_string());
            let mut shape = self.admit(&workload.meta.namespace, &template.metadata, &template.spec, owner);
            let network = shape.host_network.then_some(("network-unavailable", Effect::NoSchedule));
            shape.tolerations.extend(DAEMON_TOLERATIONS.into_iter().chain(network).map(|(condition, effect)| {
                Toleration { key: format!("node.kubernetes.io/{condition}"), value: None, effect: Some(effect) }
            }));
            DaemonSet { name: key.to_string(), shape: Arc::new(shape) }
        };
        self.index.daemon_sets.iter().filter(|(_, workload)| workload.meta.deleted.is_none()).map(daemon_set).collect()
    }

    pub(super) fn pods(&self, notices: &mut Vec<String>) -> Vec<Pod> {
        let recorded = if self.is_offline() { self.index.recorded_assignments() } else { PodAssignments::default() };
        let assignments = self.live.map_or(&recorded, |live| &live.assignments);
        let (mut pods, mut mounts) = (Vec::with_capacity(self.index.pods.len()), Vec::new());
        for (key, pod) in self.index.pods.iter().filter(|(_, pod)| !pod.finished) {
            let assigned_claim = assignments.of(key).cloned();
            if pod.node.is_some() || self.wants_node(pod, assigned_claim.is_some()) {
                mounts.extend((!pod.mounts.is_empty()).then(|| (pods.len(), pod.mounts.clone())));
                pods.push(Pod { assigned_claim, ..self.pod(key, pod, notices) });
            }
        }
        if self.is_offline() {
            self.add_missing_replicas(&mut pods, &mut mounts, notices);
        }
        self.follow_shared_claims(&mut pods, &mounts);
        pods
    }

    fn wants_node(&self, pod: &Object<objects::Pod>, is_assigned: bool) -> bool {
        // A nomination that isn't ours means that the scheduler is making room by preemption.
        let refused = pod.unschedulable.is_some() && (is_assigned || pod.nominated.is_none());
        pod.meta.deleted.is_none() && pod.shape.is_movable() && (refused || self.is_offline())
    }

    fn pod(&self, key: &Arc<str>, pod: &Object<objects::Pod>, notices: &mut Vec<String>) -> Pod {
        let assumed_well = self.is_offline() && pod.unreported && pod.node.is_some();
        let admit = |spec| Arc::new(self.admit(&pod.meta.namespace, &pod.meta, spec, pod.shape.owner.clone()));
        Pod {
            name: key.clone(),
            shape: pod.unadmitted.as_deref().map_or_else(|| pod.shape.clone(), admit),
            node: pod.node.clone(),
            assigned_claim: None,
            volumes: self.volumes(&pod.meta.namespace, &pod.mounts, notices),
            terminating: pod.meta.deleted.is_some(),
            running: pod.running || pod.ready || assumed_well,
            ready: pod.ready || assumed_well,
            started: pod.started,
            held: None,
            surges: false,
        }
    }

    /// The shape that a pod would have once the API server has admitted it.
    pub fn admit(&self, namespace: &str, meta: &Meta, spec: &PodSpec, owner: Owner) -> PodShape {
        let index = self.index;
        let ranges = index.limit_ranges.values().filter(|range| range.meta.namespace == namespace);
        let class = match spec.priority_class_name.as_str() {
            "" => index.priority_classes.values().find(|class| class.global_default),
            name => index.priority_classes.get(name),
        };
        let admission = Admission {
            default_requests: ranges.rev().flat_map(|range| range.default_requests()).collect(),
            runtime: index.runtime_classes.get(spec.runtime_class_name.as_str()).map(|runtime| &runtime.value),
            priority: class.map_or(0, |class| class.value.value),
        };
        let mut shape = spec.shape(namespace, meta, owner, &admission);
        // EKS runs the ExtendedResourceToleration plugin.
        for name in shape.requests.extended.keys().filter(|name| name.contains('/') && !name.contains("kubernetes.io/"))
        {
            shape.tolerations.push(Toleration { key: name.clone(), value: None, effect: Some(Effect::NoSchedule) });
        }
        shape
    }

    fn add_missing_replicas(
        &self,
        pods: &mut Vec<Pod>,
        all_mounts: &mut Vec<(usize, Vec<Mount>)>,
        notices: &mut Vec<String>,
    ) {
        let index = self.index;
        let present = Present::new(pods);
        let mut taken: FxHashSet<Arc<str>> = index.pods.keys().cloned().collect();
        let deployed = |set: &Object<Workload>| {
            let mut owners = set.meta.owner_references.iter();
            owners
                .any(|owner| index.deployments.contains_key(format!("{}/{}", set.meta.namespace, owner.name).as_str()))
        };
        let replica_sets = index.replica_sets.iter().filter(|(_, set)| !deployed(set));
        let mut missing = Vec::new();
        let all = (index.stateful_sets.iter().map(|each| (Kind::StatefulSet, each)))
            .chain(index.deployments.iter().map(|each| (Kind::Deployment, each)))
            .chain(replica_sets.map(|each| (Kind::ReplicaSet, each)))
            .chain(index.jobs.iter().map(|each| (Kind::Job, each)));
        for (kind, (key, workload)) in all {
            let (namespace, template) = (&workload.meta.namespace, &workload.template);
            let shape = Arc::new(PodShape {
                replicated_by: (kind != Kind::Job).then(|| (kind.name(), workload.meta.name.clone())),
                ..self.admit(namespace, &template.metadata, &template.spec, Owner::Controller)
            });
            let wanted = (workload.replicas as usize).saturating_sub(present.count(workload));
            let names = (0..).map(|ordinal| Arc::<str>::from(format!("{key}-{ordinal}")));
            for name in names.filter(|name| taken.insert(name.clone())).take(wanted) {
                let own_name = &name[namespace.len() + 1..];
                let mut mounts = template.spec.mounts(own_name);
                mounts.extend(workload.claim_templates.iter().map(|claim| Mount {
                    claim: format!("{}-{own_name}", claim.metadata.name),
                    template: Some(claim.spec.clone()),
                }));
                missing.push(Pod {
                    volumes: self.volumes(namespace, &mounts, notices),
                    name,
                    shape: shape.clone(),
                    node: Some(template.spec.node_name.as_str()).filter(|node| !node.is_empty()).map(Into::into),
                    assigned_claim: None,
                    terminating: false,
                    running: !template.spec.node_name.is_empty(),
                    ready: !template.spec.node_name.is_empty(),
                    started: None,
                    held: None,
                    surges: false,
                });
                all_mounts.extend((!mounts.is_empty()).then(|| (pods.len() + missing.len() - 1, mounts)));
            }
        }
        pods.extend(missing);
    }
}

/// The pods in the input, by namespace and by each of their labels.
struct Present<'a> {
    pods: &'a [Pod],
    by_label: FxHashMap<[&'a str; 3], Vec<&'a Pod>>,
}

impl<'a> Present<'a> {
    fn new(pods: &'a [Pod]) -> Self {
        let mut by_label: FxHashMap<_, Vec<_>> = FxHashMap::default();
        for pod in pods {
            for (key, value) in &pod.shape.labels {
                by_label.entry([pod.shape.namespace.as_str(), key, value]).or_default().push(pod);
            }
        }
        Self { pods, by_label }
    }

    fn count(&self, workload: &Object<Workload>) -> usize {
        let by_job_name = || Selector::of_labels(&[("job-name".into(), workload.meta.name.clone())].into());
        let selector = workload.selector.clone().filter(|selector| !selector.0.is_empty()).unwrap_or_else(by_job_name);
        let namespace = workload.meta.namespace.as_str();
        let owned =
            |pod: &&Pod| !pod.is_ending() && pod.shape.namespace == namespace && selector.matches(&pod.shape.labels);
        match selector.0.iter().find(|requirement| requirement.operator == Operator::In) {
            Some(narrowing) => {
                let candidates =
                    narrowing.values.iter().filter_map(|value| self.by_label.get(&[namespace, &narrowing.key, value]));
                candidates.flatten().copied().filter(owned).count()
            }
            None => self.pods.iter().filter(owned).count(),
        }
    }
}
