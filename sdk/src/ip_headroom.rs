//! What [`IpHeadroom`] is asked and answers.

use crate::bindings::IpHeadroom::exports::plimsoll::policy::ip_headroom as generated;
use crate::facts::{count, has_context};
use crate::glue::{Module, with_policy};
pub use generated::{
    Admission, AdmitRequest, Debit, GuardRequest, Node, PlannedNode, RunningNode, SettleRequest, Settlement, Totals,
    Verdict,
};

/// Decides which nodes a subnet can carry, and what they take from it.
pub trait IpHeadroom {
    /// For each node, a verdict for each candidate subnet, in the order asked.
    fn admit(&self, request: &AdmitRequest) -> Vec<Vec<Verdict>>;

    /// Sees the whole plan and settles each node's maxPods. By default nothing is lowered.
    fn settle(&self, request: &SettleRequest) -> Vec<Settlement> {
        let unchanged = Settlement { max_pods: None, growth: Vec::new(), reserve_growth: false };
        vec![unchanged; request.nodes.len()]
    }

    /// For each running node, whether one more pod would go without an address. By default none would.
    fn guard(&self, request: &GuardRequest) -> Vec<bool> {
        vec![false; request.nodes.len()]
    }
}

has_context!(AdmitRequest, SettleRequest, GuardRequest);

impl Node {
    /// The EFA interfaces that it is launched with. The first is its primary ENI, and each takes an address.
    pub fn efa_interfaces(&self) -> u32 {
        count(&self.instance_type.extra, "launch-efa-interfaces")
    }

    /// How many interfaces with an address it is launched with, those included.
    pub fn launch_interfaces(&self) -> u32 {
        count(&self.instance_type.extra, "launch-interfaces").max(self.efa_interfaces()).max(1)
    }

    /// The /28 prefixes that each of those takes from the node's own subnet at launch.
    pub fn launch_prefixes(&self) -> u32 {
        count(&self.instance_type.extra, "launch-prefixes")
    }
}

impl<P: IpHeadroom + 'static> generated::Guest for Module<P> {
    fn admit(request: AdmitRequest) -> Vec<Vec<Verdict>> {
        with_policy(|policy: &mut P| policy.admit(&request))
    }

    fn settle(request: SettleRequest) -> Vec<Settlement> {
        with_policy(|policy: &mut P| policy.settle(&request))
    }

    fn guard(request: GuardRequest) -> Vec<bool> {
        with_policy(|policy: &mut P| policy.guard(&request))
    }
}
