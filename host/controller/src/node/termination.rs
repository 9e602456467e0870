//! Ends a deleted NodeClaim whose node is drained: terminates its instance, and only then lets both objects go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::objects::{Node, NodeClaim, Object};
use plimsoll_cluster::write::{Edit, StatusEdit};
use plimsoll_cluster::{Index, Kind};
use plimsoll_model::pace::Bucket;
use plimsoll_model::{Time, names, some_of};

use super::drain::{Terminating, pods_left};
use crate::effect::Key;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::reporting::metrics::Count;
use crate::signal::Signal;
use crate::timers::Interval;
use crate::world::World;
use crate::{Action, Effect, Outcome, Read, Reply};

/// By then EC2 counts a terminated instance's addresses as free.
const ADDRESSES_FREE_AFTER: Duration = Duration::from_secs(10);
/// An instance that outlasts its termination by this long is terminated again.
const ASK_AGAIN: Duration = Duration::from_secs(600);

pub struct Termination {
    /// With the garbage collector's, four fifths of the instances that EC2 lets an account name in these calls.
    pace: Bucket,
    calls: Interval,
    polls: Interval,
    /// Nodes that the API server itself has shown to be empty.
    seen_empty: BTreeSet<String>,
    /// By claim.
    progress: BTreeMap<Arc<str>, Progress>,
}

impl Default for Termination {
    fn default() -> Self {
        Self {
            pace: Bucket::new(700, 15),
            calls: Interval::default(),
            polls: Interval::default(),
            seen_empty: BTreeSet::new(),
            progress: BTreeMap::new(),
        }
    }
}

#[derive(Default)]
struct Progress {
    /// `None` until they have been looked for.
    instances: Option<Vec<String>>,
    last_asked: Option<Time>,
    is_asking: bool,
    /// EC2 has agreed to terminate them.
    is_accepted: bool,
    are_gone: bool,
    had_node: bool,
}

pub enum Step {
    ReadPods(String),
    FindInstances(Vec<Arc<str>>),
    /// Each claim, with how many of the call's instances are its own.
    Terminate(Vec<(Arc<str>, usize)>),
    Poll(Vec<Arc<str>>),
}

impl Reconciler for Termination {
    const NAME: &'static str = "termination";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        self.progress.retain(|claim, _| world.index.claims.contains_key(claim));
        self.seen_empty
            .retain(|node| world.index.nodes.contains_key(node.as_str()) && pods_left(node, world).next().is_none());
        let (mut unknown, mut due, mut ending) = (Vec::new(), Vec::new(), Vec::new());
        for each in Terminating::all(world) {
            let Some(claim) = each.claim else {
                // Its instance, if it is ours, is left for garbage collection.
                if let Some(node) = each.node.filter(|node| self.is_drained(node, world, out)) {
                    remove_node(node, out);
                }
                continue;
            };
            let name: Arc<str> = claim.meta.name.as_str().into();
            let progress = self.progress.entry(name.clone()).or_default();
            progress.had_node |= each.node.is_some();
            if let Some(id) =
                claim.instance().filter(|id| !progress.instances.iter().flatten().any(|known| known == id))
            {
                (progress.instances, progress.is_accepted, progress.are_gone) = (Some(vec![id.into()]), false, false);
            }
            if progress.are_gone {
                let_go(claim, each.node, progress, world, out);
            } else if progress.instances.is_none() {
                // A launch in flight may yet give it one.
                if !out.is_in_flight(&Key::new(Kind::NodeClaim, &name, Action::Launch)) {
                    unknown.push(name);
                }
            } else if progress.is_accepted && progress.last_asked.is_some_and(|asked| world.now < asked + ASK_AGAIN) {
                ending.push(name);
            } else if self.may_terminate(each, claim, world, out) {
                due.push(name);
            }
        }
        if !unknown.is_empty() {
            // The reply to a launch may have been lost.
            let _ = out.send_tagged(Effect::Read(Read::Instances), Step::FindInstances(unknown));
        }
        self.terminate(due, world, out);
        if !ending.is_empty() && self.polls.is_due(world.now, world.settings.timers.drain) {
            let instances = ending.iter().flat_map(|claim| self.progress[claim].instances.iter().flatten()).cloned();
            let _ = out.send_tagged(Effect::Read(Read::Remaining(instances.collect())), Step::Poll(ending));
        }
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        match (step, outcome) {
            (Step::ReadPods(node), Outcome::Done(_)) => {
                if pods_left(&node, world).next().is_none() {
                    self.seen_empty.insert(node);
                }
            }
            (Step::FindInstances(claims), Outcome::Done(Reply::Instances(listed))) => {
                for claim in claims {
                    let own = listed
                        .iter()
                        .filter(|instance| instance.tags.get(names::NODE_CLAIM).is_some_and(|name| **name == *claim));
                    let own: Vec<String> = own.map(|instance| instance.id.clone()).collect();
                    if let Some(progress) =
                        self.progress.get_mut(&claim).filter(|progress| progress.instances.is_none())
                    {
                        (progress.are_gone, progress.instances) = (own.is_empty(), Some(own));
                    }
                }
            }
            (Step::Terminate(claims), outcome) => self.note_terminated(claims, outcome, out),
            (Step::Poll(claims), Outcome::Done(Reply::Remaining(remaining))) => {
                let remaining = BTreeSet::from_iter(remaining);
                for claim in claims {
                    if let Some(progress) = self.progress.get_mut(&claim).filter(|progress| progress.is_accepted) {
                        progress.are_gone = progress.instances.iter().flatten().all(|id| !remaining.contains(id));
                    }
                }
            }
            (Step::ReadPods(_) | Step::FindInstances(_) | Step::Poll(_), _) => {}
        }
    }
}

