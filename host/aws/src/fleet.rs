//! Launches one instance with an instant fleet, from launch templates that are shared by content.

use std::collections::BTreeSet;
use std::sync::{MutexGuard, PoisonError};

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::{self as sdk, ResourceType, Tag, TagSpecification};
use base64::Engine;
use plimsoll_model::cloud::{CloudError, FleetError, FleetOutcome, FleetRequest, Instance, LaunchTemplate};
use plimsoll_model::{CapacityType, Disk, Labels, names};
use sha2::{Digest, Sha256};

use crate::{Aws, errors};

const TEMPLATE_PREFIX: &str = "plimsoll.sh/";

fn is_lost_template(code: &str) -> bool {
    code.starts_with("InvalidLaunchTemplate") && code.contains("NotFound")
}

fn tag_specification(resource: ResourceType, tags: &Labels) -> TagSpecification {
    let tags = tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags.collect())).build()
}

impl Aws {
    fn known_templates(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.templates.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) async fn create_fleet(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        let spot = request.capacity_type == CapacityType::Spot;
        let mut call = self.ec2.create_fleet().r#type(sdk::FleetType::Instant).client_token(&request.client_token);
        for (index, template) in request.templates.iter().enumerate() {
            let name = self.ensure_template(&request.cluster, template).await?;
            let choices = request.choices.iter().zip(0u32..).filter(|(choice, _)| choice.template == index);
            let overrides = choices.map(|(choice, priority)| {
                let builder = sdk::FleetLaunchTemplateOverridesRequest::builder()
                    .instance_type(choice.instance_type.as_str().into());
                builder.subnet_id(&choice.subnet).set_priority((!spot).then_some(priority.into())).build()
            });
            let reference =
                sdk::FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(name).version("$Latest");
            let config =
                sdk::FleetLaunchTemplateConfigRequest::builder().launch_template_specification(reference.build());
            call = call.launch_template_configs(config.set_overrides(Some(overrides.collect())).build());
        }
        call = if spot {
            call.spot_options(
                sdk::SpotOptionsRequest::builder()
                    .allocation_strategy(sdk::SpotAllocationStrategy::PriceCapacityOptimized)
                    .build(),
            )
        } else {
            call.on_demand_options(
                sdk::OnDemandOptionsRequest::builder()
                    .allocation_strategy(sdk::FleetOnDemandAllocationStrategy::Prioritized)
                    .build(),
            )
        };
        let target = sdk::TargetCapacitySpecificationRequest::builder().total_target_capacity(1);
        call = call.target_capacity_specification(
            target.default_target_capacity_type(request.capacity_type.label().into()).build(),
        );
        for resource in [ResourceType::Instance, ResourceType::Volume, ResourceType::Fleet] {
            call = call.tag_specifications(tag_specification(resource, &request.tags));
        }

        let reply = call.send().await.map_err(|error| match error.code() {
            Some(code) if is_lost_template(code) => {
                self.known_templates().clear();
                CloudError::Retry(format!("CreateFleet: {code}"))
            }
            _ => errors::of("CreateFleet")(error),
        })?;
        let outcome = read_outcome(&reply, request);
        if outcome.errors.iter().any(|error| is_lost_template(&error.code)) {
            self.known_templates().clear();
        }
        Ok(outcome)
    }

    async fn ensure_template(&self, cluster: &str, template: &LaunchTemplate) -> Result<String, CloudError> {
        let name =
            format!("{TEMPLATE_PREFIX}{}", hex::encode(&Sha256::digest(format!("{cluster} {template:?}"))[..16]));
        if self.known_templates().contains(&name) {
            return Ok(name);
        }
        let tags = Labels::from([
            (format!("kubernetes.io/cluster/{cluster}"), "owned".into()),
            (names::CLUSTER_NAME_TAG.into(), cluster.into()),
        ]);
        let call =
            self.ec2.create_launch_template().launch_template_name(&name).launch_template_data(template_data(template));
        match call.tag_specifications(tag_specification(ResourceType::LaunchTemplate, &tags)).send().await {
            Err(error) if error.code() != Some("InvalidLaunchTemplateName.AlreadyExistsException") => {
                Err(errors::of("CreateLaunchTemplate")(error))
            }
            _ => {
                self.known_templates().insert(name.clone());
                Ok(name)
            }
        }
    }
}

fn read_outcome(
    reply: &aws_sdk_ec2::operation::create_fleet::CreateFleetOutput,
    request: &FleetRequest,
) -> FleetOutcome {
    let named = |chosen: Option<&sdk::LaunchTemplateAndOverridesResponse>| {
        let overrides = chosen.and_then(|chosen| chosen.overrides());
        (
            overrides.and_then(|each| Some(each.instance_type()?.as_str().to_owned())),
            overrides.and_then(|each| each.subnet_id()).map(String::from),
        )
    };
    let instance = reply.instances().iter().find_map(|launched| {
        let (instance_type, subnet) = named(launched.launch_template_and_overrides());
        let instance_type =
            launched.instance_type().map(|kind| kind.as_str().into()).or(instance_type).unwrap_or_default();
        let (id, subnet) = (launched.instance_ids().first()?.clone(), subnet.unwrap_or_default());
        Some(Instance { id, instance_type, subnet, tags: request.tags.clone(), launched_at: None })
    });
    let error = |error: &sdk::CreateFleetError| {
        let (instance_type, subnet) = named(error.launch_template_and_overrides());
        FleetError {
            code: error.error_code().unwrap_or_default().into(),
            message: error.error_message().unwrap_or_default().into(),
            instance_type,
            subnet,
        }
    };
    FleetOutcome { instance, errors: reply.errors().iter().map(error).collect() }
}

fn template_data(template: &LaunchTemplate) -> sdk::RequestLaunchTemplateData {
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
