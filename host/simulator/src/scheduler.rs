//! kube-scheduler in small: its filters, its respect for nominations, and its taste for the emptiest node
//! that has no soft taint.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{Node, Object, Pod};
use plimsoll_cluster::{Index, Kind, View};
use plimsoll_model::{
    AffinityTerm, Effect, Labels, NODE_NAME_FIELD, NodeTerms, PodShape, Refusal, Region, Resources, Spread, Taint,
    Volumes, names,
};
use serde_json::json;

use crate::store::Store;

/// The real one gets through about this many pods a second, so in a large burst their messages go stale.
const MAX_REWORDED: usize = 100;

struct Host<'a> {
    node: &'a Object<Node>,
    requested: Resources,
    pods: Vec<&'a PodShape>,
    /// Pending pods that have room kept for them here.
    nominated: Vec<&'a Object<Pod>>,
}

impl Host<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        let meta = &self.node.meta;
        if key == NODE_NAME_FIELD {
            Some(&meta.name)
        } else {
            meta.label(key).or_else(|| meta.label(names::canonical(key)))
        }
    }

    fn matches(&self, terms: &[NodeTerms]) -> bool {
        terms.iter().all(|terms| terms.matches_with(|key| self.label(key)))
    }

    fn tolerated(&self, shape: &PodShape) -> bool {
        !self.node.taints.iter().any(|taint| taint.repels(&shape.tolerations))
    }
}

struct Scheduler<'a> {
    hosts: Vec<Host<'a>>,
    namespaces: BTreeMap<String, Labels>,
    /// Where each pod with an anti-affinity is.
    repellers: Vec<(usize, &'a PodShape)>,
}

pub fn schedule(store: &mut Store, region: &Region) {
    let decisions = decide(&View { index: &store.index, now: store.now, region, overlay: false, live: None });
    for (pod, decision) in decisions {
        let mut condition = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": store.now});
        let mut patch = json!({});
        match decision {
            Ok(node) => patch["spec"] = json!({"nodeName": node}),
            Err(message) => json_patch::merge(
                &mut condition,
                &json!({"status": "False", "reason": "Unschedulable", "message": message}),
            ),
        }
        patch["status"] = json!({"conditions": [condition], "nominatedNodeName": null});
        let _ = store.patch(Kind::Pod, &pod, Patch::Merge(patch));
        crate::volumes::provision(store, &pod);
    }
}

/// The pods that a default spread or a ResourceClaim changes, each with what its devices ask of its node.
fn adjusted(index: &Index) -> BTreeMap<Arc<str>, (Object<Pod>, Arc<Volumes>)> {
    let features = &index.features;
    if index.unbound_pods.is_empty() || (!features.devices && features.default_spread.is_empty()) {
        return BTreeMap::new();
    }
    let living = index.pods.iter().filter(|(_, pod)| !pod.finished).map(|(key, pod)| plimsoll_model::Pod {
        name: key.clone(),
        shape: pod.shape.clone(),
        node: pod.node.clone(),
        ..Default::default()
    });
    let mut pods: Vec<_> = living.collect();
    index.add_default_spread(&mut pods);
    if features.devices {
        index.follow_resource_claims(&mut pods, &mut []);
    }
    let changed =
        pods.into_iter().filter(|pod| pod.volumes.is_some() || !Arc::ptr_eq(&pod.shape, &index.pods[&pod.name].shape));
    changed
        .map(|pod| {
            let mut object = index.pods[&pod.name].clone();
            object.value.shape = pod.shape;
            (pod.name, (object, pod.volumes.unwrap_or_default()))
        })
        .collect()
}

