//! EC2, through the AWS SDK. Knows nothing of Kubernetes or the planner.

mod catalog;
mod errors;
mod fleet;
mod instances;
mod network;
mod queue;
mod selectors;
mod templates;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use plimsoll_model::cloud::{Cloud, CloudError, FleetOutcome, FleetRequest, Instance, Interruption};
use plimsoll_model::{Catalog, Image, Labels, Network, NodeClass, Time};

pub struct Aws {
    ec2: aws_sdk_ec2::Client,
    region: String,
    /// The launch templates that are known to exist, and when each was last used.
    templates: Mutex<BTreeMap<String, Time>>,
    queue: Option<queue::Queue>,
}

impl Aws {
    /// Takes credentials, region and endpoint from the standard places, `AWS_ENDPOINT_URL` included.
    pub async fn from_environment(interruption_queue: Option<String>) -> Result<Self, CloudError> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_attempt_timeout(Duration::from_secs(45))
            .operation_timeout(Duration::from_secs(90));
        let loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
        let config = loader.retry_config(RetryConfig::standard().with_max_attempts(4)).load().await;
        let region = config
            .region()
            .ok_or_else(|| CloudError::Rejected("no AWS region is configured; set AWS_REGION".into()))?;
        let queue = interruption_queue.map(|name| queue::Queue::new(aws_sdk_sqs::Client::new(&config), name));
        Ok(Self {
            queue,
            region: region.to_string(),
            ec2: aws_sdk_ec2::Client::new(&config),
            templates: Mutex::default(),
        })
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

    async fn collect_templates(&self, cluster: &str, unused_for: Duration) -> Result<usize, CloudError> {
        self.delete_unused_templates(cluster, unused_for).await
    }

    async fn interruptions(&self) -> Result<Vec<Interruption>, CloudError> {
        let Some(queue) = &self.queue else { return Ok(Vec::new()) };
        queue.take().await
    }

    async fn acknowledge(&self, interruption: &Interruption) -> Result<(), CloudError> {
        let Some(queue) = &self.queue else { return Ok(()) };
        queue.delete(&interruption.receipt).await
    }
}

fn filter(name: impl Into<String>, values: impl IntoIterator<Item = impl Into<String>>) -> Filter {
    Filter::builder().name(name).set_values(Some(values.into_iter().map(Into::into).collect())).build()
}

fn tag_specification(resource: ResourceType, tags: &Labels) -> TagSpecification {
    let tags = tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags.collect())).build()
}

fn labels(tags: &[Tag]) -> Labels {
    tags.iter().filter_map(|tag| Some((tag.key()?.into(), tag.value().unwrap_or_default().into()))).collect()
}

/// The SDK gives counts as optional signed numbers.
fn count(number: Option<impl TryInto<u32>>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}
