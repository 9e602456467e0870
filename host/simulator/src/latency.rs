//! How long calls take to be answered.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_controller::{Effect, Read};
use plimsoll_model::Time;
use serde::Deserialize;

use crate::scenario::Span;

/// A call to AWS by its name, or any write to the API server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub enum Call {
    CreateFleet,
    CreateLaunchTemplate,
    TerminateInstances,
    DescribeInstances,
    DescribeInstanceStatus,
    DescribeInstanceTypes,
    DescribeInstanceTypeOfferings,
    DescribeSpotPriceHistory,
    DescribeSubnets,
    DescribeNetworkInterfaces,
    DescribeImages,
    DescribeSecurityGroups,
    DescribeLaunchTemplates,
    ReceiveMessage,
    DeleteMessage,
    #[serde(rename = "kubernetes")]
    Kubernetes,
}

impl Call {
    /// Those that the effect is made of, one after another.
    fn of(effect: &Effect) -> &'static [Self] {
        match effect {
            Effect::Write(_) => &[Self::Kubernetes],
            Effect::Launch { .. } => &[Self::CreateLaunchTemplate, Self::CreateFleet],
            Effect::Terminate(_) => &[Self::TerminateInstances],
            Effect::Acknowledge(_) => &[Self::DeleteMessage],
            Effect::ResolveClass { .. } => &[Self::DescribeImages, Self::DescribeSecurityGroups],
            Effect::CollectTemplates { .. } => &[Self::DescribeLaunchTemplates],
            Effect::Read(Read::Catalog) => {
                &[Self::DescribeInstanceTypes, Self::DescribeInstanceTypeOfferings, Self::DescribeSpotPriceHistory]
            }
            Effect::Read(Read::Subnets { in_detail }) if in_detail.is_empty() => &[Self::DescribeSubnets],
            Effect::Read(Read::Subnets { .. }) => &[Self::DescribeNetworkInterfaces, Self::DescribeSubnets],
            Effect::Read(Read::Health) => &[Self::DescribeInstanceStatus],
            Effect::Read(Read::Instances | Read::Reservations | Read::Remaining(_)) => &[Self::DescribeInstances],
            Effect::Read(Read::Interruptions) => &[Self::ReceiveMessage],
            Effect::Read(
                Read::PodsOn(_) | Read::Claims(_) | Read::File(_) | Read::Artifact { .. } | Read::ZonalShifts,
            )
            | Effect::FollowConfigMaps(_)
            | Effect::ValidateClass { .. }
            | Effect::DeleteProfiles { .. }
            | Effect::Run(_) => &[],
        }
    }
}

#[derive(Default)]
pub struct Latency {
    usual: BTreeMap<Call, Span>,
    /// When each call is answered again.
    hanging: BTreeMap<Call, Time>,
}

impl Latency {
    pub(crate) fn new(usual: BTreeMap<Call, Span>) -> Self {
        Self { usual, hanging: BTreeMap::new() }
    }

    pub(crate) fn hang(&mut self, call: Call, until: Time) {
        let end = self.hanging.entry(call).or_default();
        *end = until.max(*end);
    }

    /// When the effect takes hold, and when it is answered. A call is half of its time on its way there.
    pub(crate) fn of(&self, effect: &Effect, now: Time) -> (Time, Time) {
        let calls = Call::of(effect);
        let taken_up = calls.iter().filter_map(|call| self.hanging.get(call).copied()).fold(now, Time::max);
        let takes: Duration = calls.iter().filter_map(|call| self.usual.get(call)).map(|span| span.0).sum();
        (taken_up + takes / 2, taken_up + takes)
    }
}
