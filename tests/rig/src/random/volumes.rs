//! The ways in which an app's replicas get volumes.

use plimsoll_model::names::ZONE;
use serde_json::{Value, json};

use super::{Maker, ZONES};
use crate::manifests::{With, requirement};

const ONCE: &str = "ReadWriteOnce";

#[derive(Clone, Copy)]
pub(super) enum Storage {
    Bound,
    Ephemeral,
    /// Of a class with no provisioner.
    Static,
    /// One claim for all, whose volume is made once the first has a node.
    Shared,
    /// One claim for all, which only one may use.
    SinglePod,
}

impl Maker {
    pub(super) fn storage(&mut self) -> Option<Storage> {
        use Storage::*;
        [Bound, Ephemeral, Static, Shared, SinglePod].get(self.random.usize(..16)).copied()
    }

    /// Adds what a replica's volume needs, and returns its entry in the pod.
    pub(super) fn mount(&mut self, storage: Storage, namespace: &str, pod: &str, replica: usize) -> Value {
        let (zone, app) = (self.pick(&ZONES), pod.rsplit_once('-').map_or(pod, |(app, _)| app));
        let (name, mode, class) = match storage {
            Storage::Bound => (pod, ONCE, ""),
            Storage::Ephemeral => (pod, ONCE, "two-zones"),
            Storage::Static => (pod, ONCE, "static"),
            Storage::Shared => (app, "ReadWriteMany", "two-zones"),
            Storage::SinglePod => (app, "ReadWriteOncePod", ""),
        };
        let mut spec =
            json!({"accessModes": [mode], "storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
        let mount = json!({"name": "data", "persistentVolumeClaim": {"claimName": name}});
        match storage {
            Storage::Ephemeral => return json!({"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}),
            Storage::Shared | Storage::SinglePod if replica > 0 => return mount,
            Storage::Shared => {}
            Storage::Bound | Storage::SinglePod => {
                self.objects.push(volume(name, zone, class, mode).with(kept_for(namespace, name)));
                spec["volumeName"] = name.into();
            }
            Storage::Static => self.objects.push(volume(name, ZONES[self.seed as usize % ZONES.len()], class, mode)),
        }
        let metadata = json!({"name": name, "namespace": namespace});
        self.objects
            .push(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}));
        mount
    }
}

/// What the CSI provisioner makes for a claim of the class `two-zones`.
pub fn provisioned(namespace: &str, claim: &str, zone: &str) -> Value {
    let modes = json!({"spec": {"accessModes": [ONCE, "ReadWriteMany"]}});
    volume(claim, zone, "two-zones", ONCE).with(kept_for(namespace, claim)).with(modes)
}

fn kept_for(namespace: &str, claim: &str) -> Value {
    json!({"spec": {"claimRef": {"namespace": namespace, "name": claim}}})
}

fn volume(name: &str, zone: &str, class: &str, mode: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
        "capacity": {"storage": "1Gi"},
        "accessModes": [mode],
        "storageClassName": class,
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [requirement(ZONE, "In", &[zone])]}]}},
    }})
}
