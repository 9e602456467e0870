//! Launches one instance with an instant fleet.

use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::operation::create_fleet::builders::CreateFleetFluentBuilder;
use aws_sdk_ec2::types::{self as sdk, ResourceType};
use plimsoll_model::cloud::{Cause, CloudError, FleetError, FleetOutcome, FleetRequest, Instance};
use plimsoll_model::{CapacityType, ReservationKind};

use crate::template_data::market;
use crate::templates::is_lost;
use crate::{Aws, errors, tag_specification};

impl Aws {
    /// Its templates exist once this returns.
    pub(crate) async fn fleet_call(&self, request: &FleetRequest) -> Result<CreateFleetFluentBuilder, CloudError> {
        let spot = request.capacity_type == CapacityType::Spot;
        let mut call = self.ec2.create_fleet().r#type(sdk::FleetType::Instant).client_token(&request.client_token);
        let templates = request.templates.iter().map(|template| self.ensure_template(&request.cluster, template));
        for (index, name) in futures::future::try_join_all(templates).await?.into_iter().enumerate() {
            let choices = request.choices.iter().zip(0u32..).filter(|(choice, _)| choice.template == index);
            let overrides = choices.map(|(choice, priority)| {
                let builder = sdk::FleetLaunchTemplateOverridesRequest::builder()
                    .instance_type(choice.instance_type.as_str().into());
                builder
                    .subnet_id(&choice.subnet)
                    .set_priority((!spot || request.is_prioritized).then_some(priority.into()))
                    .build()
            });
            let reference =
                sdk::FleetLaunchTemplateSpecificationRequest::builder().launch_template_name(name).version("$Latest");
            let config =
                sdk::FleetLaunchTemplateConfigRequest::builder().launch_template_specification(reference.build());
            call = call.launch_template_configs(config.set_overrides(Some(overrides.collect())).build());
        }
        let target;
        (call, target) = match request.templates.first().and_then(|template| template.reservation.as_ref()) {
            Some(reservation) if reservation.kind == ReservationKind::CapacityBlock => (call, "capacity-block"),
            Some(reservation) if reservation.interruptible => {
                let options = sdk::ReservedCapacityOptionsRequest::builder()
                    .reservation_types(market(reservation).unwrap_or_default().into());
                (call.reserved_capacity_options(options.build()), "reserved-capacity")
            }
            _ if spot => {
                let strategy = match request.is_prioritized {
                    true => sdk::SpotAllocationStrategy::CapacityOptimizedPrioritized,
                    false => sdk::SpotAllocationStrategy::PriceCapacityOptimized,
                };
                (call.spot_options(sdk::SpotOptionsRequest::builder().allocation_strategy(strategy).build()), "spot")
            }
            _ => {
                let options = sdk::OnDemandOptionsRequest::builder()
                    .allocation_strategy(sdk::FleetOnDemandAllocationStrategy::Prioritized);
                (call.on_demand_options(options.build()), "on-demand")
            }
        };
        let capacity = sdk::TargetCapacitySpecificationRequest::builder()
            .total_target_capacity(1)
            .default_target_capacity_type(target.into());
        call = call.target_capacity_specification(capacity.build()).set_context(request.context.clone());
        for resource in [ResourceType::Instance, ResourceType::Volume, ResourceType::Fleet] {
            call = call.tag_specifications(tag_specification(resource, &request.tags));
        }
        Ok(call)
    }

    pub(crate) async fn create_fleet(&self, request: &FleetRequest) -> Result<FleetOutcome, CloudError> {
        let reply = self.fleet_call(request).await?.send().await.map_err(|error| match error.code() {
            Some(code) if is_lost(code) => {
                self.known_templates().clear();
                CloudError::Retry(Cause::coded(code, format!("CreateFleet: {code}")))
            }
            _ => errors::of("CreateFleet")(error),
        })?;
        let outcome = read_outcome(&reply, request);
        if outcome.errors.iter().any(|error| is_lost(&error.code)) {
            self.known_templates().clear();
        }
        Ok(outcome)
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
        Some(Instance { id, instance_type, subnet, tags: request.tags.clone(), ..Instance::default() })
    });
    let error = |error: &sdk::CreateFleetError| {
        let (instance_type, subnet) = named(error.launch_template_and_overrides());
        FleetError {
            code: error.error_code().unwrap_or_default().into(),
            message: errors::message(error.error_message()).into(),
            instance_type,
            subnet,
        }
    };
    FleetOutcome { instance, errors: reply.errors().iter().map(error).collect() }
}
