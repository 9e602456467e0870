//! Work that calls the planner or the sandbox. It owns all that it needs, so it runs beside the core.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_cluster::ChosenImages;
use plimsoll_model::policy::{Blocked, DrainQuery, Hook, Identity, Policies};
use plimsoll_model::{NodePool, RemovalReason, Snapshot};
use plimsoll_planner::disrupt::{Review, confirm, drift};
use plimsoll_planner::{Options, guard};
use plimsoll_sandbox::{Data, Policy, PolicySet, Runtime, Session};

use crate::modules::{self, Version};
use crate::outcome::Decision;
use crate::world::World;
use crate::{Action, Effect, Reply};

pub struct Job {
    policies: PolicySet,
    work: Work,
}

enum Work {
    Decide { question: Question, snapshot: Arc<Snapshot>, options: Options },
    Compile(Box<Compilation>),
    LoadData(Arc<Policy>, Data),
}

struct Compilation {
    runtime: Runtime,
    name: Arc<str>,
    version: Version,
    data: Data,
}

pub(crate) enum Question {
    Provision,
    /// It stops early if the review has this digest.
    Search {
        fruitless: Option<u64>,
        seeks_moves: bool,
    },
    Confirm(BTreeMap<Arc<str>, RemovalReason>),
    Guard,
    DryRun,
    /// By pool: its last choice.
    ChooseImages(BTreeMap<String, Option<ChosenImages>>),
    OrderDrains(Vec<(NodePool, DrainQuery)>),
}

impl Job {
    pub(crate) fn decide(world: &World, question: Question, snapshot: Arc<Snapshot>, options: Options) -> Effect {
        let work = Work::Decide { question, snapshot, options };
        Effect::Run(Self { policies: world.policies.set.clone(), work }.into())
    }

    pub(crate) fn compile(
        runtime: &Runtime,
        policies: &PolicySet,
        name: &Arc<str>,
        version: &Version,
        data: Data,
    ) -> Effect {
        let work = Work::Compile(
            Compilation { runtime: runtime.clone(), name: name.clone(), version: version.clone(), data }.into(),
        );
        Effect::Run(Self { policies: policies.clone(), work }.into())
    }

    pub(crate) fn load_data(policies: &PolicySet, policy: &Arc<Policy>, data: Data) -> Effect {
        Effect::Run(Self { policies: policies.clone(), work: Work::LoadData(policy.clone(), data) }.into())
    }

    pub(crate) fn action(&self) -> Action {
        match &self.work {
            Work::Decide { question: Question::Provision, .. } => Action::Provision,
            Work::Decide { question: Question::Search { .. }, .. } => Action::Search,
            Work::Decide { question: Question::Confirm(_), .. } => Action::Confirm,
            Work::Decide { question: Question::Guard, .. } => Action::Guard,
            Work::Decide { question: Question::DryRun, .. } => Action::DryRun,
            Work::Decide { question: Question::ChooseImages(_), .. } => Action::ChooseImages,
            Work::Decide { question: Question::OrderDrains(_), .. } => Action::OrderDrains,
            Work::Compile(_) => Action::Compile,
            Work::LoadData(..) => Action::LoadData,
        }
    }

    pub(crate) fn policy(&self) -> Option<&Arc<str>> {
        match &self.work {
            Work::Compile(compilation) => Some(&compilation.name),
            Work::LoadData(policy, _) => Some(&policy.name),
            Work::Decide { .. } => None,
        }
    }

    /// Blocks until it is done.
    pub fn run(self) -> Reply {
        match self.work {
            Work::Compile(compilation) => {
                let Compilation { runtime, name, version, data } = *compilation;
                Reply::Compiled(modules::load(&runtime, &self.policies, &name, &version, data))
            }
            Work::LoadData(policy, data) => {
                Reply::Compiled(policy.with_data(data).map_err(|error| format!("spec.dataFrom: {error}")))
            }
            Work::Decide { question, snapshot, options } => {
                let mut session = Session::on(&self.policies, &snapshot);
                let decision = answer(question, &snapshot, &mut session, &options);
                Reply::Decided(decision, session.finish())
            }
        }
    }
}

fn answer(question: Question, snapshot: &Snapshot, session: &mut Session, options: &Options) -> Decision {
    match question {
        Question::Provision => Decision::Plan(plimsoll_planner::provision(snapshot, session, options).into()),
        Question::DryRun => Decision::Plan(plimsoll_planner::plan(snapshot, session, options).into()),
        Question::Confirm(removals) => Decision::Doubts(confirm(snapshot, &removals, session, options)),
        Question::Guard => Decision::Exhausted(guard::exhausted(snapshot, session)),
        Question::Search { fruitless, seeks_moves } => search(fruitless, seeks_moves, snapshot, session, options),
        Question::ChooseImages(last) => {
            let choose = |pool: &NodePool| {
                Some((pool.name.clone(), choose_images(snapshot, pool, last.get(&pool.name)?.as_ref(), session)))
            };
            Decision::Images(snapshot.pools.iter().filter_map(choose).collect())
        }
        Question::OrderDrains(nodes) => {
            let order = |(pool, query): (NodePool, DrainQuery)| {
                let tiers = session.order_drain(&pool, &query);
                (query.node, query.pods.into_iter().map(|(pod, _)| pod).zip(tiers).collect())
            };
            Decision::Tiers(nodes.into_iter().map(order).collect())
        }
    }
}

fn choose_images(
    snapshot: &Snapshot,
    pool: &NodePool,
    last: Option<&ChosenImages>,
    session: &mut Session,
) -> ChosenImages {
    let last = last.filter(|last| last.is_for(&pool.class)).and_then(|last| last.images.as_deref().ok());
    let images = plimsoll_planner::choose_images(snapshot, pool, last.unwrap_or_default(), session);
    let Identity { name, digest } = session.identity(pool, Hook::ImageChoice);
    ChosenImages {
        class: (pool.class.name.clone(), pool.class.spec_hash.clone()),
        policy: format!("{name}@{digest}"),
        images: images.map_err(|Blocked { policy, error }| format!("policy {policy} blocks launches: it {error}")),
    }
}

fn search(
    fruitless: Option<u64>,
    seeks_moves: bool,
    snapshot: &Snapshot,
    session: &mut Session,
    options: &Options,
) -> Decision {
    let mut review = Review::new(snapshot, session, options);
    let (digest, eligible) = (review.digest(), RemovalReason::VOLUNTARY.map(|reason| review.eligible(reason)));
    let has_work = fruitless != Some(digest) && (seeks_moves || review.skip_moves());
    let plan = has_work.then(|| Box::new(review.plan(session, options)));
    let removals = plan.iter().flat_map(|plan| &plan.remove);
    let drifted: BTreeSet<&Arc<str>> =
        removals.filter(|removal| removal.reason == RemovalReason::Drifted).map(|removal| &removal.node).collect();
    let mut drifts = BTreeMap::new();
    for node in snapshot.nodes.iter().filter(|node| drifted.contains(&node.name)) {
        let found = snapshot.pool_of(node).and_then(|pool| drift(snapshot, node, pool, session));
        drifts.extend(found.map(|found| (node.name.clone(), found)));
    }
    Decision::Search { digest, eligible, plan, drifts }
}
