//! The registry of hooks. Each file has all that is particular to one: its request, what makes its answer valid,
//! its trial call, and how a plan asks it. Loading, recording, replay and metrics go by `FUNCTIONS` alone.

macro_rules! require {
    ($condition:expr, $($complaint:tt)+) => {
        match $condition {
            true => {}
            false => return Err(format!($($complaint)+)),
        }
    };
}

macro_rules! has_extra {
    () => {
        fn extra(&mut self) -> &mut Vec<crate::wire::Attribute> {
            &mut self.extra
        }
    };
}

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

use std::sync::Arc;

use plimsoll_model::policy::Hook;
use serde::Serialize;
use serde::de::DeserializeOwned;
use wasmtime::component::{Lift, Lower};

use crate::CallError;
use crate::instance::Instance;
use crate::replay::{self, Comparison};
use crate::sample::Sample;
use crate::wire::Attribute;

pub mod generated {
    wasmtime::component::bindgen!({
        path: "../../sdk/wit",
        inline: "
            package plimsoll:sandbox;
            world every-hook {
                import plimsoll:policy/host@1.0.0;
                export plimsoll:policy/overhead@1.0.0;
                export plimsoll:policy/ip-headroom@1.0.0;
                export plimsoll:policy/zone-spread@1.0.0;
                export plimsoll:policy/subnet-rank@1.0.0;
                export plimsoll:policy/offering-price@1.0.0;
                export plimsoll:policy/disruption-veto@1.0.0;
                export plimsoll:policy/move-review@1.0.0;
                export plimsoll:policy/launch-gate@1.0.0;
                export plimsoll:policy/image-choice@1.0.0;
                export plimsoll:policy/drain-order@1.0.0;
            }
        ",
        world: "plimsoll:sandbox/every-hook",
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
    });
}

use generated::exports::plimsoll::policy as wit;

pub const FUNCTIONS: &[Function] = &[
    Function::of::<wit::overhead::Request>(),
    Function::of::<wit::ip_headroom::AdmitRequest>(),
    Function::of::<wit::ip_headroom::SettleRequest>(),
    Function::of::<wit::ip_headroom::GuardRequest>(),
    Function::of::<wit::zone_spread::Request>(),
    Function::of::<wit::subnet_rank::Request>(),
    Function::of::<wit::offering_price::Request>(),
    Function::of::<wit::disruption_veto::Request>(),
    Function::of::<wit::move_review::Request>(),
    Function::of::<wit::launch_gate::Request>(),
    Function::of::<wit::image_choice::Request>(),
    Function::of::<wit::drain_order::Request>(),
];

/// A request to one exported function.
pub trait Call: Clone + Lower + Serialize + DeserializeOwned + Send + Sync + 'static {
    const HOOK: Hook;
    const FUNCTION: &'static str;
    /// It may go unasked for long, so a version needn't have answered it to be good.
    const IS_SELDOM: bool = false;
    const IS_TOLD_INTERRUPTIONS: bool = false;
    type Answer: Lift + PartialEq + Serialize + DeserializeOwned + 'static;

    fn extra(&mut self) -> &mut Vec<Attribute>;

    /// How large the request is, which decides its fuel.
    fn items(&self) -> usize;

    fn validate(&self, answer: &Self::Answer) -> Result<(), String>;

    /// What a module is asked before it is trusted with a real cluster.
    fn trial(sample: &Sample) -> Self;

    /// What a policy with `combine: Chain` is asked, after the one before it gave this answer.
    fn after(&self, _previous: &Self::Answer) -> Self {
        self.clone()
    }

    /// Whether the policy before has left nothing to ask about.
    fn is_moot(&self) -> bool {
        false
    }
}

/// A `Call`, without its types.
pub struct Function {
    pub hook: Hook,
    pub name: &'static str,
    pub is_seldom: bool,
    pub trial: fn(&mut Instance) -> Result<(), CallError>,
    pub replay: fn(&mut Instance, &str, &str) -> Comparison,
}

impl Function {
    const fn of<C: Call>() -> Self {
        Self {
            hook: C::HOOK,
            name: C::FUNCTION,
            is_seldom: C::IS_SELDOM,
            trial: |instance| instance.call(&Arc::new(C::trial(&Sample::new()))).map(drop),
            replay: replay::compare::<C>,
        }
    }
}

fn one_each(asked: usize, answered: usize, what: &str) -> Result<(), String> {
    require!(asked == answered, "{answered} answers for {asked} {what}");
    Ok(())
}

/// Each name must be one of those offered, and appear once.
fn a_selection<'a>(
    offered: impl Iterator<Item = &'a String>,
    chosen: impl Iterator<Item = &'a String>,
) -> Result<(), String> {
    let mut left: Vec<&String> = offered.collect();
    for name in chosen {
        let position = left.iter().position(|offer| *offer == name);
        left.swap_remove(position.ok_or_else(|| format!("\"{name}\" was not offered, or is listed twice"))?);
    }
    Ok(())
}

#[test]
fn every_hook_has_a_function() {
    assert!(Hook::ALL.iter().all(|&hook| FUNCTIONS.iter().any(|function| function.hook == hook)));
}
