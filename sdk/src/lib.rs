//! Write placement policies for the Plimsoll node autoscaler.
//!
//! A policy is a type that holds its settings and implements one or more of [`Overhead`], [`IpHeadroom`],
//! [`ZoneSpread`], [`SubnetRank`], [`OfferingPrice`], [`DisruptionVeto`] and [`MoveReview`]. Give its crate
//! `crate-type = ["cdylib"]` and build it with `cargo build --release --target wasm32-unknown-unknown`.
//!
//! ```
//! use plimsoll_sdk::{SubnetRank, subnet_rank::Request, testing};
//!
//! #[derive(serde::Deserialize)]
//! struct OnlyTier {
//!     tier: String,
//! }
//!
//! impl SubnetRank for OnlyTier {
//!     fn rank(&self, request: &Request) -> Vec<String> {
//!         let in_tier = request.subnets.iter().filter(|subnet| subnet.tag("tier") == Some(&self.tier));
//!         in_tier.map(|subnet| subnet.id.clone()).collect()
//!     }
//! }
//!
//! plimsoll_sdk::export!(OnlyTier: SubnetRank);
//!
//! let policy: OnlyTier = testing::configured(r#"{"tier": "private"}"#).unwrap();
//! let subnets = [testing::subnet("a", 200), testing::subnet("b", 50).with_tag("tier", "private")];
//! assert_eq!(policy.rank(&testing::subnet_request(subnets)), ["b"]);
//! ```

#[doc(hidden)]
pub mod bindings;
#[doc(hidden)]
pub mod glue;
pub mod log;
pub mod testing;

pub use bindings::module::plimsoll::policy::types::{
    Architecture, Attribute, Cni, Hypervisor, InstanceType, PodNetwork, Subnet,
};

/// What [`Overhead`] is asked and answers.
pub mod overhead {
    pub use crate::bindings::overhead::exports::plimsoll::policy::overhead::{
        AmiFamily, Amounts, Answer, ExtendedResource, Kubelet, Node, Observation, Overrides, Request, Threshold,
        Written,
    };
}

/// What [`IpHeadroom`] is asked and answers.
pub mod ip_headroom {
    pub use crate::bindings::ip_headroom::exports::plimsoll::policy::ip_headroom::{
        Admission, AdmitRequest, Debit, GuardRequest, Node, PlannedNode, RunningNode, SettleRequest, Settlement,
        Totals, Verdict,
    };
}

/// What [`ZoneSpread`] is asked.
pub mod zone_spread {
    pub use crate::bindings::zone_spread::exports::plimsoll::policy::zone_spread::{Request, Zone};
}

/// What [`SubnetRank`] is asked.
pub mod subnet_rank {
    pub use crate::bindings::subnet_rank::exports::plimsoll::policy::subnet_rank::Request;
}

/// What [`OfferingPrice`] is asked.
pub mod offering_price {
    pub use crate::bindings::offering_price::exports::plimsoll::policy::offering_price::{Fleet, Offering, Request};
}

/// What [`DisruptionVeto`] is asked.
pub mod disruption_veto {
    pub use crate::bindings::disruption_veto::exports::plimsoll::policy::disruption_veto::{
        Node, Reason, Request, Workload,
    };
}

/// What [`MoveReview`] is asked and answers.
pub mod move_review {
    pub use crate::bindings::move_review::exports::plimsoll::policy::move_review::{
        Delay, Node, Replacement, Request, Verdict, Workload,
    };
}

/// Predicts what a node of each instance type offers to pods.
pub trait Overhead {
    /// A node for each instance type, in the order asked. The host caches the answer.
    fn predict(&self, request: &overhead::Request) -> overhead::Answer;
}

/// Decides which nodes a subnet can carry, and what they take from it.
pub trait IpHeadroom {
    /// For each node, a verdict for each candidate subnet, in the order asked.
    fn admit(&self, request: &ip_headroom::AdmitRequest) -> Vec<Vec<ip_headroom::Verdict>>;

    /// Sees the whole plan and settles each node's maxPods. By default nothing is lowered.
    fn settle(&self, request: &ip_headroom::SettleRequest) -> Vec<ip_headroom::Settlement> {
        let unchanged = ip_headroom::Settlement { max_pods: None, growth: Vec::new(), reserve_growth: false };
        vec![unchanged; request.nodes.len()]
    }

    /// For each running node, whether one more pod would go without an address. By default none would.
    fn guard(&self, request: &ip_headroom::GuardRequest) -> Vec<bool> {
        vec![false; request.nodes.len()]
    }
}

