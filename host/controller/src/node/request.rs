//! Writes the call to EC2 for a NodeClaim. The same claim always gives the same request, so it can be repeated.

use plimsoll_cluster::Resolved;
use plimsoll_cluster::objects::{LaunchRecord, NodeClaim, Object};
use plimsoll_model::cloud::{FleetChoice, FleetRequest, LaunchTemplate};
use plimsoll_model::{
    CapacityType, Effect, Hypervisor, InstanceType, Labels, NodeClass, PlacementTarget, ReservationTarget, Subnet,
    Taint, names,
};
use plimsoll_userdata::Bootstrap;

use crate::world::World;

/// A stored claim with a client token and our finalizer. Only such a one is launched, so no instance can be lost.
#[derive(Clone, Copy)]
pub struct RecordedClaim<'a> {
    pub claim: &'a Object<NodeClaim>,
    pub record: &'a LaunchRecord,
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error("its policy resizes the data volume, which the node class's blockDeviceMappings lack")]
    NoDataVolume,
    #[error("its user data can't be written: {0}")]
    UserData(String),
    #[error("its node class has no image for any of its instance types")]
    NoImage,
}

impl<'a> RecordedClaim<'a> {
    pub fn of(claim: &'a Object<NodeClaim>) -> Option<Self> {
        let record = claim.record.as_deref().filter(|_| claim.meta.has_finalizer(names::TERMINATION_FINALIZER))?;
        Some(Self { claim, record })
    }

    pub fn pool(self) -> &'a str {
        self.claim.meta.label(names::NODE_POOL).unwrap_or_default()
    }

    pub fn capacity_type(self) -> CapacityType {
        self.claim.meta.label(names::CAPACITY_TYPE).and_then(CapacityType::from_label).unwrap_or(CapacityType::OnDemand)
    }

    pub fn fleet_request(
        self,
        class: &NodeClass,
        resolved: &Resolved,
        world: &World,
    ) -> Result<FleetRequest, RequestError> {
        let (Self { claim, record }, capacity_type) = (self, self.capacity_type());
        let cluster = &world.settings.cluster;
        let unregistered = Taint::new(names::UNREGISTERED, "", Effect::NoExecute);
        let taints = Taint::distinct(claim.spec.taints.iter().chain(&claim.spec.startup_taints).chain([&unregistered]));
        // Registration adds the labels of the type that EC2 picks, and must not make a repeated request differ.
        let mut labels = (*claim.meta.labels).clone();
        labels.retain(|key, _| !names::describes_type(key) && key != names::ZONE && key != names::ZONE_ID);
        let common = LaunchTemplate {
            dedicated: claim.meta.label(names::TENANCY) == Some(names::DEDICATED_TENANCY),
            reservation: ReservationTarget::of(&claim.meta.labels),
            placement: PlacementTarget::of(&claim.meta.labels),
            enclaves: claim.spec.resources.requests.get(names::SANDBOX) > 0,
            ..common_template(class, resolved, self.pool(), capacity_type, world)
        };
        let needs_efa = claim.spec.resources.requests.get(names::EFA) > 0;
        let (mut templates, mut choices) = (Vec::new(), Vec::new());
        for option in &record.options {
            let Some(hardware) = world.region.catalog.get(&option.instance_type).map(|each| &each.hardware) else {
                continue;
            };
            let newest = || Some(&resolved.images.iter().find(|image| image.suits(hardware))?.id);
            let Some(image) = option.image.as_ref().or_else(newest) else { continue };
            let user_data = plimsoll_userdata::render(&Bootstrap {
                cluster,
                class,
                labels: &labels,
                taints: &taints,
                kubelet: &option.kubelet,
            });
            let mut disks = class.disks.clone();
            if let Some(size) = option.volume_gib {
                let disk = class.data_disk.and_then(|index| disks.get_mut(index));
                disk.ok_or(RequestError::NoDataVolume)?.size_gib = Some(size);
            }
            let template = LaunchTemplate {
                image: image.clone(),
                user_data: user_data.map_err(|error| RequestError::UserData(error.to_string()))?,
                disks,
                interfaces: class.interfaces_for(hardware, needs_efa),
                ..common.clone()
            };
            let index = templates.iter().position(|known| *known == template).unwrap_or_else(|| {
                templates.push(template);
                templates.len() - 1
            });
            let (instance_type, zone, subnet) =
                (option.instance_type.clone(), option.zone.clone(), option.subnet.clone());
            choices.push(FleetChoice { template: index, instance_type, zone, subnet });
        }
        if choices.is_empty() {
            return Err(RequestError::NoImage);
        }
        Ok(FleetRequest {
            client_token: record.client_token.clone(),
            cluster: cluster.name.clone(),
            capacity_type,
            choices,
            is_prioritized: claim.meta.annotation(names::PRICE_OVERLAID).is_some(),
            context: class.fleet_context.clone().filter(|_| claim.meta.annotation(names::MIN_VALUES_RELAXED).is_none()),
            templates,
            tags: instance_tags(common.tags, &claim.meta.name),
        })
    }
}

