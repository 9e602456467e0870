//! PersistentVolumeClaims that several pods mount.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::{AffinityTerm, ClaimProblem, Labels, Pod, PodSelector, PodShape, Selector, names};

use super::View;
use crate::objects::Mount;

/// Before a claim's name, a label that is given to the pods that mount it. It is never written to the cluster.
const CLAIM_LABEL: &str = "claim.plimsoll.sh/";

impl View<'_> {
    /// `mounts` has the index of each pod that has any.
    pub(super) fn follow_shared_claims(&self, pods: &mut [Pod], mounts: &[(usize, Vec<Mount>)]) {
        let mut users: BTreeMap<String, (&Mount, BTreeSet<usize>)> = BTreeMap::new();
        for (pod, mounts) in mounts.iter().filter(|(pod, _)| !pods[*pod].terminating) {
            for mount in mounts {
                let key = format!("{}/{}", pods[*pod].shape.namespace, mount.claim);
                users.entry(key).or_insert((mount, BTreeSet::new())).1.insert(*pod);
            }
        }
        for (key, (mount, users)) in users.into_iter().filter(|(_, (_, users))| users.len() > 1) {
            let Some(claim) = self.index.volume_claims.get(key.as_str()) else { continue };
            let mut users = Vec::from_iter(users);
            users.sort_by_key(|&pod| pods[pod].node.is_none());
            if claim.is_for_one_pod() {
                refuse_all_but_one(pods, &users, &key);
                continue;
            }
            let own =
                self.volumes(&claim.meta.namespace, std::slice::from_ref(mount), &mut Vec::new()).unwrap_or_default();
            let Some(driver) = own.attachments.keys().next() else { continue };
            let is_on_one_node = driver == names::EBS_DRIVER && !claim.is_shareable();
            attach_once(pods, &users, driver, is_on_one_node);
            if driver == names::EBS_DRIVER {
                if claim.volume_name.is_empty() && claim.meta.annotation(names::SELECTED_NODE).is_none() {
                    wait_for_first_user(pods, &users, &key);
                }
                keep_together(pods, &users, &mount.claim, if is_on_one_node { names::HOSTNAME } else { names::ZONE });
            }
        }
    }
}

fn refuse_all_but_one(pods: &mut [Pod], users: &[usize], claim: &str) {
    let problem =
        format!("its PersistentVolumeClaim {claim} is ReadWriteOncePod, and pod {} has it", pods[users[0]].name);
    for &user in &users[1..] {
        if let Pod { node: None, volumes: Some(volumes), .. } = &mut pods[user] {
            Arc::make_mut(volumes).problem.get_or_insert(ClaimProblem::Volume(problem.clone()));
        }
    }
}

/// For replicas that `keep_together` can't tie to one another.
fn wait_for_first_user(pods: &mut [Pod], users: &[usize], claim: &str) {
    let (first, shape) = (pods[users[0]].name.clone(), pods[users[0]].shape.clone());
    for &user in &users[1..] {
        if let Pod { node: None, volumes: Some(volumes), shape: own, .. } = &mut pods[user]
            && !shape.affinity.is_empty()
            && *own == shape
        {
            let problem = format!("its PersistentVolumeClaim {claim} has no zone until pod {first} has a node");
            Arc::make_mut(volumes).problem.get_or_insert(ClaimProblem::Volume(problem));
        }
    }
}

/// The first pod on each node counts the attachment. Pending pods that may go to different nodes all do.
fn attach_once(pods: &mut [Pod], users: &[usize], driver: &str, is_on_one_node: bool) {
    let mut attached = BTreeSet::new();
    for &user in users {
        let Pod { node, volumes: Some(volumes), .. } = &mut pods[user] else { continue };
        let is_counted = if node.is_some() { attached.contains(node) } else { is_on_one_node && !attached.is_empty() };
        attached.insert(node.clone());
        if let Some(count) = Arc::make_mut(volumes).attachments.get_mut(driver).filter(|_| is_counted) {
            *count = count.saturating_sub(1);
        }
    }
}

/// As if they had an affinity for one another. One pod must match all of a pod's terms, so one with any is left as it is.
fn keep_together(pods: &mut [Pod], users: &[usize], claim: &str, key: &str) {
    let label = Labels::from([(format!("{CLAIM_LABEL}{claim}"), "mounted".into())]);
    let mut changed: Vec<(Arc<PodShape>, Arc<PodShape>)> = Vec::new();
    for &user in users {
        let old = pods[user].shape.clone();
        let known = changed.iter().find(|(before, _)| Arc::ptr_eq(before, &old)).map(|(_, after)| after.clone());
        pods[user].shape = known.unwrap_or_else(|| {
            let mut shape = (*old).clone();
            shape.labels.extend(label.clone());
            if shape.affinity.is_empty() {
                let (labels, namespaces) = (Some(Selector::of_labels(&label)), vec![shape.namespace.clone()]);
                let pods = PodSelector { labels, namespaces, namespace_selector: None };
                shape.affinity.push(AffinityTerm { pods, key: key.into() });
            }
            let shape = Arc::new(shape);
            changed.push((old, shape.clone()));
            shape
        });
    }
}
