//! Turns a plan's launches into NodeClaims, and writes them.

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;

use plimsoll_cluster::objects::LaunchRecord;
use plimsoll_cluster::write::{Edit, NewClaim, Target, Write};
use plimsoll_cluster::{Kind, PodAssignments};
use plimsoll_model::names::TERMINATION_FINALIZER;
use plimsoll_model::{Launch, NodeClass, Placement, Snapshot};
use plimsoll_planner::disrupt::origin;
use plimsoll_sandbox::Session;

use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::metrics::Count;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Outcome, Rejection};

/// Draws claims' names and client tokens.
pub struct ClaimNames(fastrand::Rng);

impl ClaimNames {
    /// Reconcilers that share a seed must give different purposes.
    pub fn new(seed: u64, purpose: Action) -> Self {
        Self(fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ purpose as u64).fork())
    }

    fn name(&mut self, pool: &str) -> Arc<str> {
        // No vowels, as in the names that Kubernetes generates.
        let letters = (0..5).filter_map(|_| self.0.choice(b"bcdfghjklmnpqrstvwxz2456789"));
        format!("{pool}-{}", letters.map(|&letter| char::from(letter)).collect::<String>()).into()
    }
}

fn record(launch: &mut Launch, class: &NodeClass, names: &mut ClaimNames) -> LaunchRecord {
    LaunchRecord {
        version: LaunchRecord::VERSION,
        client_token: format!("{:032x}", names.0.u128(..)),
        class: class.fingerprint.clone(),
        options: take(&mut launch.options).into_iter().map(Arc::new).collect(),
        debits: take(&mut launch.debits),
        pods: take(&mut launch.pods),
        policies: take(&mut launch.policies),
        purpose: launch.purpose.clone(),
    }
}

/// Gives a standalone claim all that a new one would have been made with.
pub fn plan_standalone(
    mut launch: Launch,
    snapshot: &Snapshot,
    world: &World,
    names: &mut ClaimNames,
) -> Option<Effect> {
    let claim = world.index.claims.get(launch.name.as_str()).filter(|claim| claim.is_unplanned_standalone())?;
    let class = &snapshot.standalone.get(launch.name.as_str())?.as_ref().ok()?.pool.class;
    let edits = [
        Edit::RecordLaunch(record(&mut launch, class, names)),
        Edit::AddLabels(launch.labels),
        Edit::AddAnnotations(launch.annotations),
        Edit::AddFinalizer(TERMINATION_FINALIZER),
    ];
    Some(Effect::update(Kind::NodeClaim, &claim.meta, edits))
}

/// The policies must still be those that the plan was made with.
pub fn new_claim(mut launch: Launch, snapshot: &Snapshot, world: &World, names: &mut ClaimNames) -> Option<NewClaim> {
    let pool = snapshot.pools.iter().find(|pool| pool.name == launch.pool)?;
    let record = record(&mut launch, &pool.class, names);
    Some(NewClaim {
        name: names.name(&pool.name),
        pool: Target { kind: Kind::NodePool, key: pool.name.as_str().into(), uid: pool.uid.clone() },
        class: pool.class.name.clone(),
        capacity_type: launch.capacity_type,
        labels: launch.labels,
        annotations: pool.annotations.clone().into_iter().chain(launch.annotations).collect(),
        record,
        origin: origin(pool, &Session::new(&world.policies.set, world.now)),
        requests: launch.requests,
        taints: pool.taints.clone(),
        startup_taints: pool.startup_taints.clone(),
        expire_after: pool.expire_after,
        termination_grace_period: pool.termination_grace_period,
    })
}

/// Where a plan's pods are to go, but for those on nodes with no claim.
pub fn assignments(snapshot: &Snapshot, placed: &[Placement], claims: &[NewClaim]) -> PodAssignments {
    let claim_of: BTreeMap<&str, &Arc<str>> =
        snapshot.nodes.iter().filter_map(|node| Some((&*node.name, node.claim.as_ref()?))).collect();
    let mut assignments = PodAssignments::default();
    for on_node in placed.chunk_by(|one, next| one.node == next.node) {
        if let Some(claim) = claim_of.get(&*on_node[0].node) {
            assignments.assign(claim, on_node.iter().map(|each| &each.pod));
        }
    }
    for claim in claims {
        assignments.assign(&claim.name, &claim.record.pods);
    }
    assignments
}

pub struct ClaimCreator;

impl Reconciler for ClaimCreator {
    const NAME: &'static str = "claim creation";
    type Tag = Arc<NewClaim>;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Self::Tag>) {
        for claim in world.claims.unwritten() {
            if !out.has_room(Action::CreateClaim) {
                break;
            }
            let _ = out.send_tagged(Effect::Write(Write::CreateClaim(claim.clone())), claim.clone());
        }
    }

    fn on_outcome(&mut self, claim: Arc<NewClaim>, outcome: Outcome, world: &World, out: &mut Outbox<Self::Tag>) {
        let Some(error) = outcome.error() else {
            out.signal(Signal::DropUnwritten(vec![claim.name.clone()]));
            let mut removals = world.index.claims.values().filter_map(|other| other.removal.as_ref());
            let replaces = removals.find(|removal| removal.awaits.contains(&claim.name)).map(|removal| removal.reason);
            out.signal(Signal::Count(Count::ClaimCreated { pool: claim.pool.key.to_string(), replaces }));
            for pod in &claim.record.pods {
                out.inform(
                    Kind::Pod,
                    pod,
                    Reason::Nominated,
                    format!("Pod should schedule on: nodeclaim/{}", claim.name),
                );
            }
            return;
        };
        out.warn(Kind::NodePool, &claim.pool.key, Reason::FailedCreate, format!("can't create a NodeClaim: {error}"));
        // The pool's other claims would most likely fail too, and no plan can be made until they have.
        let others = world.claims.unwritten().filter(|other| other.pool == claim.pool);
        let unsent = others.filter(|other| !out.is_being_written(Kind::NodeClaim, &other.name));
        let dropped = unsent.map(|other| other.name.clone()).collect();
        out.signal(Signal::DropUnwritten(dropped));
        if matches!(outcome, Outcome::Refused(Rejection::Denied(_))) {
            out.signal(Signal::PausePool {
                pool: claim.pool.key.to_string(),
                why: format!("its NodeClaim was refused: {error}"),
            });
        }
        out.signal(Signal::Replan);
    }
}