/// A launch like those of the class's first pool, for a dry run. `None` if the class is not resolved or can launch nothing.
pub fn trial_request(class: &str, world: &World) -> Option<FleetRequest> {
    let (resolved, region) = (world.live.resolved.get(class)?.as_ref().ok()?, &world.region);
    let pool = world.index.pools.values().find(|pool| pool.node.node_class_ref.name == class);
    let class = world.view().class(class).ok()?;
    let requirements = || pool.iter().flat_map(|pool| &pool.node.requirements);
    let is_wanted = |kind: &&InstanceType| {
        let mut on_types = requirements().filter(|requirement| names::describes_type(&requirement.key));
        class.supports(&kind.hardware)
            && on_types.all(|requirement| requirement.allows(kind.labels.get(&requirement.key)))
    };
    let subnets: Vec<&Subnet> = region.network.subnets.iter().filter(|subnet| class.selects(subnet)).collect();
    let offers = region.catalog.types().iter().filter(is_wanted).flat_map(|kind| {
        subnets.iter().filter_map(move |subnet| Some((kind.price(&subnet.zone, CapacityType::OnDemand)?, kind, subnet)))
    });
    let (_, kind, subnet) =
        offers.min_by_key(|(price, kind, _)| (kind.hardware.hypervisor != Hypervisor::Nitro, *price))?;
    let pool = pool.map_or(&class.name, |pool| &pool.meta.name);
    let template = LaunchTemplate {
        image: resolved.images.iter().find(|image| image.suits(&kind.hardware))?.id.clone(),
        user_data: "# dry run".into(),
        placement: class.placement_id().map(|id| PlacementTarget { group: id.into(), partition: None }),
        ..common_template(&class, resolved, pool, CapacityType::OnDemand, world)
    };
    Some(FleetRequest {
        client_token: format!("dry-run-{}", world.now.0),
        cluster: world.settings.cluster.name.clone(),
        capacity_type: CapacityType::OnDemand,
        is_prioritized: false,
        context: None,
        choices: vec![FleetChoice {
            template: 0,
            instance_type: kind.name().into(),
            zone: subnet.zone.clone(),
            subnet: subnet.id.clone(),
        }],
        tags: instance_tags(template.tags.clone(), "dry-run"),
        templates: vec![template],
    })
}

/// All that depends on neither the claim nor the instance type.
fn common_template(
    class: &NodeClass,
    resolved: &Resolved,
    pool: &str,
    capacity_type: CapacityType,
    world: &World,
) -> LaunchTemplate {
    let (cluster, mut tags) = (&world.settings.cluster, class.tags.clone());
    tags.extend([
        (format!("kubernetes.io/cluster/{}", cluster.name), "owned".into()),
        (names::CLUSTER_NAME_TAG.into(), cluster.name.clone()),
        (names::NODE_POOL.into(), pool.into()),
        (names::NODE_CLASS.into(), class.name.clone()),
    ]);
    LaunchTemplate {
        instance_profile: resolved.instance_profile.clone(),
        security_groups: resolved.security_groups.clone(),
        disks: class.disks.clone(),
        metadata_options: class.metadata_options.clone(),
        detailed_monitoring: class.detailed_monitoring,
        public_address: class.public_address,
        connection_tracking: class.connection_tracking,
        prefixes: class.prefixes,
        nested_virtualization: class.nested_virtualization,
        ipv6_address: cluster.is_ipv6(),
        spot: capacity_type == CapacityType::Spot,
        tags,
        ..LaunchTemplate::default()
    }
}

fn instance_tags(mut tags: Labels, claim: &str) -> Labels {
    tags.entry("Name".into()).or_insert_with(|| claim.into());
    tags.insert(names::NODE_CLAIM.into(), claim.into());
    tags
}
