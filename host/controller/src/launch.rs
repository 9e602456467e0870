//! Turns NodeClaims into instances, at a pace that EC2 allows.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::Patch;
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::cloud::{CloudError, FleetOutcome, FleetRequest, Instance};
use plimsoll_model::pace::Bucket;
use plimsoll_model::{CapacityType, LaunchOption, Region, ResourceList, Resources, Time, names, some_of};
use plimsoll_planner::allowance::{Allowance, Limits};
use serde_json::json;

use crate::writes::{concurrently, guarded_status, without_finalizer};
use crate::{CONCURRENCY, Controller};

/// A claim that has no instance this long after its turn first came is given up.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);
/// So that a large batch doesn't keep its first nodes waiting to be registered.
const PER_STEP: usize = 8 * CONCURRENCY;
const BURST_SECONDS: u32 = 10;
/// A long line goes this many seconds' worth at a time, since checking it takes a look at every node.
const GROUP_SECONDS: u32 = 3;

pub struct Launches {
    pace: Bucket,
    /// By claim: when its turn first came.
    tried: BTreeMap<Arc<str>, Time>,
    /// Claims for which a call may have launched an instance that we never heard of.
    in_doubt: BTreeSet<Arc<str>>,
}

#[derive(Default)]
struct Line {
    /// Claims to launch now, in order.
    due: Vec<Arc<str>>,
    /// Claims to give up, each with the reason.
    unfit: Vec<(Arc<str>, String)>,
}

impl Launches {
    pub fn new(per_second: u32) -> Self {
        Self {
            pace: Bucket::new(per_second * BURST_SECONDS, per_second),
            tried: BTreeMap::new(),
            in_doubt: BTreeSet::new(),
        }
    }

    /// The last process may have called EC2 for any of its claims.
    pub fn inherit(&mut self, index: &Index) {
        self.in_doubt.extend(index.claims.keys().cloned());
    }
}

/// One launch of each offering goes ahead, so that the others needn't each find out that it is gone.
pub fn scouts_first<'a, T>(launches: Vec<T>, offering: impl Fn(&T) -> Option<&'a LaunchOption>) -> (Vec<T>, Vec<T>) {
    let mut seen = BTreeSet::new();
    launches.into_iter().partition(|launch| {
        seen.len() < CONCURRENCY && seen.insert(offering(launch).map(|option| (&option.instance_type, &option.subnet)))
    })
}

impl Controller {
    /// Returns whether a launch was refused, so that its pods need another plan.
    pub(crate) async fn launch_claims(&mut self) -> bool {
        if !self.reread_unsure_claims().await {
            return false;
        }
        let mut refused = false;
        let Line { due, unfit } = self.next_in_line();
        for (name, why) in unfit {
            refused |= self.abandon(&name, "LaunchAbandoned", why).await;
        }
        let (scouts, rest) = scouts_first(due, |name| self.index.claims.get(name)?.option());
        for wave in scouts.chunks(CONCURRENCY).chain(rest.chunks(CONCURRENCY)) {
            let mut requests = Vec::new();
            for name in wave {
                match self.prepare(name) {
                    Ok(request) => requests.extend(request.map(|request| (name, request))),
                    Err(why) => refused |= self.abandon(name, "LaunchAbandoned", why).await,
                }
            }
            self.launches.pace.take(requests.len(), self.now);
            let outcomes = concurrently(requests.iter().map(|(_, request)| self.cloud.launch(request))).await;
            for ((name, request), outcome) in requests.iter().zip(outcomes) {
                refused |= self.conclude(name, request, outcome).await;
            }
        }
        refused
    }

