//! Turns NodeClaims into instances, and gives up those that can't have one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{NodeClaim, Object};
use plimsoll_cluster::write::{Edit, StatusEdit};
use plimsoll_model::cloud::{FleetOutcome, FleetRequest, Instance};
use plimsoll_model::{LaunchOption, Region, ResourceList, Resources, Shortage, Time, names, some_of};
use plimsoll_planner::allowance::{Allowance, Limits};

use super::Deletion;
use super::fleet_errors::lessons;
use super::launch_order::{LaunchOrder, Offering, first_offering};
use super::request::RecordedClaim;
use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::condition;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Rejection, Reply, Settings};

/// A claim that has no instance this long after its turn first came is given up.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Launcher {
    order: LaunchOrder,
    /// By claim, until it has an instance on record or has gone.
    attempts: BTreeMap<Arc<str>, Attempt>,
    has_inherited: bool,
}

#[derive(Default)]
struct Attempt {
    first_turn: Option<Time>,
    /// A call may have launched an instance that we haven't heard of. It counts against limits and subnets.
    may_have_instance: bool,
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
        Self { order: LaunchOrder::new(settings), attempts: BTreeMap::new(), has_inherited: false }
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
                Some(End::GivenUp(reason, why)) => abandon(&claims[name], attempt, (*reason, why), world, out),
                None => {}
            }
        }
    }

    fn on_outcome(&mut self, call: Call, outcome: Outcome, world: &World, out: &mut Outbox<Call>) {
        let Call { claim, offering, request, is_repeat } = call;
        let launched = matches!(outcome, Outcome::Done(Reply::Fleet(FleetOutcome { instance: Some(_), .. })));
        self.order.note_ended(&offering, launched, world.now);
        let [pool, ..] = offering;
        let attempt = self.attempts.entry(claim).or_default();
        match outcome {
            Outcome::Done(Reply::Fleet(FleetOutcome { instance, errors })) => {
                let lessons: Vec<Signal> =
                    errors.iter().flat_map(|error| lessons(error, &request, world.now)).collect();
                let is_understood = !lessons.is_empty();
                for lesson in lessons {
                    out.signal(lesson);
                }
                if let Some(instance) = instance {
                    let choice = request.choices.iter().find(|choice| choice.instance_type == instance.instance_type);
                    let image = choice.map(|choice| request.templates[choice.template].image.clone());
                    attempt.end = Some(End::Launched { instance, image });
                    return out.signal(Signal::ResumePool(pool));
                }
                let causes: BTreeSet<String> =
                    errors.iter().map(|error| format!("{}: {}", error.code, error.message)).collect();
                let why = if causes.is_empty() {
                    "EC2 launched nothing and gave no reason".into()
                } else {
                    some_of(causes, 2, "; ")
                };
                if !is_understood {
                    out.signal(Signal::PausePool { pool, why: why.clone() });
                }
                // The answer for this token is final, so there is no instance.
                attempt.may_have_instance = false;
                let reason = if is_understood { Reason::InsufficientCapacityError } else { Reason::LaunchFailed };
                attempt.end = Some(End::GivenUp(reason, why));
            }
            Outcome::Refused(Rejection::Denied(cause)) => {
                if cause.code.as_deref() != Some("IdempotentParameterMismatch") {
                    out.signal(Signal::PausePool { pool, why: cause.message.clone() });
                }
                attempt.may_have_instance = is_repeat;
                attempt.end = Some(End::GivenUp(Reason::LaunchFailed, cause.message));
            }
            _ => {}
        }
    }
}

