//! A copy of each NodePolicy's last good version in a ConfigMap, so that it survives a restart or a failover.

use std::sync::Arc;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{ConfigMap, DataSource, ModuleReference, ModuleSource, NodePolicySpec, Object};
use plimsoll_cluster::write::{Edit, NewConfigMap, Target, Write};
use plimsoll_model::policy::{Combine, Mode, OnFailure};
use plimsoll_sandbox::{Policy, Settings};
use serde::{Deserialize, Serialize};

use crate::effect::Key;
use crate::modules::{self, Stored, Version};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::world::World;
use crate::{Action, Effect};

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
    #[serde(default)]
    combine: Combine,
    #[serde(default)]
    data_from: Vec<DataSource>,
    #[serde(default)]
    signer: Option<String>,
}

/// The spec that a stored copy stands for, as a NodePolicy has it.
pub fn spec_of_copy(copy: &serde_json::Value, module_key: &str) -> Option<serde_json::Value> {
    let record: Record = serde_json::from_str(copy["data"][RECORD].as_str()?).ok()?;
    let place = serde_json::json!({"namespace": copy["metadata"]["namespace"], "name": copy["metadata"]["name"], "key": module_key});
    let module = record
        .builtin
        .map_or_else(|| serde_json::json!({"configMap": place}), |builtin| serde_json::json!({"builtin": builtin}));
    let Record { settings, mode, on_failure, combine, data_from, .. } = record;
    Some(
        serde_json::json!({"module": module, "settings": settings, "mode": mode, "onFailure": on_failure, "combine": combine, "dataFrom": data_from}),
    )
}

/// The place where a policy's copy is kept, and what is there.
pub struct StoredCopy<'a> {
    policy: Target,
    key: Arc<str>,
    module_key: &'static str,
    existing: Option<&'a Object<ConfigMap>>,
    /// If it is of this very policy.
    record: Option<Record>,
}

impl<'a> StoredCopy<'a> {
    /// `None` until it is known whether there is one.
    pub fn find(name: &Arc<str>, uid: &str, world: &'a World) -> Option<Self> {
        let (key, module_key) = modules::last_good_copy(&world.settings.namespace, name);
        if !world.index.has_looked_for(&key) {
            return None;
        }
        let existing = world.index.config_maps.get(key.as_str());
        let record = existing.and_then(|copy| serde_json::from_str::<Record>(copy.data.get(RECORD)?).ok());
        Some(Self {
            policy: Target { kind: Kind::NodePolicy, key: name.clone(), uid: uid.into() },
            key: key.into(),
            module_key,
            existing,
            record: record.filter(|record| record.version == VERSION && record.policy_uid == uid),
        })
    }

    fn record_of(&self, policy: &Policy, (spec, stored): &Version) -> Record {
        Record {
            version: VERSION,
            policy_uid: self.policy.uid.clone(),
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
            combine: spec.combine,
            data_from: spec.data_from.clone(),
            signer: stored.signer.clone(),
        }
    }

    pub fn holds(&self, policy: &Policy, version: &Version) -> bool {
        self.record.as_ref() == Some(&self.record_of(policy, version))
    }

    pub fn version(self) -> Option<Version> {
        let (record, copy) = self.record.zip(self.existing)?;
        let module = match record.builtin {
            Some(builtin) => ModuleReference { source: ModuleSource::Builtin(builtin), sha256: None },
            None => ModuleReference {
                source: ModuleSource::ConfigMap { config_map: self.key.to_string(), key: self.module_key.into() },
                sha256: Some(record.digest),
            },
        };
        let Record { settings, mode, on_failure, combine, data_from, signer, .. } = record;
        // Nodes that a later version launched must not be rolled back to this one.
        let spec = NodePolicySpec { module, settings, mode, on_failure, combine, data_from, drift_nodes: false };
        Some((spec, Stored { bytes: copy.binary_data.get(self.module_key).map(|bytes| bytes.0.clone()), signer }))
    }

    /// Returns whether nothing is left to do. A first version is stored before it is good, since none better is known.
    pub fn store<Tag>(&self, policy: &Policy, version: &Version, is_good: bool, out: &mut Outbox<Tag>) -> bool {
        if self.holds(policy, version) || (self.record.is_some() && !is_good) {
            return true;
        }
        let warn = |why: &str, out: &mut Outbox<Tag>| {
            let message = format!("this version won't survive a bad upgrade and a restart: {} {why}", self.key);
            out.warn(Kind::NodePolicy, &self.policy.key, Reason::CopyNotStored, message);
        };
        if self.existing.is_some_and(|existing| !existing.data.contains_key(RECORD)) {
            warn("is not Plimsoll's", out);
            return false;
        }
        let action = if self.existing.is_some() { Action::Update } else { Action::CreateConfigMap };
        let key = Key::new(Kind::ConfigMap, &self.key, action);
        if out.is_backing_off(&key) {
            warn("can't be written; the log says why", out);
        } else if out.may(&key) {
            out.send(self.write(policy, version));
        }
        false
    }

    fn write(&self, policy: &Policy, version: &Version) -> Effect {
        let record = serde_json::to_string(&self.record_of(policy, version)).unwrap_or_default();
        let module = version.1.bytes.as_ref().map(|module| modules::for_config_map(module));
        match self.existing {
            Some(existing) => {
                let edits = [
                    Edit::SetOwner(self.policy.as_owner(false)),
                    Edit::SetData { key: RECORD, text: record },
                    Edit::SetBinaryData { key: self.module_key, base64: module },
                ];
                Effect::update(Kind::ConfigMap, &existing.meta, edits)
            }
            None => Effect::Write(Write::CreateConfigMap(NewConfigMap {
                key: self.key.clone(),
                owner: self.policy.clone(),
                data: [(RECORD.into(), record)].into(),
                binary_data: module.map(|module| (self.module_key.into(), module)).into_iter().collect(),
            })),
        }
    }
}