impl Termination {
    /// A pod that the watch has yet to show would go down with the node, so its pods are read afresh.
    fn is_drained(&self, node: &Object<Node>, world: &World, out: &mut Outbox<Step>) -> bool {
        let name = &node.meta.name;
        if self.seen_empty.contains(name) {
            return true;
        }
        if node.has_taint(names::DISRUPTED) && pods_left(name, world).next().is_none() {
            let _ = out.send_tagged(Effect::Read(Read::PodsOn(name.as_str().into())), Step::ReadPods(name.clone()));
        }
        false
    }

    fn may_terminate(
        &self,
        each: Terminating,
        claim: &Object<NodeClaim>,
        world: &World,
        out: &mut Outbox<Step>,
    ) -> bool {
        let Some(node) = each.node else { return !world.is_shifted(claim) };
        let is_overdue = each.is_overdue(world.now);
        if !is_overdue && !self.is_drained(node, world, out) {
            if pods_left(&node.meta.name, world).next().is_some() {
                show_waiting(claim, "Drained", (Reason::Draining, "its pods have yet to go".into()), world, out);
            }
            return false;
        }
        if world.is_shifted(claim) {
            return false;
        }
        if !claim.status.conditions.is_true("InstanceTerminating") {
            // A volume that is cut off uncleanly keeps its next pod waiting for minutes.
            let attached = attached_volumes(&node.meta.name, &world.index);
            if !attached.is_empty() && !is_overdue {
                let message = format!("waiting for these volumes to be detached: {}", some_of(attached, 5, ", "));
                out.inform(Kind::Node, &node.meta.name, Reason::AwaitingVolumeDetachment, message.clone());
                show_waiting(claim, "VolumesDetached", (Reason::AwaitingVolumeDetachment, message), world, out);
                return false;
            }
            let reached = ["Drained", "VolumesDetached", "InstanceTerminating"].map(StatusEdit::reached);
            out.send(Effect::write_status(Kind::NodeClaim, &claim.meta, &claim.status.conditions, reached, world.now));
        }
        true
    }

    /// Asks EC2 about all of them at once. Where the pace leaves some out, those that have waited longest go first.
    fn terminate(&mut self, mut due: Vec<Arc<str>>, world: &World, out: &mut Outbox<Step>) {
        due.retain(|claim| {
            !self.progress[claim].is_asking && out.may(&Key::new(Kind::NodeClaim, claim, Action::Terminate))
        });
        if due.is_empty() || !self.calls.is_due(world.now, world.settings.timers.drain) {
            return;
        }
        due.sort_by_key(|claim| self.progress[claim].last_asked);
        let (mut instances, mut claims, room) = (Vec::new(), Vec::new(), self.pace.available(world.now));
        for claim in due {
            let own = self.progress[&claim].instances.as_deref().unwrap_or_default();
            if instances.len() + own.len() <= room {
                instances.extend_from_slice(own);
                claims.push((claim, own.len()));
            }
        }
        let named = instances.len();
        if named > 0 && out.send_tagged(Effect::Terminate(instances), Step::Terminate(claims.clone())).is_ok() {
            self.pace.take(named, world.now);
            for (claim, _) in claims {
                let progress = self.progress.entry(claim).or_default();
                (progress.is_asking, progress.last_asked) = (true, Some(world.now));
            }
        }
    }

    fn note_terminated(&mut self, claims: Vec<(Arc<str>, usize)>, outcome: Outcome, out: &mut Outbox<Step>) {
        let whole_call = outcome.error();
        let mut answers = match outcome {
            Outcome::Done(Reply::Terminated(answers)) => answers.into_iter(),
            _ => Vec::new().into_iter(),
        };
        for (claim, count) in claims {
            let own: Vec<_> = answers.by_ref().take(count).collect();
            let Some(progress) = self.progress.get_mut(&claim) else { continue };
            progress.is_asking = false;
            let error = own.iter().find_map(|answer| answer.as_ref().err()).map(ToString::to_string);
            match whole_call.clone().or(error) {
                Some(error) => out.note_failure(Key::new(Kind::NodeClaim, &claim, Action::Terminate), &error),
                None => {
                    progress.is_accepted =
                        own.len() == count && progress.instances.as_ref().is_some_and(|all| all.len() == count);
                    progress.are_gone = progress.is_accepted && own.iter().all(|answer| *answer == Ok(true));
                }
            }
        }
    }
}

