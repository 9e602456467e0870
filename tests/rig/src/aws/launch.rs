//! Launch templates and the calls that launch from them.

use base64::Engine;
use plimsoll_model::cloud::{FleetChoice, FleetOutcome, FleetRequest, LaunchTemplate};
use plimsoll_model::{
    CapacityType, ConnectionTracking, Disk, InterfaceKind, Labels, NetworkInterface, PlacementTarget, ReservationKind,
    ReservationTarget,
};
use plimsoll_simulator::ec2::Ec2;
use plimsoll_simulator::fleet::Mishap;
use serde_json::{Value, json};

use super::iam::{NODE_ROLE, Request};
use super::xml::Form;
use super::{Account, Refusal};

#[derive(Clone)]
pub struct Template {
    /// What the simulator's EC2 and kubelets go by.
    launch: LaunchTemplate,
    data: Form,
}

/// The tags that a call or a template gives one type of resource.
fn tags(form: &Form, resource: &str) -> Labels {
    let own = form.list("TagSpecification").into_iter().filter(|tags| tags.get("ResourceType") == resource);
    own.flat_map(|tags| tags.list("Tag")).map(|tag| (tag.get("Key").into(), tag.get("Value").into())).collect()
}

fn end_dry_run(form: &Form) -> Result<(), Refusal> {
    if form.get("DryRun") == "true" { Err(("DryRunOperation", "it would have succeeded".into())) } else { Ok(()) }
}

pub fn create_template(account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let (name, data, tags) =
        (form.get("LaunchTemplateName"), form.under("LaunchTemplateData"), tags(form, "launch-template"));
    account.authorize(Request::to_create("CreateLaunchTemplate", "launch-template", &tags))?;
    end_dry_run(form)?;
    if account.templates.contains_key(name) {
        return Err(("InvalidLaunchTemplateName.AlreadyExistsException", format!("{name} exists")));
    }
    let user_data = base64::engine::general_purpose::STANDARD.decode(data.get("UserData")).ok();
    let user_data = user_data.and_then(|bytes| String::from_utf8(bytes).ok());
    let disk = |mapping: &Form| Disk {
        device: mapping.get("DeviceName").into(),
        size_gib: mapping.get("Ebs.VolumeSize").parse().ok(),
        initialization_rate: mapping.get("Ebs.VolumeInitializationRate").parse().ok(),
        ..Disk::default()
    };
    let (interfaces, groups) = (data.list("NetworkInterface"), data.values("SecurityGroupId"));
    let primary = interfaces
        .iter()
        .find(|each| each.get("DeviceIndex") == "0" && ["", "0"].contains(&each.get("NetworkCardIndex")));
    if !interfaces.is_empty() && (primary.is_none() || !groups.is_empty()) {
        return Err(("InvalidParameterCombination", "interfaces need a primary one, and carry the groups".into()));
    }
    let prefixes = |own: &Form| [own.get("Ipv4PrefixCount"), own.get("Ipv6PrefixCount")].concat().parse().ok();
    let placement = data.under("Placement");
    let (reserved, market) =
        (data.under("CapacityReservationSpecification"), data.get("InstanceMarketOptions.MarketType"));
    let reservation =
        (reserved.get("CapacityReservationPreference") == "capacity-reservations-only").then(|| ReservationTarget {
            id: reserved.get("CapacityReservationTarget.CapacityReservationId").into(),
            kind: if market == "capacity-block" { ReservationKind::CapacityBlock } else { ReservationKind::Default },
            interruptible: market == "interruptible-capacity-reservation",
        });
    let tcp_timeout =
        primary.and_then(|own| own.get("ConnectionTrackingSpecification.TcpEstablishedTimeout").parse().ok());
    let launch = LaunchTemplate {
        reservation,
        connection_tracking: tcp_timeout
            .map(|seconds| ConnectionTracking { tcp_established_timeout: Some(seconds), ..Default::default() }),
        image: data.get("ImageId").into(),
        user_data: user_data.ok_or(("InvalidUserData.Malformed", "it is not base64".into()))?,
        instance_profile: Some(data.get("IamInstanceProfile.Name").into()),
        security_groups: primary.map_or(groups, |primary| primary.values("SecurityGroupId")),
        disks: data.list("BlockDeviceMapping").iter().map(disk).collect(),
        ipv6_address: primary.is_some_and(|own| own.get("Ipv6AddressCount") == "1" && own.get("PrimaryIpv6") == "true"),
        interfaces: interfaces.iter().map(interface).collect::<Result<_, _>>()?,
        prefixes: primary.and_then(prefixes).unwrap_or(0),
        placement: Some(placement.get("GroupId"))
            .filter(|id| !id.is_empty())
            .map(|id| PlacementTarget { group: id.into(), partition: placement.get("PartitionNumber").parse().ok() }),
        nested_virtualization: Some(data.get("CpuOptions.NestedVirtualization"))
            .filter(|setting| !setting.is_empty())
            .map(|setting| setting == "enabled"),
        enclaves: data.get("EnclaveOptions.Enabled") == "true",
        dedicated: data.get("Placement.Tenancy") == "dedicated",
        tags,
        ..LaunchTemplate::default()
    };
    account.templates.insert(name.into(), Template { launch, data });
    Ok(json!({"launchTemplate": {"launchTemplateName": name}}))
}

