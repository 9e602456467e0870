//! What a pod's PersistentVolumeClaims ask of its node.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_model::{ClaimProblem, NODE_NAME_FIELD, NodeTerms, Operator, Requirement, Selector, Time, Volumes, names};

use super::View;
use crate::objects::{Mount, VolumeClaim};

/// By then a new node's disks have become volumes, if they ever will.
const PUBLISHING_TIME: Duration = Duration::from_secs(600);

impl View<'_> {
    pub fn volumes(&self, namespace: &str, mounts: &[Mount], notices: &mut Vec<String>) -> Option<Arc<Volumes>> {
        if mounts.is_empty() {
            return None;
        }
        let mut volumes = Volumes::default();
        for mount in mounts {
            let key = format!("{namespace}/{}", mount.claim);
            let existing = self.index.volume_claims.get(key.as_str());
            let added = match existing.map(|claim| &claim.value).or(mount.template.as_ref()) {
                _ if existing.is_some_and(|claim| claim.meta.deleted.is_some()) => Err("is being deleted".into()),
                None => Err("does not exist".into()),
                Some(claim) if claim.volume_name.is_empty() => self.add_unbound(&key, claim, &mut volumes, notices),
                Some(claim) => self.add_bound(&claim.volume_name, &mut volumes),
            };
            if let Err(problem) = added {
                volumes
                    .problem
                    .get_or_insert(ClaimProblem::Volume(format!("its PersistentVolumeClaim {key} {problem}")));
            }
        }
        Some(Arc::new(volumes))
    }

    fn add_bound(&self, name: &str, volumes: &mut Volumes) -> Result<(), String> {
        let volume =
            self.index.volumes.get(name).ok_or_else(|| format!("is bound to volume {name}, which does not exist"))?;
        // Older volumes name their zones in a label.
        let zones = volume.meta.labels.iter().find(|(key, _)| names::canonical(key) == names::ZONE);
        let zones = zones.map(|(_, zones)| Requirement::new(names::ZONE, Operator::In, zones.split("__")));
        volumes
            .node_terms
            .extend(volume.node_terms().into_iter().chain(zones.map(|zones| NodeTerms(vec![Selector(vec![zones])]))));
        attach(volumes, volume.driver());
        Ok(())
    }

    fn add_unbound(
        &self,
        key: &str,
        claim: &VolumeClaim,
        volumes: &mut Volumes,
        notices: &mut Vec<String>,
    ) -> Result<(), String> {
        let classes = &self.index.storage_classes;
        let class = match claim.storage_class_name.as_deref() {
            Some("") => return Err("is not bound, and has no StorageClass".into()),
            Some(name) => classes.get(name),
            None => classes
                .values()
                .filter(|class| class.meta.annotation(names::DEFAULT_STORAGE_CLASS) == Some("true"))
                .max_by_key(|class| class.meta.created),
        };
        let Some(class) = class else {
            let missing = claim
                .storage_class_name
                .as_ref()
                .map_or("a default StorageClass".into(), |name| format!("StorageClass {name}"));
            if !self.is_offline() {
                return Err(format!("needs {missing}, which does not exist"));
            }
            let notice = format!("the input lacks {missing}, so its volumes are taken to be EBS in any zone");
            if !notices.contains(&notice) {
                notices.push(notice);
            }
            attach(volumes, Some(names::EBS_DRIVER));
            return Ok(());
        };
        if !class.waits_for_pod() && !self.is_offline() {
            return Err("is not bound yet, and its StorageClass picks the zone without regard to the pod".into());
        }
        let Some(driver) = class.driver() else { return self.add_existing(key, claim, &class.meta.name, volumes) };
        // The scheduler allows no other node until the volume has been made.
        let selected = self.index.volume_claims.get(key).and_then(|claim| claim.meta.annotation(names::SELECTED_NODE));
        if let Some(node) = selected.filter(|node| self.index.nodes.contains_key(*node)) {
            volumes.node_terms.push(NodeTerms(vec![Selector(vec![Requirement::equals(NODE_NAME_FIELD, node)])]));
        }
        volumes.node_terms.extend(class.node_terms());
        attach(volumes, Some(driver));
        Ok(())
    }

    /// For a class that makes no volumes: one that is there, or a local disk that a new node brings.
    fn add_existing(&self, key: &str, claim: &VolumeClaim, class: &str, volumes: &mut Volumes) -> Result<(), String> {
        let claims = &self.index.volume_claims;
        let own: Vec<_> = self.index.volumes.iter().filter(|(_, volume)| volume.storage_class_name == class).collect();
        let bound: BTreeSet<&str> = claims.values().map(|claim| claim.volume_name.as_str()).collect();
        let free = own.iter().filter(|(name, volume)| !bound.contains(&***name) && volume.could_serve(key, claim));
        // Waiting claims take the free volumes in turn, so that no two count on the same one.
        let is_waiting =
            |claim: &VolumeClaim| claim.volume_name.is_empty() && claim.storage_class_name.as_deref() == Some(class);
        let rivals: Vec<&str> = claims.iter().filter(|(_, claim)| is_waiting(claim)).map(|(key, _)| &**key).collect();
        let turn = rivals.iter().position(|rival| *rival == key).unwrap_or(0);
        let share: Vec<_> = free.skip(turn).step_by(rivals.len().max(1)).map(|(_, volume)| volume).collect();
        let terms =
            share.iter().flat_map(|volume| volume.node_terms().map_or(vec![Selector::default()], |terms| terms.0));
        let mut terms: Vec<Selector> = terms.collect();
        attach(volumes, share.first().and_then(|volume| volume.driver()));

        let pins =
            own.iter().flat_map(|(_, volume)| volume.node_terms()).flat_map(|terms| terms.0).flat_map(|term| term.0);
        let published: BTreeSet<String> =
            pins.filter(|pin| pin.key == names::HOSTNAME).flat_map(|pin| pin.values).collect();
        if own.is_empty() || !published.is_empty() {
            let is_old = |created: Option<Time>| created.is_none_or(|created| self.now >= created + PUBLISHING_TIME);
            let old = self.index.nodes.values().filter(|node| is_old(node.meta.created));
            let spent =
                published.into_iter().chain(old.filter_map(|node| Some(node.meta.label(names::HOSTNAME)?.into())));
            let has_disks =
                Requirement::new(&format!("{}local-nvme", names::INSTANCE_PREFIX), Operator::Exists, [""; 0]);
            terms.push(Selector(vec![has_disks, Requirement::new(names::HOSTNAME, Operator::NotIn, spent)]));
        }
        if terms.is_empty() {
            return Err(format!("waits for a volume of StorageClass {class}, which makes none and has none free"));
        }
        volumes.node_terms.push(NodeTerms(terms));
        Ok(())
    }
}

fn attach(volumes: &mut Volumes, driver: Option<&str>) {
    if let Some(driver) = driver {
        *volumes.attachments.entry(driver.into()).or_default() += 1;
    }
}
