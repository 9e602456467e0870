//! Launch templates: shared by content, and deleted when they have gone unused.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::{self as sdk, ResourceType};
use base64::Engine;
use plimsoll_model::cloud::{CloudError, LaunchTemplate};
use plimsoll_model::{Disk, Labels, Time, names};
use sha2::{Digest, Sha256};

use tokio::sync::OnceCell;

use crate::pace::Pace;
use crate::{Aws, errors, filter, labels, tag_specification};

const PREFIX: &str = "plimsoll.sh/";
/// In one collection, which keeps them under EC2's rate limit.
const MAX_DELETIONS: usize = 40;

pub fn is_lost(code: &str) -> bool {
    code.starts_with("InvalidLaunchTemplate") && code.contains("NotFound")
}

pub struct Templates {
    known: Mutex<BTreeMap<String, Known>>,
    creations: Pace,
}

#[derive(Default)]
pub(crate) struct Known {
    /// Launches that need the same template at the same time wait for one call.
    created: Arc<OnceCell<()>>,
    last_used: Time,
}

impl Default for Templates {
    fn default() -> Self {
        Self { known: Mutex::default(), creations: Pace::for_writes() }
    }
}

impl Aws {
    pub(crate) fn known_templates(&self) -> MutexGuard<'_, BTreeMap<String, Known>> {
        self.templates.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn ensure_template(&self, cluster: &str, template: &LaunchTemplate) -> Result<String, CloudError> {
        let name = format!("{PREFIX}{}", hex::encode(&Sha256::digest(format!("{cluster} {template:?}"))[..16]));
        let created = {
            let mut templates = self.known_templates();
            let known = templates.entry(name.clone()).or_default();
            known.last_used = SystemTime::now().into();
            known.created.clone()
        };
        created.get_or_try_init(|| self.create_template(cluster, &name, template)).await?;
        Ok(name)
    }

    async fn create_template(&self, cluster: &str, name: &str, template: &LaunchTemplate) -> Result<(), CloudError> {
        let tags = Labels::from([
            (format!("kubernetes.io/cluster/{cluster}"), "owned".into()),
            (names::CLUSTER_NAME_TAG.into(), cluster.into()),
        ]);
        self.templates.creations.turn().await;
        let call = self.ec2.create_launch_template().launch_template_name(name).launch_template_data(data(template));
        match call.tag_specifications(tag_specification(ResourceType::LaunchTemplate, &tags)).send().await {
            Err(error) if error.code() != Some("InvalidLaunchTemplateName.AlreadyExistsException") => {
                Err(errors::of("CreateLaunchTemplate")(error))
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn delete_unused_templates(
        &self,
        cluster: &str,
        unused_for: Duration,
    ) -> Result<usize, CloudError> {
        let call =
            self.ec2.describe_launch_templates().filters(filter(format!("tag:{}", names::CLUSTER_NAME_TAG), [cluster]));
        let listed =
            call.into_paginator().items().send().try_collect().await.map_err(errors::of("DescribeLaunchTemplates"))?;
        let now = Time::from(SystemTime::now());
        let is_unused = |template: &sdk::LaunchTemplate, name: &str| {
            let created = template.create_time().map_or(now, |time| Time(time.secs().saturating_mul(1000)));
            let ours = name.starts_with(PREFIX)
                && labels(template.tags()).get(names::CLUSTER_NAME_TAG).is_some_and(|own| own == cluster);
            ours && now >= self.known_templates().get(name).map_or(created, |known| known.last_used) + unused_for
        };
        let unused = listed
            .iter()
            .filter_map(|template| template.launch_template_name().filter(|name| is_unused(template, name)));
        let unused: Vec<&str> = unused.take(MAX_DELETIONS).collect();
        for &name in &unused {
            self.known_templates().remove(name);
            if let Err(error) = self.ec2.delete_launch_template().launch_template_name(name).send().await
                && !error.code().is_some_and(is_lost)
            {
                return Err(errors::of("DeleteLaunchTemplate")(error));
            }
        }
        Ok(unused.len())
    }
}

fn data(template: &LaunchTemplate) -> sdk::RequestLaunchTemplateData {
    let options = &template.metadata_options;
    let metadata = sdk::LaunchTemplateInstanceMetadataOptionsRequest::builder()
        .http_endpoint(options.http_endpoint.as_str().into())
        .http_protocol_ipv6(options.http_protocol_ipv6.as_str().into())
        .http_put_response_hop_limit(options.http_put_response_hop_limit)
        .http_tokens(options.http_tokens.as_str().into());
    let profile =
        |name: &String| sdk::LaunchTemplateIamInstanceProfileSpecificationRequest::builder().name(name).build();
    let data = sdk::RequestLaunchTemplateData::builder()
        .image_id(&template.image)
        .user_data(base64::engine::general_purpose::STANDARD.encode(&template.user_data))
        .set_iam_instance_profile(template.instance_profile.as_ref().map(profile))
        .set_block_device_mappings(Some(template.disks.iter().map(mapping).collect()))
        .metadata_options(metadata.build())
        .monitoring(sdk::LaunchTemplatesMonitoringRequest::builder().enabled(template.detailed_monitoring).build());
    let groups = Some(template.security_groups.clone());
    // EC2 takes security groups on the instance or on its interface, not on both.
    match template.public_address {
        None => data.set_security_group_ids(groups).build(),
        Some(public) => {
            let interface = sdk::LaunchTemplateInstanceNetworkInterfaceSpecificationRequest::builder().device_index(0);
            data.network_interfaces(interface.associate_public_ip_address(public).set_groups(groups).build()).build()
        }
    }
}

fn mapping(disk: &Disk) -> sdk::LaunchTemplateBlockDeviceMappingRequest {
    let ebs = sdk::LaunchTemplateEbsBlockDeviceRequest::builder()
        .set_volume_size(disk.size_gib.and_then(|size| size.try_into().ok()))
        .set_volume_type(disk.volume_type.as_deref().map(Into::into))
        .set_iops(disk.iops)
        .set_throughput(disk.throughput)
        .set_encrypted(disk.encrypted)
        .set_kms_key_id(disk.kms_key.clone())
        .set_snapshot_id(disk.snapshot.clone())
        .set_delete_on_termination(disk.delete_on_termination);
    sdk::LaunchTemplateBlockDeviceMappingRequest::builder().device_name(&disk.device).ebs(ebs.build()).build()
}
