//! The `move-review` policy: a move goes once the waste that it would end has added up to its toll.

use plimsoll_sdk::MoveReview;
use plimsoll_sdk::move_review::{Delay, Request, Verdict, Workload};
use schemars::JsonSchema;
use serde::Deserialize;

const HOUR: f64 = 3600.0;
/// Old and new nodes are both paid for during about this many seconds.
const OVERLAP: f64 = 180.0;
/// An autoscaled load changes about this often, so a saving that needs longer to pay off may well be gone first.
const LIKELY_TO_LAST: f64 = HOUR / 3.0;
/// Load repeats by the day and by the week, so waste that has lasted this long will stay.
const STEADY: f64 = 7.0 * 24.0 * HOUR;
/// A move that can't pay its toll in this time is never made.
const HORIZON: f64 = 24.0 * HOUR;
/// A pod that has just started pays this many tolls more. That fades over `FADE` times `tollMinutes`.
const SURCHARGE: f64 = 2.0;
const FADE: f64 = 3.0;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct MoveReviewPolicy {
    /// An eviction is taken to cost as much as running the pool's average pod for this long.
    toll_minutes: u32,
}

impl Default for MoveReviewPolicy {
    fn default() -> Self {
        Self { toll_minutes: 30 }
    }
}

impl MoveReview for MoveReviewPolicy {
    fn review(&self, request: &Request) -> Verdict {
        if self.toll_minutes == 0 {
            return Verdict::Go;
        }
        let (toll, saving) = (self.toll_after(request, 0.0), request.saving.max(1) as f64);
        let (lasted, payback) = (request.waste_seconds.map_or(f64::INFINITY, |seconds| seconds as f64), toll / saving);
        let dollars = |amount: f64| format!("${:.4}", amount / 1e6 / HOUR);
        if payback > HORIZON {
            let why = format!("a day of that would not pay the toll of {}", dollars(toll));
            return Verdict::Wait(Delay { why, seconds: None });
        }
        if lasted >= must_last(payback) {
            return Verdict::Go;
        }
        let mut why = format!("{} is wasted so far, and the toll is {}", dollars(saving * lasted), dollars(toll));
        if payback > LIKELY_TO_LAST {
            let (payback, needed) = (payback / HOUR, must_last(payback) / HOUR);
            why += &format!(". That takes {payback:.1} hours to save, so the waste must first last {needed:.1} hours");
        }
        Verdict::Wait(Delay { why, seconds: Some(self.wait(request, lasted, must_last(payback) - lasted)) })
    }
}

/// How long waste must have lasted before a move that takes `payback` seconds to save its toll.
fn must_last(payback: f64) -> f64 {
    (payback * (payback / LIKELY_TO_LAST).max(1.0).powi(2)).min(STEADY)
}

impl MoveReviewPolicy {
    /// As a price times seconds.
    fn toll_after(&self, request: &Request, seconds: f64) -> f64 {
        let per_pod = f64::from(self.toll_minutes) * 60.0;
        let recency =
            |age: &Option<u64>| age.map_or(0.0, |age| (1.0 - (age as f64 + seconds) / (FADE * per_pod)).max(0.0));
        let weight = |workload: &Workload| {
            workload.disruption_cost * workload.ages.iter().map(|age| 1.0 + SURCHARGE * recency(age)).sum::<f64>()
        };
        let pods: f64 = request.workloads.iter().map(weight).sum();
        let launched: f64 = request.replacements.iter().map(|replacement| replacement.price as f64).sum();
        pods * request.price_per_pod as f64 * per_pod + launched * OVERLAP
    }

    /// The toll falls as the pods age, so it is met before `longest`.
    fn wait(&self, request: &Request, lasted: f64, longest: f64) -> u64 {
        let (mut early, mut late) = (0.0, longest);
        while late - early > 10.0 {
            let middle = f64::midpoint(early, late);
            if lasted + middle >= must_last(self.toll_after(request, middle) / request.saving.max(1) as f64) {
                late = middle;
            } else {
                early = middle;
            }
        }
        late.ceil() as u64
    }
}
