//! EC2, through the AWS SDK. Knows nothing of Kubernetes or the planner.

mod catalog;
mod errors;
mod fleet;
mod instances;
mod network;
mod selectors;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::types::{Filter, Tag};
use plimsoll_model::cloud::{Cloud, CloudError, FleetOutcome, FleetRequest, Instance};
use plimsoll_model::{Catalog, Image, Labels, Network, NodeClass};

pub struct Aws {
    ec2: aws_sdk_ec2::Client,
    region: String,
    /// The names of launch templates that are known to exist.
    templates: Mutex<BTreeSet<String>>,
}

impl Aws {
    /// Takes credentials, region and endpoint from the standard places, `AWS_ENDPOINT_URL` included.
    pub async fn from_environment() -> Result<Self, CloudError> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_attempt_timeout(Duration::from_secs(45))
            .operation_timeout(Duration::from_secs(90));
        let loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
        let config = loader.retry_config(RetryConfig::standard().with_max_attempts(4)).load().await;
        let region = config
            .region()
            .ok_or_else(|| CloudError::Rejected("no AWS region is configured; set AWS_REGION".into()))?;
        Ok(Self { region: region.to_string(), ec2: aws_sdk_ec2::Client::new(&config), templates: Mutex::default() })
    }
}

#[async_trait]
impl Cloud for Aws {
    async fn catalog(&self) -> Result<Catalog, CloudError> {
        self.read_catalog().await
    }

    async fn network(&self) -> Result<Network, CloudError> {
        self.read_network().await
    }

    async fn images(&self, class: &NodeClass) -> Result<Vec<Image>, CloudError> {
        self.select_images(class).await
    }

    async fn security_groups(&self, class: &NodeClass) -> Result<Vec<String>, CloudError> {
        self.select_security_groups(class).await
    }

    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        self.create_fleet(request).await
    }

    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        self.list_instances(cluster).await
    }

    async fn terminate(&self, instance: &str) -> Result<bool, CloudError> {
        self.terminate_instance(instance).await
    }
}

fn filter(name: impl Into<String>, values: impl IntoIterator<Item = impl Into<String>>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

fn labels(tags: &[Tag]) -> Labels {
    tags.iter().filter_map(|tag| Some((tag.key()?.into(), tag.value().unwrap_or_default().into()))).collect()
}

/// The SDK gives counts as optional signed numbers.
fn count(number: Option<impl TryInto<u32>>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}
