//! The two traits through which the controller reaches the world, with the faults on the way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use plimsoll_cluster::api::{ApiError, Cluster, Patch};
use plimsoll_cluster::objects::LaunchRecord;
use plimsoll_cluster::{Decoded, Kind};
use plimsoll_controller::{Controller, Settings};
use plimsoll_model::cloud::{Cloud, CloudError, FleetOutcome, FleetRequest, Instance, Interruption};
use plimsoll_model::{Catalog, Image, Network, NodeClass, Shortage, names};
use plimsoll_sandbox::{PolicySet, Runtime};
use serde_json::{Value, json};

use crate::ec2::Ec2;
use crate::faults::Sabotage;
use crate::{World, eviction};

/// How far a stale listing of instances is behind.
const READ_LAG: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(crate) fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn new_controller(&self, sandbox: (Runtime, PolicySet), settings: Settings) -> Controller {
        let world = &mut *self.lock();
        world.store.relist();
        world.faults.crashed = false;
        Controller::new(Arc::new(self.clone()), Arc::new(self.clone()), sandbox, settings)
    }

    fn api<T>(&self, call: impl FnOnce(&mut World) -> Result<T, ApiError>) -> Result<T, ApiError> {
        let world = &mut *self.lock();
        if world.faults.strike(world.now, |chances| chances.api_error) {
            let errors = [
                ApiError::Conflict,
                ApiError::NotNow("too many requests".into()),
                ApiError::Failed("connection refused".into()),
            ];
            return Err(errors[world.faults.random.usize(..errors.len())].clone());
        }
        write(world, call).unwrap_or_else(|| Err(ApiError::Failed("the connection was lost".into())))
    }

    fn aws_read<T>(&self, call: impl FnOnce(&mut World) -> T) -> Result<T, CloudError> {
        let world = &mut *self.lock();
        let failed = world.faults.strike(world.now, |chances| chances.cloud_error);
        if failed { Err(CloudError::Retry("RequestLimitExceeded".into())) } else { Ok(call(world)) }
    }

    fn aws_write<T>(&self, call: impl FnOnce(&mut World) -> Result<T, CloudError>) -> Result<T, CloudError> {
        self.aws_read(|world| write(world, call))?
            .unwrap_or_else(|| Err(CloudError::Retry("the connection was lost".into())))
    }
}

/// `None` if the caller never hears what came of it.
fn write<T>(world: &mut World, call: impl FnOnce(&mut World) -> T) -> Option<T> {
    let dies = !world.faults.crashed && world.faults.strike(world.now, |chances| chances.crash);
    let reply = (!world.faults.crashed && (!dies || world.faults.random.bool())).then(|| call(world));
    world.faults.crashed |= dies;
    reply.filter(|_| !dies && !world.faults.strike(world.now, |chances| chances.lost_reply))
}

#[async_trait]
impl Cluster for Shared {
    async fn create(&self, kind: Kind, mut object: Value) -> Result<String, ApiError> {
        self.api(|world| {
            if world.faults.sabotage == Some(Sabotage::Ledger) {
                object.pointer_mut("/metadata/annotations/plimsoll.sh~1launch").map(forget_debits);
            }
            world.store.create(kind, object)
        })
    }

    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError> {
        self.api(|world| world.store.patch(kind, key, patch))
    }

    async fn delete(&self, kind: Kind, key: &str) -> Result<(), ApiError> {
        self.api(|world| {
            world.promises.on_delete(&world.store, kind, key);
            world.store.delete(kind, key)
        })
    }

    async fn evict(&self, pod: &str, uid: &str) -> Result<(), ApiError> {
        self.api(|World { store, promises, .. }| {
            let found = store.index.pods.get(pod).ok_or(ApiError::NotFound)?;
            (found.meta.uid == uid).then_some(()).ok_or(ApiError::Conflict)?;
            eviction::check(store, found)?;
            promises.on_evict(store, found);
            store.delete(Kind::Pod, pod)
        })
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError> {
        self.api(|World { store, .. }| {
            let read = |key| Ok(Decoded::from_json(Kind::Pod, &store.get(Kind::Pod, key)?.to_string()));
            store.index.pods_on(node).map(|(key, _)| read(key)).collect()
        })
    }

    async fn publish(&self, event: Value) -> Result<(), ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let object = &event["involvedObject"];
        let name = [text(&object["namespace"]), text(&object["name"])].join("/");
        let (subject, world) =
            (format!("{} {}", text(&object["kind"]), name.trim_start_matches('/')), &mut *self.lock());
        if !world.faults.crashed {
            world.record(text(&event["reason"]), subject, text(&event["message"]));
        }
        Ok(())
    }