/// Each pod's node, or the message for one that has none. Pods that already have that message are left out.
fn decide(view: &View) -> Vec<(Arc<str>, Result<String, String>)> {
    let (index, adjusted) = (view.index, adjusted(view.index));
    let pod_at = |key: &Arc<str>| adjusted.get(key).map_or_else(|| &index.pods[key], |(pod, _)| pod);
    let mut pending: Vec<_> = index
        .unbound_pods
        .iter()
        .map(|key| (key, pod_at(key)))
        .filter(|(_, pod)| pod.meta.deleted.is_none() && !pod.finished && !pod.shape.is_gated)
        .collect();
    if pending.is_empty() {
        return Vec::new();
    }
    // First come, first served. A shorter uid is an older one.
    pending.sort_by_key(|&(_, pod)| (std::cmp::Reverse(pod.shape.priority), pod.meta.uid.len(), &pod.meta.uid));
    let namespaces =
        index.namespaces.iter().map(|(name, object)| (name.to_string(), (*object.meta.labels).clone())).collect();
    let mut scheduler = Scheduler { hosts: Vec::new(), namespaces, repellers: Vec::new() };
    let mut nominated: BTreeMap<&str, Vec<&Object<Pod>>> = BTreeMap::new();
    for (node, pod) in pending.iter().filter_map(|(_, pod)| Some((pod.nominated.as_deref()?, *pod))) {
        nominated.entry(node).or_default().push(pod);
    }
    for (name, node) in &index.nodes {
        scheduler.hosts.push(Host {
            node,
            requested: Resources::default(),
            pods: Vec::new(),
            nominated: nominated.remove(&**name).unwrap_or_default(),
        });
        for (key, pod) in index.pods_on(name).filter(|(_, pod)| !pod.finished) {
            scheduler.bind(&adjusted.get(key).map_or(pod, |(pod, _)| pod).shape, scheduler.hosts.len() - 1);
        }
    }
    let (mut decisions, mut failed) = (Vec::new(), BTreeMap::new());
    // The real one retries a pod that a rule on other pods turned away as soon as another is bound.
    let mut again = true;
    while std::mem::take(&mut again) {
        failed.clear();
        pending.retain(|&(key, pod)| {
            let alike =
                (pod.mounts.is_empty() && pod.shape.resource_claims.is_empty()).then_some(Arc::as_ptr(&pod.shape));
            let nominated = pod
                .nominated
                .as_deref()
                .and_then(|node| scheduler.hosts.binary_search_by(|host| host.node.meta.name.as_str().cmp(node)).ok());
            let hopeless = alike.is_some() && failed.contains_key(&(alike, None));
            if hopeless && nominated.is_none() {
                return true;
            }
            let volumes = view.volumes(&pod.meta.namespace, &pod.mounts, &mut Vec::new());
            let claims = || volumes.iter().chain(adjusted.get(key).map(|(_, devices)| devices));
            let terms: Vec<NodeTerms> = claims().flat_map(|each| each.node_terms.clone()).collect();
            let find = |among| match claims().find_map(|each| each.problem.clone()) {
                Some(problem) => Err(Refusal::from(problem).to_string()),
                None => scheduler.find(pod, &terms, among),
            };
            let at_home = nominated.and_then(|host| find(host..host + 1).ok());
            if hopeless && at_home.is_none() {
                return true;
            }
            match at_home.map_or_else(|| find(0..scheduler.hosts.len()), Ok) {
                Ok(host) => {
                    if let Some(host) = nominated {
                        scheduler.hosts[host].nominated.retain(|other| !std::ptr::eq(*other, pod));
                    }
                    scheduler.bind(&pod.shape, host);
                    decisions.push((key.clone(), Ok(scheduler.hosts[host].node.meta.name.clone())));
                    again = true;
                    false
                }
                Err(message) => {
                    failed.insert((alike, alike.is_none().then_some(key)), message);
                    true
                }
            }
        });
    }
    let mut reworded = 0;
    for (key, pod) in pending {
        let message = failed
            .get(&(None, Some(key)))
            .or_else(|| failed.get(&(Some(Arc::as_ptr(&pod.shape)), None)))
            .map_or("", String::as_str);
        // The real one tries a pod again only when something changes for it, such as its nominated node opening.
        let opened = |node: &str| index.nodes.get(node).is_none_or(|node| !node.has_taint(names::UNREGISTERED));
        let outdated = pod.unschedulable.as_deref().is_none_or(|said| said != message && reworded < MAX_REWORDED);
        if outdated || pod.nominated.as_deref().is_some_and(opened) {
            reworded += usize::from(pod.unschedulable.is_some());
            decisions.push((key.clone(), Err(message.into())));
        }
    }
    decisions
}

impl<'a> Scheduler<'a> {
    fn bind(&mut self, shape: &'a PodShape, host: usize) {
        self.hosts[host].requested += &shape.requests;
        self.hosts[host].pods.push(shape);
        if !shape.anti_affinity.is_empty() {
            self.repellers.push((host, shape));
        }
    }

