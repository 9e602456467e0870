//! Resources as short vectors, with a place for each thing that the pending pods use up.

use std::collections::BTreeSet;

use plimsoll_model::{PodShape, Resources, Volumes, names};

pub const CPU: usize = 0;
pub const MEMORY: usize = 1;
pub const SLOTS: usize = 2;
/// Pods that need an address. It is a budget apart from `SLOTS`, which host-network pods take too.
pub const ADDRESSES: usize = 3;
const FIXED: usize = 4;

/// More than any sum of requests, and safe to add to.
pub const UNLIMITED: i64 = i64::MAX / 4;

pub type Amounts = Vec<i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension<'a> {
    Resource(&'a str),
    Addresses,
    /// Attachments of this CSI driver.
    Volumes(&'a str),
}

pub struct Dimensions<'a>(pub Vec<Dimension<'a>>);

impl<'a> Dimensions<'a> {
    pub fn of(pods: impl Iterator<Item = (&'a PodShape, Option<&'a Volumes>)>) -> Self {
        use Dimension::{Addresses, Resource};
        let fixed: [_; FIXED] = [Resource(names::CPU), Resource(names::MEMORY), Resource(names::PODS), Addresses];
        let mut others = BTreeSet::new();
        for (shape, volumes) in pods {
            others.extend(
                shape.requests.iter().map(|(name, _)| Resource(name)).filter(|dimension| !fixed.contains(dimension)),
            );
            others.extend(
                volumes.iter().flat_map(|volumes| volumes.attachments.keys()).map(|driver| Dimension::Volumes(driver)),
            );
        }
        Self(fixed.into_iter().chain(others).collect())
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn demand(&self, shape: &PodShape, volumes: Option<&Volumes>) -> Amounts {
        let attached =
            |driver: &str| Some(volumes.and_then(|volumes| volumes.attachments.get(driver)).copied().unwrap_or(0));
        self.supply(&shape.requests, Some((!shape.host_network).into()), attached).collect()
    }

    /// An absent number of addresses or attachments is no limit.
    pub fn supply(
        &self,
        resources: &Resources,
        addresses: Option<u32>,
        attachments: impl Fn(&str) -> Option<u32>,
    ) -> impl Iterator<Item = i64> {
        self.0.iter().map(move |dimension| match *dimension {
            Dimension::Resource(name) => resources.get(name),
            Dimension::Addresses => addresses.map_or(UNLIMITED, i64::from),
            Dimension::Volumes(driver) => attachments(driver).map_or(UNLIMITED, i64::from),
        })
    }
}

/// As for the scheduler, what a pod doesn't ask for can't stop it, even on a node that is overdrawn.
pub fn fits(demand: &[i64], room: &[i64]) -> bool {
    demand.iter().zip(room).all(|(&demand, &room)| demand <= room || demand == 0)
}

/// How many times over the demand fits, up to `most`.
pub fn times(demand: &[i64], room: &[i64], most: u32) -> u32 {
    let mut times = i64::from(most);
    for (&demand, &room) in demand.iter().zip(room) {
        if demand > 0 && demand.saturating_mul(times) > room {
            times = room.max(0) / demand;
        }
    }
    times as u32
}

pub fn add(total: &mut [i64], amounts: &[i64], times: i64) {
    for (total, &amount) in total.iter_mut().zip(amounts) {
        *total = total.saturating_add(amount.saturating_mul(times));
    }
}
