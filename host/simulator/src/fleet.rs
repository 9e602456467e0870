//! Instant fleets of one instance, which can fail.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use plimsoll_model::cloud::{Cause, CloudError, FleetChoice, FleetError, FleetOutcome, FleetRequest, Instance};
use plimsoll_model::{CapacityType, Price};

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
        let offered =
            self.catalog.get(name).filter(|kind| CapacityType::SOLD.iter().any(|&way| kind.price(zone, way).is_some()));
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
        if template.efa_interfaces > kind.hardware.efa_interfaces {
            return Err(("InvalidParameterCombination", format!("{name} takes fewer EFA interfaces")));
        }
        if self.shortages.iter().any(|shortage| shortage.covers(name, zone, capacity_type)) {
            return Err(no_capacity(choice));
        }
        let (pool, cards) = (&mut self.subnets[subnet].pool, template.efa_interfaces.max(1));
        if pool.free() < cards {
            return Err(("InsufficientFreeAddressesInSubnet", format!("{subnet_id} has no free address")));
        }
        let interface =
            |card| Some(Interface { is_on_other_card: card > 0, ..Interface::new(subnet, pool.take()?, card == 0) });
        let id = format!("i-{:017x}", self.machines.len() + 1);
        let machine = Machine {
            template: template.clone(),
            tags: request.tags.clone(),
            interfaces: (0..cards).filter_map(interface).collect(),
            ..Machine::adopted(&id, kind.hardware.clone(), (subnet, capacity_type, price), &[], self.now)
        };
        let instance = self.describe(&machine);
        self.machines.insert(id, machine);
        Ok(instance)
    }
}

fn no_capacity(choice: &FleetChoice) -> Refusal {
    ("InsufficientInstanceCapacity", format!("there is no {} capacity in {}", choice.instance_type, choice.zone))
}