fn interface(form: &Form) -> Result<NetworkInterface, Refusal> {
    let kind = match form.get("InterfaceType") {
        "efa" => InterfaceKind::Efa,
        "efa-only" => InterfaceKind::EfaOnly,
        _ => InterfaceKind::Interface,
    };
    let of_addresses = ["Ipv4PrefixCount", "Ipv6PrefixCount", "Ipv6AddressCount", "AssociatePublicIpAddress"];
    if kind == InterfaceKind::EfaOnly && of_addresses.iter().any(|field| !form.get(field).is_empty()) {
        return Err(("InvalidParameterCombination", "an EFA-only interface takes no address".into()));
    }
    let [card, device] = ["NetworkCardIndex", "DeviceIndex"].map(|field| form.get(field).parse().unwrap_or(0));
    Ok(NetworkInterface { card, device, kind })
}

fn template(account: &Account, name: &str) -> Result<Template, Refusal> {
    let missing = || ("InvalidLaunchTemplateName.NotFoundException", format!("{name} doesn't exist"));
    account.templates.get(name).cloned().ok_or_else(missing)
}

/// What one launch asks of IAM under the name of `call`.
fn requests(call: &str, form: &Form, template: &Template, subnet: &str, is_spot: bool) -> Vec<Request> {
    let (action, launch) = (&format!("ec2:{call}"), &template.launch);
    let mut requests = vec![
        Request::on(action, "launch-template", "lt-1").with_tags("aws:ResourceTag", &launch.tags),
        Request::on(action, "image", &launch.image),
        Request::on(action, "subnet", subnet),
    ];
    requests.extend(launch.reservation.iter().map(|target| Request::on(action, "capacity-reservation", &target.id)));
    requests.extend(launch.placement.iter().map(|target| Request::on(action, "placement-group", &target.group)));
    requests.extend(launch.security_groups.iter().map(|group| Request::on(action, "security-group", group)));
    for kind in
        ["instance", "volume", "network-interface"].into_iter().chain(is_spot.then_some("spot-instances-request"))
    {
        let tags = tags(&template.data, kind).into_iter().chain(tags(form, kind)).collect();
        requests.extend(Request::to_create(call, kind, &tags));
    }
    if call == "RunInstances" {
        requests.push(Request::new("iam:PassRole", NODE_ROLE.into()).with("iam:PassedToService", "ec2.amazonaws.com"));
    }
    requests
}

pub fn dry_run_instance(account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let template = template(account, form.get("LaunchTemplate.LaunchTemplateName"))?;
    account.authorize(requests("RunInstances", form, &template, form.get("NetworkInterface.1.SubnetId"), false))?;
    end_dry_run(form)?;
    Err(("InvalidAction", "only a dry run of RunInstances is served".into()))
}

/// A fleet is authorized as a whole, and then each launch that it makes is. A dry run stops between the two.
pub fn create_fleet(ec2: &mut Ec2, account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let (request, templates) = read_fleet(ec2, account, form)?;
    let is_spot = request.capacity_type == CapacityType::Spot;
    let launches = |call| {
        let of = |choice: &FleetChoice| requests(call, form, &templates[choice.template], &choice.subnet, is_spot);
        request.choices.iter().flat_map(of).collect::<Vec<_>>()
    };
    account.authorize(
        Request::to_create("CreateFleet", "fleet", &tags(form, "fleet")).into_iter().chain(launches("CreateFleet")),
    )?;
    end_dry_run(form)?;
    account.authorize(launches("RunInstances"))?;
    for Template { data, .. } in &templates {
        let has_metadata_tags = match data.get("MetadataOptions.InstanceMetadataTags") {
            "" => account.defaults_to_metadata_tags,
            chosen => chosen == "enabled",
        };
        if has_metadata_tags && request.tags.keys().any(|key| key.contains('/')) {
            return Err(("InvalidParameterValue", "a tag key in the metadata can't have a slash".into()));
        }
        if !is_spot && !tags(data, "spot-instances-request").is_empty() {
            return Err(("InvalidParameterValue", "there is no spot request to tag".into()));
        }
        let is_open = data.get("CapacityReservationSpecification.CapacityReservationPreference").is_empty();
        account.open_reservations_used += u32::from(is_open && !is_spot);
    }
    let mishap = (account.throttled_fleets > 0).then_some(Mishap::Throttled);
    account.throttled_fleets = account.throttled_fleets.saturating_sub(1);
    let outcome =
        ec2.create_fleet(&request, mishap).map_err(|error| ("IdempotentParameterMismatch", error.to_string()))?;
    Ok(reply(&outcome))
}

