//! The images that policies have chosen for pools, in place of their classes' newest.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::{Image, NodeClass, NodePool, Snapshot};

use super::{Live, View};

#[derive(Clone, Debug, PartialEq)]
pub struct ChosenImages {
    /// The name and hash of the class that they were chosen for.
    pub class: (String, String),
    /// As `name@digest`.
    pub policy: String,
    /// Or why the pool launches nothing.
    pub images: Result<Vec<Image>, String>,
}

impl ChosenImages {
    pub fn is_for(&self, class: &NodeClass) -> bool {
        (&self.class.0, &self.class.1) == (&class.name, &class.spec_hash)
    }
}

impl Live {
    pub fn chooses_images(&self, policies: &[String]) -> bool {
        policies.iter().any(|name| self.image_policies.contains(name))
    }

    pub(super) fn has_chosen(&self, id: &str) -> bool {
        self.chosen_images.values().flat_map(|chosen| chosen.images.iter().flatten()).any(|image| image.id == id)
    }
}

impl View<'_> {
    /// What images are chosen from: the pools with their classes' own images, and the nodes.
    pub fn before_image_choice(&self) -> Snapshot {
        let (pools, nodes) = (self.pools_as_written().0, self.nodes());
        Snapshot { now: self.now, region: self.region.clone(), pools, nodes, ..Snapshot::default() }
    }

    pub(super) fn apply_chosen_images(&self, pools: &mut Vec<NodePool>, broken: &mut BTreeMap<String, String>) {
        let Some(live) = self.live else { return };
        pools.retain_mut(|pool| {
            if !live.chooses_images(&pool.policies) {
                return true;
            }
            let why = match live.chosen_images.get(&pool.name).filter(|chosen| chosen.is_for(&pool.class)) {
                Some(ChosenImages { policy, images: Ok(images), .. }) => {
                    Arc::make_mut(&mut pool.class).images.clone_from(images);
                    pool.image_policy = Some(policy.clone());
                    return true;
                }
                Some(ChosenImages { images: Err(why), .. }) => why.clone(),
                None => "its image is being chosen".into(),
            };
            broken.insert(pool.name.clone(), why);
            false
        });
    }
}
