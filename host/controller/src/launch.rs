//! Turns NodeClaims into instances, and learns from what EC2 refuses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::Patch;
use plimsoll_cluster::objects::{LaunchRecord, NodeClaim, Object};
use plimsoll_cluster::{Kind, Resolved};
use plimsoll_model::cloud::{
    CloudError, FleetChoice, FleetError, FleetOutcome, FleetRequest, Instance, LaunchTemplate,
};
use plimsoll_model::{CapacityType, Effect, LaunchOption, Shortage, Snapshot, Taint, Time, names, some_of};
use plimsoll_userdata::Bootstrap;
use serde_json::json;

use crate::facts::COOL_OFF;
use crate::writes::{concurrently, without_finalizer};
use crate::{CONCURRENCY, Controller};

/// A claim that has no instance after this long is given up.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(300);
const UNSUPPORTED_FOR: Duration = Duration::from_secs(3600);
/// Launches in one step, so that a large batch doesn't keep its first nodes waiting to be registered.
const PER_STEP: usize = 8 * CONCURRENCY;

#[derive(Default)]
pub struct Launches {
    /// By pool: why EC2 rejected its last launch, how many it has rejected in a row, and when to try again.
    rejected: BTreeMap<String, (String, u32, Time)>,
    /// Claims for which a call may have launched an instance that we never heard of.
    in_doubt: BTreeSet<Arc<str>>,
}

impl Launches {
    pub fn rejection(&self, pool: &str) -> Option<&str> {
        self.rejected.get(pool).map(|(why, ..)| why.as_str())
    }

    pub fn withhold_rejected_pools(&self, snapshot: &mut Snapshot, now: Time) {
        for (name, (why, _, until)) in self.rejected.iter().filter(|(_, (.., until))| now < *until) {
            snapshot.pools.retain(|pool| pool.name != *name);
            snapshot
                .broken_pools
                .insert(name.clone(), format!("its last launch failed, and the next waits until {until}: {why}"));
        }
    }
}

impl Controller {
    /// Returns whether a launch was refused, so that its pods need another plan.
    pub(crate) async fn launch_claims(&mut self) -> bool {
        let waiting = |(name, claim): &(&Arc<str>, &Object<NodeClaim>)| {
            claim.meta.deleted.is_none() && claim.status.provider_id.is_empty() && self.retries.allows(name, self.now)
        };
        let names: Vec<Arc<str>> =
            self.index.claims.iter().filter(waiting).map(|(name, _)| name.clone()).take(PER_STEP).collect();
        // One launch of each offering goes ahead, so that the others needn't each find out that it is gone.
        let mut offerings = BTreeSet::new();
        let is_first = |name: &Arc<str>| {
            offerings.insert(
                self.index.claims[name].option().map(|option| (option.instance_type.clone(), option.subnet.clone())),
            )
        };
        let (scouts, rest): (Vec<_>, Vec<_>) = names.into_iter().partition(is_first);
        let mut refused = false;
        for wave in scouts.chunks(CONCURRENCY).chain(rest.chunks(CONCURRENCY)) {
            let mut requests = Vec::new();
            for name in wave {
                match self.prepare(name) {
                    Ok(request) => requests.extend(request.map(|request| (name, request))),
                    Err(why) => refused |= self.abandon(name, "LaunchAbandoned", why).await,
                }
            }
            let outcomes = concurrently(requests.iter().map(|(_, request)| self.cloud.launch(request))).await;
            for ((name, request), outcome) in requests.iter().zip(outcomes) {
                refused |= self.conclude(name, request, outcome).await;
            }
        }
        refused
    }

