//! Instant fleets of one instance, which can fail.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use plimsoll_model::cloud::{
    Cause, CloudError, FleetChoice, FleetError, FleetOutcome, FleetRequest, Instance, LaunchTemplate,
};
use plimsoll_model::{CapacityType, Hardware, Hypervisor, NetworkInterface, PlacementTarget, Price, Strategy};

use crate::ec2::{Ec2, Interface, Machine};

pub(crate) const FULL_RESERVATION: &str = "ReservationCapacityExceeded";

/// Why a fleet fails for no lasting reason.
#[derive(Clone, Copy, PartialEq)]
pub enum Mishap {
    NoCapacity,
    NoFirstChoice,
    NoQuota,
    LostTemplate,
    Throttled,
}

/// An error code and its message.
type Refusal = (&'static str, String);

impl Ec2 {
    /// On demand it goes by the order given, and for spot by price.
    pub fn create_fleet(&mut self, request: &FleetRequest, mishap: Option<Mishap>) -> Result<FleetOutcome, CloudError> {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(request);
        if let Some((first, outcome)) = self.fleets.get(&request.client_token) {
            let mismatch = || Cause::coded("IdempotentParameterMismatch", "the token was used with other parameters");
            return (*first == hash).then(|| outcome.clone()).ok_or_else(|| CloudError::Rejected(mismatch()));
        }
        let mut choices: Vec<_> = request.choices.iter().collect();
        if request.capacity_type == CapacityType::Spot && !request.is_prioritized {
            choices
                .sort_by_key(|choice| self.catalog.get(&choice.instance_type)?.price(&choice.zone, CapacityType::Spot));
        }
        let mut outcome = FleetOutcome::default();
        for (rank, choice) in choices.into_iter().enumerate() {
            let launched = match mishap {
                Some(Mishap::NoQuota) => Err(("VcpuLimitExceeded", "the account has no more vCPUs".into())),
                Some(Mishap::LostTemplate) => {
                    Err(("InvalidLaunchTemplateName.NotFoundException", "there is no such template".into()))
                }
                Some(Mishap::Throttled) => Err(("RequestLimitExceeded", "the request limit is exceeded".into())),
                Some(Mishap::NoCapacity) => Err(no_capacity(choice)),
                Some(Mishap::NoFirstChoice) if rank == 0 => Err(no_capacity(choice)),
                Some(Mishap::NoFirstChoice) | None => self.run_instance(request, choice),
            };
            match launched {
                Ok(instance) => {
                    outcome.instance = Some(instance);
                    break;
                }
                Err((code, message)) => {
                    let (instance_type, subnet) = (Some(choice.instance_type.clone()), Some(choice.subnet.clone()));
                    outcome.errors.push(FleetError { code: code.into(), message, instance_type, subnet });
                }
            }
        }
        self.fleets.insert(request.client_token.clone(), (hash, outcome.clone()));
        Ok(outcome)
    }

    fn run_instance(&mut self, request: &FleetRequest, choice: &FleetChoice) -> Result<Instance, Refusal> {
        let FleetChoice { instance_type: name, zone, subnet: subnet_id, .. } = choice;
        let (template, capacity_type) = (&request.templates[choice.template], request.capacity_type);
        let subnet = self.subnets.iter().position(|live| live.subnet.id == *subnet_id);
        let subnet = subnet.ok_or_else(|| ("InvalidSubnetID.NotFound", format!("there is no subnet {subnet_id}")))?;
        let catalog = self.catalog.clone();
        let offered =
            catalog.get(name).filter(|kind| CapacityType::SOLD.iter().any(|&way| kind.price(zone, way).is_some()));
        let kind = offered.ok_or_else(|| ("Unsupported", format!("{name} is not offered in {zone}")))?;
        let unsold =
            || ("InvalidFleetConfiguration", format!("{name} is not sold as {} in {zone}", capacity_type.label()));
        let price = match &template.reservation {
            None => kind.price(zone, capacity_type).ok_or_else(unsold)?,
            Some(target) => {
                let found = self.active_reservations().find(|each| each.id == target.id);
                let found = found
                    .ok_or_else(|| ("InvalidCapacityReservationId.NotFound", format!("there is no {}", target.id)))?;
                if (&found.instance_type, &found.zone, found.kind, found.interruptible)
                    != (name, zone, target.kind, target.interruptible)
                {
                    return Err(("InvalidParameterValue", format!("{} is for another kind of instance", target.id)));
                }
                if found.available == 0 {
                    return Err((FULL_RESERVATION, format!("{} has no room", target.id)));
                }
                // It is billed whether or not it is used.
                Price(0)
            }
        };
        if let Some(lacking) = lacks(&kind.hardware, template) {
            return Err(("InvalidParameterCombination", format!("{name} lacks {lacking}")));
        }
        if let Some(target) = &template.placement {
            self.check_placement(target, &kind.hardware, zone)?;
        }
        if self.shortages.iter().any(|shortage| shortage.covers(name, zone, capacity_type)) {
            return Err(no_capacity(choice));
        }
        let interfaces = self.attach_first_interfaces(subnet, template)?;
        let id = format!("i-{:017x}", self.machines.len() + 1);
        let machine = Machine {
            template: template.clone(),
            tags: request.tags.clone(),
            interfaces,
            ..Machine::adopted(&id, kind.hardware.clone(), (subnet, capacity_type, price), &[], self.now)
        };
        let instance = self.describe(&machine);
        self.machines.insert(id, machine);
        Ok(instance)
    }

    fn check_placement(&self, target: &PlacementTarget, hardware: &Hardware, zone: &str) -> Result<(), Refusal> {
        let group = self.placement_groups.iter().flatten().find(|group| group.id == target.group);
        let group = group.ok_or_else(|| ("InvalidPlacementGroup.Unknown", format!("there is no {}", target.group)))?;
        let members = self.machines.values().filter(|machine| {
            machine.template.placement.as_ref().is_some_and(|own| own.group == group.id)
                && self.is_remaining(&machine.id)
        });
        let (here, elsewhere): (Vec<_>, Vec<_>) =
            members.partition(|machine| self.subnets[machine.subnet].subnet.zone == zone);
        let (code, why) = match group.strategy {
            _ if target.partition.is_some_and(|number| !(1..=group.partitions).contains(&number)) => {
                ("InvalidParameterValue", "has no such partition")
            }
            Strategy::Cluster if hardware.lacks_clustering => ("InvalidParameterCombination", "doesn't take this type"),
            Strategy::Cluster if !elsewhere.is_empty() => ("InvalidParameterValue", "is in another zone"),
            Strategy::Spread if here.len() >= 7 => ("InsufficientInstanceCapacity", "has seven instances in this zone"),
            _ => return Ok(()),
        };
        Err((code, format!("{} {why}", group.id)))
    }

    fn attach_first_interfaces(&mut self, subnet: usize, template: &LaunchTemplate) -> Result<Vec<Interface>, Refusal> {
        let listed = template.interfaces.iter().copied().chain(template.interfaces.is_empty().then(Default::default));
        let (pool, mut attached) = (&mut self.subnets[subnet].pool, Vec::new());
        let (prefixes, mut lacking) = (if template.ipv6_address { 0 } else { template.prefixes as usize }, None);
        for NetworkInterface { card, .. } in listed.filter(NetworkInterface::has_address) {
            let Some(own) = pool.take() else {
                lacking = Some(("InsufficientFreeAddressesInSubnet", "address"));
                break;
            };
            let prefixes_taken: Vec<u32> = std::iter::from_fn(|| pool.take_block()).take(prefixes).collect();
            lacking = lacking.or((prefixes_taken.len() < prefixes).then_some(("InsufficientCidrBlocks", "block")));
            let plain = Interface::new(subnet, own, card == 0);
            attached.push(Interface { is_on_other_card: card > 0, prefixes: prefixes_taken, ..plain });
        }
        let Some((code, what)) = lacking else { return Ok(attached) };
        for interface in attached {
            interface.release(&mut self.subnets);
        }
        Err((code, format!("{} has no free {what}", self.subnets[subnet].subnet.id)))
    }
}

/// What the template asks for and the type hasn't.
fn lacks(hardware: &Hardware, template: &LaunchTemplate) -> Option<&'static str> {
    let has_no_place = |each: &NetworkInterface| each.device >= hardware.interfaces_on(each.card) && each.device > 0;
    let has_no_prefixes =
        hardware.hypervisor == Hypervisor::Xen || template.prefixes >= hardware.addresses_per_interface;
    let faults = [
        (template.efa_interfaces() > hardware.efa_interfaces, "so many EFA interfaces"),
        (
            template.interfaces.iter().any(|each| has_no_place(each) || hardware.interfaces_on(each.card) == 0),
            "such an interface",
        ),
        (template.prefixes > 0 && has_no_prefixes, "room for so many prefixes"),
        (template.nested_virtualization == Some(true) && !hardware.nested_virtualization, "nested virtualization"),
        (template.enclaves && !hardware.enclaves, "enclaves"),
    ];
    faults.into_iter().find(|(holds, _)| *holds).map(|(_, what)| what)
}

fn no_capacity(choice: &FleetChoice) -> Refusal {
    ("InsufficientInstanceCapacity", format!("there is no {} capacity in {}", choice.instance_type, choice.zone))
}
