//! What a kubelet makes of an instance: its Node, from the hardware and the user data alone.

use mail_parser::{MessageParser, MimeHeaders};
use plimsoll_model::{Cni, Labels, Resources, Subnet, Time, names, quantity};
use serde_json::{Map, Value, json};

use crate::ec2::Machine;
use crate::ipamd::has_trunk;
use crate::scenario::ImageQuirks;

const MIB: i64 = 1 << 20;

/// A kubelet's settings. What the user data leaves unsaid stays at the EKS images' defaults.
#[derive(Default)]
struct Kubelet {
    max_pods: Option<i64>,
    kube_reserved: Labels,
    system_reserved: Labels,
    eviction: Labels,
    labels: Labels,
    taints: Vec<Value>,
    local_disks: bool,
    huge_pages: i64,
}

impl Kubelet {
    fn from_user_data(user_data: &str) -> Self {
        let mut kubelet = Self::default();
        if let Ok(document) = toml::from_str::<Value>(user_data) {
            kubelet.read_bottlerocket(&document["settings"]);
        } else if let Some(message) =
            MessageParser::default().parse(user_data).filter(|_| user_data.starts_with("MIME-Version"))
        {
            let mut flags = String::new();
            for part in message.parts.iter().filter(|part| !part.is_multipart()) {
                let body = String::from_utf8_lossy(part.contents());
                match part.content_type().and_then(|kind| kind.subtype()) {
                    Some("node.eks.aws") => {
                        flags += &kubelet.read_node_config(&serde_saphyr::from_str(&body).unwrap_or_default())
                    }
                    _ => flags.extend(body.lines().filter(|line| line.contains("bootstrap.sh"))),
                }
            }
            kubelet.read_flags(&flags);
        } else {
            kubelet.read_flags(user_data);
        }
        kubelet
    }

    /// Returns its flags, which beat every config.
    fn read_node_config(&mut self, document: &Value) -> String {
        let (config, flags) = (&document["spec"]["kubelet"]["config"], &document["spec"]["kubelet"]["flags"]);
        self.read_settings(config, ["maxPods", "kubeReserved", "systemReserved", "evictionHard"]);
        self.taints = config["registerWithTaints"].as_array().cloned().unwrap_or(std::mem::take(&mut self.taints));
        self.local_disks |= document["spec"]["instance"]["localStorage"]["strategy"] == "RAID0";
        flags.as_array().into_iter().flatten().filter_map(Value::as_str).map(|flag| format!(" {flag}")).collect()
    }

    fn read_bottlerocket(&mut self, settings: &Value) {
        let kubernetes = &settings["kubernetes"];
        self.read_settings(kubernetes, ["max-pods", "kube-reserved", "system-reserved", "eviction-hard"]);
        self.labels.extend(entries(&kubernetes["node-labels"]));
        for (key, effects) in kubernetes["node-taints"].as_object().into_iter().flatten() {
            self.taints.extend(
                effects
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|effect| taint(&format!("{key}={}", effect.as_str()?))),
            );
        }
        self.huge_pages =
            settings["kernel"]["sysctl"]["vm.nr_hugepages"].as_str().and_then(|pages| pages.parse().ok()).unwrap_or(0);
        self.local_disks = settings["bootstrap-commands"].to_string().contains("ephemeral-storage");
    }

    fn read_settings(&mut self, settings: &Value, [max_pods, kube_reserved, system_reserved, eviction]: [&str; 4]) {
        self.max_pods = settings[max_pods].as_i64().or(self.max_pods);
        self.kube_reserved.extend(entries(&settings[kube_reserved]));
        self.system_reserved.extend(entries(&settings[system_reserved]));
        self.eviction.extend(entries(&settings[eviction]));
    }

    fn read_flags(&mut self, text: &str) {
        self.local_disks |= text.contains("--local-disks raid0");
        for (flag, value) in text.split([' ', '\n', '\'', '"']).filter_map(|word| word.split_once('=')) {
            let pairs = |separator| {
                value
                    .split(',')
                    .filter_map(move |pair| pair.split_once(separator))
                    .map(|(key, value)| (key.to_owned(), value.to_owned()))
            };
            match flag {
                "--max-pods" => self.max_pods = value.parse().ok(),
                "--kube-reserved" => self.kube_reserved.extend(pairs('=')),
                "--system-reserved" => self.system_reserved.extend(pairs('=')),
                "--eviction-hard" => self.eviction.extend(pairs('<')),
                "--node-labels" => self.labels.extend(pairs('=')),
                "--register-with-taints" => self.taints = value.split(',').filter_map(taint).collect(),
                _ => {}
            }
        }
    }

    fn held_back(&self, resource: &str, capacity: i64, default: i64) -> i64 {
        let amount = |settings: &Labels| Resources::parse_amount(resource, settings.get(resource)?).ok();
        let threshold = |signal: &str, default: &str| {
            let text = self.eviction.get(signal).map_or(default, String::as_str);
            match text.strip_suffix('%').and_then(|percent| percent.parse::<f32>().ok()) {
                Some(percent) => (capacity as f64 * f64::from(percent / 100.0)) as i64,
                None => quantity::parse(text).unwrap_or(0),
            }
        };
        let eviction = match resource {
            names::MEMORY => threshold("memory.available", "100Mi"),
            names::DISK => threshold("nodefs.available", "10%"),
            _ => 0,
        };
        amount(&self.kube_reserved).unwrap_or(default) + amount(&self.system_reserved).unwrap_or(0) + eviction
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (String, String)> + '_ {
    map.as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), value.as_str().map_or_else(|| value.to_string(), Into::into)))
}

