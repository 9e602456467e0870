//! Gathers pending pods, so that they are packed together.

use plimsoll_model::Time;

use crate::Settings;

#[derive(Default)]
pub struct Batch {
    /// When it opened, and when it last grew.
    open: Option<(Time, Time)>,
    /// When the scheduler last refused a pod for the first time, if it has since the batch opened.
    last_pod: Option<Time>,
    is_planning: bool,
    has_planned: bool,
}

impl Batch {
    pub fn extend(&mut self, now: Time) {
        self.open = Some((self.open.map_or(now, |(opened, _)| opened), now));
    }

    /// From here on only other new pods keep it open, so that none waits for another pool's nodes to come up.
    pub fn add_pod(&mut self, now: Time) {
        self.extend(now);
        self.last_pod = Some(now);
    }

    pub fn close_now(&mut self) {
        self.open = Some(Default::default());
    }

    pub fn start_plan(&mut self) {
        (self.open, self.last_pod, self.is_planning) = (None, None, true);
    }

    pub fn end_plan(&mut self) {
        (self.is_planning, self.has_planned) = (false, true);
    }

    pub fn closes(&self, settings: &Settings) -> Option<Time> {
        let (opened, grew) = self.open?;
        let quiet_since = self.last_pod.map_or(grew, |last| last.min(grew));
        Some((quiet_since + settings.batch_idle).min(opened + settings.batch_max))
    }

    /// Whether pods may be waiting for a plan.
    pub fn is_busy(&self) -> bool {
        self.open.is_some() || self.is_planning
    }

    /// After a restart, where pods are to go is known only from the first plan.
    pub fn has_planned(&self) -> bool {
        self.has_planned
    }
}
