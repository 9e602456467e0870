//! What a pod's ResourceClaims ask of its node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::names::DEVICE_CLASS_PREFIX;
use plimsoll_model::{
    ClaimProblem, ClaimSource, NODE_NAME_FIELD, Node, NodeTerms, Pod, PodShape, Requirement, Resources, Selector,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Index;
use crate::device_counts::complete;
use crate::objects::{Device, DeviceRequest, DeviceWishes, ResourceClaim, ResourceSlice};

/// On a claim that was made from a template: the pod's name for it.
const ENTRY_NAME: &str = "resource.kubernetes.io/pod-claim-name";
const IGNORED: &str = "it has resourceClaims, which are planned for only with --ignore-dra-requests=false";

/// A pod and its node.
type User = (Arc<str>, Option<Arc<str>>);

#[derive(Default)]
struct Needs {
    requests: Resources,
    node_terms: Vec<NodeTerms>,
}

struct Claims<'a> {
    index: &'a Index,
    /// By driver, pool and name.
    devices: FxHashMap<[&'a str; 3], (&'a ResourceSlice, &'a Device)>,
    allocated: BTreeSet<[&'a str; 3]>,
    /// Those that are not part of a node.
    attachable: Vec<&'a ResourceSlice>,
    /// By pod and entry: the claim that was made for it.
    generated: BTreeMap<(Arc<str>, &'a str), &'a Arc<str>>,
    /// By claim. Bound pods come first.
    users: BTreeMap<Arc<str>, Vec<User>>,
}

impl Index {
    /// Turns claims into requests and node terms, and takes from the nodes the devices that no pod then requests.
    pub fn follow_resource_claims(&self, pods: &mut [Pod], nodes: &mut [Node]) {
        let claims = self.features.devices.then(|| Claims::new(self, pods));
        let mut shapes: FxHashSet<Arc<PodShape>> = FxHashSet::default();
        for pod in pods.iter_mut().filter(|pod| !pod.shape.resource_claims.is_empty()) {
            let needs = claims.as_ref().map_or_else(|| Err(IGNORED.into()), |claims| claims.needs(pod));
            let volumes = Arc::make_mut(pod.volumes.get_or_insert_default());
            match needs {
                Err(why) => drop(volumes.problem.get_or_insert(ClaimProblem::Devices(why))),
                Ok(Needs { requests, node_terms }) => {
                    volumes.node_terms.extend(node_terms);
                    let mut shape = (*pod.shape).clone();
                    shape.requests += &requests;
                    pod.shape = shapes.get(&shape).cloned().unwrap_or_else(|| shape.into());
                    shapes.insert(pod.shape.clone());
                }
            }
        }
        let withheld = claims.iter().flat_map(Claims::withheld).collect::<BTreeMap<_, _>>();
        for node in nodes.iter_mut().filter(|_| !withheld.is_empty()) {
            for (name, taken) in withheld.get(&*node.name).into_iter().flat_map(Resources::iter) {
                node.allocatable.set(name, (node.allocatable.get(name) - taken).max(0));
            }
        }
    }
}

fn add(resources: &mut Resources, class: &str, count: u16) {
    *resources.extended.entry(format!("{DEVICE_CLASS_PREFIX}{class}")).or_default() += i64::from(count);
}

impl<'a> Claims<'a> {
    fn new(index: &'a Index, pods: &[Pod]) -> Self {
        let slices = complete(index.resource_slices.values().map(|slice| &slice.value));
        let devices = slices.iter().flat_map(|&slice| {
            slice
                .devices
                .iter()
                .map(move |device| ([&*slice.driver, &*slice.pool.name, &*device.name], (slice, device)))
        });
        let allocations = index.resource_claims.values().flat_map(|claim| &claim.allocation);
        let results = allocations.flat_map(|allocation| &allocation.devices.results);
        let generated = index.resource_claims.iter().filter_map(|(key, claim)| {
            let owner = claim.meta.owner_references.iter().find(|owner| owner.kind == "Pod")?;
            let (name, pod) = index.pods.get_key_value(&*format!("{}/{}", claim.meta.namespace, owner.name))?;
            (pod.meta.uid == owner.uid).then_some(((name.clone(), claim.meta.annotation(ENTRY_NAME)?), key))
        });
        let mut claims = Self {
            index,
            devices: devices.collect(),
            allocated: results.filter(|result| !result.admin_access).map(|result| result.id()).collect(),
            attachable: slices.iter().copied().filter(|slice| slice.node_name.is_empty()).collect(),
            generated: generated.collect(),
            users: BTreeMap::new(),
        };
        for pod in pods {
            for source in &pod.shape.resource_claims {
                if let Some(key) = claims.key(pod, source) {
                    claims.users.entry(key).or_default().push((pod.name.clone(), pod.node.clone()));
                }
            }
        }
        for users in claims.users.values_mut() {
            users.sort_by_key(|(_, node)| node.is_none());
        }
        claims
    }

    /// `None` for one that has yet to be made from its template.
    fn key(&self, pod: &Pod, source: &ClaimSource) -> Option<Arc<str>> {
        match &source.claim {
            Some(name) => Some(format!("{}/{name}", pod.shape.namespace).into()),
            None => self.generated.get(&(pod.name.clone(), source.name.as_str())).map(|&key| key.clone()),
        }
    }

    fn needs(&self, pod: &Pod) -> Result<Needs, String> {
        let mut needs = Needs::default();
        for source in &pod.shape.resource_claims {
            if let Some(key) = self.key(pod, source) {
                self.follow(pod, &key, &mut needs).map_err(|why| format!("its ResourceClaim {key} {why}"))?;
                continue;
            }
            let key = format!("{}/{}", pod.shape.namespace, source.template.as_deref().unwrap_or_default());
            let template = self.index.claim_templates.get(&*key).ok_or_else(|| "does not exist".to_owned());
            template
                .and_then(|template| self.ask(&template.spec, &mut needs))
                .map_err(|why| format!("its ResourceClaimTemplate {key} {why}"))?;
        }
        Ok(needs)
    }

    fn follow(&self, pod: &Pod, key: &str, needs: &mut Needs) -> Result<(), String> {
        let claim = self.index.resource_claims.get(key).ok_or("does not exist")?;
        match (&claim.allocation, &self.users[key][0]) {
            (Some(_), _) if self.requested(key, claim).is_some() => self.ask(&claim.wishes, needs)?,
            (Some(allocation), _) => needs.node_terms.extend(allocation.node_terms()),
            (None, (first, _)) if *first == pod.name => self.ask(&claim.wishes, needs)?,
            (None, (_, Some(node))) => {
                needs.node_terms.push(NodeTerms(vec![Selector(vec![Requirement::equals(NODE_NAME_FIELD, node)])]));
            }
            (None, (first, None)) => return Err(format!("has no devices until pod {first} has a node")),
        }
        Ok(())
    }

    /// Those of an allocated claim that count as its pod's own, since it would be allocated afresh if that moved.
    fn requested(&self, key: &str, claim: &'a ResourceClaim) -> Option<Vec<DeviceRequest<'a>>> {
        let mut results = claim.allocation.iter().flat_map(|allocation| &allocation.devices.results);
        let is_local =
            results.all(|each| self.devices.get(&each.id()).is_some_and(|(slice, _)| !slice.node_name.is_empty()));
        claim
            .wishes
            .whole_devices()
            .filter(|_| is_local && matches!(self.users.get(key).map(Vec::as_slice), Some([(_, Some(_))])))
    }

    /// An error reads on from the claim's name.
    fn ask(&self, wishes: &DeviceWishes, needs: &mut Needs) -> Result<(), String> {
        let requests = wishes.whole_devices().ok_or("asks for more than a number of whole devices of a class")?;
        for DeviceRequest { class, count, .. } in requests {
            match self.index.device_classes.get(class) {
                None => return Err(format!("needs DeviceClass {class}, which does not exist")),
                Some(found) if !found.is_readable() => {
                    return Err(format!("needs DeviceClass {class}, whose selectors Plimsoll can't evaluate"));
                }
                Some(_) => {}
            }
            let is_of_class = |device: &&Device| device.classes.iter().any(|own| **own == *class);
            if self.attachable.iter().all(|slice| !slice.devices.iter().any(|device| is_of_class(&device))) {
                add(&mut needs.requests, class, count);
                continue;
            }
            let has_enough = |slice: &&&ResourceSlice| {
                let is_free =
                    |device: &&Device| !self.allocated.contains(&[&*slice.driver, &*slice.pool.name, &*device.name]);
                slice.devices.iter().filter(is_of_class).filter(is_free).count() >= count.into()
            };
            let reach: Vec<Selector> =
                self.attachable.iter().filter(has_enough).flat_map(|slice| slice.reach()).collect();
            if reach.is_empty() {
                return Err(format!(
                    "needs {count} of DeviceClass {class}, which has too few free and comes with no node"
                ));
            }
            needs.node_terms.push(NodeTerms(reach));
        }
        Ok(())
    }

    /// By node. A device that a pod requests as one class is still gone from its others.
    fn withheld(&self) -> BTreeMap<&'a str, Resources> {
        let mut withheld: BTreeMap<&str, Resources> = BTreeMap::new();
        for (key, claim) in &self.index.resource_claims {
            let requested = self.requested(key, claim).unwrap_or_default();
            let results = claim.allocation.iter().flat_map(|allocation| &allocation.devices.results);
            for result in results.filter(|result| !result.admin_access) {
                let Some((slice, device)) = self.devices.get(&result.id()) else { continue };
                let counted =
                    requested.iter().find(|request| request.name == result.request).map(|request| request.class);
                for class in device.classes.iter().filter(|class| Some(&***class) != counted) {
                    add(withheld.entry(&slice.node_name).or_default(), class, 1);
                }
            }
        }
        withheld
    }
}
