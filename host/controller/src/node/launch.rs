//! Turns NodeClaims into instances, and gives up those that can't have one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_model::cloud::{FleetError, FleetOutcome, FleetRequest, Instance};
use plimsoll_model::{CapacityType, LaunchOption, Region, ResourceList, Time, names, some_of};
use plimsoll_planner::allowance::{Allowance, Limits};

use super::fleet_errors::{Fault, lessons};
use super::launch_order::{LaunchOrder, Offering, first_offering};
use super::launch_writes::{abandon, record_instance, renew_token};
use super::request::RecordedClaim;
use super::zone_failures::ZoneFailures;
use crate::backoff::{Backoff, Schedule};
use crate::disruption::lost_replacement;
use crate::effect::Key;
use crate::inventory::COOL_OFF;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Rejection, Reply, Settings};

/// A claim that has no instance this long after its turn first came is given up.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);
const RETRIES: Schedule = Schedule::seconds(2, 30);
/// So many launches in a row that fail for no known cause show that the offerings are not at fault.
const MAX_UNKNOWN_REFUSALS: u32 = 5;

pub struct Launcher {
    order: LaunchOrder,
    /// By claim, until it has an instance on record or has gone.
    attempts: BTreeMap<Arc<str>, Attempt>,
    has_inherited: bool,
    zones: ZoneFailures,
    /// By claim.
    retries: Backoff<Arc<str>>,
    /// By pool.
    unknown_refusals: BTreeMap<String, u32>,
}

#[derive(Default)]
struct Attempt {
    first_turn: Option<Time>,
    /// A call may have launched an instance that we haven't heard of. It counts against limits and subnets.
    may_have_instance: bool,
    /// A client token for which EC2 has launched nothing. It would give the same answer again.
    spent_token: Option<String>,
    end: Option<End>,
}

enum End {
    Launched { instance: Instance, image: Option<String> },
    GivenUp(Reason, String),
}

pub struct Call {
    claim: Arc<str>,
    offering: Offering,
    request: Arc<FleetRequest>,
    /// Whether an earlier call may have launched an instance.
    is_repeat: bool,
}

#[derive(Debug, thiserror::Error)]
enum Unfit {
    #[error("it was being given up")]
    NoFinalizer,
    #[error("it had no instance after five minutes")]
    TimedOut,
    #[error("no pod needs it any more")]
    NotNeeded,
    #[error("EC2 has just refused a launch like it")]
    Unavailable,
    #[error("its node class has changed since it was planned")]
    ClassChanged,
    #[error("{0}")]
    NoRoom(String),
}

impl Launcher {
    pub fn new(settings: &Settings) -> Self {
        Self {
            order: LaunchOrder::new(settings),
            attempts: BTreeMap::new(),
            has_inherited: false,
            zones: ZoneFailures::default(),
            retries: Backoff::with_jitter(settings.seed),
            unknown_refusals: BTreeMap::new(),
        }
    }
}

