//! Keeps pods off nodes that can't give them an address, and moves those that are stranded anyway.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Node, Object, Pod};
use plimsoll_cluster::write::Edit;
use plimsoll_model::{Owner, Snapshot, Taint, Time, format_duration, names};
use plimsoll_planner::guard::Exhausted;

use crate::inventory::COOL_OFF;
use crate::job::Question;
use crate::outbox::Outbox;
use crate::outcome::Decision;
use crate::reason::Reason;
use crate::reconciler::Reconciler;
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Effect, Job, Outcome, Reply};

#[derive(Default)]
pub struct AddressGuard {
    /// What the last check found, until the taints match it.
    finding: Option<Finding>,
}

struct Finding {
    exhausted: Vec<Exhausted>,
    /// When the subnets were read.
    read_at: Time,
    /// Nodes whose stranded pods have been seen to.
    handled: BTreeSet<Arc<str>>,
}

pub enum Step {
    Check {
        read_at: Time,
    },
    /// The events for its success, and the start of that for its failure.
    Evict {
        evicted: Box<Signal>,
        pod: Arc<str>,
        why: String,
    },
}

impl Reconciler for AddressGuard {
    const NAME: &'static str = "address guard";
    type Tag = Step;

    fn reconcile(&mut self, world: &World, out: &mut Outbox<Step>) {
        if let Some(survey) = &world.survey {
            let read_at = world.region.network.read_at;
            if world.settings.address_guard && !world.settings.overlay {
                let job = Job::decide(world, Question::Guard, survey.clone(), world.settings.planner.clone());
                let _ = out.send_tagged(job, Step::Check { read_at });
                hasten_subnets(survey, world, out);
            } else {
                self.finding = Some(Finding { exhausted: Vec::new(), read_at, handled: BTreeSet::new() });
            }
        }
        if let Some(finding) = &mut self.finding
            && finding.advance(world, out)
        {
            self.finding = None;
        }
    }

    fn on_outcome(&mut self, step: Step, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        match (step, outcome) {
            (Step::Check { read_at }, Outcome::Done(Reply::Decided(Decision::Exhausted(mut exhausted), _))) => {
                // A node with no free slot needs no taint, unless pods are about to be moved off it.
                exhausted.retain(|node| node.has_slots || node.pods > node.held);
                self.finding = Some(Finding { exhausted, read_at, handled: BTreeSet::new() });
            }
            (Step::Check { .. }, _) => {}
            (Step::Evict { evicted, pod, why }, outcome) => match outcome.error() {
                None => {
                    world.metrics.stranded.inc();
                    out.signal(*evicted);
                }
                Some(error) => {
                    out.warn(Kind::Pod, &pod, Reason::NoAddress, format!("{why}. It can't be evicted: {error}"))
                }
            },
        }
    }
}

fn taint() -> Taint {
    Taint::no_schedule(names::ADDRESSES_EXHAUSTED, "")
}

/// Whether a pod had been bound without an address for so long at this time.
fn had_waited(pod: &Object<Pod>, long: Duration, at: Time) -> bool {
    let needs_one = !pod.has_address && !pod.shape.host_network && !pod.finished && pod.meta.deleted.is_none();
    needs_one && pod.node.is_some() && pod.bound_at.is_some_and(|bound| at >= bound + long)
}

/// The subnets are read more often while a pod on one of our nodes lacks an address.
fn hasten_subnets(survey: &Snapshot, world: &World, out: &mut Outbox<Step>) {
    let interval = world.settings.timers.stranded;
    let waiting = world.index.pods.values().filter(|pod| had_waited(pod, interval, world.now));
    let hosts: BTreeSet<&Arc<str>> = waiting.filter_map(|pod| pod.node.as_ref()).collect();
    if survey.nodes.iter().any(|node| node.claim.is_some() && hosts.contains(&node.name)) {
        out.signal(Signal::ReadSubnetsBy(world.region.network.read_at + interval));
    }
}

