//! Keeps pods off nodes that can't give them an address, and moves those that are stranded anyway.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::{Object, Pod};
use plimsoll_model::{Effect, Owner, Snapshot, Taint, Time, format_duration, names};
use plimsoll_planner::guard::Exhausted;
use plimsoll_sandbox::Session;

use crate::Controller;
use crate::facts::COOL_OFF;

/// Whether a pod had been bound without an address for so long at this time.
fn had_waited(pod: &Object<Pod>, long: Duration, at: Time) -> bool {
    let needs_one = !pod.has_address && !pod.shape.host_network && !pod.finished && pod.meta.deleted.is_none();
    needs_one && pod.node.is_some() && pod.bound_at.is_some_and(|bound| at >= bound + long)
}

impl Controller {
    pub(crate) async fn guard(&mut self, snapshot: &Snapshot) {
        let mut exhausted = Vec::new();
        if self.settings.address_guard && !self.settings.overlay {
            let mut session = Session::new(&self.policies.set, self.now);
            exhausted = plimsoll_planner::guard::exhausted(snapshot, &mut session);
            let usage = session.finish();
            self.report_policy_failures(usage);
            let interval = self.settings.timers.stranded;
            let waiting = self.index.pods.values().filter(|pod| had_waited(pod, interval, self.now));
            let hosts: BTreeSet<&Arc<str>> = waiting.filter_map(|pod| pod.node.as_ref()).collect();
            if snapshot.nodes.iter().any(|node| node.claim.is_some() && hosts.contains(&node.name)) {
                self.facts.read_network_by(self.region.network.read_at + interval);
            }
        }
        // A node with no free slot needs no taint, unless pods are about to be moved off it.
        exhausted.retain(|node| node.has_slots || node.pods > node.held);
        let tainted = self.index.nodes.iter().filter(|(_, node)| node.has_taint(names::ADDRESSES_EXHAUSTED));
        let relieved: Vec<Arc<str>> = tainted
            .map(|(name, _)| name.clone())
            .filter(|name| exhausted.iter().all(|node| node.node != *name))
            .collect();
        for node in relieved {
            if self.set_taint(&node, names::ADDRESSES_EXHAUSTED, None).await {
                self.inform(Kind::Node, &node, "AddressesAvailable", "it can give another pod an address again".into());
            }
        }
        for node in exhausted {
            let Exhausted { subnet, free, pods, held, .. } = &node;
            let is_news =
                self.index.nodes.get(&node.node).is_some_and(|node| !node.has_taint(names::ADDRESSES_EXHAUSTED));
            let taint = Taint::new(names::ADDRESSES_EXHAUSTED, "", Effect::NoSchedule);
            if !self.set_taint(&node.node, names::ADDRESSES_EXHAUSTED, Some(taint.clone())).await {
                continue;
            }
            if is_news {
                let message =
                    format!("it holds {held} addresses for {pods} pods and can't get more: {subnet} has {free} free");
                self.warn(Kind::Node, &node.node, "AddressesExhausted", message);
            }
            self.move_stranded(&node, &taint).await;
        }
    }

    /// Moves no more pods than the node lacks addresses for, since one that is pulling its image has none either.
    async fn move_stranded(&mut self, node: &Exhausted, taint: &Taint) {
        let read_at = self.region.network.read_at;
        let leaving = self
            .index
            .pods_on(&node.node)
            .filter(|(_, pod)| pod.meta.deleted.is_some() && !pod.shape.host_network)
            .count();
        let movable = |pod: &Object<Pod>| {
            pod.shape.owner == Owner::Controller
                && !pod.shape.protection.holds(pod.started, self.now)
                && taint.repels(&pod.shape.tolerations)
        };
        let stranded = self
            .index
            .pods_on(&node.node)
            .filter(|(_, pod)| had_waited(pod, self.settings.stranded_after, read_at) && movable(pod));
        let lacking = (node.pods.saturating_sub(node.held) as usize).saturating_sub(leaving);
        let stranded: Vec<(Arc<str>, String)> =
            stranded.take(lacking).map(|(key, pod)| (key.clone(), pod.meta.uid.clone())).collect();
        for (pod, uid) in stranded {
            self.close_subnet(&node.subnet);
            let evicted = self.cluster.evict(&pod, &uid).await;
            let why = format!(
                "it has no address: {} holds {} for {} pods, and {} has {} free",
                node.node, node.held, node.pods, node.subnet, node.free
            );
            match evicted {
                Ok(()) => {
                    self.metrics.stranded.inc();
                    self.warn(
                        Kind::Pod,
                        &pod,
                        "EvictedWithoutAddress",
                        format!("{why}. That subnet takes no launch for {}", format_duration(COOL_OFF)),
                    );
                }
                Err(error) => self.warn(Kind::Pod, &pod, "NoAddress", format!("{why}. It can't be evicted: {error}")),
            }
        }
    }
}
