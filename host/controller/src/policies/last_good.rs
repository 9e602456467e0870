//! A copy of each NodePolicy's last good version in a ConfigMap, so that it survives a restart or a failover.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{ConfigMap, ModuleReference, ModuleSource, NodePolicySpec};
use plimsoll_model::Time;
use plimsoll_model::policy::{Mode, OnFailure};
use plimsoll_sandbox::{Policy, Settings};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Registry;
use crate::Controller;
use crate::modules::{self, Stored};
use crate::writes::owner;

const VERSION: u32 = 1;
const RECORD: &str = "policy.json";
/// Some hooks are seldom called, so after this long any real call will do.
const LONGEST_PROOF: Duration = Duration::from_secs(3600);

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

impl Record {
    fn of(uid: &str, policy: &Policy, spec: &NodePolicySpec) -> Self {
        Self {
            version: VERSION,
            policy_uid: uid.into(),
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
        }
    }
}

impl Registry {
    /// A version is good once each of its hooks has answered real calls, and none has failed.
    pub(super) fn promote(&mut self, name: &str, now: Time) {
        let in_force = self.entries.get_mut(name).and_then(|entry| entry.in_force.as_mut());
        let Some((in_force, policy)) = in_force.filter(|in_force| !in_force.is_good).zip(self.set.named.get(name))
        else {
            return;
        };
        let is_proven = match now < in_force.since + LONGEST_PROOF {
            true => policy.has_answered_every_hook(),
            false => !policy.health().answered.is_empty(),
        };
        if is_proven && policy.health().last_error.is_none() {
            (in_force.is_good, in_force.is_stored) = (true, false);
            self.set.previous.remove(name);
        }
    }
}

impl Controller {
    /// Loads a policy's copy, once, unless that is the version in force.
    pub(super) fn load_copy(&mut self, name: &Arc<str>) {
        let (key, entry_name) = modules::last_good_copy(&self.settings.namespace, name);
        let Some(entry) = self.policies.entries.get_mut(name) else { return };
        if entry.looked_for_copy || entry.tried.is_none() || entry.loading.is_some() || !self.index.has_looked_for(&key)
        {
            return;
        }
        entry.looked_for_copy = true;
        let Some(copy) = self.index.config_maps.get(key.as_str()) else { return };
        let Some(record) = record(copy).filter(|record| record.policy_uid == entry.uid) else { return };
        let in_force = entry.in_force.as_ref().zip(self.policies.set.named.get(&**name));
        if in_force.is_some_and(|(in_force, policy)| Record::of(&entry.uid, policy, &in_force.version.0) == record) {
            return;
        }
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
            // Nodes that a later version launched must not be rolled back to this one.
            drift_nodes: false,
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
        let may_write = self.index.has_looked_for(&key) && self.retries.allows(&key, self.now);
        let Some(in_force) = entry.in_force.as_ref().filter(|in_force| may_write && !in_force.is_stored) else {
            return;
        };
        let (spec, stored) = &in_force.version;
        let wanted = Record::of(&meta.uid, policy, spec);
        let existing = self.index.config_maps.get(key.as_str());
        if existing.is_some_and(|existing| !existing.data.contains_key(RECORD)) {
            let message = format!("this version won't survive a bad upgrade and a restart: {key} is not Plimsoll's");
            return self.warn(Kind::NodePolicy, name, "CopyNotStored", message);
        }
        // A first version is stored before it has proved itself, since nothing better is known.
        let own = existing.and_then(|copy| record(copy)).filter(|record| record.policy_uid == meta.uid);
        let mut saved = own.is_some_and(|own| own == wanted || !in_force.is_good);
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
        if let Some(in_force) = self.policies.entries.get_mut(name).and_then(|entry| entry.in_force.as_mut()) {
            in_force.is_stored = saved;
        }
    }
}