/// From `key=value:Effect`.
fn taint(text: &str) -> Option<Value> {
    let (pair, effect) = text.rsplit_once(':')?;
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Some(json!({"key": key, "value": value, "effect": effect}))
}

pub fn node_name(machine: &Machine) -> String {
    format!("node-{}", machine.id.trim_start_matches("i-").trim_start_matches('0'))
}

/// The Node as the kubelet registers it, with what the cloud provider and device plugins add.
pub fn node(machine: &Machine, (region, subnet): (&str, &Subnet), cni: &Cni, quirks: &ImageQuirks, now: Time) -> Value {
    let (hardware, user_data) = (&machine.hardware, &machine.template.user_data);
    let (kubelet, windows) = (Kubelet::from_user_data(user_data), user_data.starts_with("<powershell>"));
    let slots = i64::from(hardware.addresses_per_interface) - 1;
    let eni_pods = i64::from(hardware.network_interfaces) * slots + 2;
    let (cores, nominal) = (i64::from(hardware.vcpus), hardware.memory_mib as i64);
    let volume = machine.template.disks.iter().filter_map(|disk| disk.size_gib).max().unwrap_or(20);
    let mut capacity = Resources {
        millicores: cores * 1000,
        // Within about 1% of what real nodes report, from the smallest type to the largest.
        memory_bytes: (nominal - (250 + nominal * 32 / 1000).min(60 + nominal * 8 / 100)) * MIB,
        disk_bytes: match kubelet.local_disks && hardware.instance_store_nvme {
            true => hardware.instance_store_gb as i64 * 995_000_000,
            false => (i64::from(volume) << 30) - 12 * MIB,
        },
        pods: kubelet.max_pods.unwrap_or(eni_pods),
        ..hardware.devices()
    };
    capacity.set(names::EFA, machine.template.efa_interfaces().into());
    capacity.set(names::POD_ENI, if has_trunk(cni, hardware) { (cores * 4 + 1).min(107) } else { 0 });
    let windows_addresses = slots * if cni.windows_prefix_delegation { 16 } else { 1 };
    capacity.set("vpc.amazonaws.com/PrivateIPv4Address", if windows { windows_addresses } else { 0 });

    let default_millicores =
        60 + 10 * (cores - 1).clamp(0, 1) + 5 * (cores - 2).clamp(0, 2) + (cores - 4).max(0) * 5 / 2;
    let mut allocatable = capacity.clone();
    for (resource, default) in
        [(names::CPU, default_millicores), (names::MEMORY, (255 + 11 * eni_pods) * MIB), (names::DISK, 1024 * MIB)]
    {
        let whole = capacity.get(resource);
        allocatable.set(
            resource,
            (whole - kubelet.held_back(resource, whole, default) - quirks.reserved.get(resource)).max(0),
        );
    }
    let huge_bytes = kubelet.huge_pages.saturating_mul(2 * MIB).clamp(0, allocatable.memory_bytes);
    allocatable.memory_bytes -= huge_bytes;
    for resources in [&mut capacity, &mut allocatable] {
        resources.set("hugepages-2Mi", huge_bytes);
    }
    let name = node_name(machine);
    let known = [
        (names::HOSTNAME, name.as_str()),
        (names::OS, if windows { "windows" } else { "linux" }),
        (names::ARCH, hardware.architecture.label()),
        (names::INSTANCE_TYPE, &hardware.name),
        (names::REGION, region),
        (names::ZONE, &subnet.zone),
    ];
    let labels: Map<String, Value> = kubelet
        .labels
        .into_iter()
        .chain(known.map(|(key, value)| (key.into(), value.into())))
        .map(|(key, value)| (key, value.into()))
        .collect();
    let taints: Vec<Value> = kubelet.taints.into_iter().chain(quirks.taints.iter().map(|taint| json!(taint))).collect();
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": {"providerID": format!("aws:///{}/{}", subnet.zone, machine.id), "taints": taints},
        "status": {
            "capacity": capacity,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady", "lastHeartbeatTime": now, "lastTransitionTime": now}],
        },
    })
}

/// Whatever a NodeOverlay says that a node has, a device plugin is taken to advertise.
pub fn add_declared_resources(node: &mut Value, machine: &Machine, index: &plimsoll_cluster::Index) {
    let mut overlays: Vec<_> = index.overlays.values().map(|object| &object.overlay).collect();
    overlays.sort_by_key(|overlay| overlay.weight);
    for overlay in overlays {
        let (of_type, own) = (machine.hardware.labels(), node["metadata"]["labels"].clone());
        if overlay.requirements.matches_with(|key| own[key].as_str().or(of_type.get(key))) {
            for (name, amount) in
                overlay.capacity.iter().filter(|(name, _)| *name != names::SANDBOX || machine.template.enclaves)
            {
                for list in ["capacity", "allocatable"] {
                    node["status"][list][name] = Resources::format_amount(name, amount).into();
                }
            }
        }
    }
}