    /// `None` if the claim should wait, and an error if it should be given up.
    fn prepare(&mut self, name: &Arc<str>) -> Result<Option<FleetRequest>, String> {
        let claim = &self.index.claims[name];
        let created = claim.meta.created.unwrap_or(self.now);
        if self.started.is_some_and(|started| created <= started) {
            self.launches.in_doubt.insert(name.clone());
        }
        if self.now >= created + LAUNCH_TIMEOUT
            && !(claim.record.is_some() && self.now.since(self.started.unwrap_or(self.now)) < LAUNCH_TIMEOUT)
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
        let rejected = self.launches.rejected.get(pool).is_some_and(|(.., until)| self.now < *until);
        if (rejected || record.options.iter().all(closed)) && !self.launches.in_doubt.contains(name) {
            return Err("EC2 has just refused a launch like it".into());
        }
        let class_name = claim.spec.node_class_ref.name.as_str();
        let class = self.index.classes.get(class_name).filter(|class| class.unresolved.fingerprint == record.class);
        let class = class.ok_or("its node class has changed since it was planned")?;
        let Some(Ok(resolved)) = self.live.resolved.get(class_name) else { return Ok(None) };
        let request = self.fleet_request(claim, record, capacity_type, &class.unresolved, resolved);
        let pool = pool.to_owned();
        request.map(Some).inspect_err(|why| self.reject(&pool, why))
    }

