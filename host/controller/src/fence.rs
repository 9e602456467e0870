//! Stands between the controller and the world: refuses writes once its tenure has lapsed, and times calls to AWS.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use plimsoll_cluster::Tenure;
use plimsoll_cluster::api::{ApiError, Cluster, Patch};
use plimsoll_cluster::{Decoded, Kind};
use plimsoll_model::cloud::{Cloud, CloudError, FleetOutcome, FleetRequest, Instance, Interruption};
use plimsoll_model::{Catalog, Image, Network, NodeClass};
use serde_json::Value;

use crate::Metrics;

const NOT_LEADER: &str = "this replica is not the leader";

pub struct Fence {
    pub cluster: Arc<dyn Cluster>,
    pub cloud: Arc<dyn Cloud>,
    pub tenure: Option<Tenure>,
    pub metrics: Arc<Metrics>,
}

impl Fence {
    fn is_open(&self) -> bool {
        self.tenure.as_ref().is_none_or(Tenure::is_held)
    }

    fn cluster_to_write(&self) -> Result<&dyn Cluster, ApiError> {
        if self.is_open() { Ok(&*self.cluster) } else { Err(ApiError::Failed(NOT_LEADER.into())) }
    }

    fn cloud_to_write(&self) -> Result<&dyn Cloud, CloudError> {
        if self.is_open() { Ok(&*self.cloud) } else { Err(CloudError::Retry(NOT_LEADER.into())) }
    }

    async fn timed<T>(&self, method: &str, call: impl Future<Output = Result<T, CloudError>>) -> Result<T, CloudError> {
        let started = Instant::now();
        let outcome = call.await;
        self.metrics.called_cloud(method, started.elapsed(), outcome.is_err());
        outcome
    }
}

#[async_trait]
impl Cluster for Fence {
    async fn create(&self, kind: Kind, object: Value) -> Result<String, ApiError> {
        self.cluster_to_write()?.create(kind, object).await
    }

    async fn patch(&self, kind: Kind, key: &str, patch: Patch) -> Result<String, ApiError> {
        self.cluster_to_write()?.patch(kind, key, patch).await
    }

    async fn delete(&self, kind: Kind, key: &str, uid: &str, version: Option<&str>) -> Result<(), ApiError> {
        self.cluster_to_write()?.delete(kind, key, uid, version).await
    }

    async fn evict(&self, pod: &str, uid: &str) -> Result<(), ApiError> {
        self.cluster_to_write()?.evict(pod, uid).await
    }

    async fn pods_on(&self, node: &str) -> Result<Vec<Decoded>, ApiError> {
        self.cluster.pods_on(node).await
    }

    async fn claims(&self, only: Option<&str>) -> Result<Vec<Decoded>, ApiError> {
        self.cluster.claims(only).await
    }

    async fn publish(&self, event: Value) -> Result<(), ApiError> {
        self.cluster_to_write()?.publish(event).await
    }

    fn follow_config_maps(&self, keys: &[String]) {
        self.cluster.follow_config_maps(keys);
    }
}

#[async_trait]
impl Cloud for Fence {
    async fn catalog(&self) -> Result<Catalog, CloudError> {
        self.timed("GetInstanceTypes", self.cloud.catalog()).await
    }

    async fn network(&self) -> Result<Network, CloudError> {
        self.timed("GetSubnets", self.cloud.network()).await
    }

    async fn images(&self, class: &NodeClass) -> Result<Vec<Image>, CloudError> {
        self.timed("GetImages", self.cloud.images(class)).await
    }

    async fn security_groups(&self, class: &NodeClass) -> Result<Vec<String>, CloudError> {
        self.timed("GetSecurityGroups", self.cloud.security_groups(class)).await
    }

    async fn instance_profile(
        &self,
        cluster: &str,
        class: &str,
        role: &str,
        known: Option<&str>,
    ) -> Result<String, CloudError> {
        self.timed("EnsureInstanceProfile", self.cloud_to_write()?.instance_profile(cluster, class, role, known)).await
    }

    async fn delete_instance_profiles(&self, cluster: &str, class: &str) -> Result<(), CloudError> {
        self.timed("DeleteInstanceProfiles", self.cloud_to_write()?.delete_instance_profiles(cluster, class)).await
    }

    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        self.timed("Create", self.cloud_to_write()?.launch(request)).await
    }

    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        self.timed("List", self.cloud.instances(cluster)).await
    }

    async fn terminate(&self, instances: &[String]) -> Vec<Result<bool, CloudError>> {
        let started = Instant::now();
        let outcomes = match self.cloud_to_write() {
            Ok(cloud) => cloud.terminate(instances).await,
            Err(refusal) => return vec![Err(refusal); instances.len()],
        };
        self.metrics.called_cloud("Delete", started.elapsed(), outcomes.iter().any(Result::is_err));
        outcomes
    }

    async fn collect_templates(&self, cluster: &str, unused_for: Duration) -> Result<usize, CloudError> {
        self.timed("CollectLaunchTemplates", self.cloud_to_write()?.collect_templates(cluster, unused_for)).await
    }

    /// Receiving a message hides it from the leader, so it counts as a write.
    async fn interruptions(&self) -> Result<Vec<Interruption>, CloudError> {
        self.cloud_to_write()?.interruptions().await
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CloudError> {
        self.cloud_to_write()?.acknowledge(interruption).await
    }
}
