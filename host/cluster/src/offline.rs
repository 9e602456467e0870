//! A cluster and a region made from manifests alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_model::{
    Catalog, Features, InstanceType, Network, Offer, Operator, Region, Reservations, Subnet, Time, names, some_of,
};

use crate::manifest::{Document, InputError};
use crate::objects::{self, ModuleSource};
use crate::{Change, Decoded, Index, Kind, View, other_workloads};

/// Of one workload, and of all of them together.
pub const MAX_REPLICAS: u64 = 1_000_000;
/// A /16.
const ROOMY_SUBNET: u32 = 65_531;

pub struct Input {
    pub documents: Vec<Document>,
    pub index: Index,
    pub region: Region,
    pub notices: Vec<String>,
    /// Where each object came from.
    sources: BTreeMap<(Kind, Arc<str>), usize>,
}

impl Input {
    /// One bad object refuses the whole input, unless it was stored in a cluster: that is read as the controller would.
    pub fn load(documents: Vec<Document>) -> Result<Self, InputError> {
        if documents.is_empty() {
            return Err(InputError("the input has no objects".into()));
        }
        let (mut index, mut sources, mut notices) = (Index::default(), BTreeMap::new(), Vec::new());
        let mut documents = crate::convert::to_v1(documents, &mut notices)?;
        other_workloads::rewrite(&mut documents);
        let mut passed_over: BTreeMap<&str, usize> = BTreeMap::new();
        for (number, document) in documents.iter().enumerate() {
            let Some(kind) = recognise(document, &mut notices)? else {
                if !["Scenario", other_workloads::AUTOSCALER].contains(&document.kind.as_str()) {
                    *passed_over.entry(&document.kind).or_default() += 1;
                }
                continue;
            };
            if kind == Kind::ReplicationController {
                // Only its selector is read.
                *passed_over.entry(&document.kind).or_default() += 1;
            }
            let object = Decoded::from_json(kind, &document.json);
            if let Some(error) = object.error() {
                // Most plans don't use these, so a fault in one shouldn't stop them.
                let is_optional = [Kind::Service, Kind::ReplicationController]
                    .iter()
                    .chain(Kind::OF_DEVICES)
                    .any(|&each| each == kind);
                if object.meta.uid.is_empty() && !is_optional {
                    return Err(document.error(error));
                }
                notices.push(document.error(error).0);
            } else if object.is_foreign() {
                if kind == Kind::NodePool {
                    notices.push(document.error("it is left alone, since its node class is not an EC2NodeClass").0);
                }
            // An API server has pruned what came from it, and a large snapshot is not worth a second reading.
            } else if object.meta.uid.is_empty() || kind.api_version().starts_with("karpenter") {
                let remarks = crate::schema::remarks(kind, &document.json, !object.meta.uid.is_empty());
                notices.extend(remarks.iter().map(|remark| document.error(remark).0));
            }
            if sources.insert((kind, object.key()), number).is_some() {
                notices.push(document.error("it is given twice, and the last one is used").0);
                index.apply(Change::Deleted(kind, object.key()));
            }
            index.apply(Change::Applied(Box::new(object)));
        }
        if !passed_over.is_empty() {
            let counts = passed_over.iter().map(|(kind, count)| format!("{count} {kind}"));
            notices.push(format!(
                "these are passed over, with any pods that they would make: {}",
                some_of(counts, 12, ", ")
            ));
        }
        let mut input = Self { documents, index, region: Region::default(), notices, sources };
        input.check()?;
        input.anchor_module_paths();
        input.region = input.build_region()?;
        Ok(input)
    }

    /// Adds a notice for each object that they leave without effect.
    pub fn set_features(&mut self, features: Features) {
        self.index.features = features;
        let unheeded: Vec<_> = self.index.unheeded().map(|(kind, key, why)| self.error(kind, key, why).0).collect();
        self.notices.extend(unheeded);
    }