/// Chooses a node's zone.
pub trait ZoneSpread {
    /// Zone names in tiers, best first. EC2 Fleet may choose within a tier, and a zone left out is not used.
    fn spread(&self, request: &zone_spread::Request) -> Vec<Vec<String>>;
}

/// Chooses among the subnets of a zone that admitted a node.
pub trait SubnetRank {
    /// Subnet ids, best first. A subnet left out is not used.
    fn rank(&self, request: &subnet_rank::Request) -> Vec<String>;
}

/// Says what one more node would add to the bill. Both launches and consolidation go by it.
pub trait OfferingPrice {
    /// A price for each offering, in the order asked, in millionths of a dollar an hour.
    fn price(&self, request: &offering_price::Request) -> Vec<u64>;
}

/// Keeps nodes that would otherwise be consolidated or drifted.
pub trait DisruptionVeto {
    /// For each node, in the order asked: why it must stay, or `None` if it may go.
    fn veto(&self, request: &disruption_veto::Request) -> Vec<Option<String>>;
}

/// Decides when a move that saves money is worth its evictions.
pub trait MoveReview {
    /// One move is asked about at a time, and may be asked about again with fewer nodes.
    fn review(&self, request: &move_review::Request) -> move_review::Verdict;
}

impl Subnet {
    /// The value of an EC2 tag.
    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags.iter().find(|tag| tag.key == key).map(|tag| tag.value.as_str())
    }

    /// Free /28 blocks in CIDR reservations. They are part of `free`, but no single address can come from them.
    pub fn reserved_prefixes(&self) -> u32 {
        count(&self.extra, "reserved-prefixes")
    }
}

impl ip_headroom::Node {
    /// The EFA interfaces that it is launched with. The first is its primary ENI, and each takes an address.
    pub fn efa_interfaces(&self) -> u32 {
        count(&self.instance_type.extra, "launch-efa-interfaces")
    }
}

fn count(extra: &[Attribute], key: &str) -> u32 {
    extra.iter().find(|each| each.key == key).and_then(|each| each.value.parse().ok()).unwrap_or(0)
}

impl InstanceType {
    /// The part of the name before the size: `m5` for `m5.large`.
    pub fn family(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |(family, _)| family)
    }
}

impl overhead::Request {
    /// Memory that the user data sets aside as huge pages of 2 MiB.
    pub fn huge_page_bytes(&self) -> u64 {
        u64::from(count(&self.extra, "huge-pages-2mi")) << 21
    }
}

impl overhead::Threshold {
    /// The bytes held back from a resource of this size, rounded as the kubelet rounds them.
    pub fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * f64::from(percent as f32 / 100.0)) as u64,
        }
    }
}

/// Exports a policy's hooks from its module: `export!(MyPolicy: ZoneSpread, SubnetRank);`
///
/// The type is deserialized from the NodePolicy's `settings`. Use the macro once in a crate.
#[macro_export]
macro_rules! export {
    ($policy:ty: $($hook:ident),+ $(,)?) => {
        const _: () = {
            type Exported = $crate::glue::Module<$policy>;

            // A native build exports nothing, but still checks the traits and counts the policy as used.
            $($crate::export!(@check $hook);)+

            #[cfg(target_arch = "wasm32")]
            const _: () = {
                $crate::bindings::module::export_module!(Exported with_types_in $crate::bindings::module);
                $($crate::export!(@hook $hook);)+
            };
        };
    };
    (@check $hook:ident) => {
        const _: fn(<Exported as $crate::glue::Holds>::Policy) -> Box<dyn $crate::$hook> = |policy| Box::new(policy);
    };
    (@hook Overhead) => {
        $crate::bindings::overhead::export_overhead!(Exported with_types_in $crate::bindings::overhead);
    };
    (@hook IpHeadroom) => {
        $crate::bindings::ip_headroom::export_ip_headroom!(Exported with_types_in $crate::bindings::ip_headroom);
    };
    (@hook ZoneSpread) => {
        $crate::bindings::zone_spread::export_zone_spread!(Exported with_types_in $crate::bindings::zone_spread);
    };
    (@hook OfferingPrice) => {
        $crate::bindings::offering_price::export_offering_price!(Exported with_types_in $crate::bindings::offering_price);
    };
    (@hook DisruptionVeto) => {
        $crate::bindings::disruption_veto::export_disruption_veto!(Exported with_types_in $crate::bindings::disruption_veto);
    };
    (@hook MoveReview) => {
        $crate::bindings::move_review::export_move_review!(Exported with_types_in $crate::bindings::move_review);
    };
    (@hook SubnetRank) => {
        $crate::bindings::subnet_rank::export_subnet_rank!(Exported with_types_in $crate::bindings::subnet_rank);
    };
}
