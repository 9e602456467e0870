//! What [`MoveReview`] is asked and answers.

use crate::bindings::MoveReview::exports::plimsoll::policy::move_review as generated;
use crate::facts::has_context;
use crate::glue::{Module, with_policy};
pub use generated::{Delay, Node, Replacement, Request, Verdict, Workload};

/// Decides when a move that saves money is worth its evictions.
pub trait MoveReview {
    /// One move is asked about at a time, and may be asked about again with fewer nodes.
    fn review(&self, request: &Request) -> Verdict;
}

has_context!(Request);

impl<P: MoveReview + 'static> generated::Guest for Module<P> {
    fn review(request: Request) -> Verdict {
        with_policy(|policy: &mut P| policy.review(&request))
    }
}
