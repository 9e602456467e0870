//! The simulator's EC2 over HTTP, so that the real SDK client is exercised. Lists come in small pages.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, SystemTime};

use axum::Router;
use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use plimsoll_model::cloud::{FleetChoice, FleetRequest, LaunchTemplate};
use plimsoll_model::{Architecture, CapacityType, Disk, Hardware, Hypervisor, Labels};
use plimsoll_simulator::ec2::Ec2;
use serde_json::{Value, json};

use crate::cluster::{SharedState, State};
use crate::xml::{Form, element};

const PAGE: usize = 50;

type Templates = BTreeMap<String, LaunchTemplate>;
/// An error code and its message.
type Refusal = (&'static str, String);

/// What the simulator's EC2 has no need of.
#[derive(Default)]
pub struct Account {
    pub templates: Templates,
    /// An action that gets no answer.
    pub hanging: Option<&'static str>,
    /// With one, only calls that have this among their values hang.
    pub hanging_for: Option<&'static str>,
    /// How long CreateFleet takes to answer.
    pub fleet_time: Duration,
    /// The bodies of the messages in the interruption queue.
    pub queue: Vec<String>,
    /// An instance that can't be terminated.
    pub protected: Option<String>,
    /// The most instances that one call has named.
    pub largest_termination: usize,
    /// More x86 images, oldest first: each one's ID, which is also its name, and its state.
    pub images: Vec<(&'static str, &'static str)>,
}

impl Account {
    /// Whether the call hangs, and how long it takes otherwise.
    fn delay(&self, form: &Form) -> (bool, Duration) {
        let action = form.get("Action");
        let hangs = self.hanging == Some(action) && self.hanging_for.is_none_or(|value| form.has_value(value));
        (hangs, if action == "CreateFleet" { self.fleet_time } else { Duration::ZERO })
    }
}

/// Returns its URL.
pub async fn serve(state: SharedState) -> String {
    let answer = async move |headers: HeaderMap, body: Bytes| {
        if let Some(action) = headers.get("x-amz-target").and_then(|target| target.to_str().ok()) {
            return (StatusCode::OK, crate::queue::answer(&state, action).await.to_string());
        }
        let form = Form::parse(&body);
        let (hangs, takes) = state.lock().account.delay(&form);
        if hangs {
            std::future::pending::<()>().await;
        }
        tokio::time::sleep(takes).await;
        let State { ec2, account, .. } = &mut *state.lock();
        ec2.now = SystemTime::now().into();
        match call(ec2, account, &form) {
            Ok(reply) => (StatusCode::OK, element(&format!("{}Response", form.get("Action")), &reply)),
            Err((code, message)) => (
                StatusCode::BAD_REQUEST,
                element("Response", &json!({"Errors": {"Error": {"Code": code, "Message": message}}})),
            ),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a loopback port");
    let url = format!("http://{}", listener.local_addr().expect("its address"));
    tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
    url
}

fn call(ec2: &mut Ec2, account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let offers =
        || ec2.catalog.types().iter().flat_map(|kind| kind.offers.iter().map(move |offer| (kind.name(), offer)));
    let (set, items): (&str, Vec<Value>) = match form.get("Action") {
        "DescribeInstanceTypes" => {
            ("instanceTypeSet", ec2.catalog.types().iter().map(|kind| instance_type(&kind.hardware)).collect())
        }
        "DescribeInstanceTypeOfferings" => {
            let sold = offers().filter(|(_, offer)| offer.on_demand.or(offer.spot).is_some());
            (
                "instanceTypeOfferingSet",
                sold.map(|(kind, offer)| json!({"instanceType": kind, "location": offer.zone})).collect(),
            )
        }
        "DescribeSpotPriceHistory" => {
            let entry = |(kind, offer): (&str, &plimsoll_model::Offer)| {
                Some(json!({"instanceType": kind, "availabilityZone": offer.zone, "spotPrice": offer.spot?}))
            };
            ("spotPriceHistorySet", offers().filter_map(entry).collect())
        }
        "DescribeSubnets" => ("subnetSet", subnets(ec2)),
        "DescribeNetworkInterfaces" => ("networkInterfaceSet", interfaces(ec2)),
        "DescribeImages" => ("imagesSet", images(account, form)),
        "DescribeSecurityGroups" => ("securityGroupInfo", vec![json!({"groupId": "sg-nodes"})]),
        "DescribeInstances" => ("reservationSet", instances(ec2, form)),
        // Their collection is tested on moto.
        "DescribeLaunchTemplates" => ("launchTemplates", Vec::new()),
        "CreateLaunchTemplate" => return create_template(&mut account.templates, form),
        "CreateFleet" => return create_fleet(ec2, &account.templates, form),
        "TerminateInstances" => return terminate(ec2, account, form),
        other => return Err(("InvalidAction", format!("{other} is not served"))),
    };
    let start: usize = form.get("NextToken").parse().unwrap_or(0);
    let next = Some(start + PAGE).filter(|&next| next < items.len());
    Ok(json!({set: items.into_iter().skip(start).take(PAGE).collect::<Vec<_>>(), "nextToken": next}))
}

/// `values` gives what a resource has under a filter's name.
fn passes(form: &Form, values: impl Fn(&str) -> Option<Vec<String>>) -> bool {
    form.list("Filter").iter().all(|filter| {
        values(filter.get("Name")).is_some_and(|own| filter.values("Value").iter().any(|value| own.contains(value)))
    })
}

fn architecture(architecture: Architecture) -> &'static str {
    if architecture == Architecture::Arm64 { "arm64" } else { "x86_64" }
}

fn tag_set(tags: &Labels) -> Value {
    tags.iter().map(|(key, value)| json!({"key": key, "value": value})).collect()
}

fn images(account: &Account, form: &Form) -> Vec<Value> {
    let standard = Ec2::images();
    let standard = standard.iter().map(|image| (image.id.as_str(), "available", image.architecture));
    let own = account.images.iter().map(|&(id, state)| (id, state, Architecture::default()));
    let matches = |id: &str, state: &str| {
        passes(form, |filter| match filter {
            "image-id" | "name" => Some(vec![id.into()]),
            "state" => Some(vec![state.into()]),
            _ => None,
        })
    };
    let describe = |(day, (id, state, built_for)): (usize, (&str, &str, Architecture))| {
        let created = format!("2026-01-{:02}T00:00:00.000Z", day + 1);
        json!({"imageId": id, "name": id, "imageState": state, "creationDate": created, "architecture": architecture(built_for)})
    };
    standard.chain(own).enumerate().filter(|(_, (id, state, _))| matches(id, state)).map(describe).collect()
}

fn instance_type(hardware: &Hardware) -> Value {
    let card = json!({"networkCardIndex": 0, "maximumNetworkInterfaces": hardware.network_interfaces});
    let gpus = hardware
        .gpu
        .as_ref()
        .map(|gpu| json!({"gpus": [{"name": gpu.name, "manufacturer": gpu.manufacturer, "count": gpu.count}]}));
    json!({
        "instanceType": hardware.name,
        "hypervisor": Some(hardware.hypervisor).filter(|&hypervisor| hypervisor != Hypervisor::Metal),
        "supportedUsageClasses": ["on-demand", "spot"],
        "processorInfo": {"supportedArchitectures": [architecture(hardware.architecture)], "manufacturer": hardware.cpu_manufacturer},
        "vCpuInfo": {"defaultVCpus": hardware.vcpus},
        "memoryInfo": {"sizeInMiB": hardware.memory_mib},
        "instanceStorageInfo": {"totalSizeInGB": hardware.instance_store_gb},
        "gpuInfo": gpus,
        "networkInfo": {"defaultNetworkCardIndex": 0, "networkCards": [card], "ipv4AddressesPerInterface": hardware.addresses_per_interface},
    })
}

/// Each subnet is given a /16 of its own to lie in.
fn address(subnet: usize, offset: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits((10 << 24) + ((subnet as u32) << 16) + offset)
}

fn subnets(ec2: &Ec2) -> Vec<Value> {
    let subnet = |(index, live): (usize, &plimsoll_simulator::ec2::LiveSubnet)| {
        json!({
            "subnetId": live.subnet.id,
            "availabilityZone": live.subnet.zone,
            "cidrBlock": format!("{}/{}", address(index, 0), 32 - (live.subnet.usable + 5).next_power_of_two().ilog2()),
            "availableIpAddressCount": live.free(),
            "tagSet": tag_set(&live.subnet.tags),
        })
    };
    ec2.subnets.iter().enumerate().map(subnet).collect()
}

fn interfaces(ec2: &Ec2) -> Vec<Value> {
    let interface = |subnet: usize, singles: &[u32], prefixes: &[u32], attachment: Value| {
        let singles: Vec<Value> =
            singles.iter().map(|&offset| json!({"privateIpAddress": address(subnet, offset)})).collect();
        let prefixes: Vec<Value> =
            prefixes.iter().map(|&offset| json!({"ipv4Prefix": format!("{}/28", address(subnet, offset))})).collect();
        json!({"subnetId": ec2.subnets[subnet].subnet.id, "privateIpAddressesSet": singles, "ipv4PrefixSet": prefixes, "attachment": attachment})
    };
    let strangers =
        ec2.subnets.iter().enumerate().map(|(index, live)| interface(index, &live.strangers, &[], Value::Null));
    let attached = ec2
        .running()
        .flat_map(|machine| machine.interfaces.iter().enumerate().map(move |each| (machine, each)))
        .map(|(machine, (device, own))| {
            interface(
                own.subnet,
                &[&[own.own][..], &own.secondary].concat(),
                &own.prefixes,
                json!({"instanceId": machine.id, "deviceIndex": device}),
            )
        });
    strangers.chain(attached).collect()
}

fn instances(ec2: &Ec2, form: &Form) -> Vec<Value> {
    let listed = ec2.running().map(|machine| ec2.describe(machine)).filter(|instance| {
        passes(form, |name| match name {
            "instance-state-name" => Some(vec!["running".into()]),
            "tag-key" => Some(instance.tags.keys().cloned().collect()),
            _ => Some(vec![instance.tags.get(name.strip_prefix("tag:")?)?.clone()]),
        })
    });
    let reservation = |instance: plimsoll_model::cloud::Instance| {
        json!({"instancesSet": [{
            "instanceId": instance.id,
            "instanceType": instance.instance_type,
            "subnetId": instance.subnet,
            "launchTime": instance.launched_at,
            "tagSet": tag_set(&instance.tags),
        }]})
    };
    listed.map(reservation).collect()
}

fn create_template(templates: &mut Templates, form: &Form) -> Result<Value, Refusal> {
    let name = form.get("LaunchTemplateName");
    if templates.contains_key(name) {
        return Err(("InvalidLaunchTemplateName.AlreadyExistsException", format!("{name} exists")));
    }
    let user_data = base64::engine::general_purpose::STANDARD
        .decode(form.get("LaunchTemplateData.UserData"))
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    let disk = |mapping: &Form| Disk {
        device: mapping.get("DeviceName").into(),
        size_gib: mapping.get("Ebs.VolumeSize").parse().ok(),
        ..Disk::default()
    };
    let template = LaunchTemplate {
        image: form.get("LaunchTemplateData.ImageId").into(),
        user_data: user_data.ok_or(("InvalidUserData.Malformed", "it is not base64".into()))?,
        instance_profile: Some(form.get("LaunchTemplateData.IamInstanceProfile.Name").into()),
        security_groups: form.values("LaunchTemplateData.SecurityGroupId"),
        disks: form.list("LaunchTemplateData.BlockDeviceMapping").iter().map(disk).collect(),
        ..LaunchTemplate::default()
    };
    templates.insert(name.into(), template);
    Ok(json!({"launchTemplate": {"launchTemplateName": name}}))
}

fn create_fleet(ec2: &mut Ec2, templates: &Templates, form: &Form) -> Result<Value, Refusal> {
    let invalid = |why: &str| ("InvalidFleetConfig", why.to_owned());
    if form.get("Type") != "instant" || form.get("TargetCapacitySpecification.TotalTargetCapacity") != "1" {
        return Err(invalid("only instant fleets of one are served"));
    }
    let for_instance = form.list("TagSpecification").into_iter().filter(|tags| tags.get("ResourceType") == "instance");
    let mut request = FleetRequest {
        client_token: form.get("ClientToken").into(),
        cluster: String::new(),
        capacity_type: CapacityType::from_label(form.get("TargetCapacitySpecification.DefaultTargetCapacityType"))
            .ok_or(invalid("no capacity type"))?,
        choices: Vec::new(),
        templates: Vec::new(),
        tags: for_instance
            .flat_map(|tags| tags.list("Tag"))
            .map(|tag| (tag.get("Key").into(), tag.get("Value").into()))
            .collect(),
    };
    let mut ranked = Vec::new();
    for (template, config) in form.list("LaunchTemplateConfigs").iter().enumerate() {
        let name = config.get("LaunchTemplateSpecification.LaunchTemplateName");
        request.templates.push(
            templates
                .get(name)
                .ok_or(("InvalidLaunchTemplateName.NotFoundException", format!("{name} doesn't exist")))?
                .clone(),
        );
        for choice in config.list("Overrides") {
            let zone = ec2.subnet(choice.get("SubnetId")).map(|live| live.subnet.zone.clone()).unwrap_or_default();
            let priority = choice.get("Priority").parse::<f64>().unwrap_or(0.0) as u32;
            ranked.push((
                priority,
                FleetChoice {
                    template,
                    instance_type: choice.get("InstanceType").into(),
                    zone,
                    subnet: choice.get("SubnetId").into(),
                },
            ));
        }
    }
    ranked.sort_by_key(|(priority, _)| *priority);
    request.choices = ranked.into_iter().map(|(_, choice)| choice).collect();
    for (index, choice) in request.choices.iter().enumerate() {
        if request.choices[..index].iter().any(|other| {
            other.zone == choice.zone && (other.instance_type == choice.instance_type || other.subnet != choice.subnet)
        }) {
            return Err(invalid("a fleet takes one subnet for each zone, and each type once in it"));
        }
    }
    let outcome =
        ec2.create_fleet(&request, None).map_err(|error| ("IdempotentParameterMismatch", error.to_string()))?;
    let chosen = |kind: Value, subnet: Value| json!({"overrides": {"instanceType": kind, "subnetId": subnet}});
    let launched = outcome.instance.iter().map(|instance| {
        json!({"instanceIds": [instance.id], "instanceType": instance.instance_type, "launchTemplateAndOverrides": chosen(json!(instance.instance_type), json!(instance.subnet))})
    });
    let errors = outcome.errors.iter().map(|error| {
        json!({"errorCode": error.code, "errorMessage": error.message, "launchTemplateAndOverrides": chosen(json!(error.instance_type), json!(error.subnet))})
    });
    Ok(
        json!({"fleetId": "fleet-1", "fleetInstanceSet": launched.collect::<Vec<_>>(), "errorSet": errors.collect::<Vec<_>>()}),
    )
}

/// One refusal names its instance and the other doesn't, so that both ways of finding it are tried.
fn terminate(ec2: &mut Ec2, account: &mut Account, form: &Form) -> Result<Value, Refusal> {
    let ids = form.values("InstanceId");
    account.largest_termination = account.largest_termination.max(ids.len());
    if account.protected.as_ref().is_some_and(|protected| ids.contains(protected)) {
        return Err(("OperationNotPermitted", "an instance is protected".into()));
    }
    if let Some(unknown) = ids.iter().find(|id| !ec2.machines.contains_key(*id)) {
        return Err(("InvalidInstanceID.NotFound", format!("{unknown} doesn't exist")));
    }
    let change = |id: &String| {
        let [before, now] = if ec2.terminate(id) { ["terminated"; 2] } else { ["running", "shutting-down"] };
        json!({"instanceId": id, "previousState": {"name": before}, "currentState": {"name": now}})
    };
    Ok(json!({"instancesSet": ids.iter().map(change).collect::<Vec<_>>()}))
}
