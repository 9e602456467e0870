//! The two traits through which the controller reaches the world, with the faults on the way.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use async_trait::async_trait;
use plimsoll_cluster::api::{ApiError, Cluster, Patch};
use plimsoll_cluster::objects::LaunchRecord;
use plimsoll_cluster::{Decoded, Kind};
use plimsoll_model::cloud::{Cloud, CloudError, FleetOutcome, FleetRequest, Instance, Interruption};
use plimsoll_model::{Catalog, Image, Network, NodeClass};
use serde_json::{Value, json};

use crate::ec2::Ec2;
use crate::faults::Sabotage;
use crate::{World, eviction, meter};

const LOST: &str = "the connection was lost";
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
}

/// One replica's way to the world.
pub struct Access {
    pub world: Shared,
    pub replica: u64,
}

impl Access {
    fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock()
    }

    /// Waits for as long as this replica is stalled.
    async fn reach<T>(&self, call: impl FnOnce(&mut World) -> T) -> T {
        std::future::poll_fn(|context| {
            let world = self.lock();
            if !world.faults.is_stalled(self.replica, world.now) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
        meter::as_world(|| call(&mut self.lock()))
    }

    fn may_stall(&self) {
        let world = &mut *self.lock();
        world.faults.may_stall(self.replica, world.now);
    }

    async fn api_read<T>(&self, call: impl FnOnce(&mut World) -> T) -> Result<T, ApiError> {
        self.reach(|world| {
            let refused = ApiError::Failed("connection refused".into());
            if world.faults.api_is_away(world.now) {
                return Err(refused);
            }
            if world.faults.strike(world.now, |chances| chances.api_error) {
                let errors = [ApiError::Conflict, ApiError::NotNow("too many requests".into()), refused];
                return Err(errors[world.faults.random.usize(..errors.len())].clone());
            }
            Ok(call(world))
        })
        .await
    }

    async fn api_write<T>(&self, call: impl Write<Result<T, ApiError>>) -> Result<T, ApiError> {
        self.may_stall();
        self.api_read(|world| write(world, call)).await?.unwrap_or_else(|| Err(ApiError::Failed(LOST.into())))
    }

    async fn aws_read<T>(&self, call: impl FnOnce(&mut World) -> T) -> Result<T, CloudError> {
        self.reach(|world| match world.faults.strike(world.now, |chances| chances.cloud_error) {
            true if world.faults.random.bool() => Err(CloudError::Retry("RequestLimitExceeded".into())),
            true => Err(CloudError::Retry("InternalError".into())),
            false => Ok(call(world)),
        })
        .await
    }

    async fn aws_write<T>(&self, call: impl Write<Result<T, CloudError>>) -> Result<T, CloudError> {
        self.may_stall();
        self.aws_read(|world| write(world, call)).await?.unwrap_or_else(|| Err(CloudError::Retry(LOST.into())))
    }
}

/// It owns what it needs, since it may take effect after its caller has moved on.
trait Write<T>: FnOnce(&mut World) -> T + Send + 'static {}

impl<T, F: FnOnce(&mut World) -> T + Send + 'static> Write<T> for F {}

/// `None` if the caller never hears what came of it.
fn write<T>(world: &mut World, call: impl Write<T>) -> Option<T> {
    if world.faults.crashed {
        return None;
    }
    if world.faults.strike(world.now, |chances| chances.late_write) {
        world.faults.delay(world.now, Box::new(|world| drop(call(world))));
        return None;
    }
    let dies = world.faults.strike(world.now, |chances| chances.crash);
    let reply = (!dies || world.faults.random.bool()).then(|| call(world));
    world.faults.crashed = dies;
    reply.filter(|_| !dies && !world.faults.strike(world.now, |chances| chances.lost_reply))
}

#[async_trait]
impl Cluster for Access {
    async fn create(&self, kind: Kind, mut object: Value) -> Result<String, ApiError> {
        self.api_write(move |world: &mut World| {
            if world.faults.sabotage == Some(Sabotage::Ledger) {
                object.pointer_mut("/metadata/annotations/plimsoll.sh~1launch").map(forget_debits);
            }
            world.store.create(kind, object)
        })
        .await
    }

    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError> {
        let key = key.to_owned();
        self.api_write(move |World { store, promises, .. }: &mut World| {
            promises.on_write(store, kind, &key);
            store.patch(kind, &key, patch)
        })
        .await
    }

    async fn delete(&self, kind: Kind, key: &str, uid: &str, version: Option<&str>) -> Result<(), ApiError> {
        let (key, uid, version) = (key.to_owned(), uid.to_owned(), version.map(String::from));
        self.api_write(move |World { store, ec2, promises, .. }: &mut World| {
            let current = &store.get(kind, &key)?["metadata"];
            if current["uid"] != uid || version.is_some_and(|version| current["resourceVersion"] != version) {
                return Err(ApiError::Conflict);
            }
            promises.on_write(store, kind, &key);
            promises.on_delete(store, ec2, kind, &key);
            store.delete(kind, &key)
        })
        .await
    }

    async fn evict(&self, pod: &str, uid: &str) -> Result<(), ApiError> {
        let (pod, uid) = (pod.to_owned(), uid.to_owned());
        self.api_write(move |World { store, promises, .. }: &mut World| {
            let found = store.index.pods.get(pod.as_str()).ok_or(ApiError::NotFound)?;
            (found.meta.uid == uid).then_some(()).ok_or(ApiError::Conflict)?;
            eviction::check(store, found)?;
            promises.on_write(store, Kind::Pod, &pod);
            promises.on_evict(store, found);
            store.delete(Kind::Pod, &pod)
        })
        .await
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError> {
        self.api_read(|World { store, faults, .. }| {
            let pods = store.index.pods_on(node).filter_map(|(key, _)| store.decode(Kind::Pod, key));
            pods.filter(|pod| !faults.sabotage.is_some_and(|sabotage| sabotage.hides(pod))).collect()
        })
        .await
    }

    async fn claims(&self, only: Option<&str>) -> Result<Vec<Decoded>, ApiError> {
        self.api_read(|World { store, .. }| match only {
            Some(name) => Vec::from_iter(store.decode(Kind::NodeClaim, &name.into())),
            None => store.index.claims.keys().filter_map(|name| store.decode(Kind::NodeClaim, name)).collect(),
        })
        .await
    }

    async fn publish(&self, event: Value) -> Result<(), ApiError> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let object = &event["involvedObject"];
        let name = [text(&object["namespace"]), text(&object["name"])].join("/");
        self.reach(|world| {
            if !world.faults.crashed {
                let subject = format!("{} {}", text(&object["kind"]), name.trim_start_matches('/'));
                world.record(text(&event["reason"]), subject, text(&event["message"]));
            }
        })
        .await;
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
impl Cloud for Access {
    async fn catalog(&self) -> Result<Catalog, CloudError> {
        self.aws_read(|world| (*world.ec2.catalog).clone()).await
    }

    async fn network(&self) -> Result<Network, CloudError> {
        self.aws_read(|world| world.ec2.network()).await
    }

    async fn images(&self, _: &NodeClass) -> Result<Vec<Image>, CloudError> {
        self.aws_read(|_| Ec2::images()).await
    }

    async fn security_groups(&self, _: &NodeClass) -> Result<Vec<String>, CloudError> {
        self.aws_read(|_| vec!["sg-nodes".into()]).await
    }

    async fn instance_profile(&self, _: &str, _: &str, role: &str, _: Option<&str>) -> Result<String, CloudError> {
        self.aws_read(|_| role.into()).await
    }

    /// The simulated AWS has no IAM.
    async fn delete_instance_profiles(&self, _: &str, _: &str) -> Result<(), CloudError> {
        self.aws_read(|_| ()).await
    }

    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        let request = request.clone();
        self.aws_write(move |world: &mut World| world.launch(request)).await
    }

    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        self.aws_read(|world| {
            let lag =
                if world.faults.strike(world.now, |chances| chances.stale_read) { READ_LAG } else { Duration::ZERO };
            let seen = world.ec2.running().filter(|machine| world.now >= machine.launched_at + lag);
            seen.filter(|machine| machine.is_of(cluster)).map(|machine| world.ec2.describe(machine)).collect()
        })
        .await
    }

    async fn terminate(&self, instances: &[String]) -> Vec<Result<bool, CloudError>> {
        let named = instances.to_vec();
        let call = move |World { store, ec2, promises, limits, .. }: &mut World| {
            limits.terminations.admit(named.len(), store.now)?;
            let end = |instance: &String| {
                promises.on_terminate(store, ec2, instance);
                Ok(ec2.terminate(instance))
            };
            Ok(named.iter().map(end).collect())
        };
        self.aws_write(call).await.unwrap_or_else(|error| vec![Err(error); instances.len()])
    }

    /// The simulated EC2 takes each template with its fleet, and keeps none.
    async fn collect_templates(&self, _: &str, _: Duration) -> Result<usize, CloudError> {
        self.aws_read(|_| 0).await
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, CloudError> {
        self.aws_read(|world| world.queue.clone()).await
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CloudError> {
        let interruption = interruption.clone();
        self.aws_write(move |world: &mut World| {
            world.queue.retain(|queued| *queued != interruption);
            Ok(())
        })
        .await
    }
}