impl Reconciler for Launcher {
    const NAME: &'static str = "launch";
    type Tag = Call;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Call>) {
        let claims = &world.index.claims;
        if !std::mem::replace(&mut self.has_inherited, true) {
            // The last process may have called EC2 for any of its claims.
            for name in claims.keys() {
                self.attempts.insert(name.clone(), Attempt { may_have_instance: true, ..Attempt::default() });
            }
        }
        self.attempts.retain(|name, _| claims.get(name).is_some_and(|claim| claim.instance().is_none()));
        let mut waiting = Vec::new();
        for (name, claim) in claims.iter().filter(|(_, claim)| claim.status.provider_id.is_empty()) {
            let is_open = self.attempts.get(name).is_none_or(|attempt| attempt.end.is_none());
            if is_open
                && claim.meta.deleted.is_none()
                && !out.is_in_flight(&Key::new(Kind::NodeClaim, name, Action::Launch))
            {
                match self.screen(name, claim, world) {
                    Ok(Some(recorded)) if self.is_spent(name, recorded) => renew_token(recorded, out),
                    Ok(_) if self.retries.waits_until(name, world.now).is_some() => {}
                    Ok(recorded) => {
                        waiting.extend(recorded.filter(|_| out.may(&Key::new(Kind::NodeClaim, name, Action::Launch))))
                    }
                    Err(unfit) => self.give_up(name, Reason::LaunchAbandoned, unfit.to_string()),
                }
            }
        }
        if world.claims.are_confirmed() && self.order.has_turns(waiting.len(), world.now) {
            self.launch(waiting, world, out);
        }
        for (name, attempt) in &self.attempts {
            match &attempt.end {
                Some(End::Launched { instance, image }) => record_instance(&claims[name], instance, image, world, out),
                Some(End::GivenUp(reason, why)) => {
                    abandon(&claims[name], attempt.may_have_instance, (*reason, why), world, out)
                }
                None => {}
            }
        }
    }

    fn on_outcome(&mut self, call: Call, outcome: Outcome, world: &World, out: &mut Outbox<Call>) {
        let Call { claim, offering, request, is_repeat } = call;
        let launched = matches!(outcome, Outcome::Done(Reply::Fleet(FleetOutcome { instance: Some(_), .. })));
        self.order.note_ended(&offering, launched, world.now);
        let [pool, ..] = offering;
        match outcome {
            Outcome::Done(Reply::Fleet(FleetOutcome { instance, errors })) => {
                for lesson in errors.iter().flat_map(|error| lessons(error, &request, world.now)) {
                    out.signal(lesson);
                }
                for shortage in self.zones.note(&request, instance.as_ref(), &errors, world) {
                    out.signal(Signal::Unavailable { shortage, lasting: COOL_OFF });
                }
                let Some(instance) = instance else {
                    return self.note_refusal(claim, pool, &request, &errors, world, out);
                };
                let choice = request.choices.iter().find(|choice| choice.instance_type == instance.instance_type);
                let image = choice.map(|choice| request.templates[choice.template].image.clone());
                self.attempts.entry(claim).or_default().end = Some(End::Launched { instance, image });
                self.unknown_refusals.remove(&pool);
                out.signal(Signal::ResumePool(pool));
            }
            Outcome::Refused(Rejection::Denied(cause)) => {
                if cause.code.as_deref() != Some("IdempotentParameterMismatch") {
                    out.signal(Signal::PausePool { pool, why: cause.message.clone() });
                }
                let attempt = self.attempts.entry(claim).or_default();
                attempt.may_have_instance = is_repeat;
                attempt.end = Some(End::GivenUp(Reason::LaunchFailed, cause.message));
            }
            _ => {}
        }
    }
}

impl Launcher {
    fn note_refusal(
        &mut self,
        claim: Arc<str>,
        pool: String,
        request: &FleetRequest,
        errors: &[FleetError],
        world: &World,
        out: &mut Outbox<Call>,
    ) {
        let attempt = self.attempts.entry(claim.clone()).or_default();
        // The answer for this token is final, so there is no instance.
        attempt.may_have_instance = false;
        let causes: BTreeSet<String> =
            errors.iter().map(|error| format!("{}: {}", error.code, error.message)).collect();
        let why =
            if causes.is_empty() { "EC2 launched nothing and gave no reason".into() } else { some_of(causes, 2, "; ") };
        let (reason, pauses) = match errors.iter().map(Fault::of).min().unwrap_or(Fault::Setup) {
            Fault::Passing => {
                attempt.spent_token = Some(request.client_token.clone());
                self.retries.note_failure(claim.clone(), RETRIES, world.now);
                self.order.end_burst(world.now);
                return tracing::warn!(claim = &*claim, error = why, "EC2 asks for a launch to be tried again");
            }
            Fault::Unknown => {
                let in_a_row = self.unknown_refusals.entry(pool.clone()).or_default();
                *in_a_row += 1;
                (Reason::LaunchFailed, *in_a_row >= MAX_UNKNOWN_REFUSALS)
            }
            Fault::Setup => (Reason::LaunchFailed, true),
            _ => (Reason::InsufficientCapacityError, false),
        };
        if pauses {
            out.signal(Signal::PausePool { pool, why: why.clone() });
        }
        attempt.end = Some(End::GivenUp(reason, why));
    }

