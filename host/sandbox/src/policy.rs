//! A module with its settings, and the set of those in force.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use plimsoll_model::policy::{Hook, Mode, OnFailure, OverheadAnswer};
use sha2::{Digest, Sha256};

use crate::builtin::released_digests;
use crate::calls::Call;
use crate::instance::Instance;
use crate::module::{check_pin, pinned_digest};
use crate::wire::ip_headroom::GuardRequest;
use crate::wire::overhead;
use crate::{CallError, Health, LoadError, Module, Recorder, Runtime, builtin_bytes, trial};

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

impl Policy {
    pub fn load(name: &str, module: Arc<Module>, spec: PolicySpec) -> Result<Arc<Self>, LoadError> {
        Self::load_as(name, &module.digest.clone(), module, spec)
    }

    /// `identity` stands for the module in the policy's revision.
    fn load_as(name: &str, identity: &str, module: Arc<Module>, spec: PolicySpec) -> Result<Arc<Self>, LoadError> {
        let (name, settings_json) = (Arc::from(name), serde_json::Value::from(spec.settings.clone()).to_string());
        let mut instance = Instance::start(&module, &name, &settings_json).map_err(|error| match error {
            CallError::Settings(why) => LoadError::Settings(why),
            error => LoadError::Trial { function: "configure", error },
        })?;
        let trial_fuel = trial::run(&mut instance, &module.hooks)?;
        let revision = hex::encode(&Sha256::digest(format!("{identity} {settings_json}"))[..8]).into();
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

    pub fn answers(&self, hook: Hook) -> bool {
        self.spec.mode == Mode::Enforce && self.module.hooks.contains(&hook)
    }

    /// On real calls. `guard` is left out, since it is asked only once nodes have settled.
    pub fn has_answered_every_hook(&self) -> bool {
        let health = self.health();
        self.trial_fuel
            .iter()
            .all(|(function, _)| *function == GuardRequest::FUNCTION || health.answered.contains(function))
    }

    pub fn health(&self) -> MutexGuard<'_, Health> {
        self.health.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn start(&self) -> Result<Instance, CallError> {
        Instance::start(&self.module, &self.name, &self.settings_json)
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
    /// The last good version of a NodePolicy whose upgrade has yet to prove itself. It answers when that fails.
    pub previous: BTreeMap<String, Arc<Policy>>,
    /// Names that may stand for a veto which can't be asked, and why. Their pools lose no node voluntarily.
    pub doubts: BTreeMap<String, String>,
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
        Ok(Self {
            builtins,
            overhead_defaults,
            named: BTreeMap::new(),
            previous: BTreeMap::new(),
            doubts: BTreeMap::new(),
            blocking: BTreeMap::new(),
            recorder: None,
        })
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
        let released = released_digests(hook);
        let pin = pin.filter(|pin| !released.contains(&pinned_digest(pin).as_str()));
        check_pin(pin, &policy.module.digest, builtin_bytes(builtin)?)?;
        for (key, value) in self.overhead_defaults.iter().filter(|_| hook == Hook::Overhead) {
            spec.settings.entry(key).or_insert_with(|| value.clone());
        }
        // Upgrading Plimsoll rebuilds the module, and that must not drift the nodes of a policy with `driftNodes`.
        Policy::load_as(name, released.first().unwrap_or(&builtin), policy.module.clone(), spec)
    }

    /// Who answers a hook for a pool, in the order in which they are tried.
    pub(crate) fn answering<'a>(&'a self, names: &[String], hook: Hook) -> impl Iterator<Item = &'a Policy> + use<'a> {
        let chosen = self.exporting(names, hook, Mode::Enforce).next();
        let previous = chosen.and_then(|chosen| self.previous.get(&*chosen.name));
        let previous = previous.filter(|policy| policy.answers(hook));
        let blocks = chosen.is_some_and(|chosen| chosen.spec.on_failure == OnFailure::Block);
        [chosen, previous, self.builtin(hook).filter(|_| !blocks)].into_iter().flatten().map(Arc::as_ref)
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
