//! How often the controller looks at things. Shorter times suit a cluster whose nodes start in seconds, as in tests.

use std::time::Duration;

use plimsoll_model::Time;

#[derive(Clone, Debug)]
pub struct Timers {
    /// Between searches for nodes to remove.
    pub disruption: Duration,
    /// How long a node is left after it starts or empties. It replaces the planner's own.
    pub settle: Duration,
    /// How long evicted pods are given to find their nodes.
    pub reschedule: Duration,
    /// Between checks of removals and calls to terminate, and from a node's taint to its drain.
    pub drain: Duration,
    /// Between checks of addresses, drift and status.
    pub upkeep: Duration,
    /// Between plans for pods that got no node.
    pub replan: Duration,
    /// Between readings of the subnets while a pod lacks an address.
    pub stranded: Duration,
    /// Between looks at the tags of policies in registries.
    pub pull: Duration,
}

impl Default for Timers {
    fn default() -> Self {
        Self {
            disruption: Duration::from_secs(10),
            settle: plimsoll_planner::Options::default().settle,
            reschedule: Duration::from_secs(15),
            drain: Duration::from_secs(2),
            upkeep: Duration::from_secs(5),
            replan: Duration::from_secs(10),
            stranded: Duration::from_secs(15),
            pull: Duration::from_secs(60),
        }
    }
}

impl Timers {
    pub fn by_name(&mut self) -> [(&'static str, &mut Duration); 8] {
        [
            ("disruption", &mut self.disruption),
            ("settle", &mut self.settle),
            ("reschedule", &mut self.reschedule),
            ("drain", &mut self.drain),
            ("upkeep", &mut self.upkeep),
            ("replan", &mut self.replan),
            ("stranded", &mut self.stranded),
            ("pull", &mut self.pull),
        ]
    }
}

/// Something that is done every so often.
#[derive(Default)]
pub(crate) struct Interval {
    last: Option<Time>,
}

impl Interval {
    /// If so, it is taken to be done now.
    pub fn is_due(&mut self, now: Time, every: Duration) -> bool {
        let is_due = self.last.is_none_or(|last| now >= last + every);
        if is_due {
            self.last = Some(now);
        }
        is_due
    }

    pub fn reset(&mut self) {
        self.last = None;
    }
}
