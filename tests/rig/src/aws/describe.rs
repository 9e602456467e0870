//! EC2's listings, in small pages.

use std::net::Ipv4Addr;

use ipnet::Ipv4Subnets;
use plimsoll_model::cloud::InstanceProblem;
use plimsoll_model::{Architecture, Hardware, Hypervisor, Labels};
use plimsoll_simulator::ec2::{Ec2, LiveSubnet, Machine};
use serde_json::{Value, json};

use super::xml::Form;
use super::{Account, Refusal};

const PAGE: usize = 50;

/// Another account's image. Its ID is also its name.
#[derive(Clone, Copy)]
pub struct Image {
    pub id: &'static str,
    pub state: &'static str,
    pub is_deprecated: bool,
}

impl Image {
    pub fn new(id: &'static str, state: &'static str) -> Self {
        Self { id, state, is_deprecated: false }
    }
}

pub fn page(ec2: &Ec2, account: &mut Account, form: &Form) -> Result<Value, Refusal> {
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
        "GetSubnetCidrReservations" => ("subnetIpv4CidrReservationSet", reservations(ec2, form.get("SubnetId"))),
        "DescribeNetworkInterfaces" => {
            let mut listed = interfaces(ec2);
            let subnet = |interface: &Value| interface["subnetId"].as_str().unwrap_or_default().to_owned();
            listed.retain(|interface| passes(form, |name| (name == "subnet-id").then(|| vec![subnet(interface)])));
            account.subnets_listed.extend(listed.iter().map(subnet));
            ("networkInterfaceSet", listed)
        }
        "DescribeImages" => ("imagesSet", images(account, form)),
        "DescribeCapacityReservations" => {
            let describe = |each: plimsoll_model::Reservation| {
                json!({
                    "capacityReservationId": each.id, "instanceType": each.instance_type, "availabilityZone": each.zone,
                    "availableInstanceCount": each.available, "reservationType": each.kind, "interruptible": each.interruptible,
                    "endDate": each.end_time, "tagSet": tag_set(&each.tags), "ownerId": super::iam::ACCOUNT, "state": "active",
                    "instanceMatchCriteria": each.match_criteria(), "instancePlatform": "Linux/UNIX", "tenancy": "default",
                })
            };
            ("capacityReservationSet", ec2.active_reservations().map(describe).collect())
        }
        "DescribePlacementGroups" => ("placementGroupSet", placement_groups(ec2, form)?),
        "DescribeSecurityGroups" => ("securityGroupInfo", vec![json!({"groupId": "sg-nodes"})]),
        "DescribeInstances" => ("reservationSet", instances(ec2, form)),
        "DescribeInstanceStatus" => ("instanceStatusSet", statuses(ec2, form)),
        // Their collection is tested on moto.
        "DescribeLaunchTemplates" => ("launchTemplates", Vec::new()),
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
    let standard = [("ami-amd64", Architecture::Amd64), ("ami-arm64", Architecture::Arm64)];
    let standard = standard.map(|(id, built_for)| (Image::new(id, "available"), built_for));
    let own = account.images.iter().map(|&image| (image, Architecture::Amd64));
    let is_listed = |Image { id, state, is_deprecated }: Image| {
        let values = |filter: &str| match filter {
            "image-id" | "name" => Some(vec![id.into()]),
            "state" => Some(vec![state.into()]),
            _ => None,
        };
        passes(form, values) && (!is_deprecated || form.get("IncludeDeprecated") == "true")
    };
    let describe = |(day, (image, built_for)): (usize, (Image, Architecture))| {
        json!({
            "imageId": image.id,
            "name": image.id,
            "imageState": image.state,
            "creationDate": format!("2026-01-{:02}T00:00:00.000Z", day + 1),
            "deprecationTime": if image.is_deprecated { "2026-02-01T00:00:00.000Z" } else { "2226-01-01T00:00:00.000Z" },
            "architecture": architecture(built_for),
        })
    };
    standard.into_iter().chain(own).enumerate().filter(|(_, (image, _))| is_listed(*image)).map(describe).collect()
}

fn instance_type(hardware: &Hardware) -> Value {
    let card = |index| json!({"networkCardIndex": index, "maximumNetworkInterfaces": hardware.interfaces_on(index)});
    let cards: Value = (0..=hardware.other_cards.len() as u32).map(card).collect();
    let features = Vec::from_iter(hardware.nested_virtualization.then_some("nested-virtualization"));
    let strategies =
        Vec::from_iter(["partition", "spread"].into_iter().chain((!hardware.lacks_clustering).then_some("cluster")));
    let support = |is_there| if is_there { "supported" } else { "unsupported" };
    let gpus = hardware
        .gpu
        .as_ref()
        .map(|gpu| json!({"gpus": [{"name": gpu.name, "manufacturer": gpu.manufacturer, "count": gpu.count}]}));
    json!({
        "instanceType": hardware.name,
        "hypervisor": Some(hardware.hypervisor).filter(|&hypervisor| hypervisor != Hypervisor::Metal),
        "supportedUsageClasses": ["on-demand", "spot"],
        "processorInfo": {"supportedArchitectures": [architecture(hardware.architecture)], "manufacturer": hardware.cpu_manufacturer, "supportedFeatures": features},
        "placementGroupInfo": {"supportedStrategies": strategies},
        "nitroEnclavesSupport": support(hardware.enclaves),
        "vCpuInfo": {"defaultVCpus": hardware.vcpus},
        "memoryInfo": {"sizeInMiB": hardware.memory_mib},
        "instanceStorageInfo": {"totalSizeInGB": hardware.instance_store_gb, "nvmeSupport": if hardware.instance_store_nvme { "required" } else { "unsupported" }},
        "gpuInfo": gpus,
        "networkInfo": {"efaInfo": {"maximumEfaInterfaces": hardware.efa_interfaces}, "defaultNetworkCardIndex": 0, "networkCards": cards, "enaSupport": support(!hardware.lacks_ena), "ipv4AddressesPerInterface": hardware.addresses_per_interface},
    })
}