    fn next_in_line(&mut self) -> Line {
        let (claims, Launches { pace, tried, in_doubt }) = (&self.index.claims, &mut self.launches);
        let waits = |name: &Arc<str>| claims.get(name).is_some_and(|claim| claim.awaits_launch());
        tried.retain(|name, _| waits(name));
        in_doubt.retain(waits);
        let mut waiting: Vec<_> = claims.iter().filter(|(_, claim)| claim.awaits_launch()).collect();
        waiting.retain(|(name, _)| self.retries.allows(name, self.now));
        let turns = pace.available(self.now).min(PER_STEP);
        let group = (self.settings.launches_per_second * GROUP_SECONDS) as usize;
        if waiting.is_empty() || turns < waiting.len().min(group).min(PER_STEP) {
            return Line::default();
        }
        // Pools take turns, so that one's burst doesn't hold up another's first node.
        waiting.sort_by_key(|(_, claim)| claim.meta.created);
        let mut ahead = BTreeMap::<Option<&str>, usize>::new();
        waiting.sort_by_cached_key(|&(_, claim)| {
            *ahead.entry(claim.meta.label(names::NODE_POOL)).and_modify(|count| *count += 1).or_default()
        });

        let in_doubt = &self.launches.in_doubt;
        let mut nodes = self.view().nodes();
        nodes.retain(|node| node.instance.is_some() || node.claim.as_ref().is_none_or(|name| in_doubt.contains(name)));
        // A closed subnet may be only one of a launch's options.
        let region = Region { closed_subnets: Vec::new(), ..self.region.clone() };
        let (mut allowance, unlimited) = (Allowance::new(&region, &nodes), ResourceList::default());
        let awaited: BTreeSet<&Arc<str>> =
            claims.values().flat_map(|claim| &claim.removal).flat_map(|removal| &removal.awaits).collect();
        let (mut due, mut unfit, mut sent) = (Vec::new(), Vec::new(), 0);
        for (name, claim) in waiting {
            if sent == turns {
                break;
            }
            let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default();
            let own = self.index.pools.get(pool).map_or(&unlimited, |pool| &pool.limits);
            let limits = Limits { pool: own, cluster: &self.settings.limits };
            let needed =
                awaited.contains(name) || self.live.seats.on(name).any(|pod| self.index.pods.contains_key(pod));
            let verdict = match claim.option() {
                None => Ok(()),
                Some(_) if claim.meta.finalizers.is_empty() => Err("it was being given up".into()),
                // It is counted already, and its instance may be what took the addresses.
                Some(_) if in_doubt.contains(name) => allowance.within_limits(pool, limits, &Resources::default()),
                Some(_) if !needed => Err("no pod needs it any more".into()),
                Some(first) => allowance.take(pool, limits, &first.capacity, claim.debits()),
            };
            match verdict {
                Ok(()) => {
                    let class = self.live.resolved.get(&claim.spec.node_class_ref.name);
                    sent += usize::from(claim.record.is_some() && class.is_some_and(Result::is_ok));
                    due.push(name.clone());
                }
                Err(why) => unfit.push((name.clone(), why)),
            }
        }
        Line { due, unfit }
    }

    /// `None` if the claim should wait, and an error if it should be given up.
    fn prepare(&mut self, name: &Arc<str>) -> Result<Option<FleetRequest>, String> {
        let Some(claim) = self.index.claims.get(name) else { return Ok(None) };
        let foreign_since = claim.meta.created.filter(|_| claim.record.is_none());
        if self.now
            >= *self.launches.tried.entry(name.clone()).or_insert(foreign_since.unwrap_or(self.now)) + LAUNCH_TIMEOUT
        {
            return Err("it had no instance after five minutes".into());
        }
        let Some(record) = &claim.record else { return Ok(None) };
        let pool = claim.meta.label(names::NODE_POOL).unwrap_or_default();
        let capacity_type =
            claim.meta.label(names::CAPACITY_TYPE).and_then(CapacityType::from_label).unwrap_or(CapacityType::OnDemand);
        let closed = |option: &LaunchOption| {
            self.region.closed_subnets.contains(&option.subnet)
                || self
                    .region
                    .shortages
                    .iter()
                    .any(|shortage| shortage.covers(&option.instance_type, &option.zone, capacity_type))
        };
        let rejected = self.rejections.in_force(self.now).any(|(rejected, _)| rejected == pool);
        if (rejected || record.options.iter().all(closed)) && !self.launches.in_doubt.contains(name) {
            return Err("EC2 has just refused a launch like it".into());
        }
        let class_name = claim.spec.node_class_ref.name.as_str();
        let class = self.index.classes.get(class_name).filter(|class| class.unresolved.fingerprint == record.class);
        let class = class.ok_or("its node class has changed since it was planned")?;
        let Some(Ok(resolved)) = self.live.resolved.get(class_name) else { return Ok(None) };
        let request = self.fleet_request(claim, record, capacity_type, &class.unresolved, resolved);
        request.map(Some).inspect_err(|why| self.rejections.note(pool, why, self.now))
    }

