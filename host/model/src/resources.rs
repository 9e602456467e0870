//! Amounts of CPU, memory and the other things that pods request.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::AddAssign;

use serde::de::{Error, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::names::{CPU, DISK, MEMORY, PODS};
use crate::quantity::{self, QuantityError};

/// CPU is in millicores and the rest in whole units. Reads and writes as a Kubernetes resource list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub millicores: i64,
    pub memory_bytes: i64,
    pub disk_bytes: i64,
    pub pods: i64,
    /// Holds no zeros.
    pub extended: BTreeMap<String, i64>,
}

impl Resources {
    pub fn get(&self, name: &str) -> i64 {
        match name {
            CPU => self.millicores,
            MEMORY => self.memory_bytes,
            DISK => self.disk_bytes,
            PODS => self.pods,
            _ => self.extended.get(name).copied().unwrap_or(0),
        }
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            CPU => self.millicores = amount,
            MEMORY => self.memory_bytes = amount,
            DISK => self.disk_bytes = amount,
            PODS => self.pods = amount,
            _ if amount == 0 => drop(self.extended.remove(name)),
            _ => drop(self.extended.insert(name.into(), amount)),
        }
    }

    /// Every resource with an amount other than zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let standard =
            [(CPU, self.millicores), (MEMORY, self.memory_bytes), (PODS, self.pods), (DISK, self.disk_bytes)];
        let extended = self.extended.iter().map(|(name, &amount)| (name.as_str(), amount));
        standard.into_iter().filter(|&(_, amount)| amount != 0).chain(extended)
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        for (name, amount) in other.iter() {
            self.set(name, self.get(name).max(amount));
        }
    }

    pub fn parse_amount(name: &str, text: &str) -> Result<i64, QuantityError> {
        if name == CPU { quantity::parse_millis(text) } else { quantity::parse(text) }
    }

    pub fn format_amount(name: &str, amount: i64) -> String {
        match name {
            CPU => quantity::format_millis(amount),
            _ if name == MEMORY || name == DISK || name.starts_with("hugepages-") => quantity::format_bytes(amount),
            _ => amount.to_string(),
        }
    }

    /// For people: an amount of bytes is cut to whole MiB.
    pub fn describe_amount(name: &str, amount: i64) -> String {
        let coarse = (name == MEMORY || name == DISK) && amount > 1 << 20;
        Self::format_amount(name, if coarse { amount >> 20 << 20 } else { amount })
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.millicores = self.millicores.saturating_add(other.millicores);
        self.memory_bytes = self.memory_bytes.saturating_add(other.memory_bytes);
        self.disk_bytes = self.disk_bytes.saturating_add(other.disk_bytes);
        self.pods = self.pods.saturating_add(other.pods);
        for (name, &amount) in &other.extended {
            self.set(name, self.get(name).saturating_add(amount));
        }
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, Self::format_amount(name, amount))))
    }
}

impl<'de> Deserialize<'de> for Resources {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ResourceList::unchecked(deserializer).map(|list| Self::from(&list))
    }
}

/// A resource list that tells an explicit zero from an absent entry, as limits and request defaults must.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ResourceList(pub BTreeMap<String, i64>);

impl From<&ResourceList> for Resources {
    fn from(list: &ResourceList) -> Self {
        let mut resources = Self::default();
        for (name, &amount) in &list.0 {
            resources.set(name, amount);
        }
        resources
    }
}

type ParseAmount = fn(&str, &str) -> Result<i64, QuantityError>;

impl ResourceList {
    /// A limit is only compared with, so it may be larger than any other amount. One below zero allows nothing.
    pub fn parse_limit(name: &str, text: &str) -> Result<i64, QuantityError> {
        at_least_zero(quantity::scaled(text, if name == CPU { 3 } else { 0 }, i64::MAX))
    }

    /// For `deserialize_with`.
    pub fn limits<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Self::parse_limit))
    }

    /// For `deserialize_with`, where the API server lets a negative amount through. That is read as zero.
    pub fn unchecked<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(|name, text| at_least_zero(Resources::parse_amount(name, text))))
    }
}

fn at_least_zero(amount: Result<i64, QuantityError>) -> Result<i64, QuantityError> {
    if matches!(amount, Err(QuantityError::Negative(_))) { Ok(0) } else { amount }
}

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Entries(Resources::parse_amount))
    }
}

struct Entries(ParseAmount);

impl<'de> Visitor<'de> for Entries {
    type Value = ResourceList;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("resource names with quantities")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<ResourceList, A::Error> {
        let mut list = BTreeMap::new();
        while let Some((name, Text(text))) = map.next_entry::<String, Text>()? {
            let amount = self.0(&name, &text).map_err(|error| A::Error::custom(format_args!("{name}: {error}")))?;
            list.insert(name, amount);
        }
        Ok(ResourceList(list))
    }
}

/// A string that may have been written as a bare number or boolean.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, schemars::JsonSchema)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde_json::Value;
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self(text)),
            Value::Null => Ok(Self::default()),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(Self(scalar.to_string())),
            Value::Array(_) => Err(D::Error::custom("expected a single value, found a list")),
            Value::Object(_) => Err(D::Error::custom("expected a single value, found a map")),
        }
    }
}

impl Text {
    /// For `deserialize_with` on a `String`.
    pub fn string<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
        Self::deserialize(deserializer).map(|text| text.0)
    }

    /// For `deserialize_with` on `Labels`.
    pub fn map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<crate::Labels, D::Error> {
        Ok(BTreeMap::<String, Self>::deserialize(deserializer)?.into_iter().map(|(key, text)| (key, text.0)).collect())
    }
}
