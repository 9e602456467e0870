//! A call to CreateFleet, with all that can go wrong with it and with its node.

use plimsoll_model::cloud::{CloudError, FleetOutcome, FleetRequest};
use plimsoll_model::names;

use crate::World;
use crate::faults::Sabotage;
use crate::fleet::Mishap;
use crate::kubelets::Defect;

impl World {
    pub(crate) fn launch(&mut self, mut request: FleetRequest) -> Result<FleetOutcome, CloudError> {
        self.limits.launches.admit(1, self.now)?;
        self.last_change = self.now;
        let (faults, now) = (&mut self.faults, self.now);
        if faults.sabotage == Some(Sabotage::ClientToken) {
            request.client_token = faults.random.u64(..).to_string();
        }
        let mishap = match () {
            () if faults.strike(now, |chances| chances.no_capacity) => Some(Mishap::NoCapacity),
            () if faults.strike(now, |chances| chances.no_quota) => Some(Mishap::NoQuota),
            () if faults.strike(now, |chances| chances.lost_template) => Some(Mishap::LostTemplate),
            () if faults.strike(now, |chances| chances.throttled_fleet) => Some(Mishap::Throttled),
            () => faults.strike(now, |chances| chances.partial_fleet).then_some(Mishap::NoFirstChoice),
        };
        let known = self.ec2.machines.len();
        let outcome = self.ec2.create_fleet(&request, mishap)?;
        if let Some(target) = request.templates[0]
            .reservation
            .as_ref()
            .filter(|_| outcome.errors.iter().any(|error| error.code == crate::fleet::FULL_RESERVATION))
        {
            self.promises.on_full_reservation(&self.store, &self.ec2, &target.id);
        }
        if let Some(instance) = outcome.instance.as_ref().filter(|_| self.ec2.machines.len() > known) {
            self.promises.on_launch(&self.store, &self.ec2, &instance.id, &request.tags[names::NODE_POOL]);
            let defect = match () {
                () if faults.strike(now, |chances| chances.dud_node) => Some(Defect::NeverJoins),
                () if faults.strike(now, |chances| chances.sick_node) => Some(Defect::NeverReady),
                () => faults.strike(now, |chances| chances.twin_node).then_some(Defect::JoinsTwice),
            };
            self.kubelets.defects.extend(defect.map(|defect| (instance.id.clone(), defect)));
        }
        Ok(outcome)
    }
}