    fn find(&self, pod: &Object<Pod>, volume_terms: &[NodeTerms], among: Range<usize>) -> Result<usize, String> {
        let shape = &*pod.shape;
        let spreads: Vec<_> = shape.spread.iter().map(|spread| (spread, self.spread_counts(shape, spread))).collect();
        let forbidden = self.forbidden_domains(shape);
        let company = self.company(shape);
        let may_start =
            company.is_empty() && shape.affinity.iter().all(|term| term.pods.matches(shape, &self.namespaces));
        let objection = |host: &Host| {
            let mut requested = host.requested.clone();
            let ahead = host
                .nominated
                .iter()
                .filter(|other| !std::ptr::eq(**other, pod) && other.shape.priority >= shape.priority);
            for other in ahead {
                requested += &other.shape.requests;
            }
            let skewed = |(spread, counts): &(&Spread, BTreeMap<&str, u32>)| {
                let minimum =
                    counts.values().min().filter(|_| counts.len() >= spread.min_domains as usize).unwrap_or(&0);
                let itself = u32::from(spread.pods.matches(shape, &self.namespaces));
                host.label(&spread.key).is_none_or(|domain| {
                    counts.get(domain).unwrap_or(&0) + itself > minimum.saturating_add(spread.max_skew)
                })
            };
            let alone = |term: &AffinityTerm| {
                host.label(&term.key).is_none_or(|domain| !may_start && !company.contains(&(&term.key, domain)))
            };
            let mut held_ports = host.pods.iter().flat_map(|other| &other.host_ports);
            Some(
                match shape
                    .requests
                    .iter()
                    .find(|&(name, amount)| requested.get(name) + amount > host.node.allocatable.get(name))
                {
                    _ if host.node.cordoned => Cow::Borrowed("were unschedulable"),
                    _ if !host.tolerated(shape) => "had an untolerated taint".into(),
                    _ if !host.matches(&shape.node_terms) || !host.matches(volume_terms) => {
                        "didn't match its node affinity".into()
                    }
                    _ if !shape.host_ports.is_empty()
                        && held_ports.any(|held| shape.host_ports.iter().any(|port| port.conflicts_with(held))) =>
                    {
                        "had no free port".into()
                    }
                    Some((names::CPU, _)) => "had too little cpu".into(),
                    Some((resource, _)) => format!("had too little {resource}").into(),
                    _ if spreads.iter().any(skewed) => "didn't match its topology spread".into(),
                    _ if forbidden.iter().any(|&(key, domain)| host.label(key) == Some(domain))
                        || shape.affinity.iter().any(alone) =>
                    {
                        "didn't match pod affinity rules".into()
                    }
                    _ => return None,
                },
            )
        };
        let (mut objections, mut feasible) = (BTreeMap::<Cow<str>, u32>::new(), Vec::new());
        for (index, host) in among.clone().zip(&self.hosts[among]) {
            match objection(host) {
                Some(objection) => *objections.entry(objection).or_default() += 1,
                None => {
                    let free = |name| {
                        1000 - 1000 * i128::from(host.requested.get(name))
                            / i128::from(host.node.allocatable.get(name).max(1))
                    };
                    let score = free(names::CPU) + free(names::MEMORY);
                    let is_unwanted = |taint: &&Taint| {
                        taint.effect == Effect::PreferNoSchedule && !taint.tolerated_by(&shape.tolerations)
                    };
                    feasible.push((index, score, host.node.taints.iter().filter(is_unwanted).count() as i128));
                }
            }
        }
        // As the real one does, it scales soft taints against the most that any node has, and weighs them threefold.
        let most_taints = feasible.iter().map(|&(.., taints)| taints).max().unwrap_or(0).max(1);
        let total = |&(index, free, taints): &(usize, i128, i128)| {
            (free - 3 * 2000 * taints / most_taints, std::cmp::Reverse(index))
        };
        feasible.iter().map(total).max().map(|(_, index)| index.0).ok_or_else(|| {
            let causes: Vec<String> =
                objections.iter().map(|(objection, count)| format!(": {count} {objection}")).collect();
            format!("0/{} nodes are available{}", self.hosts.len(), causes.concat())
        })
    }

    fn spread_counts(&self, shape: &PodShape, spread: &Spread) -> BTreeMap<&str, u32> {
        let mut counts = BTreeMap::new();
        for host in &self.hosts {
            let counted = shape.spread.iter().all(|each| host.label(&each.key).is_some())
                && (!spread.honor_node_affinity || host.matches(&shape.node_terms))
                && (!spread.honor_taints || host.tolerated(shape));
            if let Some(domain) = host.label(&spread.key).filter(|_| counted) {
                *counts.entry(domain).or_default() +=
                    host.pods.iter().filter(|other| spread.pods.matches(other, &self.namespaces)).count() as u32;
            }
        }
        counts
    }

    /// Keys and values that the pod's anti-affinity, or another's, keeps it from.
    fn forbidden_domains<'s>(&'s self, shape: &'s PodShape) -> BTreeSet<(&'s str, &'s str)> {
        let holds =
            |host: &Host, term: &AffinityTerm| host.pods.iter().any(|other| term.pods.matches(other, &self.namespaces));
        let own = shape
            .anti_affinity
            .iter()
            .flat_map(|term| self.hosts.iter().filter(move |host| holds(host, term)).map(move |host| (host, term)));
        let others = self
            .repellers
            .iter()
            .flat_map(|(host, other)| other.anti_affinity.iter().map(|term| (&self.hosts[*host], term)));
        let all = own.chain(others.filter(|(_, term)| term.pods.matches(shape, &self.namespaces)));
        all.filter_map(|(host, term)| Some((term.key.as_str(), host.label(&term.key)?))).collect()
    }

    /// Keys and values with a pod that matches all of the pod's affinity terms.
    fn company<'s>(&'s self, shape: &'s PodShape) -> BTreeSet<(&'s str, &'s str)> {
        let wanted = |other: &&PodShape| shape.affinity.iter().all(|term| term.pods.matches(other, &self.namespaces));
        let hosts = self.hosts.iter().filter(|host| !shape.affinity.is_empty() && host.pods.iter().any(wanted));
        hosts
            .flat_map(|host| shape.affinity.iter().filter_map(|term| Some((term.key.as_str(), host.label(&term.key)?))))
            .collect()
    }
}
