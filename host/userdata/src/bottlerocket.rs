//! Bottlerocket: one TOML document.

use serde_json::{Map, Value, json};

use crate::{Bootstrap, KubeletConfig, NodeSettings, UserDataError, merge, plain};

/// Each kubelet setting, and its name under `settings.kubernetes`.
const SETTINGS: [(&str, &str); 12] = [
    ("reservedSystemCPUs", "reserved-cpus"),
    ("maxPods", "max-pods"),
    ("kubeReserved", "kube-reserved"),
    ("systemReserved", "system-reserved"),
    ("evictionHard", "eviction-hard"),
    ("evictionSoft", "eviction-soft"),
    ("evictionSoftGracePeriod", "eviction-soft-grace-period"),
    ("evictionMaxPodGracePeriod", "eviction-max-pod-grace-period"),
    ("imageGCHighThresholdPercent", "image-gc-high-threshold-percent"),
    ("imageGCLowThresholdPercent", "image-gc-low-threshold-percent"),
    ("cpuCFSQuota", "cpu-cfs-quota-enforced"),
    ("clusterDNS", "cluster-dns-ip"),
];

fn parse(user_data: &str) -> Result<Map<String, Value>, UserDataError> {
    toml::from_str(user_data).map_err(|error| UserDataError::Toml(error.message().into()))
}

pub fn find(user_data: &str) -> Result<KubeletConfig, UserDataError> {
    let document = Value::from(parse(user_data)?);
    let found =
        |&(key, name): &(&str, &str)| Some((key.to_owned(), document["settings"]["kubernetes"].get(name)?.clone()));
    Ok(SETTINGS.iter().filter_map(found).collect())
}

pub fn find_node_settings(user_data: &str) -> Option<NodeSettings> {
    let document = Value::from(parse(user_data).ok()?);
    let (settings, kubernetes) = (&document["settings"], &document["settings"]["kubernetes"]);
    let labels = kubernetes["node-labels"].as_object().into_iter().flatten();
    Some(NodeSettings {
        labels: labels.map(|(key, value)| (key.clone(), plain(value))).collect(),
        huge_pages: plain(&settings["kernel"]["sysctl"]["vm.nr_hugepages"]).trim().parse().unwrap_or(0),
        has_replaced_taints: kubernetes["node-taints"].as_object().is_some_and(|taints| !taints.is_empty()),
    })
}

pub fn render(bootstrap: &Bootstrap) -> Result<String, UserDataError> {
    let mut taints = std::collections::BTreeMap::<&str, Vec<String>>::new();
    for taint in bootstrap.taints {
        taints.entry(&taint.key).or_default().push(format!("{}:{:?}", taint.value, taint.effect));
    }
    let labels: Map<String, Value> =
        bootstrap.kubelet_labels().map(|(key, value)| (key.clone(), json!(value))).collect();
    let mut own = json!({"settings": {"kubernetes": {
        "cluster-name": bootstrap.cluster.name,
        "api-server": bootstrap.cluster.endpoint,
        "cluster-certificate": bootstrap.cluster.certificate_authority,
        "node-labels": labels,
        "node-taints": taints,
    }}});
    let config = bootstrap.kubelet_config();
    for (value, name) in SETTINGS.iter().filter_map(|(key, name)| Some((config.get(*key)?, name))) {
        own["settings"]["kubernetes"][name] = match value {
            Value::Object(map) => map.iter().map(|(key, value)| (key.clone(), plain(value))).collect(),
            other => other.clone(),
        };
    }
    if bootstrap.class.use_instance_store {
        let commands = json!([
            ["apiclient", "ephemeral-storage", "init"],
            [
                "apiclient",
                "ephemeral-storage",
                "bind",
                "--dirs",
                "/var/lib/containerd",
                "/var/lib/kubelet",
                "/var/log/pods"
            ],
        ]);
        own["settings"]["bootstrap-commands"] =
            json!({"000-mount-instance-storage": {"commands": commands, "mode": "always", "essential": true}});
    }
    // The user's own document may name another server.
    let mut document = Map::new();
    if let Some(dns) = bootstrap.dns_address() {
        document.insert("settings".into(), json!({"kubernetes": {"cluster-dns-ip": dns}}));
    }
    merge(&mut document, &parse(&bootstrap.class.user_data)?);
    // No plan could tell whether an agent will lift such a taint.
    if let Some(taints) =
        document.get_mut("settings").and_then(|settings| settings.pointer_mut("/kubernetes/node-taints"))
    {
        *taints = json!({});
    }
    if let Some(own) = own.as_object() {
        merge(&mut document, own);
    }
    toml::to_string(&document).map_err(|error| UserDataError::Toml(error.to_string()))
}
