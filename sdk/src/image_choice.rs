//! What [`ImageChoice`] is asked and answers.

use crate::bindings::ImageChoice::exports::plimsoll::policy::image_choice as generated;
use crate::facts::has_context;
use crate::glue::{Module, with_policy};
pub use generated::{Image, Request};

/// Chooses the image that a pool launches. Its nodes that run another have drifted.
pub trait ImageChoice {
    /// The id of one of the request's images, of which there is at least one.
    fn choose(&self, request: &Request) -> String;
}

has_context!(Request);

impl<P: ImageChoice + 'static> generated::Guest for Module<P> {
    fn choose(request: Request) -> String {
        with_policy(|policy: &mut P| policy.choose(&request))
    }
}
