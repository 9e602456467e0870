//! The policies in force, and which of them answer for a pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::{Hook, Mode, Rule};

use crate::builtin::released_digests;
use crate::module::{check_pin, pinned_digest};
use crate::{LoadError, Policy, PolicySpec, Recorder, Runtime, Settings, builtin_bytes};

/// The built-ins, and the NodePolicies by name. Cheap to clone.
#[derive(Clone)]
pub struct PolicySet {
    builtins: BTreeMap<Hook, Arc<Policy>>,
    pub(crate) overhead_defaults: Settings,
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

/// A listed policy whose answer for a hook doesn't count, since a later one replaces it.
#[derive(Clone, Debug, PartialEq)]
pub struct Overridden {
    pub policy: Arc<str>,
    pub hook: Hook,
    pub by: Arc<str>,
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
        let (named, previous, doubts, blocking, recorder) = Default::default();
        Ok(Self { builtins, overhead_defaults, named, previous, doubts, blocking, recorder })
    }

    pub fn builtin(&self, hook: Hook) -> Option<&Policy> {
        self.builtins.get(&hook).map(Arc::as_ref)
    }

    pub(crate) fn is_builtin(&self, policy: &Policy, hook: Hook) -> bool {
        self.builtin(hook).is_some_and(|builtin| std::ptr::eq(builtin, policy))
    }

    /// A NodePolicy that gives a module of the binary's settings of its own. One that is no hook's default is compiled.
    pub fn configure_builtin(
        &self,
        runtime: &Runtime,
        name: &str,
        builtin: &str,
        mut spec: PolicySpec,
        pin: Option<&str>,
    ) -> Result<Arc<Policy>, LoadError> {
        let (bytes, released) = (builtin_bytes(builtin)?, released_digests(builtin));
        let module = match self.builtins.iter().find(|(hook, _)| hook.name() == builtin) {
            Some((_, policy)) => policy.module.clone(),
            None => runtime.compile(bytes, None)?,
        };
        check_pin(pin.filter(|pin| !released.contains(&pinned_digest(pin).as_str())), &module.digest, bytes)?;
        for (key, value) in self.overhead_defaults.iter().filter(|_| builtin == Hook::Overhead.name()) {
            spec.settings.entry(key).or_insert_with(|| value.clone());
        }
        // Upgrading Plimsoll rebuilds the module, and that must not drift the nodes of a policy with `driftNodes`.
        Policy::load_as(name, released.first().unwrap_or(&builtin), module, spec)
    }

    /// Who is asked a hook for a pool that lists these names, in order.
    pub(crate) fn chain(&self, names: &[String], hook: Hook) -> Vec<&Policy> {
        let mut chain = Vec::new();
        for policy in self.exporting(names, hook, Mode::Enforce) {
            chain.push(policy);
            if hook.rule() != Rule::Every && !policy.chains(hook) {
                break;
            }
        }
        if chain.last().is_none_or(|first| first.chains(hook)) {
            chain.extend(self.builtin(hook));
        }
        chain.reverse();
        chain
    }

    pub fn overridden(&self, names: &[String]) -> Vec<Overridden> {
        let mut overridden = Vec::new();
        for &hook in Hook::ALL {
            let chain = self.chain(names, hook);
            let is_asked = |policy: &&Policy| chain.iter().any(|asked| asked.name == policy.name);
            for policy in self.exporting(names, hook, Mode::Enforce).filter(|policy| !is_asked(policy)) {
                overridden.push(Overridden { policy: policy.name.clone(), hook, by: chain[0].name.clone() });
            }
        }
        overridden
    }

    pub(crate) fn previous_of(&self, policy: &Policy, hook: Hook) -> Option<&Policy> {
        self.previous.get(&*policy.name).map(Arc::as_ref).filter(|previous| previous.answers(hook))
    }

    /// Whether any of the named policies exports a hook, in either mode.
    pub fn exports(&self, names: &[String], hook: Hook) -> bool {
        names.iter().filter_map(|name| self.named.get(name)).any(|policy| policy.module.hooks.contains(&hook))
    }

    /// Those of the named policies that export a hook, last listed first.
    pub(crate) fn exporting<'a>(
        &'a self,
        names: &[String],
        hook: Hook,
        mode: Mode,
    ) -> impl Iterator<Item = &'a Policy> {
        let listed = names.iter().rev().filter_map(|name| self.named.get(name)).map(Arc::as_ref);
        listed.filter(move |policy| policy.spec.mode == mode && policy.module.hooks.contains(&hook))
    }
}