    /// Returns whether the claim was given up.
    async fn conclude(
        &mut self,
        name: &Arc<str>,
        request: &FleetRequest,
        outcome: Result<FleetOutcome, CloudError>,
    ) -> bool {
        let pool = request.tags.get(names::NODE_POOL).cloned().unwrap_or_default();
        match outcome {
            Err(CloudError::Retry(error)) => {
                self.launches.in_doubt.insert(name.clone());
                self.retries.note::<()>(name, "launch it", Err(error), self.now);
                false
            }
            Err(CloudError::Rejected(why)) => {
                if !why.contains("IdempotentParameterMismatch") {
                    self.rejections.note(&pool, &why, self.now);
                }
                self.abandon(name, "LaunchFailed", why).await
            }
            Ok(FleetOutcome { instance, errors }) => {
                let understood = errors.iter().filter(|error| self.learn_from(error, request)).count();
                if let Some(instance) = instance {
                    self.rejections.clear(&pool);
                    self.record_instance(name, request, &instance).await;
                    return false;
                }
                let causes: BTreeSet<String> =
                    errors.iter().map(|error| format!("{}: {}", error.code, error.message)).collect();
                let why = if causes.is_empty() {
                    "EC2 launched nothing and gave no reason".into()
                } else {
                    some_of(causes, 2, "; ")
                };
                if understood == 0 {
                    self.rejections.note(&pool, &why, self.now);
                }
                // The answer for this token is final, so there is no instance.
                self.launches.in_doubt.remove(name);
                self.abandon(name, if understood > 0 { "InsufficientCapacityError" } else { "LaunchFailed" }, why).await
            }
        }
    }

    /// Deletes a claim that has no instance. Returns whether its pods are now free for another plan.
    async fn abandon(&mut self, name: &Arc<str>, reason: &str, why: String) -> bool {
        let Some(claim) = self.index.claims.get(name) else { return false };
        self.loops.forget_launch(name, claim.record.as_ref().map_or(&[], |record| &record.pods));
        // Termination looks for an instance by its tags. Where there can be none, the claim just goes.
        if self.launches.in_doubt.contains(name) {
            self.delete_claim(name, reason, why).await;
            return false;
        }
        let patch = without_finalizer(&claim.meta);
        self.warn(Kind::NodeClaim, name, reason, why);
        let gone = self.patch(Kind::NodeClaim, name, "give it up", patch).await
            && self.delete(Kind::NodeClaim, name, None).await;
        if gone {
            self.index.forget(Kind::NodeClaim, name);
        }
        gone
    }

    async fn record_instance(&mut self, name: &Arc<str>, request: &FleetRequest, instance: &Instance) {
        self.launches.in_doubt.insert(name.clone());
        let Some((claim, record)) = self.index.claims.get(name).and_then(|claim| Some((claim, claim.record.clone()?)))
        else {
            return;
        };
        let Some(option) = record
            .options
            .iter()
            .find(|option| option.instance_type == instance.instance_type && option.subnet == instance.subnet)
        else {
            let why =
                format!("EC2 launched {} in {}, which it was not offered", instance.instance_type, instance.subnet);
            let pool = request.tags.get(names::NODE_POOL).cloned().unwrap_or_default();
            self.rejections.note(&pool, &why, self.now);
            return self.delete_claim(name, "LaunchFailed", why).await;
        };
        let choice = request.choices.iter().find(|choice| choice.instance_type == option.instance_type);
        let mut conditions = claim.status.conditions.clone();
        conditions.set("Launched", Ok(()), claim.meta.generation, self.now);
        conditions.set(
            "Ready",
            Err(("AwaitingRegistration", "the node has yet to join")),
            claim.meta.generation,
            self.now,
        );
        let status = json!({
            "providerID": format!("aws:///{}/{}", option.zone, instance.id),
            "imageID": choice.map(|choice| &request.templates[choice.template].image),
            "capacity": option.capacity,
            "allocatable": option.allocatable,
            "conditions": conditions,
        });
        // These labels say which option was chosen. The record itself stays, so that the request can be repeated.
        let mut labels =
            self.region.catalog.get(&option.instance_type).map(|kind| kind.labels.clone()).unwrap_or_default();
        let subnet = self.region.network.subnets.iter().find(|subnet| subnet.id == option.subnet);
        labels.insert(names::ZONE.into(), option.zone.clone());
        labels.extend(subnet.and_then(|subnet| subnet.zone_id.clone()).map(|id| (names::ZONE_ID.into(), id)));
        let message = format!(
            "{} {} in {} ({}) at {} for {} pod{}, as {}",
            request.capacity_type.label(),
            option.instance_type,
            option.zone,
            option.subnet,
            option.price,
            record.pods.len(),
            if record.pods.len() == 1 { "" } else { "s" },
            instance.id,
        );
        let chosen = Patch::Merge(json!({"metadata": {"labels": labels}}));
        if self.patch(Kind::NodeClaim, name, "label it", chosen).await
            && let Some(status) = self.index.meta(Kind::NodeClaim, name).map(|meta| guarded_status(meta, status))
            && self.patch(Kind::NodeClaim, name, "record its instance", status).await
        {
            self.launches.in_doubt.remove(name);
            self.inform(Kind::NodeClaim, name, "Launched", message);
        }
    }
}
