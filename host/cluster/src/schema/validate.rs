//! Checks a manifest against a schema, as an API server would.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use cel::{Context, Env, Program};
use regex::Regex;
use serde_json::Value;

use super::{RULES, STRICTER};

static CHECKER: LazyLock<Mutex<Checker>> = LazyLock::new(|| {
    Mutex::new(Checker { env: Env::stdlib().into(), patterns: BTreeMap::new(), programs: BTreeMap::new() })
});

/// Compiles each pattern and rule when it is first needed.
struct Checker {
    env: Arc<Env>,
    patterns: BTreeMap<&'static str, Option<Regex>>,
    programs: BTreeMap<&'static str, Option<Program>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Refuser {
    AnyCluster,
    Karpenter,
}

/// By path: who refuses the value there, and why.
type Refusals = BTreeMap<String, (Refuser, String)>;

/// At most one sentence for each path.
pub fn refusals(schema: &'static Value, spec: &Value) -> Vec<String> {
    let mut found = Refusals::new();
    CHECKER.lock().unwrap_or_else(PoisonError::into_inner).walk(schema, spec, "spec", Refuser::AnyCluster, &mut found);
    let describe = |(path, (refuser, why))| match refuser {
        Refuser::AnyCluster => format!("{path}: {why}, so a cluster would refuse this object"),
        Refuser::Karpenter => format!("{path}: {why}, so Karpenter's CRDs would refuse this object"),
    };
    found.into_iter().map(describe).collect()
}

impl Checker {
    fn walk(&mut self, schema: &'static Value, value: &Value, path: &str, refuser: Refuser, found: &mut Refusals) {
        if !schema.is_object() {
            return;
        }
        // Size comes first, since some rules take time that grows with the square of a list's length.
        let fault = size_fault(schema, value)
            .or_else(|| self.value_fault(schema, value))
            .or_else(|| self.broken_rule(schema, value));
        if let Some(why) = fault.filter(|_| found.get(path).is_none_or(|(known, _)| refuser < *known)) {
            found.insert(path.into(), (refuser, why));
        }
        for (index, item) in value.as_array().into_iter().flatten().enumerate() {
            self.walk(&schema["items"], item, &format!("{path}[{index}]"), refuser, found);
        }
        for (name, field) in value.as_object().into_iter().flatten() {
            let inner = schema["properties"].get(name).unwrap_or(&schema["additionalProperties"]);
            self.walk(inner, field, &format!("{path}.{name}"), refuser, found);
        }
        self.walk(&schema[STRICTER], value, path, Refuser::Karpenter, found);
    }

    fn value_fault(&mut self, schema: &'static Value, value: &Value) -> Option<String> {
        let wanted = match schema["type"].as_str() {
            Some("string") if !value.is_string() => Some("text, in quotes"),
            Some("integer") if !value.is_i64() => Some("a whole number"),
            None if schema["x-kubernetes-int-or-string"] == true && value.is_f64() => {
                Some("a whole number, or in quotes")
            }
            _ => None,
        };
        if let Some(wanted) = wanted {
            return Some(format!("{value} is not {wanted}"));
        }
        if let Some(missing) =
            list(&schema["required"]).filter_map(Value::as_str).find(|name| value.get(name).is_none())
        {
            return Some(format!("{missing} is missing"));
        }
        if schema["enum"].as_array().is_some_and(|names| !names.contains(value)) {
            return Some(format!("{value} is not one of {}", schema["enum"]));
        }
        let (pattern, text) = schema["pattern"].as_str().zip(value.as_str())?;
        let compiled = self.patterns.entry(pattern).or_insert_with(|| Regex::new(pattern).ok());
        (!compiled.as_ref()?.is_match(text)).then(|| format!("{value} doesn't match {pattern}"))
    }

    /// A rule that can't be evaluated, as on a field that is missing, counts as broken.
    fn broken_rule(&mut self, schema: &'static Value, value: &Value) -> Option<String> {
        let rules = schema[RULES].as_array()?;
        let mut context = Context::with_env(self.env.clone());
        context.add_variable("self", value).ok()?;
        let broken = rules.iter().find(|rule| {
            let source = rule["rule"].as_str().unwrap_or_default();
            let program = self.programs.entry(source).or_insert_with(|| self.env.compile(source).ok());
            program.as_ref().is_none_or(|program| program.execute(&context) != Ok(true.into()))
        })?;
        broken["message"].as_str().map(Into::into)
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn size_fault(schema: &Value, value: &Value) -> Option<String> {
    let (size, [least, most], what) = match value {
        Value::Number(number) => (number.as_i64()?, ["minimum", "maximum"], "it"),
        Value::String(text) => (text.chars().count() as i64, ["minLength", "maxLength"], "its length"),
        Value::Array(items) => (items.len() as i64, ["minItems", "maxItems"], "its length"),
        Value::Object(fields) => (fields.len() as i64, ["minProperties", "maxProperties"], "its length"),
        _ => return None,
    };
    match (schema[least].as_i64(), schema[most].as_i64()) {
        (Some(least), _) if size < least => Some(format!("{what} is {size}, and must be at least {least}")),
        (_, Some(most)) if size > most => Some(format!("{what} is {size}, and must be at most {most}")),
        _ => None,
    }
}