impl Finding {
    /// Returns whether nothing is left to do.
    fn advance(&mut self, world: &World, out: &mut Outbox<Step>) -> bool {
        let mut is_done = true;
        let exhausted: BTreeSet<&Arc<str>> = self.exhausted.iter().map(|each| &each.node).collect();
        for (name, node) in &world.index.nodes {
            if node.has_taint(names::ADDRESSES_EXHAUSTED) && !exhausted.contains(name) {
                let event = Signal::inform(
                    Kind::Node,
                    &node.meta,
                    Reason::AddressesAvailable,
                    "it can give another pod an address again".into(),
                );
                out.send_then(Effect::update_node(node, [Edit::RemoveTaint(names::ADDRESSES_EXHAUSTED)]), [event]);
                is_done = false;
            }
        }
        for each @ Exhausted { subnet, free, pods, held, .. } in &self.exhausted {
            let Some(node) = world.index.nodes.get(&each.node) else { continue };
            if !node.has_taint(names::ADDRESSES_EXHAUSTED) {
                let message =
                    format!("it holds {held} addresses for {pods} pods and can't get more: {subnet} has {free} free");
                let event = Signal::warn(Kind::Node, &node.meta, Reason::AddressesExhausted, message);
                out.send_then(Effect::update_node(node, [Edit::AddTaint(taint())]), [event]);
                is_done = false;
            } else if !self.handled.contains(&each.node) {
                if move_stranded(node, each, self.read_at, world, out) {
                    self.handled.insert(each.node.clone());
                } else {
                    is_done = false;
                }
            }
        }
        is_done
    }
}

/// Moves no more pods than the node lacks addresses for, since one that is pulling its image has none either.
/// Returns whether it could begin. Those that the lane then has no room for are left to the next check.
fn move_stranded(
    node: &Object<Node>,
    exhausted: &Exhausted,
    read_at: Time,
    world: &World,
    out: &mut Outbox<Step>,
) -> bool {
    if !out.has_room(Action::Evict) {
        return false;
    }
    let Exhausted { node: name, subnet, free, pods, held, .. } = exhausted;
    let own = || world.index.pods_on(&node.meta.name);
    let is_leaving = |key, pod: &Object<Pod>| pod.meta.deleted.is_some() || out.is_being_written(Kind::Pod, key);
    let leaving = own().filter(|(key, pod)| is_leaving(*key, pod) && !pod.shape.host_network).count();
    let is_movable = |pod: &Object<Pod>| {
        pod.shape.owner == Owner::Controller
            && !pod.shape.protection.holds(pod.started, world.now)
            && taint().repels(&pod.shape.tolerations)
    };
    let stranded = own().filter(|(key, pod)| {
        had_waited(pod, world.settings.stranded_after, read_at) && is_movable(pod) && !is_leaving(*key, pod)
    });
    let stranded: Vec<_> = stranded.take((pods.saturating_sub(*held) as usize).saturating_sub(leaving)).collect();
    for (key, pod) in stranded {
        out.signal(Signal::CloseSubnet(subnet.clone()));
        let why = format!("it has no address: {name} holds {held} for {pods} pods, and {subnet} has {free} free");
        let message = format!("{why}. That subnet takes no launch for {}", format_duration(COOL_OFF));
        let evicted = Signal::warn(Kind::Pod, &pod.meta, Reason::EvictedWithoutAddress, message);
        let _ =
            out.send_tagged(Effect::evict(&pod.meta), Step::Evict { evicted: evicted.into(), pod: key.clone(), why });
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;
    use plimsoll_model::{Holding, Network};

    fn read_subnets(harness: &mut Harness, free: u32) {
        let mut network = Network { read_at: harness.store.now, ..(*harness.world().region.network).clone() };
        network.subnets[0].available = free;
        network
            .holdings
            .insert("i-a".into(), Holding { subnet: "subnet-a".into(), taken: Vec::new(), pod_addresses: 1 });
        harness.world().apply(Signal::Subnets(network));
    }

    #[test]
    fn a_node_in_a_dry_subnet_is_tainted_and_sheds_a_stranded_pod_until_addresses_return() {
        let bound = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": Time(START.0 - 90_000)});
        let pods = [
            replica("web", "a", 100).with(json!({"status": {"podIP": "10.0.0.9"}})),
            replica("stranded", "a", 100).with(json!({"status": {"phase": "Pending", "conditions": [bound]}})),
        ];
        let mut harness = Harness::new(
            AddressGuard::default(),
            [managed("a"), pods].concat().into_iter().chain([pool("default", &["m5"])]),
        );
        read_subnets(&mut harness, 0);
        assert_eq!(
            harness.run(1),
            ["Guard", "Update Node a +plimsoll.sh/addresses-exhausted", "Evict Pod default/stranded"]
        );
        read_subnets(&mut harness, 100);
        assert_eq!(harness.run(5), ["Guard", "Update Node a -plimsoll.sh/addresses-exhausted"]);
    }
}
