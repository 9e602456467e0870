//! How many volumes a new node can attach.

use std::collections::BTreeMap;

use crate::{Hardware, names};

/// What real nodes' CSI drivers reported, by driver. A driver's flags can set a limit below the hardware's.
#[derive(Clone, Debug, Default)]
pub struct AttachLimits(BTreeMap<String, Reported>);

#[derive(Clone, Debug, Default)]
struct Reported {
    by_type: BTreeMap<String, u32>,
    /// The lowest that the hardware doesn't explain. It is taken to hold on types that have no node.
    ceiling: Option<u32>,
}

fn of_hardware(driver: &str, hardware: &Hardware, own_disks: u32) -> Option<u32> {
    (driver == names::EBS_DRIVER).then(|| hardware.attachable_volumes(own_disks))
}

impl AttachLimits {
    pub fn note(&mut self, driver: &str, hardware: &Hardware, own_disks: u32, limit: u32) {
        let reported = self.0.entry(driver.into()).or_default();
        let lowest = reported.by_type.entry(hardware.name.clone()).or_insert(limit);
        *lowest = limit.min(*lowest);
        if of_hardware(driver, hardware, own_disks).is_none_or(|expected| limit < expected) {
            reported.ceiling = Some(reported.ceiling.map_or(limit, |ceiling| ceiling.min(limit)));
        }
    }

    /// Takes the other's word for each driver that has not reported here.
    pub fn fill_from(&mut self, other: &Self) {
        for (driver, reported) in &other.0 {
            self.0.entry(driver.clone()).or_insert_with(|| reported.clone());
        }
    }

    pub fn drivers(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn of(&self, driver: &str, hardware: &Hardware, own_disks: u32) -> Option<u32> {
        let reported = self.0.get(driver).and_then(|seen| seen.by_type.get(&hardware.name).copied().or(seen.ceiling));
        reported.into_iter().chain(of_hardware(driver, hardware, own_disks)).min()
    }
}
