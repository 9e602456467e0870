//! One running copy of a module, under its limits.

use std::any::{Any, TypeId};
use std::sync::Arc;

use wasmtime::component::{ComponentNamedList, Lift, Lower, TypedFunc, WasmStr};
use wasmtime::{ResourceLimiter, Store, StoreContextMut, Trap};

use crate::hooks::Call;
use crate::module::{DATA, SCHEMA, interface};
use crate::wire::{Level, attributes};
use crate::{CallError, Data, Module, limits};

pub(crate) struct State {
    policy: Arc<str>,
    log_bytes: usize,
    log_calls: u32,
    /// Why the module is about to trap, where the trap itself won't say.
    cause: Option<CallError>,
}

impl ResourceLimiter for State {
    fn memory_growing(&mut self, _current: usize, desired: usize, _most: Option<usize>) -> wasmtime::Result<bool> {
        if desired > limits::MEMORY_BYTES {
            self.cause = Some(CallError::OutOfMemory);
            wasmtime::bail!("memory limit");
        }
        Ok(true)
    }

    fn table_growing(&mut self, _current: usize, desired: usize, _most: Option<usize>) -> wasmtime::Result<bool> {
        Ok(desired <= limits::TABLE_ELEMENTS)
    }

    fn memories(&self) -> usize {
        1
    }

    fn tables(&self) -> usize {
        8
    }
}

pub(crate) fn log(mut store: StoreContextMut<State>, (level, message): (Level, WasmStr)) -> wasmtime::Result<()> {
    let state = store.data_mut();
    state.log_calls += 1;
    if state.log_calls > limits::LOG_CALLS {
        state.cause = Some(CallError::LogFlood);
        wasmtime::bail!("log limit");
    }
    // Reading a message costs the host time but the module no fuel, so none is read once the allowance is spent.
    let allowance = match level {
        Level::Panic if state.cause.is_none() => limits::MESSAGE_BYTES,
        Level::Panic => 0,
        _ => limits::LOG_BYTES.saturating_sub(state.log_bytes),
    };
    if allowance == 0 {
        return Ok(());
    }
    let message = limits::tidy(&message.to_str(&store)?, allowance);
    let state = store.data_mut();
    state.log_bytes += message.len().max(64);
    let policy = &*state.policy;
    match level {
        Level::Debug => tracing::debug!(policy, "{message}"),
        Level::Info => tracing::info!(policy, "{message}"),
        Level::Warn => tracing::warn!(policy, "{message}"),
        Level::Panic => state.cause = Some(CallError::Panicked(message)),
    }
    Ok(())
}

/// Takes the request shared, since a borrowed one would tie the function to one call's lifetime.
type Function<C> = TypedFunc<(Arc<C>,), (<C as Call>::Answer,)>;

pub struct Instance {
    store: Store<State>,
    instance: wasmtime::component::Instance,
    /// Looking a function up checks its whole type, which costs more than most calls.
    functions: Vec<(TypeId, Box<dyn Any + Send>)>,
    pub fuel_used: u64,
}

impl Instance {
    fn new(module: &Module, policy: &Arc<str>) -> Result<Self, CallError> {
        let state = State { policy: policy.clone(), log_bytes: 0, log_calls: 0, cause: None };
        let mut store = Store::new(module.prepared.engine(), state);
        store.limiter(|state| state);
        store.set_hostcall_fuel(limits::ANSWER_BYTES);
        let instance = metered(&mut store, limits::fuel(0), |store| module.prepared.instantiate(store))?;
        Ok(Self { store, instance, functions: Vec::new(), fuel_used: 0 })
    }