    pub fn view(&self, now: Time, overlay: bool) -> View<'_> {
        View { index: &self.index, now, region: &self.region, overlay, live: None }
    }

    /// An error in one of the input's objects.
    pub fn error(&self, kind: Kind, key: &str, cause: impl std::fmt::Display) -> InputError {
        match self.sources.get(&(kind, key.into())) {
            Some(&number) => self.documents[number].error(cause),
            None => InputError(format!("{} {key}: {cause}", kind.name())),
        }
    }

    fn check(&self) -> Result<(), InputError> {
        let index = &self.index;
        for (name, pool) in index.pools.iter().filter(|(_, pool)| pool.meta.uid.is_empty()) {
            let class = &pool.node.node_class_ref.name;
            if !index.classes.contains_key(class.as_str()) {
                let cause = format!("spec.template.spec.nodeClassRef.name: the input has no EC2NodeClass \"{class}\"");
                return Err(self.error(Kind::NodePool, name, cause));
            }
            if let Some(policy) = pool.policies.iter().find(|policy| !index.policies.contains_key(policy.as_str())) {
                let cause =
                    format!("metadata.annotations.{}: the input has no NodePolicy \"{policy}\"", names::POLICIES);
                return Err(self.error(Kind::NodePool, name, cause));
            }
        }
        let mut replicas = 0;
        let workloads = [
            (Kind::Deployment, &index.deployments),
            (Kind::StatefulSet, &index.stateful_sets),
            (Kind::ReplicaSet, &index.replica_sets),
            (Kind::Job, &index.jobs),
        ];
        for (kind, (key, workload)) in workloads.iter().flat_map(|(kind, all)| all.iter().map(|each| (*kind, each))) {
            replicas += u64::from(workload.replicas);
            if replicas > MAX_REPLICAS {
                return Err(self.error(
                    kind,
                    key,
                    format!("spec.replicas: it brings the input to more than {MAX_REPLICAS} pods"),
                ));
            }
        }
        match index.regions.keys().nth(1) {
            Some(second) => Err(self.error(Kind::Region, second, "the input may have only one Region")),
            None => Ok(()),
        }
    }

    /// A module's file is relative to the manifest that names it.
    fn anchor_module_paths(&mut self) {
        for (name, policy) in &mut self.index.policies {
            let manifest =
                self.sources.get(&(Kind::NodePolicy, name.clone())).map(|&number| &self.documents[number].file);
            if let (ModuleSource::File(path), Some(folder)) =
                (&mut policy.value.spec.module.source, manifest.and_then(|file| file.parent()))
            {
                *path = folder.join(&path);
            }
        }
    }

    /// The region of the first zone that the input names.
    fn implied_region(&self) -> &'static str {
        let requirements = self.index.pools.values().flat_map(|pool| &pool.node.requirements);
        let on_zones = requirements.filter(|each| {
            each.operator == Operator::In && [names::ZONE, names::REGION].contains(&names::canonical(&each.key))
        });
        let of_nodes = self.index.nodes.values().filter_map(|node| node.meta.labels.get(names::ZONE));
        let mut zones = on_zones.flat_map(|requirement| &requirement.values).chain(of_nodes);
        zones
            .find_map(|zone| plimsoll_catalog::regions().find(|region| zone.starts_with(region)))
            .unwrap_or(plimsoll_catalog::DEFAULT_REGION)
    }

    fn build_region(&mut self) -> Result<Region, InputError> {
        let document = self.index.regions.iter().next();
        let name = document.map_or(self.implied_region(), |(name, _)| name).to_owned();
        let described = document.map(|(_, region)| region.value.clone()).unwrap_or_default();
        let builtin = match plimsoll_catalog::catalog(&name) {
            Some(catalog) => catalog,
            None if described.subnets.is_empty() => {
                return Err(self.error(
                    Kind::Region,
                    &name,
                    "metadata.name: the built-in catalog lacks this region, so list its subnets",
                ));
            }
            None => {
                let default = plimsoll_catalog::DEFAULT_REGION;
                self.notices
                    .push(format!("the built-in catalog lacks {name}, so the types and prices of {default} are used"));
                plimsoll_catalog::catalog(default).unwrap_or_default()
            }
        };
        let priced = described.on_demand_prices.keys().map(|kind| ("onDemandPrices", kind));
        let reserved = described.capacity_reservations.iter().map(|each| ("capacityReservations", &each.instance_type));
        let mut priced = priced
            .chain(reserved)
            .chain(described.spot_prices.iter().flatten().map(|spot| ("spotPrices", &spot.instance_type)));
        if let Some((field, unknown)) = priced.find(|(_, kind)| builtin.get(kind).is_none()) {
            return Err(self.error(
                Kind::Region,
                &name,
                format!("spec.{field}: \"{unknown}\" is not a known instance type"),
            ));
        }
        let subnets = subnets(&name, &described);
        if let Some(zone) = described.shifted_zones.iter().find(|zone| subnets.iter().all(|each| each.zone != **zone)) {
            return Err(self.error(Kind::Region, &name, format!("spec.shiftedZones: no subnet is in {zone}")));
        }
        let placed = self.index.classes.iter().filter(|(_, class)| class.unresolved.placement_selector.is_some());
        for (class, _) in placed.filter(|_| described.placement_groups.is_none()) {
            let why = "spec.placementGroupSelector: the Region lists no placementGroups, so it is planned without";
            self.notices.push(self.error(Kind::NodeClass, class, why).0);
        }
        let catalog = priced_as_described(&name, builtin, &described, &subnets);
        let network = Network { subnets, holdings: BTreeMap::new(), read_at: Time(i64::MAX) };
        Ok(Region {
            catalog: Arc::new(catalog),
            network: Arc::new(network),
            reservations: Reservations { all: described.capacity_reservations, instances: None }.into(),
            shortages: described.unavailable,
            closed_subnets: Vec::new(),
            shifted_zones: described.shifted_zones,
            placement_groups: described.placement_groups,
        })
    }
}

