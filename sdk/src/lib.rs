//! Write placement policies for the Plimsoll node autoscaler.
//!
//! A policy is a type that holds its settings and implements a trait for each hook that it answers. Give its crate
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
mod facts;
#[doc(hidden)]
pub mod glue;
pub mod log;
pub mod testing;

pub mod disruption_veto;
pub mod drain_order;
pub mod image_choice;
pub mod ip_headroom;
pub mod launch_gate;
pub mod move_review;
pub mod offering_price;
pub mod overhead;
pub mod subnet_rank;
pub mod zone_spread;

use std::collections::BTreeMap;

pub use bindings::module::plimsoll::policy::types::{
    Architecture, Attribute, Cni, Hypervisor, InstanceType, PodNetwork, Subnet,
};
pub use disruption_veto::DisruptionVeto;
pub use drain_order::DrainOrder;
pub use facts::{Attributes, Context, Hardware, Interruption};
pub use image_choice::ImageChoice;
pub use ip_headroom::IpHeadroom;
pub use launch_gate::LaunchGate;
pub use move_review::MoveReview;
pub use offering_price::OfferingPrice;
pub use overhead::Overhead;
pub use subnet_rank::SubnetRank;
pub use zone_spread::ZoneSpread;

/// Reads the ConfigMaps that a NodePolicy names in `dataFrom`.
pub trait Data {
    /// Called after the settings are read and before any hook, with no entries if there is no `dataFrom`.
    /// On an error, the last data that was accepted stays in force.
    fn load(&mut self, entries: &BTreeMap<String, String>) -> Result<(), String>;
}

/// Has a module carry the JSON Schema of its settings. A policy that derives `schemars::JsonSchema` has it already.
pub trait SettingsSchema {
    /// As JSON text.
    fn settings_schema() -> String
    where
        Self: Sized;
}

impl<P: schemars::JsonSchema> SettingsSchema for P {
    fn settings_schema() -> String {
        schemars::schema_for!(P).as_value().to_string()
    }
}

/// Exports a policy's hooks from its module: `export!(MyPolicy: ZoneSpread, SubnetRank);`
///
/// The type is deserialized from the NodePolicy's `settings`. [`SettingsSchema`] and [`Data`] are listed as hooks are.
/// Use the macro once in a crate.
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
                $($crate::bindings::$hook::export!(Exported with_types_in $crate::bindings::$hook);)+
            };
        };
    };
    (@check $hook:ident) => {
        const _: fn(<Exported as $crate::glue::Holds>::Policy) -> Box<dyn $crate::$hook> = |policy| Box::new(policy);
    };
}
