//! Has each pool's `image-choice` policy choose the images that it launches and drifts to.

use std::collections::BTreeMap;
use std::time::Duration;

use plimsoll_cluster::{Kind, Resolved};
use plimsoll_model::some_of;

use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Job, Outcome, Reply};

/// Images age, and nodes come and go.
const EVERY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct ImageChooser {
    interval: Interval,
    is_choosing: bool,
    /// What the last choice was made from.
    config_revision: u64,
    resolved: BTreeMap<String, Result<Resolved, String>>,
}

impl Reconciler for ImageChooser {
    const NAME: &'static str = "images";
    type Tag = ();

    fn reconcile(&mut self, world: &World, out: &mut Outbox<()>) {
        let live = &world.live;
        let mut pools = world.index.pools.iter().filter(|(_, pool)| live.chooses_images(&pool.policies)).peekable();
        if self.is_choosing || (pools.peek().is_none() && live.chosen_images.is_empty()) {
            return;
        }
        let has_changed = self.config_revision != world.config_revision || self.resolved != live.resolved;
        if self.interval.is_due(world.now, world.spaced(EVERY)) || has_changed {
            let last = pools.map(|(name, _)| (name.to_string(), live.chosen_images.get(&**name).cloned())).collect();
            let (snapshot, options) = (world.view().before_image_choice().into(), world.settings.planner.clone());
            self.is_choosing =
                out.send_tagged(Job::decide(world, Question::ChooseImages(last), snapshot, options), ()).is_ok();
            (self.config_revision, self.resolved) = (world.config_revision, live.resolved.clone());
        }
    }

    fn on_outcome(&mut self, (): (), outcome: Outcome, world: &World, out: &mut Outbox<()>) {
        self.is_choosing = false;
        let Outcome::Done(Reply::Decided(Decision::Images(mut chosen), _)) = outcome else { return };
        let (known, pools) = (&world.live.chosen_images, &world.index.pools);
        for (pool, new) in
            chosen.iter().filter(|(pool, new)| known.get(*pool).is_none_or(|old| old.images != new.images))
        {
            if let Ok(images) = &new.images {
                let (policy, ids) =
                    (new.policy.split('@').next().unwrap_or_default(), images.iter().map(|image| &image.id));
                out.inform(
                    Kind::NodePool,
                    pool,
                    Reason::ImageChosen,
                    format!("policy {policy} chose {}", some_of(ids, 6, ", ")),
                );
            }
        }
        // A pool is not asked while its class is being read again, and its last choice still counts then.
        for (name, last) in known {
            if pools.get(name.as_str()).is_some_and(|pool| world.live.chooses_images(&pool.policies)) {
                chosen.entry(name.clone()).or_insert_with(|| last.clone());
            }
        }
        if chosen != *known {
            out.signal(Signal::ChosenImages(chosen));
        }
    }
}
