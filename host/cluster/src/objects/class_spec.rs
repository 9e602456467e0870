//! An EC2NodeClass's spec as it is written. The comments on fields are their descriptions in the CRD.

use plimsoll_model::{Labels, MetadataOptions, SelectorTerm, Text, quantity};
use plimsoll_userdata::KubeletConfig;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::schema::class_rules as rules;
use crate::schema::scalars::Open;

/// How a NodePool's nodes are launched in EC2. A change to anything but a selector replaces them.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = rules::class)]
pub(crate) struct ClassSpec {
    /// The subnets that nodes may be in: those that match any term.
    #[schemars(transform = rules::subnet_terms)]
    pub(super) subnet_selector_terms: Vec<SubnetTerm>,
    /// The nodes' security groups: those that match any term.
    #[schemars(transform = rules::group_terms)]
    pub(super) security_group_selector_terms: Vec<GroupTerm>,
    /// The images to launch. Of those that match any term, the newest for each architecture is used.
    #[schemars(transform = rules::image_terms)]
    pub(super) ami_selector_terms: Vec<ImageTerm>,
    /// The kind of image, which decides the format of the user data. An alias implies it.
    pub(super) ami_family: Option<String>,
    /// The nodes' IAM role, for which an instance profile is made. Give this or instanceProfile.
    pub(super) role: Option<String>,
    /// An instance profile that exists. Give this or role.
    pub(super) instance_profile: Option<String>,
    /// User data in the family's format, which is merged with what joins the node to the cluster.
    pub(super) user_data: String,
    /// Any fields of the kubelet's configuration.
    #[schemars(with = "Open")]
    pub(super) kubelet: KubeletConfig,
    /// The nodes' EBS volumes. Without any, the family's usual ones are used.
    #[schemars(transform = rules::mappings)]
    pub(super) block_device_mappings: Vec<Mapping>,
    /// RAID0 puts pods' data on the instance's own disks.
    pub(super) instance_store_policy: Option<InstanceStorePolicy>,
    /// Tags for what is made in EC2.
    #[serde(deserialize_with = "Text::map")]
    #[schemars(transform = rules::tags)]
    pub(super) tags: Labels,
    /// Settings of the instance metadata service.
    #[schemars(transform = rules::metadata_options)]
    pub(super) metadata_options: MetadataOptions,
    /// Whether CloudWatch gets the instance's metrics every minute.
    pub(super) detailed_monitoring: bool,
    /// Whether nodes get a public address. Without it their subnet decides.
    #[serde(rename = "associatePublicIPAddress")]
    pub(super) associate_public_ip_address: Option<bool>,
    /// The capacity reservations to launch into.
    #[schemars(transform = rules::reservation_terms)]
    pub(super) capacity_reservation_selector_terms: Vec<ReservationTerm>,
    /// EC2 Fleet's field of this name.
    pub(super) context: Option<String>,
    /// How many address prefixes each interface is launched with.
    pub(super) ip_prefix_count: u32,
    /// The placement group to launch into, by name or by id.
    #[schemars(with = "Open", transform = rules::placement_group)]
    pub(super) placement_group_selector: Value,
    /// How long the interfaces remember idle connections.
    #[schemars(with = "Open", transform = rules::connection_tracking)]
    pub(super) connection_tracking: Value,
    /// Settings of the processor.
    #[schemars(with = "Open", transform = rules::cpu_options)]
    pub(super) cpu_options: Value,
    /// The network interfaces to launch with.
    #[schemars(with = "Vec<Open>", transform = rules::interfaces)]
    pub(super) network_interfaces: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct SubnetTerm {
    /// An ID. With it, the term's other fields have no effect.
    id: Option<String>,
    /// Tags that must all match. A value may hold the wildcards * and ?.
    #[serde(deserialize_with = "Text::map")]
    tags: Labels,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct GroupTerm {
    #[serde(flatten)]
    shared: SubnetTerm,
    /// A name, which may hold wildcards.
    name: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ImageTerm {
    #[serde(flatten)]
    shared: GroupTerm,
    /// The account that owns the image. With a name and no owner, it is this account or Amazon.
    #[serde(deserialize_with = "Text::string")]
    owner: String,
    /// An EKS image as family@version, such as al2023@latest.
    pub alias: Option<String>,
    /// An SSM parameter that holds an image's ID.
    ssm_parameter: Option<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ReservationTerm {
    #[serde(flatten)]
    shared: SubnetTerm,
    /// The account that owns the reservation.
    #[serde(rename = "ownerID", deserialize_with = "Text::string")]
    owner_id: String,
    /// Whether the reservation is open or targeted.
    instance_match_criteria: Option<String>,
}

impl From<SubnetTerm> for SelectorTerm {
    fn from(SubnetTerm { id, tags }: SubnetTerm) -> Self {
        Self { id, tags, ..Self::default() }
    }
}

impl From<ReservationTerm> for plimsoll_model::ReservationTerm {
    fn from(ReservationTerm { shared, owner_id, instance_match_criteria }: ReservationTerm) -> Self {
        Self {
            named: shared.into(),
            owner: Some(owner_id).filter(|id| !id.is_empty()),
            match_criteria: instance_match_criteria,
        }
    }
}

impl From<GroupTerm> for SelectorTerm {
    fn from(GroupTerm { shared, name }: GroupTerm) -> Self {
        Self { name, ..shared.into() }
    }
}

impl From<ImageTerm> for SelectorTerm {
    fn from(ImageTerm { shared, owner, alias, ssm_parameter }: ImageTerm) -> Self {
        Self { owner, alias, ssm_parameter, ..shared.into() }
    }
}

#[derive(Deserialize, JsonSchema)]
pub(super) enum InstanceStorePolicy {
    #[serde(rename = "RAID0")]
    Raid0,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Mapping {
    /// The device, such as /dev/xvda.
    pub device_name: String,
    /// Whether this volume holds the kubelet's and the pods' data.
    pub root_volume: bool,
    /// The volume.
    pub ebs: Ebs,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Ebs {
    /// Its size, such as 100Gi. Without it the snapshot's holds.
    pub volume_size: Option<Gibibytes>,
    /// Its type, such as gp3.
    pub volume_type: Option<String>,
    /// Operations a second, for the types that take that.
    pub iops: Option<i32>,
    /// MiB a second, for gp3.
    pub throughput: Option<i32>,
    /// Whether it is encrypted.
    pub encrypted: Option<bool>,
    /// The KMS key that encrypts it.
    #[serde(rename = "kmsKeyID")]
    pub kms_key_id: Option<String>,
    /// The snapshot that it is made from.
    #[serde(rename = "snapshotID")]
    pub snapshot_id: Option<String>,
    /// Whether it goes with its instance.
    pub delete_on_termination: Option<bool>,
    /// MiB a second at which it is filled from its snapshot.
    pub volume_initialization_rate: Option<i32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Text")]
pub(super) struct Gibibytes(pub u32);

impl TryFrom<Text> for Gibibytes {
    type Error = String;

    fn try_from(Text(text): Text) -> Result<Self, String> {
        match quantity::parse(&text).map_err(|error| error.to_string())? as u64 {
            ..1_000_000_000 => Err(format!("\"{text}\" is less than a gigabyte; write a size such as 20Gi")),
            bytes => Ok(Self(bytes.div_ceil(1 << 30) as u32)),
        }
    }
}
