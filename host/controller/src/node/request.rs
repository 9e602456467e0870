//! Writes the call to EC2 for a NodeClaim. The same claim always gives the same request, so it can be repeated.

use plimsoll_cluster::Resolved;
use plimsoll_cluster::objects::{LaunchRecord, NodeClaim, Object};
use plimsoll_model::cloud::{FleetChoice, FleetRequest, LaunchTemplate};
use plimsoll_model::{CapacityType, Effect, NodeClass, Taint, names};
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
        let (mut templates, mut choices) = (Vec::new(), Vec::new());
        for option in &record.options {
            let instance_type = world.region.catalog.get(&option.instance_type);
            let Some(image) =
                instance_type.and_then(|each| resolved.images.iter().find(|image| image.suits(&each.hardware)))
            else {
                continue;
            };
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
                image: image.id.clone(),
                user_data: user_data.map_err(|error| RequestError::UserData(error.to_string()))?,
                instance_profile: resolved.instance_profile.clone(),
                security_groups: resolved.security_groups.clone(),
                disks,
                metadata_options: class.metadata_options.clone(),
                detailed_monitoring: class.detailed_monitoring,
                public_address: class.public_address,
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
        let mut tags = class.tags.clone();
        tags.entry("Name".into()).or_insert_with(|| claim.meta.name.clone());
        tags.extend([
            (format!("kubernetes.io/cluster/{}", cluster.name), "owned".into()),
            (names::CLUSTER_NAME_TAG.into(), cluster.name.clone()),
            (names::NODE_POOL.into(), claim.meta.label(names::NODE_POOL).unwrap_or_default().into()),
            (names::NODE_CLASS.into(), class.name.clone()),
            (names::NODE_CLAIM.into(), claim.meta.name.clone()),
        ]);
        Ok(FleetRequest {
            client_token: record.client_token.clone(),
            cluster: cluster.name.clone(),
            capacity_type,
            choices,
            templates,
            tags,
        })
    }
}
