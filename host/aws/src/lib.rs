//! AWS, through its SDK. Knows nothing of Kubernetes or the planner.

mod aliases;
mod catalog;
mod ecr;
mod errors;
mod fleet;
mod health;
mod instances;
mod network;
mod pace;
mod permissions;
mod placement;
mod pricing;
mod profiles;
mod queue;
mod reservations;
mod selectors;
mod spot;
mod template_data;
mod templates;
mod zonal_shifts;

use std::time::Duration;

use async_trait::async_trait;
use aws_config::BehaviorVersion;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::types::{Filter, ResourceType, Tag, TagSpecification};
use plimsoll_model::cloud::{
    Cloud, CloudError, Denial, FleetOutcome, FleetRequest, Instance, InstanceProblem, Interruption, ZonalShift,
};
use plimsoll_model::{Catalog, FoundGroup, Image, Labels, Network, NodeClass, Reservation, Time};

pub use ecr::Ecr;
use pace::Pace;

/// The most that EC2 takes in one filter.
const MAX_FILTER_VALUES: usize = 200;

#[derive(Default)]
pub struct Options {
    pub interruption_queue: Option<String>,
    /// The Price List API can't be reached.
    pub isolated_vpc: bool,
    /// Such as 1.34, once it is known. Image aliases need it.
    pub kubernetes_version: Option<tokio::sync::watch::Receiver<Option<String>>>,
}

/// How nodes reach an EKS cluster.
#[derive(Default)]
pub struct ClusterFacts {
    pub endpoint: Option<String>,
    pub certificate_authority: Option<String>,
    pub service_cidr: Option<String>,
}

/// A test of the IAM policy finds each call by its client's name, which must be that of its service.
pub struct Aws {
    arczonalshift: aws_sdk_arczonalshift::Client,
    cluster_arn: tokio::sync::OnceCell<String>,
    eks: aws_sdk_eks::Client,
    iam: aws_sdk_iam::Client,
    ssm: aws_sdk_ssm::Client,
    price_list: Option<pricing::PriceList>,
    kubernetes_version: Option<tokio::sync::watch::Receiver<Option<String>>>,
    ec2: aws_sdk_ec2::Client,
    region: String,
    templates: templates::Templates,
    spot_prices: spot::LastPrices,
    selector_reads: Pace,
    terminations: Pace,
    queue: Option<queue::Queue>,
}

impl Aws {
    /// Takes credentials, region and endpoint from the standard places, `AWS_ENDPOINT_URL` included.
    pub async fn from_environment(options: Options) -> Result<Self, CloudError> {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(5))
            .operation_attempt_timeout(Duration::from_secs(45))
            .operation_timeout(Duration::from_secs(90));
        let loader = aws_config::defaults(BehaviorVersion::latest()).timeout_config(timeouts.build());
        let config = loader.retry_config(RetryConfig::standard().with_max_attempts(4)).load().await;
        let region = config
            .region()
            .ok_or_else(|| CloudError::Rejected("no AWS region is configured; set AWS_REGION".into()))?;
        Ok(Self {
            arczonalshift: aws_sdk_arczonalshift::Client::new(&config),
            cluster_arn: Default::default(),
            ec2: aws_sdk_ec2::Client::new(&config),
            eks: aws_sdk_eks::Client::new(&config),
            iam: aws_sdk_iam::Client::new(&config),
            ssm: aws_sdk_ssm::Client::new(&config),
            price_list: pricing::PriceList::new(&config, region.as_ref()).filter(|_| !options.isolated_vpc),
            queue: options.interruption_queue.map(|name| queue::Queue::new(aws_sdk_sqs::Client::new(&config), name)),
            kubernetes_version: options.kubernetes_version,
            region: region.to_string(),
            templates: templates::Templates::default(),
            spot_prices: spot::LastPrices::default(),
            selector_reads: Pace::for_reads(),
            terminations: Pace::for_writes(),
        })
    }

    /// Whether the interruption queue can be found, if there is one.
    pub async fn check_queue(&self) -> Result<(), CloudError> {
        match &self.queue {
            Some(queue) => queue.check().await,
            None => Ok(()),
        }
    }

    pub async fn describe_cluster(&self, name: &str) -> Result<ClusterFacts, CloudError> {
        let reply = self.eks.describe_cluster().name(name).send().await.map_err(errors::of("DescribeCluster"))?;
        let facts = |cluster: aws_sdk_eks::types::Cluster| ClusterFacts {
            endpoint: cluster.endpoint,
            certificate_authority: cluster.certificate_authority.and_then(|authority| authority.data),
            service_cidr: cluster
                .kubernetes_network_config
                .and_then(|network| network.service_ipv6_cidr.or(network.service_ipv4_cidr)),
        };
        Ok(reply.cluster.map(facts).unwrap_or_default())
    }
}