    pub fn start(module: &Module, policy: &Arc<str>, settings: &str, data: &Data) -> Result<Self, CallError> {
        let mut started = Self::new(module, policy)?;
        let configure = started.function::<(&str,), (Result<(), String>,)>("settings", "configure")?;
        let fuel = limits::fuel(settings.len() / 100);
        let (outcome,) = metered(&mut started.store, fuel, |store| configure.call(store, (settings,)))?;
        outcome.map_err(|why| CallError::Settings(limits::message(&why)))?;
        if module.reads_data {
            let load = started.function::<_, (Result<(), String>,)>(DATA, "load")?;
            let fuel = limits::fuel(data.size() / 100);
            let (outcome,) = metered(&mut started.store, fuel, |store| load.call(store, (attributes(&data.entries),)))?;
            outcome.map_err(|why| CallError::Data(limits::message(&why)))?;
        }
        Ok(started)
    }

    pub fn schema(module: &Module) -> Result<serde_json::Value, CallError> {
        let mut instance = Self::new(module, &"schema".into())?;
        let schema = instance.function::<(), (String,)>(SCHEMA, "schema")?;
        let (text,) = metered(&mut instance.store, limits::fuel(0), |store| schema.call(store, ()))?;
        if text.len() > limits::SCHEMA_BYTES {
            return Err(CallError::Invalid(format!("its schema is more than {} KiB", limits::SCHEMA_BYTES >> 10)));
        }
        serde_json::from_str(&text).map_err(|error| CallError::Invalid(format!("its schema is not JSON: {error}")))
    }

    /// After an error the instance must be dropped.
    pub fn call<C: Call>(&mut self, request: &Arc<C>) -> Result<C::Answer, CallError> {
        let known = self.functions.iter().find(|(call, _)| *call == TypeId::of::<C>());
        let function = match known.and_then(|(_, function)| function.downcast_ref::<Function<C>>()) {
            Some(function) => *function,
            None => {
                let function: Function<C> = self.function(C::HOOK.name(), C::FUNCTION)?;
                self.functions.push((TypeId::of::<C>(), Box::new(function)));
                function
            }
        };
        let fuel = limits::fuel(request.items());
        let answered = metered(&mut self.store, fuel, |store| function.call(store, (request.clone(),)));
        self.fuel_used = fuel - self.store.get_fuel().unwrap_or(0);
        let (answer,) = answered?;
        request.validate(&answer).map_err(|why| CallError::Invalid(limits::message(&why)))?;
        Ok(answer)
    }

    fn function<P, R>(&mut self, hook: &str, name: &str) -> Result<TypedFunc<P, R>, CallError>
    where
        P: ComponentNamedList + Lower,
        R: ComponentNamedList + Lift,
    {
        let hook_index = self.instance.get_export_index(&mut self.store, None, &interface(hook));
        let index = hook_index.and_then(|hook| self.instance.get_export_index(&mut self.store, Some(&hook), name));
        let index = index.ok_or_else(|| CallError::Trapped(format!("it does not export {hook}.{name}")))?;
        self.instance.get_typed_func(&mut self.store, index).map_err(trapped)
    }
}

fn trapped(error: wasmtime::Error) -> CallError {
    CallError::Trapped(limits::message(&format!("{error:#}")))
}

fn metered<T>(
    store: &mut Store<State>,
    fuel: u64,
    run: impl FnOnce(&mut Store<State>) -> wasmtime::Result<T>,
) -> Result<T, CallError> {
    let state = store.data_mut();
    (state.log_bytes, state.log_calls, state.cause) = (0, 0, None);
    store.set_fuel(fuel).map_err(trapped)?;
    run(store).map_err(|error| match (store.data_mut().cause.take(), error.downcast_ref::<Trap>()) {
        (Some(cause), _) => cause,
        (None, Some(Trap::OutOfFuel)) => CallError::OutOfFuel(fuel),
        (None, Some(Trap::StackOverflow)) => CallError::StackOverflow,
        // wasmtime keeps this error's type to itself.
        (None, None) if format!("{error:#}").contains("fuel allocated for hostcalls") => CallError::HugeAnswer,
        (None, _) => trapped(error),
    })
}
