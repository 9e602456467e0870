//! Runs the controller's effects on virtual time.
//!
//! Each effect has a time at which it takes hold and one at which it is answered. Latency, hangs, lost replies, late
//! writes and reordering are all choices of those two.

use std::collections::BTreeMap;

use plimsoll_cluster::api::ApiError;
use plimsoll_controller::{Action, Effect, EffectId, Outcome, Read, Reply};
use plimsoll_model::cloud::Cause;
use plimsoll_model::{Time, names};

use crate::World;

const LOST: &str = "the connection was lost";

/// Whose effect it is. An answer to a replica that has gone is dropped.
#[derive(Clone, Copy)]
pub struct Caller {
    pub replica: u64,
    pub id: EffectId,
}

pub enum Due {
    /// With no answer to give, if its caller has been told already that none is coming.
    Apply {
        effect: Effect,
        answer: Option<(Caller, Time)>,
    },
    Answer(Caller, Outcome),
}

/// What befalls the controller itself as it sends an effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    Crash,
    Stall,
}

/// In order of time, and then of sending.
#[derive(Default)]
pub struct Queue {
    due: BTreeMap<(Time, u64), Due>,
    sent: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum Server {
    Kubernetes,
    Aws,
    /// The controller's own work, and its events, which the report must hold whatever fails.
    None,
}

fn server(effect: &Effect) -> Server {
    match effect {
        Effect::Run(_) | Effect::FollowConfigMaps(_) | Effect::Read(Read::File(_)) => Server::None,
        Effect::Write(_) if effect.action() == Action::Publish => Server::None,
        Effect::Write(_) | Effect::Read(Read::PodsOn(_) | Read::Claims(_)) => Server::Kubernetes,
        _ => Server::Aws,
    }
}

fn changes_world(effect: &Effect) -> bool {
    server(effect) != Server::None
        && matches!(effect, Effect::Write(_) | Effect::Launch { .. } | Effect::Terminate(_) | Effect::Acknowledge(_))
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.due.is_empty()
    }

    pub fn pop_before(&mut self, end: Time) -> Option<(Time, Due)> {
        let ((time, _), due) = self.due.first_entry().filter(|first| first.key().0 < end)?.remove_entry();
        Some((time, due))
    }

    pub fn next_time(&self) -> Option<Time> {
        self.due.first_key_value().map(|((time, _), _)| *time)
    }

    fn push(&mut self, time: Time, due: Due) {
        self.sent += 1;
        self.due.insert((time, self.sent), due);
    }

    pub fn send(&mut self, caller: Caller, effect: Effect, world: &mut World) -> Option<Mishap> {
        if let Effect::Launch { claim, request } = &effect {
            world.promises.on_send(&world.store, claim, &request.tags[names::NODE_POOL]);
        }
        let (now, faults) = (world.now, &mut world.faults);
        let (mut applies, mut answers) = world.latency.of(&effect, now);
        let (is_write, deadline) = (changes_world(&effect), effect.deadline());
        if effect.action() != Action::Publish && faults.strike(now, |chances| chances.slow_call) {
            applies = applies + faults.slowness();
            answers = answers.max(applies) + faults.slowness();
        }
        if is_write && faults.strike(now, |chances| chances.crash) {
            // It dies just before or just after the call leaves.
            if faults.random.bool() {
                self.push(applies, Due::Apply { effect, answer: None });
            }
            return Some(Mishap::Crash);
        }
        if let Some(wakes) = is_write.then(|| faults.may_stall(now)).flatten() {
            self.push(wakes, Due::Apply { effect, answer: None });
            return Some(Mishap::Stall);
        }
        let hangs = server(&effect) != Server::None && faults.strike(now, |chances| chances.hung_call);
        if let Some(deadline) = deadline.filter(|&deadline| hangs || answers >= now + deadline) {
            if applies < now + deadline && (!hangs || faults.random.bool()) {
                self.push(applies, Due::Apply { effect, answer: None });
            }
            self.push(now + deadline, Due::Answer(caller, Outcome::timed_out(deadline)));
        } else if is_write && faults.strike(now, |chances| chances.late_write) {
            self.push(answers + faults.write_delay(), Due::Apply { effect, answer: None });
            self.push(answers, Due::Answer(caller, Outcome::Unknown(LOST.into())));
        } else {
            self.push(applies, Due::Apply { effect, answer: Some((caller, answers)) });
        }
        None
    }

    pub fn apply(&mut self, effect: Effect, answer: Option<(Caller, Time)>, world: &mut World) {
        let is_write = changes_world(&effect);
        let mut outcome = refusal(server(&effect), world).unwrap_or_else(|| world.carry_out(effect));
        if is_write && world.faults.strike(world.now, |chances| chances.lost_reply) {
            outcome = Outcome::Unknown(LOST.into());
        }
        if let Some((caller, time)) = answer {
            self.push(time.max(world.now), Due::Answer(caller, outcome));
        }
    }
}

/// The server's answer to a call that it doesn't take up.
fn refusal(server: Server, World { faults, now, .. }: &mut World) -> Option<Outcome> {
    let refused = || ApiError::Failed("connection refused".into());
    let error = match server {
        Server::Kubernetes if faults.api_is_away(*now) => refused(),
        Server::Kubernetes if faults.strike(*now, |chances| chances.api_error) => {
            let errors = [ApiError::Conflict, ApiError::NotNow("too many requests".into()), refused()];
            faults.random.choice(errors)?
        }
        Server::Aws if faults.strike(*now, |chances| chances.cloud_error) => {
            let code = faults.random.choice(["RequestLimitExceeded", "InternalError"])?;
            return Some(Outcome::Unknown(Cause::coded(code, code)));
        }
        _ => return None,
    };
    Some(Err::<Reply, _>(error).into())
}