    fn fleet_request(
        &self,
        claim: &Object<NodeClaim>,
        record: &LaunchRecord,
        capacity_type: CapacityType,
        class: &plimsoll_model::NodeClass,
        resolved: &Resolved,
    ) -> Result<FleetRequest, String> {
        let cluster = &self.settings.cluster;
        let unregistered = Taint::new(names::UNREGISTERED, "", Effect::NoExecute);
        let taints = [&claim.spec.taints[..], &claim.spec.startup_taints, &[unregistered]].concat();
        // Registration adds the labels of the type that EC2 picks, and must not make a repeated request differ.
        let mut labels = claim.meta.labels.clone();
        labels.retain(|key, _| !names::describes_type(key) && key != names::ZONE && key != names::ZONE_ID);
        let (mut templates, mut choices) = (Vec::new(), Vec::new());
        for option in &record.options {
            let kind = self.region.catalog.get(&option.instance_type);
            let Some(image) = kind.and_then(|kind| resolved.images.iter().find(|image| image.suits(&kind.hardware)))
            else {
                continue;
            };
            let user_data = plimsoll_userdata::render(&Bootstrap {
                cluster,
                class,
                labels: &labels,
                taints: &taints,
                kubelet: &option.kubelet,
            });
            let mut disks = class.disks.clone();
            if let Some(size) = option.volume_gib {
                let disk = class.data_disk.and_then(|index| disks.get_mut(index));
                disk.ok_or("its policy resizes the data volume, which the node class's blockDeviceMappings lack")?
                    .size_gib = Some(size);
            }
            let template = LaunchTemplate {
                image: image.id.clone(),
                user_data: user_data.map_err(|error| format!("its user data can't be written: {error}"))?,
                instance_profile: resolved.instance_profile.clone(),
                security_groups: resolved.security_groups.clone(),
                disks,
                metadata_options: class.metadata_options.clone(),
                detailed_monitoring: class.detailed_monitoring,
                public_address: class.public_address,
            };
            let index = templates.iter().position(|known| *known == template).unwrap_or_else(|| {
                templates.push(template);
                templates.len() - 1
            });
            let (instance_type, zone, subnet) =
                (option.instance_type.clone(), option.zone.clone(), option.subnet.clone());
            choices.push(FleetChoice { template: index, instance_type, zone, subnet });
        }
        if choices.is_empty() {
            return Err("its node class has no image for any of its instance types".into());
        }
        let mut tags = class.tags.clone();
        tags.entry("Name".into()).or_insert_with(|| claim.meta.name.clone());
        tags.extend([
            (format!("kubernetes.io/cluster/{}", cluster.name), "owned".into()),
            (names::CLUSTER_NAME_TAG.into(), cluster.name.clone()),
            (names::NODE_POOL.into(), claim.meta.label(names::NODE_POOL).unwrap_or_default().into()),
            (names::NODE_CLASS.into(), class.name.clone()),
            (names::NODE_CLAIM.into(), claim.meta.name.clone()),
        ]);
        Ok(FleetRequest {
            client_token: record.client_token.clone(),
            cluster: cluster.name.clone(),
            capacity_type,
            choices,
            templates,
            tags,
        })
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
                    self.reject(&pool, &why);
                }
                self.abandon(name, "LaunchFailed", why).await
            }
            Ok(FleetOutcome { instance, errors }) => {
                let understood = errors.iter().filter(|error| self.learn_from(error, request)).count();
                if let Some(instance) = instance {
                    self.launches.rejected.remove(&pool);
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
                    self.reject(&pool, &why);
                }
                // The answer for this token is final, so there is no instance.
                self.launches.in_doubt.remove(name);
                self.abandon(name, if understood > 0 { "InsufficientCapacityError" } else { "LaunchFailed" }, why).await
            }
        }
    }

    /// Returns whether another plan can avoid the error.
    fn learn_from(&mut self, error: &FleetError, request: &FleetRequest) -> bool {
        let concerns = |choice: &&FleetChoice| {
            error.subnet.as_ref().is_none_or(|subnet| *subnet == choice.subnet)
                && error.instance_type.as_ref().is_none_or(|kind| *kind == choice.instance_type)
        };
        for choice in request.choices.iter().filter(concerns) {
            let exact = Shortage {
                instance_type: Some(choice.instance_type.clone()),
                zone: Some(choice.zone.clone()),
                capacity_type: Some(request.capacity_type),
            };
            match error.code.as_str() {
                "InsufficientFreeAddressesInSubnet" => {
                    self.close_subnet(&choice.subnet);
                    self.facts.read_network_by(self.now);
                }
                "InsufficientInstanceCapacity"
                | "UnfulfillableCapacity"
                | "SpotMaxPriceTooLow"
                | "ReservationCapacityExceeded" => self.note_shortage(exact, COOL_OFF),
                "Unsupported" => self.note_shortage(Shortage { capacity_type: None, ..exact }, UNSUPPORTED_FOR),
                // A quota is the region's, so another zone won't help, but a smaller type may.
                "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" | "InstanceLimitExceeded" => {
                    self.note_shortage(Shortage { zone: None, ..exact }, COOL_OFF)
                }
                "AuthFailure.ServiceLinkedRoleCreationNotPermitted" | "MaxFleetCountExceeded" => {
                    self.note_shortage(Shortage { instance_type: None, zone: None, ..exact }, COOL_OFF);
                }
                _ => return false,
            }
        }
        request.choices.iter().any(|choice| concerns(&choice))
    }

    fn reject(&mut self, pool: &str, why: &str) {
        let (cause, times, until) = self.launches.rejected.entry(pool.into()).or_default();
        if self.now >= *until {
            (*cause, *until) = (
                why.into(),
                self.now + (Duration::from_secs(15) * (1 << (*times).min(5))).min(Duration::from_secs(300)),
            );
            *times += 1;
        }
    }

    /// Deletes a claim that has no instance. Returns whether its pods are now free for another plan.
    async fn abandon(&mut self, name: &Arc<str>, reason: &str, why: String) -> bool {
        self.loops.forget_launch(name);
        let Some(claim) = self.index.claims.get(name) else { return false };
        // Termination looks for an instance by its tags. Where there can be none, the claim just goes.
        if self.launches.in_doubt.remove(name) {
            self.delete_claim(name, reason, why).await;
            return false;
        }
        let patch = without_finalizer(&claim.meta);
        self.warn(Kind::NodeClaim, name, reason, why);
        let gone =
            self.patch(Kind::NodeClaim, name, "give it up", patch).await && self.delete(Kind::NodeClaim, name).await;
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
            self.reject(&pool, &why);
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
        let status = json!({"status": {
            "providerID": format!("aws:///{}/{}", option.zone, instance.id),
            "imageID": choice.map(|choice| &request.templates[choice.template].image),
            "capacity": option.capacity,
            "allocatable": option.allocatable,
            "conditions": conditions,
        }});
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
            && self.patch(Kind::NodeClaim, name, "record its instance", Patch::Status(status)).await
        {
            self.launches.in_doubt.remove(name);
            self.inform(Kind::NodeClaim, name, "Launched", message);
        }
    }
}
