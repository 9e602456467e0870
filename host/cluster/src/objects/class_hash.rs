//! The hash by which a node is found to differ from its class. Claims store it, so any change here drifts every node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use plimsoll_model::{AmiFamily, Disk, MetadataOptions, Resources, Text};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ClassSpec, drop_nulls, short_hash};

/// Every order of this many block device mappings is tried. Of more, only the written one is.
const MAX_REORDERED: usize = 4;

/// Of what the spec means, however it is spelt. What is unset is left out, so a new field changes no hash.
pub(super) fn spec_hash(family: AmiFamily, spec: &ClassSpec, disks: &[Disk], data_disk: Option<usize>) -> String {
    let describe = |(index, disk): (usize, &Disk)| {
        let fields = json!({
            "sizeGiB": disk.size_gib,
            "type": disk.volume_type,
            "iops": disk.iops,
            "throughput": disk.throughput,
            "encrypted": disk.encrypted,
            "kmsKey": disk.kms_key,
            "snapshot": disk.snapshot,
            "deleteOnTermination": disk.delete_on_termination,
            "initializationRate": spec.block_device_mappings.get(index).map(|each| &each.ebs.volume_initialization_rate),
        });
        (disk.device.clone(), fields)
    };
    let interfaces = spec.network_interfaces.as_array().into_iter().flatten().map(Value::to_string);
    let metadata = &spec.metadata_options;
    let mut meaning = json!({
        "family": format!("{family:?}"),
        "role": spec.role,
        "instanceProfile": spec.instance_profile,
        "userData": spec.user_data,
        "kubelet": kubelet(spec),
        "disks": disks.iter().enumerate().map(describe).collect::<BTreeMap<_, _>>(),
        "dataDisk": data_disk.map(|index| &disks[index].device),
        "instanceStore": spec.instance_store_policy.as_ref().map(|_| "RAID0"),
        "tags": spec.tags,
        "metadata": [metadata.http_endpoint, metadata.http_protocol_ipv6, metadata.http_put_response_hop_limit, metadata.http_tokens],
        "detailedMonitoring": spec.detailed_monitoring.then_some(true),
        "publicAddress": spec.associate_public_ip_address,
        "context": spec.context,
        "placementGroup": spec.placement_group_selector,
        "connectionTracking": spec.connection_tracking,
        "cpuOptions": spec.cpu_options,
        "interfaces": interfaces.collect::<BTreeSet<_>>(),
    });
    drop_nulls(&mut meaning);
    if let Value::Object(fields) = &mut meaning {
        drop_empty_fields(fields);
    }
    short_hash(&meaning)
}

/// With its reservations as amounts, so that `1Gi` is `1024Mi`.
fn kubelet(spec: &ClassSpec) -> Value {
    let mut config = spec.kubelet.clone();
    for list in ["kubeReserved", "systemReserved"] {
        for (resource, written) in config.get_mut(list).and_then(Value::as_object_mut).into_iter().flatten() {
            let amount =
                Text::deserialize(&*written).ok().and_then(|text| Resources::parse_amount(resource, &text.0).ok());
            if let Some(amount) = amount {
                *written = amount.into();
            }
        }
    }
    drop_empty_fields(&mut config);
    config.into()
}

fn drop_empty_fields(fields: &mut serde_json::Map<String, Value>) {
    fields.retain(|_, field| ![json!(""), json!([]), json!({})].contains(field));
}

/// Version 1 of the origin annotation holds a hash of the spec's raw JSON. These are the hashes of the spec as it is
/// and as it may have been spelt, before a CRD filled in defaults or a tool reordered it.
#[derive(Clone, Debug)]
pub struct RawHashes {
    family: AmiFamily,
    spec: Value,
    hashes: OnceLock<BTreeSet<String>>,
}

impl RawHashes {
    pub(super) fn new(family: AmiFamily, mut spec: Value) -> Self {
        if let Value::Object(fields) = &mut spec {
            fields.retain(|name, _| !name.ends_with("SelectorTerms") && name != "ipPrefixCount" && name != "amiFamily");
        }
        Self { family, spec, hashes: OnceLock::new() }
    }

    pub fn contains(&self, hash: &str) -> bool {
        self.hashes.get_or_init(|| self.of_every_spelling()).contains(hash)
    }

    fn of_every_spelling(&self) -> BTreeSet<String> {
        let monitoring = match self.spec["detailedMonitoring"].as_bool() {
            Some(true) => vec![json!(true)],
            _ => vec![json!(false), Value::Null],
        };
        let mappings = match self.spec["blockDeviceMappings"].as_array() {
            Some(mappings) if mappings.len() <= MAX_REORDERED => {
                orders(mappings).into_iter().map(Value::from).collect()
            }
            _ => vec![self.spec["blockDeviceMappings"].clone()],
        };
        let mut spellings = vec![self.spec.clone()];
        for (field, ways) in [
            ("metadataOptions", self.metadata_spellings()),
            ("detailedMonitoring", monitoring),
            ("blockDeviceMappings", mappings),
        ] {
            spellings = spellings.iter().flat_map(|spec| ways.iter().map(|way| with(spec, field, way))).collect();
        }
        spellings.iter().map(|spec| short_hash(&json!([format!("{:?}", self.family), spec]))).collect()
    }

    /// Each option that has its default may or may not have been written.
    fn metadata_spellings(&self) -> Vec<Value> {
        let usual = MetadataOptions::default();
        let mut spellings = vec![json!({})];
        for (option, default) in [
            ("httpEndpoint", json!(usual.http_endpoint)),
            ("httpProtocolIPv6", json!(usual.http_protocol_ipv6)),
            ("httpPutResponseHopLimit", json!(usual.http_put_response_hop_limit)),
            ("httpTokens", json!(usual.http_tokens)),
        ] {
            let ways = match &self.spec["metadataOptions"][option] {
                written if written.is_null() || *written == default => vec![default, Value::Null],
                written => vec![written.clone()],
            };
            spellings =
                spellings.iter().flat_map(|options| ways.iter().map(|way| with(options, option, way))).collect();
        }
        if spellings.contains(&json!({})) {
            spellings.push(Value::Null);
        }
        spellings.push(self.spec["metadataOptions"].clone());
        spellings
    }
}

/// Null removes the field.
fn with(object: &Value, field: &str, value: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    match value {
        Value::Null => fields.remove(field),
        value => fields.insert(field.into(), value.clone()),
    };
    fields.into()
}

fn orders(items: &[Value]) -> Vec<Vec<Value>> {
    let Some((last, rest)) = items.split_last() else { return vec![Vec::new()] };
    let insert = |order: &[Value], at: usize| [&order[..at], std::slice::from_ref(last), &order[at..]].concat();
    orders(rest).iter().flat_map(|order| (0..=order.len()).map(move |at| insert(order, at))).collect()
}
