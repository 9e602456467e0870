//! Chooses which waiting claims are launched next.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_model::Time;
use plimsoll_model::pace::Bucket;

use super::request::RecordedClaim;
use crate::Settings;

const BURST_SECONDS: u32 = 10;
/// One launch of an offering goes ahead, so that the others needn't each find out that it is gone. They wait this
/// long for its answer, and its success vouches for them this long.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const PROBE_LIFE: Duration = Duration::from_secs(30);

/// A pool, an instance type and a subnet.
pub type Offering = [String; 3];

pub fn first_offering(recorded: RecordedClaim) -> Offering {
    let first = &recorded.record.options[0];
    [recorded.pool().into(), first.instance_type.clone(), first.subnet.clone()]
}

pub struct LaunchOrder {
    pace: Bucket,
    /// A long line goes this many at a time, since checking it takes a look at every node.
    group: usize,
    max_of_pool: usize,
    /// By pool.
    in_flight: BTreeMap<String, usize>,
    last_sent: BTreeMap<String, Time>,
    probes: BTreeMap<Offering, Probe>,
}

#[derive(Clone, Copy)]
enum Probe {
    Sent(Time),
    Succeeded(Time),
}

impl LaunchOrder {
    pub fn new(settings: &Settings) -> Self {
        let per_second = settings.launches_per_second;
        Self {
            pace: Bucket::new(per_second * BURST_SECONDS, per_second),
            group: per_second as usize,
            max_of_pool: settings.max_launches_of_pool(),
            in_flight: BTreeMap::new(),
            last_sent: BTreeMap::new(),
            probes: BTreeMap::new(),
        }
    }

    /// Whether the pace allows a group of so many waiting claims to go.
    pub fn has_turns(&self, waiting: usize, now: Time) -> bool {
        self.pace.available(now) >= waiting.clamp(1, self.group)
    }

    pub fn allows(&self, offering: &Offering, now: Time) -> bool {
        let is_probed = matches!(self.probes.get(offering), Some(Probe::Sent(at)) if now < *at + PROBE_TIMEOUT);
        self.pace.available(now) > 0
            && !is_probed
            && self.in_flight.get(&offering[0]).is_none_or(|&count| count < self.max_of_pool)
    }

    pub fn note_sent(&mut self, offering: &Offering, now: Time) {
        self.pace.take(1, now);
        self.last_sent.insert(offering[0].clone(), now);
        *self.in_flight.entry(offering[0].clone()).or_default() += 1;
        self.probes.retain(|_, probe| !matches!(probe, Probe::Succeeded(at) if now >= *at + PROBE_LIFE));
        self.probes.entry(offering.clone()).or_insert(Probe::Sent(now));
    }

    /// Something else is using the account's rate too.
    pub fn end_burst(&mut self, now: Time) {
        self.pace.take(self.pace.available(now), now);
    }

    pub fn note_ended(&mut self, offering: &Offering, launched: bool, now: Time) {
        self.in_flight.entry(offering[0].clone()).and_modify(|count| *count -= 1);
        self.in_flight.retain(|_, count| *count > 0);
        if launched {
            self.probes.insert(offering.clone(), Probe::Succeeded(now));
        } else {
            self.probes.remove(offering);
        }
    }

    /// Oldest first, but pools take turns, so that one's burst doesn't hold up another's first node.
    pub fn sort(&mut self, waiting: &mut Vec<RecordedClaim>) {
        waiting.sort_by_key(|recorded| recorded.claim.meta.created);
        let mut ahead = BTreeMap::<&str, usize>::new();
        let mut placed = Vec::with_capacity(waiting.len());
        for recorded in waiting.drain(..) {
            let place = ahead.entry(recorded.pool()).or_default();
            placed.push((*place, recorded));
            *place += 1;
        }
        self.last_sent.retain(|pool, _| ahead.contains_key(pool.as_str()));
        placed.sort_by_key(|(place, recorded)| (*place, self.last_sent.get(recorded.pool())));
        waiting.extend(placed.into_iter().map(|(_, recorded)| recorded));
    }
}
