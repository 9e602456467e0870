//! Carries out one effect.

use std::sync::Arc;

use plimsoll_cluster::api::Cluster;
use plimsoll_cluster::{Leadership, Resolved};
use plimsoll_controller::{Effect, Outcome, Read, Rejection, Reply, modules};
use plimsoll_model::cloud::{Cloud, CloudError};
use plimsoll_model::{NodeClass, Reservations};
use plimsoll_registry::Registries;

pub struct Executor {
    pub cluster: Arc<dyn Cluster>,
    pub cloud: Arc<dyn Cloud>,
    pub registries: Registries,
    pub cluster_name: String,
    /// With one, it writes only while that is held.
    pub leadership: Option<Leadership>,
    /// Called on each thread that has just done some work, to give its memory back.
    pub tidy: fn(),
}

impl Executor {
    pub fn is_leader(&self) -> bool {
        self.leadership.as_ref().is_none_or(Leadership::is_held)
    }

    /// The Lease is checked here, just before the call, since the process may have stalled after deciding on it.
    pub async fn run(&self, effect: Effect) -> Outcome {
        if effect.is_write() && !self.is_leader() {
            return Outcome::Refused(Rejection::NotLeader);
        }
        let Some(deadline) = effect.deadline() else { return self.call(effect).await };
        let answered = tokio::time::timeout(deadline, self.call(effect)).await;
        answered.unwrap_or_else(|_| Outcome::timed_out(deadline))
    }

    async fn call(&self, effect: Effect) -> Outcome {
        let Self { cluster, cloud, cluster_name, .. } = self;
        match effect {
            Effect::Write(write) => {
                cluster.send(write.into_request()).await.map(|object| Reply::Objects(Vec::from_iter(object))).into()
            }
            Effect::FollowConfigMaps(keys) => {
                cluster.follow_config_maps(&keys);
                Outcome::Done(Reply::Nothing)
            }
            Effect::Launch { request, .. } => cloud.launch(&request).await.map(Reply::Fleet).into(),
            Effect::Terminate(instances) => Outcome::Done(Reply::Terminated(cloud.terminate(&instances).await)),
            Effect::Acknowledge(message) => cloud.acknowledge(&message).await.map(|()| Reply::Nothing).into(),
            Effect::ResolveClass { class, ensure_profile, known_profile, in_use } => {
                self.resolve(&class, &in_use, ensure_profile, known_profile.as_deref()).await.map(Reply::Class).into()
            }
            Effect::ValidateClass { request, .. } => {
                cloud.check_permissions(&request).await.map(Reply::Validated).into()
            }
            Effect::DeleteProfiles { class } => {
                cloud.delete_instance_profiles(cluster_name, &class).await.map(|()| Reply::Nothing).into()
            }
            Effect::CollectTemplates { unused_for } => {
                cloud.collect_templates(cluster_name, unused_for).await.map(Reply::Collected).into()
            }
            Effect::Read(Read::Catalog) => cloud.catalog().await.map(Reply::Catalog).into(),
            Effect::Read(Read::Subnets { in_detail }) => cloud.network(&in_detail).await.map(Reply::Subnets).into(),
            Effect::Read(Read::Instances) => cloud.instances(cluster_name).await.map(Reply::Instances).into(),
            Effect::Read(Read::Remaining(instances)) => cloud.remaining(&instances).await.map(Reply::Remaining).into(),
            Effect::Read(Read::Reservations) => self.reservations().await.map(Reply::Reservations).into(),
            Effect::Read(Read::ZonalShifts) => cloud.zonal_shifts(cluster_name).await.map(Reply::ZonalShifts).into(),
            Effect::Read(Read::Health) => cloud.health().await.map(Reply::Health).into(),
            Effect::Read(Read::Interruptions) => cloud.interruptions().await.map(Reply::Interruptions).into(),
            Effect::Read(Read::PodsOn(node)) => cluster.pods_on(&node).await.map(Reply::Objects).into(),
            Effect::Read(Read::Claims(only)) => cluster.claims(only.as_deref()).await.map(Reply::Objects).into(),
            Effect::Read(Read::File(path)) => {
                self.on_worker(move || Reply::File(modules::read_file(&path).map_err(|error| error.to_string()))).await
            }
            Effect::Read(Read::Artifact { reference, known }) => {
                Outcome::Done(Reply::Pulled(self.registries.pull(&reference, known.as_deref()).await))
            }
            Effect::Run(job) => self.on_worker(move || job.run()).await,
        }
    }

    async fn resolve(
        &self,
        class: &NodeClass,
        in_use: &[String],
        ensure_profile: bool,
        known: Option<&str>,
    ) -> Result<Resolved, CloudError> {
        let cloud = &self.cloud;
        let (images, security_groups, placement_group) = futures::try_join!(
            cloud.images(class, in_use),
            cloud.security_groups(class),
            cloud.placement_group(class)
        )?;
        let instance_profile = match class.role.as_ref().filter(|_| ensure_profile) {
            Some(role) => Some(self.cloud.instance_profile(&self.cluster_name, &class.name, role, known).await?),
            None => None,
        };
        Ok(Resolved { placement_group, ..Resolved::new(images, security_groups, instance_profile) })
    }

    async fn reservations(&self) -> Result<Reservations, CloudError> {
        let instances =
            self.cloud.instances(&self.cluster_name).await?.into_iter().map(|each| (each.id, each.reservation));
        Ok(Reservations { instances: Some(instances.collect()), all: self.cloud.reservations().await? })
    }

    async fn on_worker(&self, work: impl FnOnce() -> Reply + Send + 'static) -> Outcome {
        let (span, tidy) = (tracing::Span::current(), self.tidy);
        let finished = tokio::task::spawn_blocking(move || {
            let reply = span.in_scope(work);
            tidy();
            reply
        });
        finished.await.map_or_else(|error| Outcome::Unknown(error.to_string().into()), Outcome::Done)
    }
}
