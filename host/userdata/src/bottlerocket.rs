//! Bottlerocket: one TOML document.

use serde_json::{Map, Value, json};

use crate::{Bootstrap, KubeletConfig, UserDataError, merge, plain};

/// Each kubelet setting, and its name under `settings.kubernetes`.
const SETTINGS: [(&str, &str); 11] = [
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
    if let Some(own) = own.as_object() {
        merge(&mut document, own);
    }
    toml::to_string(&document).map_err(|error| UserDataError::Toml(error.to_string()))
}
