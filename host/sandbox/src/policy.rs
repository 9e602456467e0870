//! A module with its settings, and the set of those in force.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use plimsoll_model::Time;
use plimsoll_model::policy::{Hook, Mode, OnFailure, OverheadAnswer};
use sha2::{Digest, Sha256};

use crate::instance::Instance;
use crate::module::check_pin;
use crate::wire::overhead;
use crate::{CallError, LoadError, Module, Recorder, Runtime, builtin_bytes, trial};

const FIRST_BENCH: Duration = Duration::from_secs(10);
const LONGEST_BENCH: Duration = Duration::from_secs(600);
/// Overhead answers kept for each policy: one for each distinct pairing of node class and instance types.
const CACHED_ANSWERS: usize = 32;

pub type Settings = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicySpec {
    pub settings: Settings,
    pub mode: Mode,
    pub on_failure: OnFailure,
    pub drift_nodes: bool,
}

/// A module that accepted its settings and passed a trial call.
pub struct Policy {
    pub name: Arc<str>,
    pub module: Arc<Module>,
    pub spec: PolicySpec,
    /// The fuel that each function used in its trial call.
    pub trial_fuel: Vec<(&'static str, u64)>,
    /// Changes with the module and with the settings.
    pub(crate) revision: Arc<str>,
    settings_json: String,
    health: Mutex<Health>,
    predictions: Mutex<VecDeque<(Arc<overhead::Request>, Arc<OverheadAnswer>)>>,
}

/// How a policy has fared since it was loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Health {
    /// Plans in a row in which it failed.
    pub failures: u32,
    pub last_error: Option<String>,
    pub benched_until: Time,
    /// In shadow mode: answers compared with the enforced policy's, and how many of them differed.
    pub compared: u64,
    pub differed: u64,
    pub last_difference: Option<String>,
}

impl Policy {
    pub fn load(name: &str, module: Arc<Module>, spec: PolicySpec) -> Result<Arc<Self>, LoadError> {
        let (name, settings_json) = (Arc::from(name), serde_json::Value::from(spec.settings.clone()).to_string());
        let mut instance = Instance::start(&module, &name, &settings_json).map_err(|error| match error {
            CallError::Settings(why) => LoadError::Settings(why),
            error => LoadError::Trial { function: "configure", error },
        })?;
        let trial_fuel = trial::run(&mut instance, &module.hooks)?;
        let revision = hex::encode(&Sha256::digest(format!("{} {settings_json}", module.digest))[..8]).into();
        Ok(Arc::new(Self {
            revision,
            name,
            module,
            spec,
            trial_fuel,
            settings_json,
            health: Mutex::default(),
            predictions: Mutex::default(),
        }))
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn start(&self) -> Result<Instance, CallError> {
        Instance::start(&self.module, &self.name, &self.settings_json)
    }

    /// Rests the policy for twice as long as the last time.
    pub(crate) fn bench(&self, error: &str, now: Time) {
        let mut health = self.health();
        health.benched_until = now + (FIRST_BENCH * (1 << health.failures.min(10))).min(LONGEST_BENCH);
        health.failures += 1;
        health.last_error = Some(error.into());
    }

    pub(crate) fn cached(&self, request: &overhead::Request) -> Option<Arc<OverheadAnswer>> {
        let predictions = self.predictions.lock().unwrap_or_else(PoisonError::into_inner);
        predictions.iter().find(|(asked, _)| **asked == *request).map(|(_, answer)| answer.clone())
    }

    pub(crate) fn remember(&self, request: Arc<overhead::Request>, answer: Arc<OverheadAnswer>) {
        let mut predictions = self.predictions.lock().unwrap_or_else(PoisonError::into_inner);
        predictions.truncate(CACHED_ANSWERS - 1);
        predictions.push_front((request, answer));
    }
}

/// The built-ins, and the NodePolicies by name. Cheap to clone.
#[derive(Clone)]
pub struct PolicySet {
    builtins: BTreeMap<Hook, Arc<Policy>>,
    overhead_defaults: Settings,
    pub named: BTreeMap<String, Arc<Policy>>,
    /// NodePolicies with `onFailure: Block` that have never loaded, and why. Their pools launch nothing.
    pub blocking: BTreeMap<String, String>,
    /// Is told of every answer that is acted on.
    pub recorder: Option<Arc<Recorder>>,
}

impl PolicySet {
    /// `overhead_defaults` are settings for the built-in `overhead`, wherever a NodePolicy doesn't set its own.
    pub fn new(runtime: &Runtime, overhead_defaults: Settings) -> Result<Self, LoadError> {
        let load = |hook: Hook| {
            let module = runtime.compile(builtin_bytes(hook.name())?, None)?;
            let settings = if hook == Hook::Overhead { overhead_defaults.clone() } else { Settings::new() };
            let name = format!("builtin:{}", hook.name());
            Ok((hook, Policy::load(&name, module, PolicySpec { settings, ..PolicySpec::default() })?))
        };
        let builtins = std::thread::scope(|scope| {
            let loading = Hook::BUILT_IN.map(|hook| scope.spawn(move || load(hook)));
            let loaded = loading
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            loaded.collect::<Result<_, LoadError>>()
        })?;
        Ok(Self { builtins, overhead_defaults, named: BTreeMap::new(), blocking: BTreeMap::new(), recorder: None })
    }

    pub fn builtin(&self, hook: Hook) -> Option<&Arc<Policy>> {
        self.builtins.get(&hook)
    }

    /// A NodePolicy that gives a built-in module settings of its own.
    pub fn configure_builtin(
        &self,
        name: &str,
        builtin: &str,
        mut spec: PolicySpec,
        pin: Option<&str>,
    ) -> Result<Arc<Policy>, LoadError> {
        let found = self.builtins.iter().find(|(hook, _)| hook.name() == builtin);
        let (&hook, policy) = found.ok_or_else(|| LoadError::NoSuchBuiltin(builtin.into()))?;
        check_pin(pin, &policy.module.digest, builtin_bytes(builtin)?)?;
        for (key, value) in self.overhead_defaults.iter().filter(|_| hook == Hook::Overhead) {
            spec.settings.entry(key).or_insert_with(|| value.clone());
        }
        Policy::load(name, policy.module.clone(), spec)
    }

    /// Those of the named policies that export a hook, last listed first.
    pub(crate) fn exporting<'a>(
        &'a self,
        names: &[String],
        hook: Hook,
        mode: Mode,
    ) -> impl Iterator<Item = &'a Arc<Policy>> {
        let listed = names.iter().rev().filter_map(|name| self.named.get(name));
        listed.filter(move |policy| policy.spec.mode == mode && policy.module.hooks.contains(&hook))
    }
}
