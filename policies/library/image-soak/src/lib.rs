//! Holds a new image back until it is old enough for the pool's ring.

use std::collections::BTreeMap;

use plimsoll_sdk::image_choice::{Image, Request};
use plimsoll_sdk::{Context, ImageChoice};

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct ImageSoak {
    /// How old an image must be, for a pool that is in none of the rings.
    hours: f64,
    /// The same, by the pool's value for `ringLabel`.
    #[serde(default)]
    rings: BTreeMap<String, f64>,
    /// A label in the NodePool's template.
    #[serde(default = "ring")]
    ring_label: String,
}

fn ring() -> String {
    "ring".into()
}

impl ImageChoice for ImageSoak {
    fn choose(&self, request: &Request) -> String {
        let labels = request.pool_labels();
        let hours = labels.get(&self.ring_label).and_then(|ring| self.rings.get(ring)).unwrap_or(&self.hours);
        let has_soaked = |image: &&Image| image.age_seconds.is_none_or(|age| age as f64 >= hours * 3600.0);
        // A pool is never taken back from an image that it has begun to run.
        let ready = request.images.iter().find(|image| has_soaked(image) || image.pool_nodes > 0);
        let oldest = || request.images.iter().max_by_key(|image| image.age_seconds);
        ready.or_else(oldest).map(|image| image.id.clone()).unwrap_or_default()
    }
}

plimsoll_sdk::export!(ImageSoak: ImageChoice, SettingsSchema);

#[test]
fn each_ring_gets_the_newest_image_that_is_old_enough_for_it() {
    use plimsoll_sdk::testing::{attribute, configured, image_request};
    let policy: ImageSoak = configured(r#"{"hours": 24, "rings": {"canary": 0, "last": 900}}"#).unwrap();
    let in_ring = |ring: &str| Request {
        extra: vec![attribute("pool-labels", &format!(r#"{{"ring": "{ring}"}}"#))],
        ..image_request(&[("new", 1), ("soaked", 24), ("old", 500)])
    };
    assert_eq!(["canary", "other", "last"].map(|ring| policy.choose(&in_ring(ring))), ["new", "soaked", "old"]);
    let mut begun = in_ring("other");
    begun.images[0].pool_nodes = 1;
    assert_eq!(policy.choose(&begun), "new");
}
