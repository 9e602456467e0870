//! What each of the controller's effects does to the world, and what it is answered.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::api::{ApiError, Request};
use plimsoll_cluster::objects::LaunchRecord;
use plimsoll_cluster::write::Write;
use plimsoll_cluster::{Decoded, Kind, Resolved};
use plimsoll_controller::{Effect, Outcome, Read, Reply, modules};
use plimsoll_model::cloud::{CloudError, Instance};
use plimsoll_model::{PullError, Reservations};
use serde_json::{Value, json};

use crate::faults::Sabotage;
use crate::{World, eviction, meter};

/// How far a stale listing of instances is behind.
const READ_LAG: Duration = Duration::from_secs(30);

impl World {
    pub(crate) fn carry_out(&mut self, effect: Effect) -> Outcome {
        let reply = match effect {
            Effect::Write(Write::Publish(event)) => {
                let subject = format!("{} {}", event.about.kind.name(), event.about.key);
                self.record(event.reason, subject, event.message);
                Reply::Nothing
            }
            Effect::Write(write) => {
                return self.write(write.into_request()).map(|object| Reply::Objects(Vec::from_iter(object))).into();
            }
            Effect::FollowConfigMaps(keys) => {
                self.store.follow(&keys);
                Reply::Nothing
            }
            Effect::Launch { request, .. } => return self.launch((*request).clone()).map(Reply::Fleet).into(),
            Effect::Terminate(instances) => return self.terminate(&instances).map(Reply::Terminated).into(),
            Effect::Acknowledge(message) => {
                self.queue.retain(|queued| *queued != message);
                Reply::Nothing
            }
            // This AWS has no IAM. It takes each launch template with its fleet, and keeps none.
            Effect::ResolveClass { class, ensure_profile, in_use, .. } => {
                let resolved = self.classes.resolve(&class, &in_use, &self.ec2);
                Reply::Class(Resolved { instance_profile: class.role.filter(|_| ensure_profile), ..resolved })
            }
            Effect::ValidateClass { .. } => Reply::Validated(None),
            Effect::DeleteProfiles { .. } => Reply::Nothing,
            Effect::CollectTemplates { .. } => Reply::Collected(0),
            Effect::Read(read) => self.read(read),
            Effect::Run(job) => meter::as_controller(|| job.run()),
        };
        Outcome::Done(reply)
    }

    fn read(&mut self, read: Read) -> Reply {
        let store = &self.store;
        match read {
            Read::Catalog => Reply::Catalog((*self.ec2.catalog).clone()),
            Read::Subnets { in_detail } => Reply::Subnets(self.ec2.network(&in_detail)),
            Read::Remaining(ids) => Reply::Remaining(ids.into_iter().filter(|id| self.ec2.is_remaining(id)).collect()),
            Read::Health => Reply::Health(self.ec2.problems.clone().into_iter().collect()),
            Read::ZonalShifts => Reply::ZonalShifts(self.ec2.zonal_shifts()),
            Read::Instances => Reply::Instances(self.instances()),
            Read::Reservations => {
                let instances = self.instances().into_iter().map(|each| (each.id, each.reservation)).collect();
                Reply::Reservations(Reservations {
                    instances: Some(instances),
                    all: self.ec2.active_reservations().collect(),
                })
            }
            Read::Interruptions => Reply::Interruptions(self.queue.clone()),
            Read::PodsOn(node) => {
                let pods = store.index.pods_on(&node).filter_map(|(key, _)| store.decode(Kind::Pod, key));
                Reply::Objects(
                    pods.filter(|pod| !self.faults.sabotage.is_some_and(|sabotage| sabotage.hides(pod))).collect(),
                )
            }
            Read::Claims(Some(name)) => Reply::Objects(Vec::from_iter(store.decode(Kind::NodeClaim, &name))),
            Read::Claims(None) => Reply::Objects(store.all(Kind::NodeClaim).collect()),
            Read::Artifact { reference, known } => Reply::Pulled(match self.artifacts.get(&reference) {
                Some(artifact) => {
                    Ok(Some(artifact.clone()).filter(|artifact| Some(&artifact.digest) != known.as_ref()))
                }
                None => Err(PullError::Unavailable("a simulation has only the modules that its input names".into())),
            }),
            Read::File(path) => Reply::File(modules::read_file(&path).map_err(|error| error.to_string())),
        }
    }

    fn instances(&mut self) -> Vec<Instance> {
        let lag = if self.faults.strike(self.now, |chances| chances.stale_read) { READ_LAG } else { Duration::ZERO };
        let seen =
            self.ec2.running().filter(|machine| self.now >= machine.launched_at + lag && machine.is_of(&self.cluster));
        seen.map(|machine| self.ec2.describe(machine)).collect()
    }

    fn terminate(&mut self, instances: &[String]) -> Result<Vec<Result<bool, CloudError>>, CloudError> {
        self.limits.terminations.admit(instances.len(), self.now)?;
        let mut answers = Vec::new();
        for instance in instances {
            self.promises.on_terminate(&self.store, &self.ec2, instance);
            answers.push(Ok(self.ec2.terminate(instance)));
        }
        Ok(answers)
    }

    fn write(&mut self, mut request: Request) -> Result<Option<Decoded>, ApiError> {
        let Self { store, ec2, promises, faults, .. } = self;
        store.check_preconditions(&request)?;
        match &mut request {
            Request::Create(_, object) if faults.sabotage == Some(Sabotage::Ledger) => {
                object.pointer_mut("/metadata/annotations/plimsoll.sh~1launch").map(forget_debits);
            }
            Request::Create(..) | Request::Publish(_) => {}
            Request::Patch(kind, key, _) => promises.on_write(store, *kind, key),
            Request::Delete { target, .. } => {
                promises.on_write(store, target.kind, &target.key);
                promises.on_delete(store, ec2, target.kind, &target.key);
            }
            Request::Evict(target) => {
                self.limits.evictions += 1;
                let pod = store.index.pods.get(&target.key).ok_or(ApiError::NotFound)?;
                eviction::check(store, pod)?;
                promises.on_write(store, Kind::Pod, &target.key);
                promises.on_evict(store, pod);
            }
        }
        store.send(request)
    }
}

fn forget_debits(annotation: &mut Value) -> Option<()> {
    let mut record: LaunchRecord = serde_json::from_str(annotation.as_str()?).ok()?;
    record.debits.clear();
    for option in &mut record.options {
        Arc::make_mut(option).debits.clear();
    }
    *annotation = json!(record).to_string().into();
    Some(())
}
