//! Works out what removing some nodes would take, from a state that is prepared once.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_model::{CapacityType, Launch, Plan, Price, some_of};

use super::consolidate::Consolidation;
use super::review::count;
use crate::prepare::State;
use crate::provision::Effort;

/// One spot node gives way to another only with this wide a choice. With less, it would end on the least lasting type.
const SPOT_CHOICE: usize = 15;

/// Candidates that can go together.
pub struct Trial<'p> {
    pub going: Vec<usize>,
    /// For their pods alone.
    pub plan: Plan,
    pub state: State<'p>,
    /// The existing nodes that get pods.
    pub receivers: BTreeSet<usize>,
    pub saving: f64,
    /// The saving below which it is not worth a review.
    pub least_saving: f64,
    pub disruption: f64,
}

/// By candidate, why it can't go.
pub type Objections = BTreeMap<usize, String>;

impl Trial<'_> {
    pub fn saving_per_pod(&self) -> f64 {
        self.saving / self.disruption
    }

    pub fn saves(&self) -> bool {
        self.saving > self.least_saving
    }
}

impl<'p> Consolidation<'_, '_, '_, 'p> {
    pub(super) fn attempt(&mut self, going: Vec<usize>, effort: Effort) -> Result<Trial<'p>, Objections> {
        let search = &mut *self.search;
        let mut state = self.state.clone();
        for &index in &going {
            state.remove_node(search.candidate(index).node, search.candidate(index).pool);
        }
        let waiting = self.tables.waiting(going.iter().flat_map(|&index| search.pods_of(index)).copied());
        let (plan, state) = self.planner.place(state, &waiting, effort, search.policies);
        self.trials_left = self.trials_left.saturating_sub(1);

        let mut objections = Objections::new();
        for unplaced in &plan.unschedulable {
            let (pod, refusal) = (&unplaced.pod, &unplaced.refusal);
            let why = || format!("pod {pod} would have no node. {:?}: {refusal}", refusal.reason());
            objections.entry(search.source[&**pod]).or_insert_with(why);
        }
        if state.hosts.breaks_spread {
            let why = "its replacement would skew the spread of pods that are moving already";
            objections.extend(going.iter().map(|&index| (index, why.into())));
        }
        if objections.is_empty() {
            objections = self.spot_objections(&plan);
        }
        if !objections.is_empty() {
            return Err(objections);
        }
        let sum = |each: &dyn Fn(usize) -> f64| going.iter().map(|&index| each(index)).sum::<f64>();
        let launched: f64 = plan.launch.iter().map(|launch| self.worst_price(launch).0 as f64).sum();
        Ok(Trial {
            receivers: plan.place.iter().map(|placed| self.nodes[&*placed.node]).collect(),
            saving: sum(&|index| self.search.price(index).0 as f64) - launched,
            least_saving: sum(&|index| self.least_saving(index)),
            disruption: sum(&|index| self.search.disruption(index)),
            going,
            plan,
            state,
        })
    }

    fn has_min_values(&self, launch: &Launch) -> bool {
        let pool = self.search.world.pools.iter().find(|pool| pool.name == launch.pool);
        pool.is_some_and(|pool| pool.requirements.iter().any(|requirement| requirement.min_values.is_some()))
    }

    /// Options that minValues needs can't be dropped, so EC2 may pick the dearest.
    fn worst_price(&self, launch: &Launch) -> Price {
        let options = launch.options.iter().take(if self.has_min_values(launch) { usize::MAX } else { 1 });
        options.map(|option| option.price).max().unwrap_or_default()
    }

    /// The spot candidates whose pods a launch carries.
    fn spot_sources(&self, launch: &Launch) -> BTreeSet<usize> {
        let search = &*self.search;
        let sources = launch.pods.iter().map(|pod| search.source[&**pod]);
        sources.filter(|&index| search.world.nodes[search.candidate(index).node].is_spot()).collect()
    }

    fn spot_objections(&self, plan: &Plan) -> Objections {
        let spot = plan.launch.iter().filter(|launch| launch.capacity_type == CapacityType::Spot);
        let replacing: Vec<BTreeSet<usize>> = spot.map(|launch| self.spot_sources(launch)).collect();
        let replaced: BTreeSet<usize> = replacing.iter().flatten().copied().collect();
        let into_fewer = replacing.iter().filter(|sources| !sources.is_empty()).count() < replaced.len();
        let objection = |index: usize| {
            let choice = self.search.findings.get(&index).map_or(0, |finding| finding.cheaper_spot_types);
            match self.search.options.spot_to_spot {
                _ if choice == 0 && !into_fewer => {
                    Some("its pods would need another spot node, and none that holds them costs less".into())
                }
                false => {
                    Some("its pods would go to another spot node, and the SpotToSpotConsolidation gate is off".into())
                }
                true => (!into_fewer && choice < SPOT_CHOICE).then(|| {
                    format!("{choice} cheaper spot types hold its pods, and a spot replacement needs {SPOT_CHOICE}")
                }),
            }
        };
        replaced.into_iter().filter_map(|index| Some((index, objection(index)?))).collect()
    }

    /// Leaves EC2 only choices that keep most of the saving.
    pub(super) fn drop_dear_options(&self, trial: &mut Trial) {
        let margin = (trial.saving - trial.least_saving).clamp(0.0, trial.saving.max(0.0) / 2.0);
        let total = trial.plan.price().0.max(1) as f64;
        for launch in trial.plan.launch.iter_mut().filter(|launch| !self.has_min_values(launch)) {
            let most = launch.first().price.0 as f64 * (1.0 + margin / total);
            let most_types = if self.spot_sources(launch).is_empty() { usize::MAX } else { SPOT_CHOICE };
            let mut types = BTreeSet::new();
            launch.options.retain(|option| {
                let listed = types.contains(&option.instance_type);
                option.price.0 as f64 <= most
                    && (listed || (types.len() < most_types && types.insert(option.instance_type.clone())))
            });
        }
    }

    /// For a trial of one node that saves too little.
    pub(super) fn describe_loss(&self, trial: &Trial) -> String {
        let index = trial.going[0];
        let (own, added, pods) =
            (self.search.price(index), trial.plan.price(), count(self.search.pods_of(index).len()));
        if added < own {
            let (saving, least) = (Price(own.0 - added.0), Price(trial.least_saving as u64));
            return format!("it costs {own}; moving its {pods} would save {saving}, and has to save {least}");
        }
        let describe = |launch: &Launch| format!("{} {}", launch.capacity_type.label(), launch.first().instance_type);
        let kinds = some_of(trial.plan.launch.iter().map(describe), 3, ", ");
        format!("it costs {own}, and the cheapest way to run its {pods} without it adds {added} ({kinds})")
    }
}
