//! DeviceClasses, which pick devices with expressions in CEL.

use std::collections::HashMap;
use std::sync::Arc;

use cel::extractors::This;
use cel::{Context, ExecutionError, Program, Value};
use plimsoll_model::quantity;
use serde::Deserialize;

use super::{Attribute, Device, Meta, Parts, Read, parse};

/// With no loops either, this bounds the work that one can take.
const MAX_BYTES: usize = 2048;
const LOOPS: [&str; 6] = [".all(", ".exists(", ".exists_one(", ".existsOne(", ".map(", ".filter("];

#[derive(Clone, Debug)]
pub struct DeviceClass {
    /// `None` if one of them can't be evaluated here.
    selectors: Option<Vec<Arc<Program>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selectors: Vec<Selector>,
}

#[derive(Deserialize)]
struct Selector {
    cel: Expression,
}

#[derive(Deserialize)]
struct Expression {
    expression: String,
}

impl Read for DeviceClass {
    fn read(json: &str) -> Result<(Meta, Self), String> {
        let Parts::<Option<Spec>> { metadata, spec, .. } = parse(json)?;
        let compile = |Selector { cel: Expression { expression } }| {
            let dense: String = expression.split_whitespace().collect();
            super::program::compile(&expression, MAX_BYTES).filter(|_| !LOOPS.iter().any(|call| dense.contains(call)))
        };
        Ok((metadata, Self { selectors: spec.unwrap_or_default().selectors.into_iter().map(compile).collect() }))
    }
}

impl DeviceClass {
    pub fn is_readable(&self) -> bool {
        self.selectors.is_some()
    }
}

/// Tells the classes of devices.
pub struct Classifier(Context<'static, 'static>);

impl Default for Classifier {
    fn default() -> Self {
        let mut context = Context::default();
        let amount = |text: Arc<String>| {
            quantity::parse(&text).map_err(|error| ExecutionError::function_error("quantity", error))
        };
        // The names are free, so none can fail.
        let _ = [
            context.add_function("quantity", amount),
            context.add_function("compareTo", |This(own): This<i64>, other: i64| own.cmp(&other) as i64),
            context.add_function("isGreaterThan", |This(own): This<i64>, other: i64| own > other),
            context.add_function("isLessThan", |This(own): This<i64>, other: i64| own < other),
        ];
        Self(context)
    }
}

impl Classifier {
    /// An expression that fails matches nothing, so no pod counts on that device.
    pub fn classes<'a>(
        &self,
        driver: &str,
        device: &Device,
        classes: impl Iterator<Item = (&'a Arc<str>, &'a DeviceClass)>,
    ) -> Vec<Arc<str>> {
        let attributes = device.attributes.iter().map(|(name, attribute)| {
            let Attribute { int, bool, string, version } = attribute.clone();
            (name, int.map(Value::Int).or(bool.map(Value::Bool)).or(string.or(version).map(Value::from)))
        });
        let amounts =
            device.capacity.iter().map(|(name, each)| (name, quantity::parse(&each.value.0).ok().map(Value::Int)));
        let described = HashMap::from([
            ("driver", Value::from(driver)),
            ("attributes", by_domain(driver, attributes)),
            ("capacity", by_domain(driver, amounts)),
        ]);
        let mut scope = self.0.new_inner_scope();
        scope.add_variable_from_value("device", described);
        let holds = |program: &Arc<Program>| matches!(program.execute(&scope), Ok(Value::Bool(true)));
        let matching = classes.filter(|(_, class)| class.selectors.as_ref().is_some_and(|all| all.iter().all(holds)));
        matching.map(|(name, _)| name.clone()).collect()
    }
}

/// A name with no domain is in the driver's.
fn by_domain<'a>(driver: &'a str, values: impl Iterator<Item = (&'a String, Option<Value>)>) -> Value {
    let mut domains: HashMap<&str, HashMap<&str, Value>> = HashMap::from([(driver, HashMap::new())]);
    for (name, value) in values {
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().extend(value.map(|value| (name, value)));
    }
    domains.into()
}