/// An unknown id fails the call, and an unknown name in a filter doesn't.
fn placement_groups(ec2: &Ec2, form: &Form) -> Result<Vec<Value>, Refusal> {
    let (ids, all) = (form.values("GroupId"), || ec2.placement_groups.iter().flatten());
    if let Some(id) = ids.iter().find(|id| all().all(|group| group.id != **id)) {
        return Err(("InvalidPlacementGroup.Unknown", format!("{id} is unknown")));
    }
    let listed = all().filter(|group| ids.is_empty() || ids.contains(&group.id)).filter(|group| {
        passes(form, |name| Some(vec![if name == "state" { "available".into() } else { group.name.clone() }]))
    });
    let describe = |group: &plimsoll_model::PlacementGroup| {
        let partitions = Some(group.partitions).filter(|&count| count > 0);
        json!({"groupId": group.id, "groupName": group.name, "strategy": group.strategy, "partitionCount": partitions})
    };
    Ok(listed.map(describe).collect())
}

/// Each subnet is given a /16 of its own to lie in.
fn address(subnet: usize, offset: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits((10 << 24) + ((subnet as u32) << 16) + offset)
}

fn subnets(ec2: &Ec2) -> Vec<Value> {
    let subnet = |(index, live): (usize, &LiveSubnet)| {
        json!({
            "subnetId": live.subnet.id,
            "availabilityZone": live.subnet.zone,
            "availabilityZoneId": live.subnet.zone_id,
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

fn reservations(ec2: &Ec2, subnet: &str) -> Vec<Value> {
    let own =
        ec2.subnets.iter().enumerate().filter(|(_, live)| live.subnet.id == subnet && !live.reservation().is_empty());
    let cidrs = own.flat_map(|(index, live)| {
        Ipv4Subnets::new(address(index, live.reservation().start), address(index, live.reservation().end - 1), 0)
    });
    cidrs.map(|cidr| json!({"subnetId": subnet, "cidr": cidr.to_string(), "reservationType": "prefix"})).collect()
}

fn instances(ec2: &Ec2, form: &Form) -> Vec<Value> {
    let state = |machine: &Machine| match (machine.terminated, ec2.is_remaining(&machine.id)) {
        (false, _) => "running",
        (true, true) => "shutting-down",
        (true, false) => "terminated",
    };
    let is_listed = |machine: &&Machine| {
        passes(form, |name| match name {
            "instance-id" => Some(vec![machine.id.clone()]),
            "instance-state-name" => Some(vec![state(machine).into()]),
            "tag-key" => Some(machine.tags.keys().cloned().collect()),
            _ => Some(vec![machine.tags.get(name.strip_prefix("tag:")?)?.clone()]),
        })
    };
    let reservation = |machine: &Machine| {
        json!({"instancesSet": [{
            "instanceId": machine.id,
            "instanceType": machine.hardware.name,
            "instanceState": {"name": state(machine)},
            "subnetId": ec2.subnets[machine.subnet].subnet.id,
            "launchTime": machine.launched_at,
            "capacityReservationId": ec2.describe(machine).reservation,
            "groupSet": machine.template.security_groups.iter().map(|id| json!({"groupId": id})).collect::<Value>(),
            "tagSet": tag_set(&machine.tags),
        }]})
    };
    ec2.machines.values().filter(is_listed).map(reservation).collect()
}

/// Every instance has been through a reboot, which stays listed.
fn statuses(ec2: &Ec2, form: &Form) -> Vec<Value> {
    let status = |machine: &Machine| {
        let (mut system, mut events) =
            (json!({"status": "ok"}), vec![json!({"code": "system-reboot", "description": "[Completed] reboot"})]);
        match ec2.problems.get(&machine.id) {
            Some(InstanceProblem::Impaired(since)) => {
                system = json!({"status": "impaired", "details": [{"name": "reachability", "status": "failed", "impairedSince": since}]});
            }
            Some(InstanceProblem::Scheduled) => {
                events.push(json!({"code": "instance-retirement", "description": "degraded hardware"}))
            }
            None => {}
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let is_listed = passes(form, |name| match name {
            "system-status.status" => Some(vec![text(&system["status"])]),
            "event.code" => Some(events.iter().map(|event| text(&event["code"])).collect()),
            _ => None,
        });
        is_listed.then(|| json!({"instanceId": machine.id, "systemStatus": system, "eventsSet": events}))
    };
    ec2.running().filter_map(status).collect()
}
