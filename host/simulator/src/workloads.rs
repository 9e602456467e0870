//! The controllers that make pods: for Deployments and their like, and for DaemonSets.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::{Patch, split_key};
use plimsoll_cluster::objects::{Object, Workload};
use plimsoll_cluster::{Kind, View};
use plimsoll_model::{Owner, Region, Resources, Time, parse_duration};
use serde_json::{Value, json};

use crate::store::Store;
use crate::volumes;

pub const KINDS: [Kind; 4] = [Kind::Deployment, Kind::StatefulSet, Kind::ReplicaSet, Kind::Job];
/// On a Job: how long each of its pods runs.
pub const RUN_TIME: &str = "plimsoll.sh/run-time";

#[derive(Default)]
pub struct Workloads {
    all: BTreeMap<(Kind, Arc<str>), Replicas>,
}

#[derive(Default)]
struct Replicas {
    /// Oldest first, each with the hash of the template that it was made from.
    pods: Vec<(Arc<str>, u64)>,
    made: u32,
    /// The hash of its template, and the generation that had it.
    template: (u64, i64),
    has_been_ready: bool,
    /// Since when it has wanted a pod and had none that is Ready.
    down_since: Option<Time>,
    downtime: Duration,
}

pub fn all(store: &Store) -> impl Iterator<Item = (Kind, &Arc<str>, &Object<Workload>)> {
    let index = &store.index;
    let maps = KINDS.into_iter().zip([&index.deployments, &index.stateful_sets, &index.replica_sets, &index.jobs]);
    let every = maps.flat_map(|(kind, map)| map.iter().map(move |(key, workload)| (kind, key, workload)));
    every.filter(|(.., workload)| workload.meta.owner_references.iter().all(|owner| owner.kind != "Deployment"))
}

fn view<'a>(store: &'a Store, region: &'a Region) -> View<'a> {
    View { index: &store.index, now: store.now, region, overlay: false, live: None }
}

impl Workloads {
    /// By workload, for those that have been down.
    pub fn downtime(&self, now: Time) -> BTreeMap<String, u64> {
        let mut seconds = BTreeMap::new();
        for ((_, key), replicas) in &self.all {
            let down = replicas.downtime + replicas.down_since.map_or(Duration::ZERO, |since| now.since(since));
            if !down.is_zero() {
                *seconds.entry(key.to_string()).or_default() += down.as_secs();
            }
        }
        seconds
    }

    /// Returns the pods of the input that its workloads select.
    pub(crate) fn adopt(&mut self, store: &Store) -> BTreeSet<Arc<str>> {
        self.all = all(store)
            .map(|(kind, key, workload)| ((kind, key.clone()), Replicas::adopt(store, kind, workload)))
            .collect();
        self.all.values().flat_map(|replicas| &replicas.pods).map(|(pod, _)| pod.clone()).collect()
    }

    pub fn note_readiness(&mut self, store: &Store) {
        for (kind, key, workload) in all(store).filter(|(kind, ..)| *kind != Kind::Job) {
            let Some(replicas) = self.all.get_mut(&(kind, key.clone())) else { continue };
            let is_ready = replicas.pods.iter().any(|(pod, _)| is_ready(store, pod));
            replicas.has_been_ready |= is_ready;
            if replicas.has_been_ready && !is_ready && workload.replicas > 0 {
                replicas.down_since.get_or_insert(store.now);
            } else if let Some(since) = replicas.down_since.take() {
                replicas.downtime += store.now.since(since);
            }
        }
    }

    /// Ends the pods of Jobs that have run for their time. Returns whether others are still to end.
    pub fn finish_jobs(&self, store: &mut Store) -> bool {
        let (mut ended, mut are_running) = (Vec::new(), false);
        for (key, job) in &store.index.jobs {
            let Some(run_time) = job.meta.annotation(RUN_TIME).and_then(|text| parse_duration(text).ok()) else {
                continue;
            };
            for (pod, _) in self.all.get(&(Kind::Job, key.clone())).into_iter().flat_map(|replicas| &replicas.pods) {
                match store
                    .index
                    .pods
                    .get(pod)
                    .filter(|pod| pod.running && pod.meta.deleted.is_none())
                    .and_then(|pod| pod.started)
                {
                    Some(started) if store.now >= started + run_time => ended.push((key.clone(), pod.clone())),
                    started => are_running |= started.is_some(),
                }
            }
        }
        for (key, pod) in ended {
            let _ = store.patch(
                Kind::Pod,
                &pod,
                Patch::Status(json!({"status": {"phase": "Succeeded", "conditions": []}})),
            );
            let Ok(job) = store.get(Kind::Job, &key) else { continue };
            let succeeded = job["status"]["succeeded"].as_u64().unwrap_or(0) + 1;
            // With no count of completions, each pod that it started with runs once.
            let completions = job["spec"]["completions"].as_u64().or(job["spec"]["parallelism"].as_u64()).unwrap_or(1);
            let patch = json!({"spec": {"completions": completions}, "status": {"succeeded": succeeded}});
            let _ = store.patch(Kind::Job, &key, Patch::Merge(patch));
        }
        are_running
    }

