//! What [`SubnetRank`] is asked and answers.

use crate::bindings::SubnetRank::exports::plimsoll::policy::subnet_rank as generated;
use crate::facts::{fact, has_context};
use crate::glue::{Module, with_policy};
pub use generated::Request;

/// Chooses among the subnets of a zone that admitted a node.
pub trait SubnetRank {
    /// Subnet ids, best first. A subnet left out is not used.
    fn rank(&self, request: &Request) -> Vec<String>;
}

has_context!(Request);

impl Request {
    /// That of the node's instance type.
    pub fn hardware(&self) -> Option<crate::Hardware> {
        fact(&self.extra, "hardware")
    }
}

impl<P: SubnetRank + 'static> generated::Guest for Module<P> {
    fn rank(request: Request) -> Vec<String> {
        with_policy(|policy: &mut P| policy.rank(&request))
    }
}
