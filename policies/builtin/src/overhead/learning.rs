//! Corrects the formulas by what real nodes reported.

use plimsoll_sdk::InstanceType;
use plimsoll_sdk::overhead::{AmiFamily, Amounts, Node, Observation, Request, Written};

use super::NOTHING;

pub struct Lessons<'a> {
    lessons: Vec<Lesson<'a>>,
    /// The most that any node held back unasked. An image's own reservation is taken to hold on every size.
    unwritten: Amounts,
    /// The least CPU held back in all by a node that held back more than asked.
    least_millicores: u64,
    /// The smallest filesystem seen on the class's EBS volume.
    volume_bytes: u64,
    use_instance_store: bool,
    /// New nodes are told their maxPods.
    is_written: bool,
}

struct Lesson<'a> {
    seen: &'a Observation,
    unwritten: Amounts,
}

impl<'a> Lessons<'a> {
    pub fn new(request: &'a Request, formula: impl Fn(&InstanceType) -> Node) -> Self {
        let lessons: Vec<Lesson> = request.observations.iter().map(|seen| Lesson::new(seen, &formula)).collect();
        let on_volume = |seen: &&Observation| !request.use_instance_store || seen.instance_type.instance_store_gb == 0;
        let disks = request.observations.iter().filter(on_volume).map(|seen| seen.capacity.disk_bytes);
        let surprising = lessons.iter().filter(|lesson| lesson.unwritten.millicores > 0);
        Self {
            unwritten: lessons.iter().fold(NOTHING, |most, lesson| combine(most, lesson.unwritten, u64::max)),
            least_millicores: surprising.map(|lesson| held_back(lesson.seen).millicores).min().unwrap_or(0),
            volume_bytes: disks.filter(|&bytes| bytes > 0).min().unwrap_or(u64::MAX),
            use_instance_store: request.use_instance_store,
            is_written: request.ami_family != AmiFamily::Custom,
            lessons,
        }
    }

    pub fn correct(&self, kind: &InstanceType, mut node: Node) -> Node {
        if !self.use_instance_store || kind.instance_store_gb == 0 {
            node.capacity.disk_bytes = node.capacity.disk_bytes.min(self.volume_bytes);
        }
        match self.lessons.iter().find(|lesson| lesson.seen.instance_type.name == kind.name) {
            Some(lesson) => lesson.apply(kind, node, self.is_written),
            None => {
                // The image may replace our CPU reservation instead of adding to it, which costs small types more.
                let written = node.kube_reserved.millicores + node.system_reserved.millicores;
                let millicores = self.unwritten.millicores.max(self.least_millicores.saturating_sub(written));
                let unwritten = combine(node.unwritten_reserved, Amounts { millicores, ..self.unwritten }, u64::max);
                Node { unwritten_reserved: unwritten, ..node }
            }
        }
    }
}

impl<'a> Lesson<'a> {
    fn new(seen: &'a Observation, formula: impl Fn(&InstanceType) -> Node) -> Self {
        let written = seen.written.unwrap_or_else(|| {
            let node = formula(&seen.instance_type);
            let eviction = Amounts {
                millicores: 0,
                memory_bytes: node.memory_eviction.of(seen.capacity.memory_bytes),
                disk_bytes: node.disk_eviction.of(seen.capacity.disk_bytes),
            };
            let reserved = combine(node.kube_reserved, node.system_reserved, u64::saturating_add);
            Written { held_back: combine(reserved, eviction, u64::saturating_add), max_pods: node.max_pods }
        });
        Self { seen, unwritten: combine(held_back(seen), written.held_back, u64::saturating_sub) }
    }

    fn apply(&self, kind: &InstanceType, mut node: Node, is_written: bool) -> Node {
        let seen = self.seen;
        node.capacity.millicores = node.capacity.millicores.min(seen.capacity.millicores);
        node.capacity.memory_bytes = seen.capacity.memory_bytes.min(kind.memory_mib << 20);
        if seen.capacity.disk_bytes > 0 {
            node.capacity.disk_bytes = node.capacity.disk_bytes.min(seen.capacity.disk_bytes);
        }
        node.unwritten_reserved = self.unwritten;
        // A node that something else launched may only have been told less.
        if !is_written || seen.written.is_some_and(|written| seen.max_pods < written.max_pods) {
            node.max_pods = node.max_pods.min(seen.max_pods);
            node.pod_addresses = node.pod_addresses.min(node.max_pods);
        }
        node.extended.retain(|guess| seen.extended.iter().all(|real| real.name != guess.name));
        node.extended.extend(seen.extended.iter().cloned());
        node
    }
}

fn held_back(seen: &Observation) -> Amounts {
    combine(seen.capacity, seen.allocatable, u64::saturating_sub)
}

fn combine(a: Amounts, b: Amounts, by: fn(u64, u64) -> u64) -> Amounts {
    Amounts {
        millicores: by(a.millicores, b.millicores),
        memory_bytes: by(a.memory_bytes, b.memory_bytes),
        disk_bytes: by(a.disk_bytes, b.disk_bytes),
    }
}
