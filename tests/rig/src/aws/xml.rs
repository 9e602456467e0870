//! EC2's wire format: a flattened form in, and XML out.

use std::collections::BTreeMap;

use serde_json::Value;

/// A request's parameters, or those under one prefix.
#[derive(Clone)]
pub struct Form(BTreeMap<String, String>);

impl Form {
    pub fn parse(body: &[u8]) -> Self {
        Self(form_urlencoded::parse(body).into_owned().collect())
    }

    pub fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn has_value(&self, value: &str) -> bool {
        self.0.values().any(|own| own == value)
    }

    /// The parameters that start with this name. A plain value is under the empty name.
    pub fn under(&self, name: &str) -> Self {
        let own = self.0.range(name.to_owned()..).map_while(|(key, value)| Some((key.strip_prefix(name)?, value)));
        let fields = own.filter(|(rest, _)| rest.is_empty() || rest.starts_with('.'));
        Self(fields.map(|(rest, value)| (rest.trim_start_matches('.').into(), value.clone())).collect())
    }

    /// The members of `Name.1`, `Name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<Self> {
        (1..).map(|number| self.under(&format!("{name}.{number}"))).take_while(|member| !member.0.is_empty()).collect()
    }

    pub fn values(&self, name: &str) -> Vec<String> {
        self.list(name).iter().map(|member| member.get("").into()).collect()
    }
}

/// An object's fields become elements, and a list's members `item`s.
pub fn element(name: &str, value: &Value) -> String {
    let inner = match value {
        Value::Null => return String::new(),
        Value::Object(fields) => fields.iter().map(|(name, field)| element(name, field)).collect(),
        Value::Array(items) => items.iter().map(|item| element("item", item)).collect(),
        Value::String(text) => text.replace('&', "&amp;").replace('<', "&lt;"),
        scalar => scalar.to_string(),
    };
    format!("<{name}>{inner}</{name}>")
}
