//! The questions and answers of `overhead`.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Cni, Hardware, Resources, quantity};

pub struct OverheadQuery<'a> {
    pub types: &'a [&'a Hardware],
    /// The class's observations, each with its type.
    pub observations: &'a [(&'a Hardware, &'a Observation)],
    pub cni: &'a Cni,
}

#[derive(Clone, Debug, Default)]
pub struct OverheadAnswer {
    /// One for each type asked about.
    pub nodes: Vec<Prediction>,
    pub notices: Vec<String>,
}

/// What a node of one type will report.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Prediction {
    pub capacity: Resources,
    pub allocatable: Resources,
    pub kubelet: KubeletValues,
    /// Held back by the image itself.
    pub unwritten: Resources,
    pub pod_addresses: u32,
    pub volume_gib: Option<u32>,
}

/// What is written into a node's user data.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KubeletValues {
    pub max_pods: u32,
    pub kube_reserved: Resources,
    pub system_reserved: Resources,
    pub memory_eviction: Threshold,
    pub disk_eviction: Threshold,
}

impl KubeletValues {
    /// What a kubelet with these settings takes off this capacity.
    pub fn held_back(&self, capacity: &Resources) -> Resources {
        let mut held = Resources {
            memory_bytes: self.memory_eviction.of(capacity.memory_bytes),
            disk_bytes: self.disk_eviction.of(capacity.disk_bytes),
            ..Resources::default()
        };
        held += &self.kube_reserved;
        held += &self.system_reserved;
        held
    }
}

/// A hard eviction threshold. Reads and writes as the kubelet does: `100Mi` or `10%`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Threshold {
    Bytes(i64),
    Percent(f64),
}

impl Default for Threshold {
    fn default() -> Self {
        Self::Bytes(0)
    }
}

/// A percentage is never NaN.
impl Eq for Threshold {}

impl Hash for Threshold {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.of(1 << 40).hash(state);
    }
}

impl Threshold {
    /// The kubelet keeps a percentage as a 32-bit float.
    pub fn of(self, capacity: i64) -> i64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * f64::from(percent as f32 / 100.0)) as i64,
        }
    }
}

impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%').map(str::parse::<f64>) {
            None => quantity::parse(text).map(Self::Bytes).map_err(|error| error.to_string()),
            // The kubelet reads 100% as "off".
            Some(Ok(100.0)) => Ok(Self::Percent(0.0)),
            Some(Ok(percent)) if (0.0..100.0).contains(&percent) => Ok(Self::Percent(percent)),
            Some(_) => Err(format!("\"{text}\" is not a percentage from 0% to 100%")),
        }
    }
}

impl TryFrom<String> for Threshold {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Threshold> for String {
    fn from(threshold: Threshold) -> Self {
        threshold.to_string()
    }
}

impl fmt::Display for Threshold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            // The kubelet refuses a quantity of zero.
            Self::Bytes(0) => formatter.write_str("0%"),
            Self::Bytes(bytes) => formatter.write_str(&quantity::format_bytes(bytes)),
            Self::Percent(percent) => write!(formatter, "{percent}%"),
        }
    }
}

/// What a real node reported. Stored on its node class, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observation {
    pub instance_type: String,
    pub capacity: Resources,
    pub allocatable: Resources,
    /// What its user data held back, with its maxPods as `pods`. Absent when something else launched it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Resources>,
}