    fn follow_config_maps(&self, keys: &[String]) {
        self.lock().store.follow(keys);
    }
}

fn forget_debits(annotation: &mut Value) -> Option<()> {
    let mut record: LaunchRecord = serde_json::from_str(annotation.as_str()?).ok()?;
    record.options.iter_mut().map(|option| &mut option.debits).chain([&mut record.debits]).for_each(Vec::clear);
    *annotation = json!(record).to_string().into();
    Some(())
}

#[async_trait]
impl Cloud for Shared {
    async fn catalog(&self) -> Result<Catalog, CloudError> {
        self.aws_read(|world| (*world.ec2.catalog).clone())
    }

    async fn network(&self) -> Result<Network, CloudError> {
        self.aws_read(|world| world.ec2.network())
    }

    async fn images(&self, _: &NodeClass) -> Result<Vec<Image>, CloudError> {
        self.aws_read(|_| Ec2::images())
    }

    async fn security_groups(&self, _: &NodeClass) -> Result<Vec<String>, CloudError> {
        self.aws_read(|_| vec!["sg-nodes".into()])
    }

    async fn instance_profile(&self, _: &str, _: &str, role: &str, _: Option<&str>) -> Result<String, CloudError> {
        self.aws_read(|_| role.into())
    }

    /// The simulated AWS has no IAM.
    async fn delete_instance_profiles(&self, _: &str, _: &str) -> Result<(), CloudError> {
        self.aws_read(|_| ())
    }

    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        self.aws_write(|world| {
            let (mut request, known) = (request.clone(), world.ec2.machines.len());
            if world.faults.sabotage == Some(Sabotage::ClientToken) {
                request.client_token = world.faults.random.u64(..).to_string();
            }
            let short = world.faults.strike(world.now, |chances| chances.no_capacity);
            world.ec2.shortages.extend(short.then(Shortage::default));
            let outcome = world.ec2.create_fleet(&request);
            world.ec2.shortages.pop_if(|_| short);
            if let Ok(FleetOutcome { instance: Some(instance), .. }) = &outcome
                && world.ec2.machines.len() > known
            {
                world.promises.on_launch(&world.store, &world.ec2, &request.tags[names::NODE_POOL]);
                if world.faults.strike(world.now, |chances| chances.dud_node) {
                    world.kubelets.adopt(&instance.id);
                }
            }
            world.last_change = world.now;
            outcome
        })
    }

    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        self.aws_read(|world| {
            let lag =
                if world.faults.strike(world.now, |chances| chances.stale_read) { READ_LAG } else { Duration::ZERO };
            let seen = world.ec2.running().filter(|machine| world.now >= machine.launched_at + lag);
            let own =
                seen.filter(|machine| machine.tags.get(names::CLUSTER_NAME_TAG).is_some_and(|name| name == cluster));
            own.map(|machine| world.ec2.describe(machine)).collect()
        })
    }

    async fn terminate(&self, instance: &str) -> Result<bool, CloudError> {
        self.aws_write(|world| {
            world.promises.on_terminate(&world.store, &world.ec2, instance);
            Ok(world.ec2.terminate(instance))
        })
    }

    /// The simulated EC2 takes each template with its fleet, and keeps none.
    async fn collect_templates(&self, _: &str, _: Duration) -> Result<usize, CloudError> {
        self.aws_read(|_| 0)
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, CloudError> {
        self.aws_read(|world| world.queue.clone())
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CloudError> {
        self.aws_write(|world| {
            world.queue.retain(|queued| queued != interruption);
            Ok(())
        })
    }
}
