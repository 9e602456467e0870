//! Connects the generated exports to the policy traits.

use std::any::Any;
use std::cell::RefCell;
use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use crate::bindings::disruption_veto::exports::plimsoll::policy::disruption_veto;
use crate::bindings::ip_headroom::exports::plimsoll::policy::ip_headroom;
use crate::bindings::module::exports::plimsoll::policy::settings;
use crate::bindings::move_review::exports::plimsoll::policy::move_review;
use crate::bindings::offering_price::exports::plimsoll::policy::offering_price;
use crate::bindings::overhead::exports::plimsoll::policy::overhead;
use crate::bindings::subnet_rank::exports::plimsoll::policy::subnet_rank;
use crate::bindings::zone_spread::exports::plimsoll::policy::zone_spread;
use crate::{DisruptionVeto, IpHeadroom, MoveReview, OfferingPrice, Overhead, SubnetRank, ZoneSpread};

pub struct Module<P>(PhantomData<P>);

pub trait Holds {
    type Policy;
}

impl<P> Holds for Module<P> {
    type Policy = P;
}

thread_local! {
    static POLICY: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
}

fn with_policy<P: 'static, T>(call: impl FnOnce(&P) -> T) -> T {
    POLICY.with_borrow(|policy| {
        call(policy.as_ref().and_then(|policy| policy.downcast_ref()).expect("the host configures a module first"))
    })
}

impl<P: DeserializeOwned + 'static> settings::Guest for Module<P> {
    fn configure(json: String) -> Result<(), String> {
        crate::log::forward_panics();
        POLICY.set(Some(Box::new(crate::testing::configured::<P>(&json)?)));
        Ok(())
    }
}

impl<P: Overhead + 'static> overhead::Guest for Module<P> {
    fn predict(request: overhead::Request) -> overhead::Answer {
        with_policy(|policy: &P| policy.predict(&request))
    }
}

impl<P: IpHeadroom + 'static> ip_headroom::Guest for Module<P> {
    fn admit(request: ip_headroom::AdmitRequest) -> Vec<Vec<ip_headroom::Verdict>> {
        with_policy(|policy: &P| policy.admit(&request))
    }

    fn settle(request: ip_headroom::SettleRequest) -> Vec<ip_headroom::Settlement> {
        with_policy(|policy: &P| policy.settle(&request))
    }

    fn guard(request: ip_headroom::GuardRequest) -> Vec<bool> {
        with_policy(|policy: &P| policy.guard(&request))
    }
}

impl<P: ZoneSpread + 'static> zone_spread::Guest for Module<P> {
    fn spread(request: zone_spread::Request) -> Vec<Vec<String>> {
        with_policy(|policy: &P| policy.spread(&request))
    }
}

impl<P: SubnetRank + 'static> subnet_rank::Guest for Module<P> {
    fn rank(request: subnet_rank::Request) -> Vec<String> {
        with_policy(|policy: &P| policy.rank(&request))
    }
}

impl<P: OfferingPrice + 'static> offering_price::Guest for Module<P> {
    fn price(request: offering_price::Request) -> Vec<u64> {
        with_policy(|policy: &P| policy.price(&request))
    }
}

impl<P: DisruptionVeto + 'static> disruption_veto::Guest for Module<P> {
    fn veto(request: disruption_veto::Request) -> Vec<Option<String>> {
        with_policy(|policy: &P| policy.veto(&request))
    }
}

impl<P: MoveReview + 'static> move_review::Guest for Module<P> {
    fn review(request: move_review::Request) -> move_review::Verdict {
        with_policy(|policy: &P| policy.review(&request))
    }
}