#[async_trait]
impl Cloud for Aws {
    async fn catalog(&self) -> Result<Catalog, CloudError> {
        self.read_catalog().await
    }

    async fn network(&self, in_detail: &[String]) -> Result<Network, CloudError> {
        self.read_network(in_detail).await
    }

    async fn images(&self, class: &NodeClass, in_use: &[String]) -> Result<Vec<Image>, CloudError> {
        self.select_images(class, in_use).await
    }

    async fn reservations(&self) -> Result<Vec<Reservation>, CloudError> {
        self.read_capacity_reservations().await
    }

    async fn security_groups(&self, class: &NodeClass) -> Result<Vec<String>, CloudError> {
        self.select_security_groups(class).await
    }

    async fn placement_group(&self, class: &NodeClass) -> Result<Option<FoundGroup>, CloudError> {
        let Some(selector) = &class.placement_selector else { return Ok(None) };
        self.select_placement_group(selector).await.map(Some)
    }

    async fn zonal_shifts(&self, cluster: &str) -> Result<Vec<ZonalShift>, CloudError> {
        self.read_zonal_shifts(cluster).await
    }

    async fn instance_profile(
        &self,
        cluster: &str,
        class: &str,
        role: &str,
        known: Option<&str>,
    ) -> Result<String, CloudError> {
        self.ensure_profile(cluster, class, role, known).await
    }

    async fn delete_instance_profiles(&self, cluster: &str, class: &str) -> Result<(), CloudError> {
        self.delete_profiles(cluster, class).await
    }

    async fn launch(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        self.create_fleet(request).await
    }

    async fn check_permissions(&self, request: &FleetRequest) -> Result<Option<Denial>, CloudError> {
        self.dry_run_launch(request).await
    }

    async fn instances(&self, cluster: &str) -> Result<Vec<Instance>, CloudError> {
        self.list_instances(cluster).await
    }

    async fn terminate(&self, instances: &[String]) -> Vec<Result<bool, CloudError>> {
        self.terminate_all(instances).await
    }

    async fn remaining(&self, instances: &[String]) -> Result<Vec<String>, CloudError> {
        self.list_remaining(instances).await
    }

    async fn health(&self) -> Result<Vec<(String, InstanceProblem)>, CloudError> {
        self.read_health().await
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

fn tag_list(tags: &Labels) -> Vec<Tag> {
    tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect()
}

fn tag_specification(resource: ResourceType, tags: &Labels) -> TagSpecification {
    TagSpecification::builder().resource_type(resource).set_tags(Some(tag_list(tags))).build()
}

fn time(time: &aws_sdk_ec2::primitives::DateTime) -> Time {
    Time(time.secs().saturating_mul(1000))
}

fn labels(tags: &[Tag]) -> Labels {
    tags.iter().filter_map(|tag| Some((tag.key()?.into(), tag.value().unwrap_or_default().into()))).collect()
}

/// The SDK gives counts as optional signed numbers.
fn count(number: Option<impl TryInto<u32>>) -> u32 {
    number.and_then(|number| number.try_into().ok()).unwrap_or(0)
}
