//! The Scenario document: how nodes boot, and what happens when.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::time::Duration;

use plimsoll_cluster::manifest::InputError;
use plimsoll_cluster::offline::{Input, MAX_REPLICAS};
use plimsoll_cluster::{Decoded, Kind};
use plimsoll_model::{Price, Resources, Shortage, Taint, Text, parse_duration};
use serde::Deserialize;
use serde_json::Value;

use crate::latency::Call;

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    pub duration: Option<Span>,
    pub boot_time: Option<Span>,
    /// From a pod's binding until it is Ready.
    pub pod_start_time: Span,
    /// The account's limit on CreateFleet, if AWS has raised it.
    pub launches_per_second: Option<NonZeroU32>,
    pub latency: BTreeMap<Call, Span>,
    pub image: ImageQuirks,
    pub steps: Vec<Step>,
    pub faults: crate::faults::Chances,
}

/// What the image does that no manifest shows.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ImageQuirks {
    pub reserved: Resources,
    pub taints: Vec<Taint>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "Text")]
pub struct Span(pub Duration);

impl TryFrom<Text> for Span {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        Some(parse_duration(&text)?)
            .filter(|span| *span <= LONGEST)
            .map(Self)
            .ok_or_else(|| format!("{text} is more than 30 days"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Step {
    pub at: Span,
    pub scale: Option<Scale>,
    /// Another tenant takes addresses, or gives them back.
    pub take_addresses: Option<Addresses>,
    pub release_addresses: Option<Addresses>,
    /// Replaces the Region's `unavailable`.
    pub unavailable: Option<Vec<Shortage>>,
    /// EC2 warns of this many spot instances, and takes them two minutes later.
    pub reclaim_spot: Option<usize>,
    /// Its instances go without warning, and it is unavailable until a step's `unavailable` leaves it out.
    pub fail_zone: Option<String>,
    /// Replaces the Region's.
    pub shifted_zones: Option<Vec<String>>,
    pub on_demand_prices: Option<BTreeMap<String, Price>>,
    /// A name for new images, which every class selects from then on.
    pub publish_image: Option<String>,
    pub hang: Option<Hang>,
    pub apply: Option<Value>,
    pub delete: Option<Target>,
    #[serde(default)]
    pub restart_controller: bool,
}

/// Calls of this name get no answer for this long.
#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hang {
    pub call: Call,
    #[serde(rename = "for")]
    pub lasting: Span,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scale {
    /// `namespace/name`, or a name in `default`.
    pub workload: String,
    pub replicas: u32,
}

impl Scale {
    pub fn key(&self) -> String {
        if self.workload.contains('/') { self.workload.clone() } else { format!("default/{}", self.workload) }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Addresses {
    pub subnet: String,
    /// All of them, if absent.
    pub count: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Target {
    pub kind: String,
    /// `namespace/name`, or `name` alone for a cluster-scoped kind.
    pub name: String,
}

pub(crate) fn kind_of(object: &Value) -> Option<Kind> {
    Kind::of(object["apiVersion"].as_str().unwrap_or_default(), object["kind"].as_str()?)
}

impl Scenario {
    /// The input's Scenario, or one in which nothing happens but what the manifests cause.
    pub fn find(input: &Input) -> Result<Self, InputError> {
        let mut documents = input
            .documents
            .iter()
            .filter(|document| document.kind == "Scenario" && document.api_version.starts_with("plimsoll.sh/"));
        let Some(document) = documents.next() else { return Ok(Self::default()) };
        if let Some(second) = documents.next() {
            return Err(second.error("the input may have only one Scenario"));
        }
        let scenario: Option<Self> = serde_path_to_error::deserialize(&document.value()["spec"])
            .map_err(|error| document.error(format!("spec.{error}")))?;
        let scenario = scenario.unwrap_or_default();
        let applied: Vec<Decoded> = scenario
            .steps
            .iter()
            .flat_map(|step| &step.apply)
            .filter_map(|object| Some(Decoded::from_json(kind_of(object)?, &object.to_string())))
            .collect();
        for (number, step) in scenario.steps.iter().enumerate() {
            step.check(input, &applied).map_err(|cause| document.error(format!("spec.steps[{number}].{cause}")))?;
        }
        Ok(scenario)
    }
}

impl Step {
    fn check(&self, input: &Input, applied: &[Decoded]) -> Result<(), String> {
        if let Some(scale) = &self.scale {
            let key = scale.key();
            let exists = |kind| {
                input.index.meta(kind, &key).is_some()
                    || applied.iter().any(|object| object.kind == kind && *object.key() == key)
            };
            if !crate::workloads::KINDS.into_iter().any(exists) {
                return Err(format!("scale.workload: the input has no workload {key}"));
            }
            if u64::from(scale.replicas) > MAX_REPLICAS {
                return Err(format!("scale.replicas: it is more than {MAX_REPLICAS}"));
            }
        }
        for (field, addresses) in
            [("takeAddresses", &self.take_addresses), ("releaseAddresses", &self.release_addresses)]
        {
            if let Some(named) = addresses
                .as_ref()
                .filter(|named| input.region.network.subnets.iter().all(|subnet| subnet.id != named.subnet))
            {
                return Err(format!("{field}.subnet: the Region has no subnet {}", named.subnet));
            }
        }
        let subnets = &input.region.network.subnets;
        let shifted = self.shifted_zones.iter().flatten().map(|zone| ("shiftedZones", zone));
        let mut zones = self.fail_zone.iter().map(|zone| ("failZone", zone)).chain(shifted);
        if let Some((field, zone)) = zones.find(|(_, zone)| subnets.iter().all(|subnet| subnet.zone != **zone)) {
            return Err(format!("{field}: the Region has no subnet in {zone}"));
        }
        if let Some((kind, _)) =
            self.on_demand_prices.iter().flatten().find(|(kind, _)| input.region.catalog.get(kind).is_none())
        {
            return Err(format!("onDemandPrices: \"{kind}\" is not a known instance type"));
        }
        if let Some(object) = &self.apply {
            let kind = kind_of(object).ok_or("apply.kind: it is not a kind that Plimsoll reads")?;
            Decoded::from_json(kind, &object.to_string())
                .error()
                .map_or(Ok(()), |error| Err(format!("apply.{error}")))?;
        }
        match &self.delete {
            Some(target) if Kind::of("", &target.kind).is_none() => {
                Err(format!("delete.kind: {} is not a kind that Plimsoll reads", target.kind))
            }
            _ => Ok(()),
        }
    }
}