fn read_fleet(ec2: &mut Ec2, account: &Account, form: &Form) -> Result<(FleetRequest, Vec<Template>), Refusal> {
    let invalid = |why: &str| ("InvalidFleetConfig", why.to_owned());
    if form.get("Type") != "instant" || form.get("TargetCapacitySpecification.TotalTargetCapacity") != "1" {
        return Err(invalid("only instant fleets of one are served"));
    }
    let (mut templates, mut ranked) = (Vec::new(), Vec::new());
    for config in form.list("LaunchTemplateConfigs") {
        for choice in config.list("Overrides") {
            let (instance_type, subnet) = (choice.get("InstanceType").into(), choice.get("SubnetId"));
            let zone = ec2.subnet(subnet).map(|live| live.subnet.zone.clone()).unwrap_or_default();
            let priority = choice.get("Priority").parse::<f64>().unwrap_or(0.0) as u32;
            ranked.push((
                priority,
                FleetChoice { template: templates.len(), instance_type, zone, subnet: subnet.into() },
            ));
        }
        templates.push(template(account, config.get("LaunchTemplateSpecification.LaunchTemplateName"))?);
    }
    ranked.sort_by_key(|(priority, _)| *priority);
    let choices: Vec<FleetChoice> = ranked.into_iter().map(|(_, choice)| choice).collect();
    for (index, choice) in choices.iter().enumerate() {
        if choices[..index].iter().any(|other| {
            other.zone == choice.zone && (other.instance_type == choice.instance_type || other.subnet != choice.subnet)
        }) {
            return Err(invalid("a fleet takes one subnet for each zone, and each type once in it"));
        }
    }
    let request = FleetRequest {
        client_token: form.get("ClientToken").into(),
        cluster: String::new(),
        capacity_type: capacity_type(form, &templates)
            .ok_or(invalid("the capacity type doesn't suit the templates"))?,
        is_prioritized: form.get("SpotOptions.AllocationStrategy") == "capacity-optimized-prioritized",
        context: Some(form.get("Context").into()).filter(|context: &String| !context.is_empty()),
        choices,
        templates: templates.iter().map(|template| template.launch.clone()).collect(),
        tags: tags(form, "instance"),
    };
    Ok((request, templates))
}

fn capacity_type(form: &Form, templates: &[Template]) -> Option<CapacityType> {
    let asked = form.get("TargetCapacitySpecification.DefaultTargetCapacityType");
    let Some(target) = &templates.first()?.launch.reservation else {
        return CapacityType::SOLD.into_iter().find(|sold| sold.label() == asked);
    };
    let suits = match target.kind {
        ReservationKind::CapacityBlock => {
            asked == "capacity-block" && form.get("OnDemandOptions.AllocationStrategy").is_empty()
        }
        _ if target.interruptible => {
            asked == "reserved-capacity"
                && form.under("ReservedCapacityOptions").has_value("interruptible-capacity-reservation")
        }
        _ => asked == "on-demand",
    };
    suits.then_some(CapacityType::Reserved)
}

fn reply(outcome: &FleetOutcome) -> Value {
    let chosen = |kind: Value, subnet: Value| json!({"overrides": {"instanceType": kind, "subnetId": subnet}});
    let launched = outcome.instance.iter().map(|instance| {
        json!({"instanceIds": [instance.id], "instanceType": instance.instance_type, "launchTemplateAndOverrides": chosen(json!(instance.instance_type), json!(instance.subnet))})
    });
    let errors = outcome.errors.iter().map(|error| {
        json!({"errorCode": error.code, "errorMessage": error.message, "launchTemplateAndOverrides": chosen(json!(error.instance_type), json!(error.subnet))})
    });
    json!({"fleetId": "fleet-1", "fleetInstanceSet": launched.collect::<Vec<_>>(), "errorSet": errors.collect::<Vec<_>>()})
}