fn show_waiting(
    claim: &Object<NodeClaim>,
    kind: &'static str,
    why: crate::reason::Problem,
    world: &World,
    out: &mut Outbox<Step>,
) {
    let (meta, stored) = (&claim.meta, &claim.status.conditions);
    if stored.get(kind).is_none() {
        let drained = (kind != "Drained").then(|| StatusEdit::reached("Drained"));
        let edits: Vec<_> = drained.into_iter().chain([crate::reporting::condition(kind, Err(why))]).collect();
        out.send(Effect::write_status(Kind::NodeClaim, meta, stored, edits, world.now));
    }
}

/// The Node goes first, since its claim is how it is found again after a restart.
fn let_go(
    claim: &Object<NodeClaim>,
    node: Option<&Object<Node>>,
    progress: &Progress,
    world: &World,
    out: &mut Outbox<Step>,
) {
    if node.is_some_and(|node| !remove_node(node, out)) {
        return;
    }
    let instances = progress.instances.as_deref().unwrap_or_default();
    let message =
        format!("terminated {}", if instances.is_empty() { "no instance".into() } else { instances.join(", ") });
    let took = world.now.since(claim.meta.deleted.unwrap_or(world.now));
    let if_done = [
        Signal::inform(Kind::NodeClaim, &claim.meta, Reason::Terminated, message),
        Signal::Count(Count::ClaimTerminated { claim: claim.meta.clone(), had_node: progress.had_node, took }),
        Signal::ReadSubnetsBy(world.now + ADDRESSES_FREE_AFTER),
    ];
    out.send_then(
        Effect::update(Kind::NodeClaim, &claim.meta, [Edit::RemoveFinalizer(names::TERMINATION_FINALIZER)]),
        if_done,
    );
}

/// Takes the next step, and returns whether none was left.
fn remove_node(node: &Object<Node>, out: &mut Outbox<Step>) -> bool {
    if node.meta.has_finalizer(names::TERMINATION_FINALIZER) {
        out.send(Effect::update_node(node, [Edit::RemoveFinalizer(names::TERMINATION_FINALIZER)]));
        return false;
    }
    if node.meta.deleted.is_none() {
        out.send(Effect::delete(Kind::Node, &node.meta));
    }
    node.meta.deleted.is_some()
}

/// Those still attached to a drained node, but for those of pods that stay on it to the end.
fn attached_volumes<'a>(node: &str, index: &'a Index) -> Vec<&'a str> {
    let staying =
        index.pods_on(node).filter(|(_, pod)| !pod.finished && (!pod.shape.is_drained() || pod.meta.deleted.is_some()));
    let claims =
        staying.flat_map(|(_, pod)| pod.mounts.iter().map(|mount| format!("{}/{}", pod.meta.namespace, mount.claim)));
    let held: BTreeSet<&str> =
        claims.filter_map(|claim| Some(index.volume_claims.get(claim.as_str())?.volume_name.as_str())).collect();
    let own = index.attachments.values().filter(|attachment| attachment.node_name == node);
    own.map(|attachment| attachment.source.persistent_volume_name.as_str())
        .filter(|volume| !volume.is_empty() && !held.contains(volume))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn drained(objects: impl IntoIterator<Item = Value>) -> Harness {
        let mut harness = Harness::new(Termination::default(), managed("a").into_iter().chain(objects));
        harness.patch(Kind::Node, "a", tainted(names::DISRUPTED));
        harness.delete(Kind::NodeClaim, "a");
        harness
    }

    #[test]
    fn the_objects_go_only_after_the_instance() {
        let mut harness = drained([]);
        let reached = "WriteStatus NodeClaim a +Drained +VolumesDetached +InstanceTerminating";
        assert_eq!(harness.run(60), ["ReadPods Node a", reached, "Terminate i-a"]);
        harness.answer(Action::Terminate, Outcome::Done(Reply::Terminated(vec![Ok(false)])));
        for remaining in [vec!["i-a".into()], vec![]] {
            assert_eq!(harness.run(60), ["ReadRemaining"]);
            harness.answer(Action::ReadRemaining, Outcome::Done(Reply::Remaining(remaining)));
        }
        assert_eq!(
            harness.run(1),
            ["Update Node a RemoveFinalizer", "Delete Node a", "Update NodeClaim a RemoveFinalizer"]
        );
    }

    #[test]
    fn a_pod_that_the_watch_has_yet_to_show_keeps_the_instance() {
        let mut harness = drained([]);
        harness.hanging = vec![Action::ReadPods];
        harness.run(1);
        harness.apply(replica("late", "a", 100));
        harness.store.take_changes();
        harness.answer_late(Action::ReadPods, |_| {});
        assert_eq!(harness.run(60), ["WriteStatus NodeClaim a ?Drained"]);
    }

    #[test]
    fn a_call_that_hangs_holds_up_no_other_node() {
        let mut harness = drained(managed("b"));
        harness.run(5);
        harness.patch(Kind::Node, "b", tainted(names::DISRUPTED));
        harness.delete(Kind::NodeClaim, "b");
        assert_eq!(harness.run(3).last().unwrap(), "Terminate i-b");
    }
}
