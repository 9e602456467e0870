//! Gathers pending pods, so that they are packed together.

use plimsoll_model::Time;

use crate::Settings;

#[derive(Default)]
pub struct Batch {
    /// When it opened, and when it last grew.
    open: Option<(Time, Time)>,
    is_planning: bool,
    has_planned: bool,
}

impl Batch {
    pub fn extend(&mut self, now: Time) {
        self.open = Some((self.open.map_or(now, |(opened, _)| opened), now));
    }

    pub fn close_now(&mut self) {
        self.open = Some(Default::default());
    }

    pub fn start_plan(&mut self) {
        (self.open, self.is_planning) = (None, true);
    }

    pub fn end_plan(&mut self) {
        (self.is_planning, self.has_planned) = (false, true);
    }

    pub fn closes(&self, settings: &Settings) -> Option<Time> {
        self.open.map(|(opened, grew)| (grew + settings.batch_idle).min(opened + settings.batch_max))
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
