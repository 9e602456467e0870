//! Amazon Linux 2023: nodeadm's NodeConfig.

use serde_json::{Value, json};

use crate::mime::{self, NODE_CONFIG, Part};
use crate::{Bootstrap, KubeletConfig, NodeSettings, UserDataError, flags, merge, plain};

/// The user's NodeConfigs merged in order: their `config`, and their flags.
fn read(parts: &[Part]) -> Result<(KubeletConfig, String), UserDataError> {
    let (mut config, mut given_flags) = (KubeletConfig::new(), String::new());
    for part in parts.iter().filter(|part| part.content_type == NODE_CONFIG) {
        let options = serde_saphyr::options! { with_snippet: false };
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(&part.body, options)
            .map_err(|error| UserDataError::Yaml(error.to_string()))?;
        for kubelet in documents.iter().map(|document| &document["spec"]["kubelet"]) {
            if let Some(more) = kubelet["config"].as_object() {
                merge(&mut config, more);
            }
            given_flags.extend(kubelet["flags"].as_array().into_iter().flatten().map(|flag| plain(flag) + " "));
        }
    }
    Ok((config, given_flags))
}

pub fn find(user_data: &str) -> Result<KubeletConfig, UserDataError> {
    let (mut config, given_flags) = read(&mime::split(user_data)?)?;
    merge(&mut config, &flags::find(&given_flags));
    Ok(config)
}

pub fn find_node_settings(user_data: &str) -> Option<NodeSettings> {
    let (config, given_flags) = read(&mime::split(user_data).ok()?).ok()?;
    let given_flags = given_flags.replace("--node-labels ", "--node-labels=");
    let lists = given_flags.split_whitespace().filter_map(|flag| flag.strip_prefix("--node-labels="));
    let labels =
        lists.flat_map(|list| list.trim_matches(['"', '\'']).split(',')).filter_map(|label| label.split_once('='));
    let taints = config.get("registerWithTaints").and_then(Value::as_array);
    Some(NodeSettings {
        labels: labels.map(|(key, value)| (key.into(), value.into())).collect(),
        huge_pages: 0,
        has_replaced_taints: taints.is_some_and(|taints| !taints.is_empty()),
    })
}

pub fn render(bootstrap: &Bootstrap) -> Result<String, UserDataError> {
    let mut parts = mime::split(&bootstrap.class.user_data)?;
    let mut config = bootstrap.kubelet_config();
    // A flag beats the config file, so each flag that the user gave is given again with the final value.
    let (given, given_flags) = read(&parts)?;
    let mut own_flags = flags::render(&config, |flag| given_flags.contains(flag));
    own_flags.push(bootstrap.labels_flag());
    // nodeadm takes the tenth address of the service range by itself.
    if let Some(dns) = bootstrap.cluster.dns.filter(|_| !given.contains_key("clusterDNS")) {
        config.entry("clusterDNS").or_insert(json!([dns]));
    }
    config.insert("registerWithTaints".into(), json!(bootstrap.taints));

    let cluster = bootstrap.cluster;
    let mut node_config = json!({
        "apiVersion": "node.eks.aws/v1alpha1",
        "kind": "NodeConfig",
        "spec": {
            "cluster": {
                "name": cluster.name,
                "apiServerEndpoint": cluster.endpoint,
                "certificateAuthority": cluster.certificate_authority,
                "cidr": cluster.service_cidr,
            },
            "kubelet": {"config": config, "flags": own_flags},
        },
    });
    if bootstrap.class.use_instance_store {
        node_config["spec"]["instance"] = json!({"localStorage": {"strategy": "RAID0"}});
    }
    // JSON is YAML, and leaves no doubt about what is text.
    parts.push(Part::new(NODE_CONFIG, &format!("{node_config}\n")));
    Ok(mime::join(&parts))
}