impl Launcher {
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
        // One that something else made is never launched.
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
        let is_closed = |option: &LaunchOption| {
            let is_short =
                |shortage: &Shortage| shortage.covers(&option.instance_type, &option.zone, recorded.capacity_type());
            region.closed_subnets.contains(&option.subnet) || region.shortages.iter().any(is_short)
        };
        let is_paused = world.inventory.paused_pools.is_paused(&recorded.pool().into(), world.now);
        if (is_paused || recorded.record.options.iter().all(is_closed)) && !self.may_have_instance(name) {
            return Err(Unfit::Unavailable);
        }
        Ok(Some(recorded))
    }

    /// A claim may have waited for minutes, so it is checked again against limits and subnets.
    fn launch(&mut self, mut waiting: Vec<RecordedClaim>, world: &World, out: &mut Outbox<Call>) {
        waiting.retain(|recorded| self.order.allows(&first_offering(*recorded), world.now));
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
        let mut allowance = Allowance::new(&region, &nodes);
        let removals = world.index.claims.values().flat_map(|claim| &claim.removal);
        let replacements: BTreeSet<&str> = removals.flat_map(|removal| &removal.awaits).map(|name| &**name).collect();
        for recorded in waiting {
            let (name, offering) = (recorded.claim.meta.name.as_str(), first_offering(recorded));
            if !self.order.allows(&offering, world.now) || !out.has_room(Action::Launch) {
                continue;
            }
            let is_needed = replacements.contains(name)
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
        if self.may_have_instance(&recorded.claim.meta.name) {
            // It is counted already, and its instance may be what took the addresses.
            allowance.within_limits(pool, limits, &Resources::default()).map_err(Unfit::NoRoom)
        } else if is_needed {
            let capacity = &recorded.record.options[0].capacity;
            allowance.take(pool, limits, capacity, recorded.claim.debits()).map_err(Unfit::NoRoom)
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

/// Termination looks for an instance by its tags. Where there can be none, the claim just goes.
fn abandon(
    claim: &Object<NodeClaim>,
    attempt: &Attempt,
    (reason, why): (Reason, &String),
    world: &World,
    out: &mut Outbox<Call>,
) {
    let meta = &claim.meta;
    if attempt.may_have_instance {
        Deletion::usual(reason, why).advance(claim, world, out);
    } else if meta.has_finalizer(names::TERMINATION_FINALIZER) {
        let event = Signal::warn(Kind::NodeClaim, meta, reason, why.clone());
        out.send_then(
            Effect::update(Kind::NodeClaim, meta, [Edit::RemoveFinalizer(names::TERMINATION_FINALIZER)]),
            [event],
        );
    } else if meta.deleted.is_none() {
        out.send_then(Effect::delete(Kind::NodeClaim, meta), [Signal::ReplanNow]);
    }
}

/// Labels first, which say which option was chosen. The record itself stays, so that the request can be repeated.
fn record_instance(
    claim: &Object<NodeClaim>,
    instance: &Instance,
    image: &Option<String>,
    world: &World,
    out: &mut Outbox<Call>,
) {
    let Some(recorded) = RecordedClaim::of(claim) else { return };
    let is_chosen =
        |option: &&LaunchOption| option.instance_type == instance.instance_type && option.subnet == instance.subnet;
    let Some(option) = recorded.record.options.iter().find(is_chosen) else {
        let why = format!("EC2 launched {} in {}, which it was not offered", instance.instance_type, instance.subnet);
        if !Deletion::usual(Reason::LaunchFailed, &why).advance(claim, world, out) {
            out.signal(Signal::PausePool { pool: recorded.pool().into(), why });
        }
        return;
    };
    let mut labels =
        world.region.catalog.get(&option.instance_type).map(|each| each.labels.clone()).unwrap_or_default();
    let subnet = world.region.network.subnets.iter().find(|subnet| subnet.id == option.subnet);
    labels.insert(names::ZONE.into(), option.zone.clone());
    labels.extend(subnet.and_then(|subnet| subnet.zone_id.clone()).map(|id| (names::ZONE_ID.into(), id)));
    if labels.iter().any(|(key, value)| claim.meta.label(key) != Some(value)) {
        return out.send(Effect::update(Kind::NodeClaim, &claim.meta, [Edit::AddLabels(labels)]));
    }
    let edits = [
        StatusEdit::Instance { zone: option.zone.clone(), id: instance.id.clone(), image: image.clone() },
        StatusEdit::Resources { capacity: option.capacity.clone(), allocatable: option.allocatable.clone() },
        StatusEdit::reached("Launched"),
        condition("Ready", Err((Reason::AwaitingRegistration, "the node has yet to join".into()))),
    ];
    let LaunchOption { instance_type, zone, subnet, price, .. } = option;
    let (capacity_type, pods, id) = (recorded.capacity_type().label(), recorded.record.pods.len(), &instance.id);
    let plural = if pods == 1 { "" } else { "s" };
    let message =
        format!("{capacity_type} {instance_type} in {zone} ({subnet}) at {price} for {pods} pod{plural}, as {id}");
    out.send_then(
        Effect::write_status(Kind::NodeClaim, &claim.meta, &claim.status.conditions, edits, world.now),
        [Signal::inform(Kind::NodeClaim, &claim.meta, Reason::Launched, message)],
    );
}
