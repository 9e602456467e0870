//! Kubelet settings as command-line flags.

use serde_json::{Map, Value};

use crate::{KubeletConfig, merge, plain};

/// Each setting, its flag, and for a map what stands between a key and its value.
const FLAGS: [(&str, &str, Option<char>); 13] = [
    ("reservedSystemCPUs", "--reserved-cpus", None),
    ("maxPods", "--max-pods", None),
    ("podsPerCore", "--pods-per-core", None),
    ("kubeReserved", "--kube-reserved", Some('=')),
    ("systemReserved", "--system-reserved", Some('=')),
    ("evictionHard", "--eviction-hard", Some('<')),
    ("evictionSoft", "--eviction-soft", Some('<')),
    ("evictionSoftGracePeriod", "--eviction-soft-grace-period", Some('=')),
    ("evictionMaxPodGracePeriod", "--eviction-max-pod-grace-period", None),
    ("imageGCHighThresholdPercent", "--image-gc-high-threshold", None),
    ("imageGCLowThresholdPercent", "--image-gc-low-threshold", None),
    ("cpuCFSQuota", "--cpu-cfs-quota", None),
    ("clusterDNS", "--cluster-dns", None),
];

/// Finds flags anywhere in a script, however they are quoted. Values that the shell would compute are passed over.
pub fn find(script: &str) -> KubeletConfig {
    let lines = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words = lines.flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"\\;".contains(c)));
    let mut words = words.filter(|word| !word.is_empty());
    let mut config = KubeletConfig::new();
    while let Some(word) = words.next() {
        let Some(word) = word.find("--").map(|start| &word[start..]) else { continue };
        // The word may be `--kubelet-extra-args=--max-pods=20`.
        let word = word.rfind("=--").map_or(word, |start| &word[start + 1..]);
        let (flag, attached) = word.split_once('=').unwrap_or((word, ""));
        let Some(&(key, _, separator)) = FLAGS.iter().find(|known| known.1 == flag) else { continue };
        let Some(text) = Some(attached).filter(|text| !text.is_empty()).or_else(|| words.next()) else { break };
        let value = match separator {
            None if key == "reservedSystemCPUs" => {
                text.chars().all(|c| c.is_ascii_digit() || ",-".contains(c)).then(|| text.into())
            }
            None => text.parse::<u32>().ok().map(Value::from),
            Some(separator) => {
                let entries = text.split(',').filter_map(|entry| entry.split_once(separator));
                let literal = entries.filter(|(_, value)| {
                    value.starts_with(|c: char| c.is_ascii_digit()) && !value.contains(['$', '`'])
                });
                Some(Map::from_iter(literal.map(|(name, value)| (name.to_owned(), value.into()))).into())
            }
        };
        merge(&mut config, &value.into_iter().map(|value| (key.to_owned(), value)).collect());
    }
    config
}

/// A flag for each setting that has one and passes `wanted`, which is given the flag's name.
pub fn render(config: &KubeletConfig, wanted: impl Fn(&str) -> bool) -> Vec<String> {
    let render = |&(key, flag, separator): &(&str, &str, Option<char>)| {
        let parts: Vec<String> = match config.get(key)? {
            Value::Object(map) => {
                map.iter().map(|(name, value)| format!("{name}{}{}", separator.unwrap_or('='), plain(value))).collect()
            }
            Value::Array(list) => list.iter().map(plain).collect(),
            scalar => vec![plain(scalar)],
        };
        Some(format!("{flag}={}", parts.join(",")))
    };
    FLAGS.iter().filter(|(_, flag, _)| wanted(flag)).filter_map(render).collect()
}