    pub fn reconcile(&mut self, store: &mut Store, region: &Region) {
        let mut wanted = Vec::new();
        for (kind, key, workload) in all(store) {
            let replicas =
                self.all.entry((kind, key.clone())).or_insert_with(|| Replicas::adopt(store, kind, workload));
            replicas.follow_template(store, kind, workload);
            // A controller hears of its pods' deletions in the order in which they happened.
            let (mut first_deletion, mut is_changed) = (None, replicas.pods.len() != workload.replicas as usize);
            for (pod, template) in &replicas.pods {
                let pod = store.index.pods.get(pod);
                let deletion = pod
                    .filter(|pod| pod.meta.deleted.is_some())
                    .and_then(|pod| pod.meta.resource_version.parse::<u64>().ok());
                first_deletion = first_deletion.into_iter().chain(deletion).min();
                is_changed |=
                    pod.is_none_or(|pod| pod.finished) || deletion.is_some() || *template != replicas.template.0;
            }
            if is_changed {
                wanted.push((first_deletion, kind, key.clone(), workload.clone()));
            }
        }
        wanted.sort_by_key(|(first_deletion, ..)| *first_deletion);
        for (_, kind, key, workload) in wanted {
            self.all.entry((kind, key.clone())).or_default().reconcile(store, region, (kind, &key), &workload);
        }
        for daemon in view(store, region).daemon_sets() {
            let lacking = store.index.nodes.iter().filter(|(name, node)| {
                let named = store.index.pods.contains_key(format!("{}-{name}", daemon.name).as_str());
                let runs_it = named
                    || store
                        .index
                        .pods_on(name)
                        .any(|(_, pod)| matches!(&pod.shape.owner, Owner::DaemonSet(owner) if *owner == daemon.name));
                !runs_it
                    && !node.taints.iter().any(|taint| taint.repels(&daemon.shape.tolerations))
                    && daemon.shape.node_terms.iter().all(|terms| terms.matches_with(|key| node.meta.label(key)))
            });
            let lacking: Vec<Arc<str>> = lacking.map(|(name, _)| name.clone()).collect();
            let Some(mut template) =
                (!lacking.is_empty()).then(|| template(store, region, (Kind::DaemonSet, &daemon.name), 0)).flatten()
            else {
                continue;
            };
            for node in lacking {
                template["spec"]["nodeName"] = json!(node);
                create(store, &template, &format!("{}-{node}", daemon.name));
            }
        }
    }
}

fn is_ready(store: &Store, pod: &str) -> bool {
    store.index.pods.get(pod).is_some_and(|pod| pod.ready && pod.meta.deleted.is_none())
}

