//! A module with its settings and data.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_model::Labels;
use plimsoll_model::policy::{Combine, Hook, Mode, OnFailure, Rule};
use sha2::{Digest, Sha256};

use crate::hooks::{FUNCTIONS, Function};
use crate::instance::Instance;
use crate::predictions::Predictions;
use crate::{CallError, Health, LoadError, Module, limits};

pub type Settings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicySpec {
    pub settings: Settings,
    pub mode: Mode,
    pub on_failure: OnFailure,
    pub combine: Combine,
    pub drift_nodes: bool,
    pub data: Data,
}

/// The entries of a NodePolicy's `dataFrom`. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Data {
    /// Empty if the entries are.
    pub digest: Arc<str>,
    pub entries: Arc<Labels>,
}

impl Data {
    pub fn new(entries: Labels) -> Self {
        let digest = (!entries.is_empty()).then(|| short_hash(&serde_json::json!(entries).to_string()));
        Self { digest: digest.unwrap_or_default(), entries: entries.into() }
    }

    pub(crate) fn size(&self) -> usize {
        self.entries.iter().map(|(key, value)| key.len() + value.len()).sum()
    }
}

fn short_hash(text: &str) -> Arc<str> {
    hex::encode(&Sha256::digest(text)[..8]).into()
}

/// A module that accepted its settings and data, and passed a trial call.
pub struct Policy {
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub spec: PolicySpec,
    /// The fuel that each function used in its trial call.
    pub trial_fuel: Vec<(&'static str, u64)>,
    /// Changes with the module and with the settings, and not with the data.
    pub revision: Arc<str>,
    settings_json: String,
    health: Arc<Mutex<Health>>,
    pub(crate) predictions: Predictions,
}

impl Policy {
    pub fn load(name: &str, module: Arc<Module>, spec: PolicySpec) -> Result<Arc<Self>, LoadError> {
        Self::load_as(name, &module.digest.clone(), module, spec)
    }

    /// `identity` stands for the module in the policy's revision.
    pub(crate) fn load_as(
        name: &str,
        identity: &str,
        module: Arc<Module>,
        spec: PolicySpec,
    ) -> Result<Arc<Self>, LoadError> {
        let settings_json = serde_json::Value::from(spec.settings.clone()).to_string();
        let (name, revision) = (name.into(), short_hash(&format!("{identity} {settings_json}")));
        let (trial_fuel, health, predictions) = Default::default();
        Self { revision, name, module, spec, trial_fuel, settings_json, health, predictions }.tried()
    }

    /// The same version, with the same record of failures.
    pub fn with_data(&self, data: Data) -> Result<Arc<Self>, LoadError> {
        let reloaded = Self {
            name: self.name.clone(),
            module: self.module.clone(),
            spec: PolicySpec { data, ..self.spec.clone() },
            trial_fuel: Vec::new(),
            revision: self.revision.clone(),
            settings_json: self.settings_json.clone(),
            health: self.health.clone(),
            predictions: Predictions::default(),
        };
        reloaded.tried()
    }

    fn tried(mut self) -> Result<Arc<Self>, LoadError> {
        if self.spec.data.size() > limits::DATA_BYTES {
            return Err(LoadError::TooMuchData);
        }
        if !self.spec.data.entries.is_empty() && !self.module.reads_data {
            return Err(LoadError::UnreadData);
        }
        let mut instance = self.start().map_err(|error| match error {
            CallError::Settings(why) => LoadError::Settings(why),
            CallError::Data(why) => LoadError::Data(why),
            error => LoadError::Trial { function: "configure", error },
        })?;
        let attempt = |function: &Function| {
            (function.trial)(&mut instance).map_err(|error| LoadError::Trial { function: function.name, error })?;
            Ok((function.name, instance.fuel_used))
        };
        self.trial_fuel = self.functions().map(attempt).collect::<Result<_, LoadError>>()?;
        Ok(Arc::new(self))
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &'static Function> {
        FUNCTIONS.iter().filter(|function| self.module.hooks.contains(&function.hook))
    }

    pub fn answers(&self, hook: Hook) -> bool {
        self.spec.mode == Mode::Enforce && self.module.hooks.contains(&hook)
    }

    pub(crate) fn chains(&self, hook: Hook) -> bool {
        self.spec.combine == Combine::Chain && hook.rule() == Rule::Chainable
    }

    /// On real calls.
    pub fn has_answered_every_hook(&self) -> bool {
        let health = self.health();
        self.functions().all(|function| function.is_seldom || health.answered.contains(function.name))
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn start(&self) -> Result<Instance, CallError> {
        self.start_with(&self.spec.data)
    }

    pub(crate) fn start_with(&self, data: &Data) -> Result<Instance, CallError> {
        Instance::start(&self.module, &self.name, &self.settings_json, data)
    }
}
