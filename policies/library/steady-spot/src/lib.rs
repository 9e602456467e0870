//! Avoids spot that is often interrupted, in this cluster or by published rates.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use plimsoll_sdk::launch_gate::{Offering, Request, Verdict};
use plimsoll_sdk::{Context, Data, LaunchGate};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct SteadySpot {
    /// A type is avoided in a zone where it has been interrupted this often.
    interruptions: NonZeroU32,
    /// How far back interruptions count, up to a day.
    within_minutes: u32,
    /// A type is avoided if its rate is above this. Each entry of `dataFrom` is a type and its rate in percent.
    max_rate_percent: f64,
    #[serde(skip)]
    rates: BTreeMap<String, f64>,
}

impl Default for SteadySpot {
    fn default() -> Self {
        let interruptions = NonZeroU32::MIN.saturating_add(1);
        Self { interruptions, within_minutes: 360, max_rate_percent: 15.0, rates: BTreeMap::new() }
    }
}

impl Data for SteadySpot {
    fn load(&mut self, entries: &BTreeMap<String, String>) -> Result<(), String> {
        for (instance_type, text) in entries {
            let rate = text.trim().parse().ok().filter(|rate| (0.0..=100.0).contains(rate));
            let rate = rate.ok_or_else(|| format!("{instance_type}: \"{text}\" is not a number from 0 to 100"))?;
            self.rates.insert(instance_type.clone(), rate);
        }
        Ok(())
    }
}

impl LaunchGate for SteadySpot {
    fn gate(&self, request: &Request) -> Verdict {
        let (interruptions, mut counts) = (request.interruptions(), BTreeMap::<_, u32>::new());
        for each in interruptions.iter().filter(|each| each.age_seconds < u64::from(self.within_minutes) * 60) {
            *counts.entry((&each.instance_type, &each.zone)).or_default() += 1;
        }
        let is_shaky = |Offering { instance_type, zone, .. }: &Offering| {
            counts.get(&(instance_type, zone)).is_some_and(|&count| count >= self.interruptions.get())
                || self.rates.get(instance_type).is_some_and(|&rate| rate > self.max_rate_percent)
        };
        request.exclude("that spot is often interrupted", |offering| offering.spot && is_shaky(offering))
    }
}

plimsoll_sdk::export!(SteadySpot: LaunchGate, Data, SettingsSchema);

#[test]
fn recent_interruptions_and_a_high_rate_each_exclude_spot() {
    use plimsoll_sdk::testing::{attribute, gate_request};
    let interrupted = |ages: [u32; 2]| {
        let list = ages.map(|age| format!(r#"{{"instanceType":"m5.large","zone":"us-east-1a","ageSeconds":{age}}}"#));
        Request { extra: vec![attribute("interruptions", &format!("[{}]", list.join(",")))], ..gate_request("shop") }
    };
    let mut policy = SteadySpot::default();
    assert!(matches!(policy.gate(&interrupted([5, 600])), Verdict::Exclude(excluded) if excluded.offerings == [0]));
    assert_eq!(policy.gate(&interrupted([5, 30_000])), Verdict::Allow);
    policy.load(&[("m5.large".into(), "20".into())].into()).unwrap();
    assert_ne!(policy.gate(&gate_request("shop")), Verdict::Allow);
    assert!(policy.load(&[("m5.large".into(), "high".into())].into()).is_err());
}
