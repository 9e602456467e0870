//! Holds the configured policy for the generated exports.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::bindings::Data::exports::plimsoll::policy::data;
use crate::bindings::SettingsSchema::exports::plimsoll::policy::settings_schema;
use crate::bindings::module::exports::plimsoll::policy::settings;
use crate::{Attribute, Data, SettingsSchema};

const UNCONFIGURED: &str = "the host configures a module first";

pub struct Module<P>(PhantomData<P>);

pub trait Holds {
    type Policy;
}

impl<P> Holds for Module<P> {
    type Policy = P;
}

thread_local! {
    static POLICY: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

pub(crate) fn with_policy<P: 'static, T>(call: impl FnOnce(&mut P) -> T) -> T {
    POLICY.with_borrow_mut(|policy| call(policy.as_mut().and_then(|policy| policy.downcast_mut()).expect(UNCONFIGURED)))
}

impl<P: DeserializeOwned + 'static> settings::Guest for Module<P> {
    fn configure(json: String) -> Result<(), String> {
        crate::log::forward_panics();
        POLICY.set(Some(Box::new(crate::testing::configured::<P>(&json)?)));
        Ok(())
    }
}

impl<P: SettingsSchema> settings_schema::Guest for Module<P> {
    fn schema() -> String {
        P::settings_schema()
    }
}

impl<P: Data + 'static> data::Guest for Module<P> {
    fn load(entries: Vec<Attribute>) -> Result<(), String> {
        with_policy(|policy: &mut P| policy.load(&entries.into_iter().map(|each| (each.key, each.value)).collect()))
    }
}
