//! The `zone-spread` policy: the cheapest zone, within an optional skew.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::num::NonZeroU32;

use plimsoll_sdk::ZoneSpread;
use plimsoll_sdk::zone_spread::{Request, Zone};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ZoneSpreadPolicy {
    /// The most nodes that the pool may have in one zone above its emptiest.
    max_skew: Option<NonZeroU32>,
    /// Leaves out zones that cost this much more than the cheapest.
    max_price_premium_percent: Option<Premium>,
    /// Each zone's share of the nodes. An unlisted zone weighs 1, and 0 leaves a zone out.
    weights: BTreeMap<String, u32>,
    prefer: Preference,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Preference {
    #[default]
    Price,
    Addresses,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "f64")]
struct Premium(f64);

impl TryFrom<f64> for Premium {
    type Error = &'static str;

    fn try_from(percent: f64) -> Result<Self, Self::Error> {
        (percent >= 0.0).then_some(Self(percent)).ok_or("maxPricePremiumPercent must not be negative")
    }
}

impl ZoneSpread for ZoneSpreadPolicy {
    fn spread(&self, request: &Request) -> Vec<Vec<String>> {
        let mut zones: Vec<&Zone> = request.zones.iter().filter(|zone| self.weight(zone) > 0.0).collect();
        if let (Some(Premium(percent)), Some(cheapest)) =
            (self.max_price_premium_percent, zones.iter().map(|zone| zone.price).min())
        {
            zones.retain(|zone| (zone.price - cheapest) as f64 * 100.0 <= cheapest as f64 * percent);
        }
        let least = zones.iter().map(|zone| self.load(zone)).fold(f64::INFINITY, f64::min);
        // Weights alone would mean nothing without a skew to hold them to.
        let max_skew = self.max_skew.map(NonZeroU32::get).or((!self.weights.is_empty()).then_some(1));
        let skewed = |zone: &Zone| {
            max_skew.is_some_and(|skew| {
                self.load(zone) + 1.0 / self.weight(zone) - least > f64::from(skew) / self.weight(zone) + 1e-9
            })
        };
        zones.sort_by(|a, b| skewed(a).cmp(&skewed(b)).then_with(|| self.order(a, b)));

        // EC2 Fleet knows where spot capacity is, so it gets every zone that the settings leave open.
        let fleet_chooses = request.spot && self.prefer == Preference::Price;
        let tiers = zones.chunk_by(|a, b| fleet_chooses && skewed(a) == skewed(b));
        tiers.map(|tier| tier.iter().map(|zone| zone.name.clone()).collect()).collect()
    }
}

impl ZoneSpreadPolicy {
    fn weight(&self, zone: &Zone) -> f64 {
        self.weights.get(&zone.name).map_or(1.0, |&weight| weight.into())
    }

    fn load(&self, zone: &Zone) -> f64 {
        f64::from(zone.nodes) / self.weight(zone)
    }

    fn order(&self, a: &Zone, b: &Zone) -> Ordering {
        let by_addresses = b.free_addresses.cmp(&a.free_addresses);
        let by_price = (a.price, a.cramped, a.vcpus).cmp(&(b.price, b.cramped, b.vcpus));
        match self.prefer {
            Preference::Price => by_price.then(by_addresses),
            Preference::Addresses => by_addresses.then(by_price),
        }
        .then_with(|| a.name.cmp(&b.name))
    }
}
