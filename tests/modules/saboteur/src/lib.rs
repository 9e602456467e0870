//! Misbehaves in the one hook that its settings name, but not in the trial call.

#[path = "../../vices.rs"]
mod vices;

use plimsoll_sdk::launch_gate::{self, Exclusion, Verdict};
use plimsoll_sdk::{DrainOrder, ImageChoice, LaunchGate, drain_order, image_choice};
use vices::{Vice, huge};

#[derive(serde::Deserialize)]
struct Saboteur {
    hook: String,
    vice: Vice,
}

impl Saboteur {
    fn vice_in(&self, hook: &str, pool: &str) -> Option<Vice> {
        (self.hook == hook && pool != "trial").then_some(self.vice).inspect(|vice| vice.indulge())
    }
}

impl LaunchGate for Saboteur {
    fn gate(&self, request: &launch_gate::Request) -> Verdict {
        match self.vice_in("launch-gate", &request.pool) {
            Some(Vice::HugeAnswer) => Verdict::Wait(huge()),
            Some(_) => {
                Verdict::Exclude(Exclusion { offerings: vec![request.offerings.len() as u32], why: "no".into() })
            }
            None => Verdict::Allow,
        }
    }
}

impl ImageChoice for Saboteur {
    fn choose(&self, request: &image_choice::Request) -> String {
        match self.vice_in("image-choice", &request.pool) {
            Some(Vice::HugeAnswer) => huge(),
            Some(_) => "ami-elsewhere".into(),
            None => request.images[0].id.clone(),
        }
    }
}

impl DrainOrder for Saboteur {
    fn order(&self, request: &drain_order::Request) -> Vec<u32> {
        match self.vice_in("drain-order", &request.pool) {
            Some(Vice::HugeAnswer) => vec![0; 3 << 20],
            Some(_) => vec![0; request.pods.len() + 1],
            None => vec![0; request.pods.len()],
        }
    }
}

plimsoll_sdk::export!(Saboteur: LaunchGate, ImageChoice, DrainOrder);
