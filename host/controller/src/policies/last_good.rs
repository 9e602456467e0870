//! A copy of each NodePolicy's last good version in a ConfigMap, so that it survives a restart or a failover.

use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{ConfigMap, ModuleReference, ModuleSource, NodePolicySpec};
use plimsoll_model::policy::{Mode, OnFailure};
use plimsoll_sandbox::Settings;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Controller;
use crate::modules::{self, Stored};
use crate::writes::owner;

const VERSION: u32 = 1;
const RECORD: &str = "policy.json";

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    version: u32,
    policy_uid: String,
    digest: String,
    builtin: Option<String>,
    settings: Settings,
    mode: Mode,
    on_failure: OnFailure,
    #[serde(default)]
    drift_nodes: bool,
}

fn record(copy: &ConfigMap) -> Option<Record> {
    serde_json::from_str::<Record>(copy.data.get(RECORD)?).ok().filter(|record| record.version == VERSION)
}

impl Controller {
    /// Loads the copy of a policy that has failed with no version in force.
    pub(super) fn fall_back_on_copy(&mut self, name: &Arc<str>) {
        let (key, entry_name) = modules::last_good_copy(&self.settings.namespace, name);
        let in_force = self.policies.set.named.contains_key(&**name);
        let Some(entry) = self.policies.entries.get_mut(name) else { return };
        if in_force
            || entry.error.is_none()
            || entry.loading.is_some()
            || entry.looked_for_copy
            || !self.index.has_looked_for(&key)
        {
            return;
        }
        entry.looked_for_copy = true;
        let Some(copy) = self.index.config_maps.get(key.as_str()) else { return };
        let Some(record) = record(copy).filter(|record| record.policy_uid == entry.uid) else { return };
        let stored: Stored = copy.binary_data.get(entry_name).map(|bytes| bytes.0.clone());
        let module = match record.builtin {
            Some(builtin) => ModuleReference { source: ModuleSource::Builtin(builtin), sha256: None },
            None => ModuleReference {
                source: ModuleSource::ConfigMap { config_map: key, key: entry_name.into() },
                sha256: Some(record.digest),
            },
        };
        let spec = NodePolicySpec {
            module,
            settings: record.settings,
            mode: record.mode,
            on_failure: record.on_failure,
            drift_nodes: record.drift_nodes,
        };
        self.policies.start_loading(name, (spec, stored), true);
    }

    pub(super) async fn store_copy(&mut self, name: &Arc<str>) {
        if self.settings.dry_run {
            return;
        }
        let (key, entry_name) = modules::last_good_copy(&self.settings.namespace, name);
        let (Some(entry), Some(policy), Some(meta)) = (
            self.policies.entries.get(name),
            self.policies.set.named.get(&**name),
            self.index.meta(Kind::NodePolicy, name),
        ) else {
            return;
        };
        let Some((spec, stored)) =
            entry.unsaved.as_ref().filter(|_| self.index.has_looked_for(&key) && self.retries.allows(&key, self.now))
        else {
            return;
        };
        let wanted = Record {
            version: VERSION,
            policy_uid: meta.uid.clone(),
            digest: policy.module.digest.to_string(),
            builtin: if let ModuleSource::Builtin(builtin) = &spec.module.source {
                Some(builtin.clone())
            } else {
                None
            },
            settings: spec.settings.clone(),
            mode: spec.mode,
            on_failure: spec.on_failure,
            drift_nodes: spec.drift_nodes,
        };
        let existing = self.index.config_maps.get(key.as_str());
        let mut saved = existing.and_then(|copy| record(copy)).as_ref() == Some(&wanted);
        if !saved {
            let owner = plimsoll_cluster::objects::OwnerReference {
                block_owner_deletion: false,
                ..owner(Kind::NodePolicy, meta)
            };
            let module = stored.as_ref().map(|module| modules::for_config_map(module));
            let copy = json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {"namespace": self.settings.namespace, "name": plimsoll_cluster::api::split_key(&key).1, "ownerReferences": [owner]},
                "data": {RECORD: json!(wanted).to_string()},
                "binaryData": module.map(|module| json!({entry_name: module})),
            });
            let reply = match existing {
                Some(_) => self.cluster.patch(Kind::ConfigMap, &key, Patch::Merge(copy)).await,
                None => self.cluster.create(Kind::ConfigMap, copy).await,
            };
            if let Err(error) = &reply {
                self.warn(
                    Kind::NodePolicy,
                    name,
                    "CopyNotStored",
                    format!("this version won't survive a bad upgrade and a restart: {key}: {error}"),
                );
            }
            saved = self.absorb(Kind::ConfigMap, &key, "store the policy's last good version", reply);
        }
        if let Some(entry) = self.policies.entries.get_mut(name).filter(|_| saved) {
            entry.unsaved = None;
        }
    }
}
