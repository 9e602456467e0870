//! What a pod's PersistentVolumeClaims ask of its node.

use std::sync::Arc;

use plimsoll_model::{NodeTerms, Operator, Requirement, Selector, Volumes, names};

use super::View;
use crate::objects::{Mount, VolumeClaim};

const DEFAULT_CLASS: &str = "storageclass.kubernetes.io/is-default-class";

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
                Some(claim) if claim.volume_name.is_empty() => self.add_unbound(claim, &mut volumes, notices),
                Some(claim) => self.add_bound(&claim.volume_name, &mut volumes),
            };
            if let Err(problem) = added {
                volumes.problem.get_or_insert(format!("its PersistentVolumeClaim {key} {problem}"));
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

    fn add_unbound(&self, claim: &VolumeClaim, volumes: &mut Volumes, notices: &mut Vec<String>) -> Result<(), String> {
        let classes = &self.index.storage_classes;
        let class = match claim.storage_class_name.as_deref() {
            Some("") => return Err("is not bound, and has no StorageClass".into()),
            Some(name) => classes.get(name),
            None => classes
                .values()
                .filter(|class| class.meta.annotation(DEFAULT_CLASS) == Some("true"))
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
        let driver = class
            .driver()
            .ok_or_else(|| format!("waits for a volume of StorageClass {}, which makes none", class.meta.name))?;
        volumes.node_terms.extend(class.node_terms());
        attach(volumes, Some(driver));
        Ok(())
    }
}

fn attach(volumes: &mut Volumes, driver: Option<&str>) {
    if let Some(driver) = driver {
        *volumes.attachments.entry(driver.into()).or_default() += 1;
    }
}