/// `None` for a kind that has no bearing on a plan. One that only seems so, by a slip, is an error.
fn recognise(document: &Document, notices: &mut Vec<String>) -> Result<Option<Kind>, InputError> {
    let Document { api_version, kind: name, .. } = document;
    let is_ours =
        ["karpenter.sh/", "karpenter.k8s.aws/", "plimsoll.sh/"].iter().any(|group| api_version.starts_with(group));
    let resembled = Kind::ALL.iter().find(|kind| kind.name().eq_ignore_ascii_case(name));
    match (Kind::of(api_version, name), resembled) {
        (Some(kind), _) if is_ours && api_version != kind.api_version() => Err(document
            .error(format!("apiVersion: {api_version} is not a version of this kind; write {}", kind.api_version()))),
        (Some(kind), _) => Ok(Some(kind)),
        (None, Some(kind)) if kind.name() != name => {
            Err(document.error(format!("kind: it should be written {}", kind.name())))
        }
        (None, _) if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric()) => {
            Err(document.error("kind: it is not the name of a kind"))
        }
        (None, Some(kind)) => {
            notices.push(
                document
                    .error(format!(
                        "it is passed over, since its apiVersion is {api_version} and not {}",
                        kind.api_version()
                    ))
                    .0,
            );
            Ok(None)
        }
        (None, None) => {
            notices.extend(
                (is_ours && name != "Scenario")
                    .then(|| document.error("it is passed over, since Plimsoll doesn't act on this kind").0),
            );
            Ok(None)
        }
    }
}

fn subnets(region: &str, described: &objects::Region) -> Vec<Subnet> {
    if described.subnets.is_empty() {
        let roomy = |zone: &Arc<str>| Subnet {
            id: format!("subnet-{zone}"),
            zone: zone.to_string(),
            usable: ROOMY_SUBNET,
            available: ROOMY_SUBNET,
            matches_any_selector: true,
            ..Subnet::default()
        };
        return plimsoll_catalog::zones(region).iter().map(roomy).collect();
    }
    let read = |subnet: &objects::RegionSubnet| {
        let size = subnet.size();
        let available = subnet.available_ips.unwrap_or(size.unwrap_or(0).saturating_sub(subnet.reserved_addresses()));
        Subnet {
            id: subnet.id.clone(),
            zone: subnet.zone.clone(),
            zone_id: subnet.zone_id.clone(),
            vpc: subnet.vpc.clone(),
            usable: size.unwrap_or(0).max(available),
            available,
            available_prefixes: subnet.available_prefixes,
            reserved_prefixes: subnet.reserved_prefixes.into(),
            tags: subnet.tags.clone(),
            matches_any_selector: false,
        }
    };
    described.subnets.iter().map(read).collect()
}

fn priced_as_described(region: &str, builtin: Catalog, described: &objects::Region, subnets: &[Subnet]) -> Catalog {
    let zones: BTreeSet<Arc<str>> = subnets.iter().map(|subnet| subnet.zone.as_str().into()).collect();
    let spot_prices: Option<BTreeMap<_, _>> = (described.spot_prices.as_ref()).map(|prices| {
        prices.iter().map(|spot| ((spot.instance_type.as_str(), spot.zone.as_str()), spot.price)).collect()
    });
    let reprice = |mut kind: InstanceType| {
        let pinned = described.on_demand_prices.get(kind.name()).copied();
        let offer = |zone: &Arc<str>| {
            // Where the catalog can't say whether a zone has the type, the input's word is taken.
            let unknown = !plimsoll_catalog::zones(region).contains(zone) || kind.offers.is_empty();
            let listed =
                kind.offers.iter().find(|offer| unknown || offer.zone == *zone).and_then(|offer| offer.on_demand);
            let price = if listed.is_some() || unknown { pinned.or(listed) } else { None };
            let estimated = price.and_then(|price| plimsoll_catalog::offer(&kind.hardware, zone.clone(), price).spot);
            let spot = spot_prices.as_ref().map_or(estimated, |prices| prices.get(&(kind.name(), zone)).copied());
            Offer { zone: zone.clone(), on_demand: price, spot }
        };
        kind.offers = zones.iter().map(offer).collect();
        kind
    };
    Catalog::new(region, builtin.into_types().into_iter().map(reprice).collect())
}