    fn is_spent(&self, name: &str, recorded: RecordedClaim) -> bool {
        self.attempts
            .get(name)
            .is_some_and(|attempt| attempt.spent_token.as_ref() == Some(&recorded.record.client_token))
    }

    fn may_have_instance(&self, name: &str) -> bool {
        self.attempts.get(name).is_some_and(|attempt| attempt.may_have_instance)
    }

    fn give_up(&mut self, name: &str, reason: Reason, why: String) {
        self.attempts.entry(name.into()).or_default().end = Some(End::GivenUp(reason, why));
    }

    /// The checks that need no look at other nodes. `None` if the claim should wait.
    fn screen<'a>(
        &self,
        name: &str,
        claim: &'a Object<NodeClaim>,
        world: &World,
    ) -> Result<Option<RecordedClaim<'a>>, Unfit> {
        // One that something else made for a pool is never launched.
        let first_turn = if claim.record.is_some() {
            self.attempts.get(name).and_then(|each| each.first_turn)
        } else {
            claim.meta.created
        };
        if first_turn.is_some_and(|first| world.now >= first + LAUNCH_TIMEOUT) {
            return Err(Unfit::TimedOut);
        }
        let Some(recorded) = RecordedClaim::of(claim) else {
            return if claim.record.is_some() { Err(Unfit::NoFinalizer) } else { Ok(None) };
        };
        let class = world.index.classes.get(claim.spec.node_class_ref.name.as_str());
        if class.is_none_or(|class| class.unresolved.fingerprint != recorded.record.class) {
            return Err(Unfit::ClassChanged);
        }
        let region = &world.region;
        let is_closed = |option: &Arc<LaunchOption>| {
            let group = claim.meta.label(names::PLACEMENT_GROUP);
            region.closed_subnets.contains(&option.subnet)
                || region.is_short(&option.instance_type, &option.zone, recorded.capacity_type(), group)
        };
        let is_paused = world.inventory.paused_pools.is_paused(&recorded.pool().into(), world.now);
        if (is_paused || recorded.record.options.iter().all(is_closed)) && !self.may_have_instance(name) {
            return Err(Unfit::Unavailable);
        }
        Ok(Some(recorded))
    }

    /// A claim may have waited for minutes, so it is checked again against limits and subnets.
    fn launch(&mut self, mut waiting: Vec<RecordedClaim>, world: &World, out: &mut Outbox<Call>) {
        let unsure = pools_with_unsure_room(world, out);
        let is_unsure = |pool| unsure.contains(pool) || !(unsure.is_empty() || world.settings.limits.0.is_empty());
        waiting.retain(|each| {
            self.order.allows(&first_offering(*each), world.now)
                && !is_unsure(each.pool())
                && !(each.capacity_type() == CapacityType::Reserved && world.awaits_reservations())
        });
        if waiting.is_empty() {
            return;
        }
        self.order.sort(&mut waiting);
        let mut nodes = world.view().nodes();
        nodes.retain(|node| {
            node.instance.is_some() || node.claim.as_ref().is_none_or(|name| self.may_have_instance(name))
        });
        // A closed subnet may be only one of a launch's options.
        let region = Region { closed_subnets: Vec::new(), ..world.region.clone() };
        let mut allowance = Allowance::new(&region, &world.view().cni(&mut Vec::new()), &nodes);
        let removals = world.index.claims.values().flat_map(|claim| &claim.removal);
        let replacements: BTreeSet<&str> = removals.flat_map(|removal| &removal.awaits).map(|name| &**name).collect();
        for recorded in waiting {
            let (name, offering) = (recorded.claim.meta.name.as_str(), first_offering(recorded));
            if !self.order.allows(&offering, world.now) || !out.has_room(Action::Launch) {
                continue;
            }
            let is_needed = !recorded.record.purpose.is_pods()
                || replacements.contains(name)
                || world.live.assignments.on(name).any(|pod| world.index.pods.contains_key(pod));
            match self.take_room(recorded, is_needed, &mut allowance, world) {
                Ok(()) => self.send(recorded, offering, world, out),
                Err(unfit) => self.give_up(name, Reason::LaunchAbandoned, unfit.to_string()),
            }
        }
    }

    fn take_room<'a>(
        &self,
        recorded: RecordedClaim<'a>,
        is_needed: bool,
        allowance: &mut Allowance<'a>,
        world: &World,
    ) -> Result<(), Unfit> {
        let (pool, unlimited) = (recorded.pool(), ResourceList::default());
        let own = world.index.pools.get(pool).map_or(&unlimited, |pool| &pool.limits);
        let limits = Limits { pool: own, cluster: &world.settings.limits };
        let reservation = recorded.claim.meta.label(names::RESERVATION);
        if self.may_have_instance(&recorded.claim.meta.name) {
            allowance.keep(pool, limits, reservation).map_err(Unfit::NoRoom)
        } else if is_needed {
            let capacity = &recorded.record.options[0].capacity;
            allowance.take(pool, limits, capacity, recorded.claim.debits(), reservation).map_err(Unfit::NoRoom)
        } else {
            Err(Unfit::NotNeeded)
        }
    }

    fn send(&mut self, recorded: RecordedClaim, offering: Offering, world: &World, out: &mut Outbox<Call>) {
        let (claim, class): (Arc<str>, _) =
            (recorded.claim.meta.name.as_str().into(), &recorded.claim.spec.node_class_ref.name);
        let attempt = self.attempts.entry(claim.clone()).or_default();
        attempt.first_turn.get_or_insert(world.now);
        let (Some(object), Some(Ok(resolved))) =
            (world.index.classes.get(class.as_str()), world.live.resolved.get(class))
        else {
            return;
        };
        match recorded.fleet_request(&object.unresolved, resolved, world) {
            Ok(request) => {
                let (request, is_repeat) = (Arc::new(request), attempt.may_have_instance);
                let effect = Effect::Launch { claim: claim.clone(), request: request.clone() };
                if out.send_tagged(effect, Call { claim, offering: offering.clone(), request, is_repeat }).is_ok() {
                    attempt.may_have_instance = true;
                    self.order.note_sent(&offering, world.now);
                }
            }
            Err(error) => {
                out.signal(Signal::PausePool { pool: recorded.pool().into(), why: error.to_string() });
                attempt.end = Some(End::GivenUp(Reason::LaunchAbandoned, error.to_string()));
            }
        }
    }
}

/// A leaving node counts against no limit, but will again if its removal is called off, as these pools' may be about to.
fn pools_with_unsure_room<'a>(world: &'a World, out: &Outbox<Call>) -> BTreeSet<&'a str> {
    let (index, mut pools) = (&world.index, BTreeSet::new());
    for (name, claim) in index.claims.iter().filter(|(_, each)| each.removal.is_some() && each.meta.deleted.is_none()) {
        let is_unsure = out.is_being_written(Kind::NodeClaim, name)
            || (world.claims.are_settled() && lost_replacement(index, claim).is_some());
        let is_limited = |pool: &&str| {
            !world.settings.limits.0.is_empty() || index.pools.get(*pool).is_some_and(|pool| !pool.limits.0.is_empty())
        };
        pools.extend(claim.meta.label(names::NODE_POOL).filter(|pool| is_unsure && is_limited(pool)));
    }
    pools
}
