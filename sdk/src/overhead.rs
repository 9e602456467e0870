//! What [`Overhead`] is asked and answers.

use crate::bindings::Overhead::exports::plimsoll::policy::overhead as generated;
use crate::facts::{count, fact, has_context};
use crate::glue::{Module, with_policy};
pub use generated::{
    AmiFamily, Amounts, Answer, ExtendedResource, Kubelet, Node, Observation, Overrides, Request, Threshold, Written,
};

/// Predicts what a node of each instance type offers to pods.
pub trait Overhead {
    /// A node for each instance type, in the order asked. The host caches the answer.
    fn predict(&self, request: &Request) -> Answer;
}

has_context!(Request);

impl Request {
    /// Memory that the user data sets aside as huge pages of 2 MiB.
    pub fn huge_page_bytes(&self) -> u64 {
        u64::from(count(&self.extra, "huge-pages-2mi")) << 21
    }

    /// The controller's `--reserved-enis`.
    pub fn reserved_enis(&self) -> Option<u32> {
        fact(&self.extra, "reservedENIs")
    }

    /// The controller's `--vm-memory-overhead-percent`, from 0 to 100.
    pub fn memory_overhead_percent(&self) -> Option<f64> {
        fact(&self.extra, "memoryOverheadPercent")
    }

    /// Under `combine: Chain`, the answer of the policy before this one.
    pub fn previous(&self) -> Option<Answer> {
        fact(&self.extra, "previous")
    }
}

impl Threshold {
    /// The bytes held back from a resource of this size, rounded as the kubelet rounds them.
    pub fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Percent(percent) => (capacity as f64 * f64::from(percent as f32 / 100.0)) as u64,
        }
    }
}

impl<P: Overhead + 'static> generated::Guest for Module<P> {
    fn predict(request: Request) -> Answer {
        with_policy(|policy: &mut P| policy.predict(&request))
    }
}
