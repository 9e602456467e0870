//! Asks a pool's `image-choice` policy which images it launches.

use plimsoll_model::policy::{Blocked, Hook, ImageUse, Policies};
use plimsoll_model::{Image, NodePool, Snapshot, names};

/// One image for each of the class's own. `last` is what this gave before, for the class as it now is.
pub fn choose_images(
    snapshot: &Snapshot,
    pool: &NodePool,
    last: &[Image],
    policies: &mut dyn Policies,
) -> Result<Vec<Image>, Blocked> {
    let running = running(snapshot, pool);
    let (mut chosen, mut kept) = (Vec::new(), Vec::new());
    for newest in &pool.class.images {
        let nodes_on = |image: &Image, own: bool| {
            let runs = |each: &&Running| each.image == image.id && each.newest.is_like(newest) && (each.is_own || !own);
            running.iter().filter(runs).count() as u32
        };
        let is_candidate = |image: &&Image| match image.is_superseded {
            false => image.is_like(newest),
            true => nodes_on(image, false) > 0 || last.iter().any(|last| last.id == image.id && last.is_like(newest)),
        };
        let mut others: Vec<&Image> = pool.class.other_images.iter().filter(is_candidate).collect();
        others.sort_by_key(|image| (image.is_superseded, std::cmp::Reverse(image.created)));
        let with_use =
            |image| ImageUse { image, pool_nodes: nodes_on(image, true), class_nodes: nodes_on(image, false) };
        let candidates: Vec<ImageUse> = [newest].into_iter().chain(others).map(with_use).collect();
        let in_place_of_newest = |each: &ImageUse| Image { serves: newest.serves.clone(), ..each.image.clone() };
        chosen.push(in_place_of_newest(&candidates[policies.choose_image(pool, &candidates)?]));
        kept.extend(candidates.iter().filter(|each| each.pool_nodes > 0).map(in_place_of_newest));
    }
    // A policy that fails must not start the roll that it was holding back.
    if policies.failure(pool, Hook::ImageChoice).is_some() {
        chosen.extend(kept);
    }
    Ok(chosen)
}

/// A node that was launched from the pool's class as it now is.
struct Running<'a> {
    image: &'a str,
    /// What the class would launch its hardware with.
    newest: &'a Image,
    is_own: bool,
}

fn running<'a>(snapshot: &'a Snapshot, pool: &'a NodePool) -> Vec<Running<'a>> {
    let of_class = snapshot
        .nodes
        .iter()
        .filter(|node| snapshot.pool_of(node).is_some_and(|own| own.class.name == pool.class.name));
    let running = of_class.filter_map(|node| {
        let state = node.disruption_state.as_ref()?;
        let is_outdated =
            state.outdated_class || state.origin.as_ref().is_some_and(|origin| origin.class != pool.class.spec_hash);
        let hardware = &snapshot.region.catalog.get(node.label(names::INSTANCE_TYPE)?)?.hardware;
        let image = state.image.as_deref().filter(|_| !is_outdated)?;
        Some(Running { image, newest: pool.class.image_for(hardware)?, is_own: node.pool() == Some(&pool.name) })
    });
    running.collect()
}
