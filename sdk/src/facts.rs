//! Reads the `extra` lists, in which each value is JSON.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Attribute, InstanceType, Subnet};

pub(crate) fn fact<T: DeserializeOwned>(extra: &[Attribute], key: &str) -> Option<T> {
    serde_json::from_str(extra.value(key)?).ok()
}

/// A count is left out when it is zero.
pub(crate) fn count(extra: &[Attribute], key: &str) -> u32 {
    extra.value(key).and_then(|value| value.parse().ok()).unwrap_or(0)
}

/// Labels and tags.
pub trait Attributes {
    /// The value for a key.
    fn value(&self, key: &str) -> Option<&str>;
}

impl Attributes for [Attribute] {
    fn value(&self, key: &str) -> Option<&str> {
        self.iter().find(|each| each.key == key).map(|each| each.value.as_str())
    }
}

/// What requests say of their circumstances. Each call parses its text, so keep the result for use in a loop.
pub trait Context {
    /// The request's `extra` list.
    fn extra(&self) -> &[Attribute];

    /// Seconds since 1970, in UTC. `overhead` isn't told, since its answers are kept.
    fn time(&self) -> Option<i64> {
        fact(self.extra(), "time")
    }

    /// The NodePool that the question is for.
    fn pool_name(&self) -> Option<String> {
        fact(self.extra(), "pool")
    }

    /// The labels in that NodePool's template.
    fn pool_labels(&self) -> BTreeMap<String, String> {
        fact(self.extra(), "pool-labels").unwrap_or_default()
    }

    /// The cluster's spot interruptions of the last day, since the controller started. Only `launch-gate`,
    /// `offering-price` and `zone-spread` are told.
    fn interruptions(&self) -> Vec<Interruption> {
        fact(self.extra(), "interruptions").unwrap_or_default()
    }
}

macro_rules! has_context {
    ($($request:ty),+) => {$(
        impl $crate::Context for $request {
            fn extra(&self) -> &[$crate::Attribute] {
                &self.extra
            }
        }
    )+};
}

pub(crate) use has_context;

/// A spot instance that EC2 took back.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Interruption {
    /// Such as `m5.large`.
    pub instance_type: String,
    /// Such as `us-east-1a`.
    pub zone: String,
    /// Since its warning.
    pub age_seconds: u64,
}

/// What EC2 says of an instance type. What it doesn't say is zero or empty.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Hardware {
    /// `amd64` or `arm64`.
    pub architecture: String,
    /// `intel`, `amd`, `aws` or `apple`.
    pub cpu_manufacturer: String,
    /// Sustained.
    pub clock_mhz: u32,
    /// As advertised.
    pub memory_mib: u64,
    /// The baseline.
    pub network_mbps: u32,
    /// At most.
    pub ebs_mbps: u32,
    /// How many.
    pub gpus: u32,
    /// Their model.
    pub gpu_name: String,
    /// How many Inferentia or Trainium devices.
    pub accelerators: u32,
}

impl Subnet {
    /// The value of an EC2 tag.
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.value(key)
    }

    /// Free /28 blocks in CIDR reservations. They are part of `free`, but no single address can come from them.
    pub fn reserved_prefixes(&self) -> u32 {
        count(&self.extra, "reserved-prefixes")
    }
}

impl InstanceType {
    /// The part of the name before the size: `m5` for `m5.large`.
    pub fn family(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |(family, _)| family)
    }

    /// Only for the types that `overhead` is asked about.
    pub fn hardware(&self) -> Option<Hardware> {
        fact(&self.extra, "hardware")
    }
}