impl Replicas {
    /// With the pods in the input that the workload selects.
    fn adopt(store: &Store, kind: Kind, workload: &Object<Workload>) -> Self {
        let mut replicas = Self::default();
        replicas.follow_template(store, kind, workload);
        let prefix = Arc::<str>::from(format!("{}/", workload.meta.namespace));
        for (key, pod) in store.index.pods.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&*prefix)) {
            if workload.selector.as_ref().is_some_and(|selector| selector.matches(&pod.shape.labels)) {
                replicas.pods.push((key.clone(), replicas.template.0));
            }
        }
        replicas
    }

    /// Only a Deployment replaces its pods when its template changes.
    fn follow_template(&mut self, store: &Store, kind: Kind, workload: &Object<Workload>) {
        if kind == Kind::Deployment && self.template.1 != workload.meta.generation && !workload.is_paused {
            let template = store.get(kind, &workload.meta.key()).unwrap_or_default()["spec"]["template"].to_string();
            self.template =
                (BuildHasherDefault::<DefaultHasher>::default().hash_one(template), workload.meta.generation);
        }
    }

    fn reconcile(&mut self, store: &mut Store, region: &Region, (kind, key): (Kind, &str), workload: &Workload) {
        let (wanted, current) = (workload.replicas as usize, self.template.0);
        self.pods.retain(|(pod, _)| {
            store.index.pods.get(pod).is_some_and(|pod| pod.meta.deleted.is_none() && !pod.finished)
        });
        let (mut new, mut old): (Vec<_>, Vec<_>) = self.pods.drain(..).partition(|(_, template)| *template == current);
        let limits = workload.rollout.limits(workload.replicas);
        let mut ready = new.iter().chain(&old).filter(|(pod, _)| is_ready(store, pod)).count();
        let least_ready = limits.as_ref().map_or(0, |limits| wanted.saturating_sub(limits.max_unavailable as usize));
        let mut ending = Vec::new();
        for (pod, template) in std::mem::take(&mut old) {
            let is_needed = is_ready(store, &pod) && ready <= least_ready;
            ready -= usize::from(is_ready(store, &pod) && !is_needed);
            if is_needed { old.push((pod, template)) } else { ending.push(pod) }
        }
        let room = match &limits {
            Some(limits) => (wanted + limits.max_surge as usize).saturating_sub(old.len()).min(wanted),
            None if ending.is_empty() => wanted,
            None => 0,
        };
        if new.len() > wanted {
            new.sort_by_key(|(pod, _)| {
                (kind != Kind::StatefulSet && !store.index.pods[pod].running, ordinal(kind, pod))
            });
            ending.extend(new.drain(wanted..).map(|(pod, _)| pod));
        }
        for pod in ending {
            let _ = store.delete(Kind::Pod, &pod);
        }
        if let Some(template) = (new.len() < room).then(|| template(store, region, (kind, key), current)).flatten() {
            if kind == Kind::StatefulSet {
                // Each keeps its name, so a successor comes only once the last has gone.
                for name in (0..wanted).map(|ordinal| Arc::<str>::from(format!("{key}-{ordinal}"))) {
                    if new.len() < room && !store.index.pods.contains_key(&name) {
                        let pod = volumes::with_claims(store, region, key, split_key(&name).1, &template);
                        new.extend(create(store, &pod, &name).then_some((name, current)));
                    }
                }
            }
            while new.len() < room && kind != Kind::StatefulSet {
                let name = format!("{key}-{}", self.made);
                self.made += 1;
                new.extend(create(store, &template, &name).then(|| (name.into(), current)));
            }
        }
        self.pods = [old, new].concat();
    }
}

/// A StatefulSet ends its highest first.
fn ordinal(kind: Kind, pod: &str) -> Option<u32> {
    pod.rsplit_once('-').filter(|_| kind == Kind::StatefulSet)?.1.parse().ok()
}

fn template(store: &Store, region: &Region, (kind, key): (Kind, &str), hash: u64) -> Option<Value> {
    let object = store.get(kind, key).ok()?;
    let (mut pod, index) = (object["spec"]["template"].clone(), &store.index);
    let workload = if kind == Kind::DaemonSet {
        index.daemon_sets.get(key)?
    } else {
        all(store).find(|(of, name, _)| *of == kind && ***name == *key)?.2
    };
    // What LimitRanges and RuntimeClasses would add is put in one place.
    let (namespace, written) = (&workload.meta.namespace, &workload.template);
    let admitted = view(store, region).admit(namespace, &written.metadata, &written.spec, Owner::Controller);
    let plain = written.spec.shape(namespace, &written.metadata, Owner::Controller, &Default::default());
    if admitted.requests != plain.requests {
        let mut added = Resources::default();
        for (name, amount) in admitted.requests.iter() {
            added.set(name, (amount - plain.requests.get(name)).max(0));
        }
        pod["spec"]["overhead"] = json!(added);
    }
    pod["spec"]["priority"] = admitted.priority.into();
    let mut tolerations = pod["spec"]["tolerations"].as_array().cloned().unwrap_or_default();
    for resource in admitted.requests.extended.keys().filter(|name| name.contains('/')) {
        tolerations.push(json!({"key": resource, "operator": "Exists", "effect": "NoSchedule"}));
    }
    pod["spec"]["tolerations"] = tolerations.into();
    pod["metadata"]["namespace"] = json!(namespace);
    let mut owner = json!({"kind": kind.name(), "name": workload.meta.name, "controller": true});
    if kind == Kind::Deployment {
        pod["metadata"]["labels"]["pod-template-hash"] = format!("{hash:x}").into();
        (owner["kind"], owner["name"]) = ("ReplicaSet".into(), format!("{}-{hash:x}", workload.meta.name).into());
    }
    pod["metadata"]["ownerReferences"] = json!([owner]);
    Some(pod)
}

fn create(store: &mut Store, template: &Value, key: &str) -> bool {
    let mut pod = template.clone();
    pod["metadata"]["name"] = split_key(key).1.into();
    store.create(Kind::Pod, pod).is_ok()
}
