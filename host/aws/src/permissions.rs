//! EC2's dry runs of the calls that a launch needs.

use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ec2::types::{self as sdk, ResourceType};
use plimsoll_model::cloud::{CloudError, Denial, FleetRequest, LaunchCall};

use crate::{Aws, errors, tag_specification};

impl Aws {
    /// A fleet's dry run doesn't try the launch itself, so that has one of its own. Both need a template that exists.
    pub(crate) async fn dry_run_launch(&self, request: &FleetRequest) -> Result<Option<Denial>, CloudError> {
        let Some((choice, template)) = request.choices.first().zip(request.templates.first()) else { return Ok(None) };
        let reply = self.template_call(&request.cluster, template).dry_run(true).send().await;
        if let denial @ Some(_) = judge(LaunchCall::CreateLaunchTemplate, reply)? {
            return Ok(denial);
        }
        let reply = self.fleet_call(request).await?.dry_run(true).send().await;
        if let denial @ Some(_) = judge(LaunchCall::CreateFleet, reply)? {
            return Ok(denial);
        }
        let name = self.ensure_template(&request.cluster, template).await?;
        let interface = sdk::InstanceNetworkInterfaceSpecification::builder().device_index(0).subnet_id(&choice.subnet);
        let mut call = self
            .ec2
            .run_instances()
            .launch_template(sdk::LaunchTemplateSpecification::builder().launch_template_name(name).build())
            .instance_type(choice.instance_type.as_str().into())
            .network_interfaces(interface.set_groups(Some(template.security_groups.clone())).build())
            .min_count(1)
            .max_count(1);
        for resource in [ResourceType::Instance, ResourceType::Volume, ResourceType::NetworkInterface] {
            call = call.tag_specifications(tag_specification(resource, &request.tags));
        }
        judge(LaunchCall::RunInstances, call.dry_run(true).send().await)
    }
}

fn judge<T, E: ProvideErrorMetadata + std::error::Error + 'static>(
    call: LaunchCall,
    reply: Result<T, SdkError<E>>,
) -> Result<Option<Denial>, CloudError> {
    let Err(error) = reply else { return Ok(None) };
    match error.code() {
        Some("DryRunOperation") => Ok(None),
        Some("UnauthorizedOperation") => Ok(Some(Denial { call, message: errors::message(error.message()).into() })),
        _ => Err(errors::of("a dry run")(error)),
    }
}
