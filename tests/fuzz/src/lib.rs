//! What must hold of the parsers for any input. `inputs/` has the fuzzer's seeds and all that it has found.

use plimsoll_cluster::{Change, Decoded, Index, Kind, View, convert, manifest, schema};
use plimsoll_model::policy::KubeletValues;
use plimsoll_model::{AmiFamily, NodeClass, Operator, Region, Requirement, Selector, Time, quantity};
use plimsoll_userdata::{Bootstrap, find_kubelet_config, render};

pub type Target = fn(&str);

pub const TARGETS: [(&str, Target); 4] =
    [("quantities", quantities), ("selectors", selectors), ("user-data", user_data), ("manifests", manifests)];

fn quantities(text: &str) {
    if let Ok(amount) = quantity::parse(text) {
        assert_eq!(quantity::parse(&quantity::format_bytes(amount)), Ok(amount));
        if let Ok(number) = text.parse::<f64>() {
            assert!((amount as f64 - number).abs() <= 1.0, "{text} is not {amount}");
        }
    }
    if let Ok(millis) = quantity::parse_millis(text) {
        assert_eq!(quantity::parse_millis(&quantity::format_millis(millis)), Ok(millis));
        assert_eq!(quantity::parse(text), Ok((millis + 999) / 1000));
    }
    if let Ok(duration) = plimsoll_model::parse_duration(text) {
        let again = plimsoll_model::parse_duration(&plimsoll_model::format_duration(duration));
        assert_eq!(again.map(|again| again.as_secs()), Ok(duration.as_secs()));
    }
}

fn selectors(text: &str) {
    let Ok(selector) = serde_json::from_str::<Selector>(text) else { return };
    for requirement in &selector.0 {
        let written = serde_json::to_string(requirement).expect("JSON");
        assert_eq!(&serde_json::from_str::<Requirement>(&written).expect("what was written"), requirement);
        assert!(selector.to_string().contains(&requirement.key));
        let operator = match requirement.operator {
            Operator::In => Operator::NotIn,
            Operator::NotIn => Operator::In,
            Operator::Exists => Operator::DoesNotExist,
            Operator::DoesNotExist => Operator::Exists,
            Operator::Gt => Operator::Lte,
            Operator::Lte => Operator::Gt,
            Operator::Lt => Operator::Gte,
            Operator::Gte => Operator::Lt,
        };
        let opposite = Requirement { operator, ..requirement.clone() };
        for value in requirement.values.iter().map(String::as_str).chain(["0"]) {
            assert_ne!(requirement.allows(Some(value)), opposite.allows(Some(value)), "{requirement} on {value}");
        }
    }
}

/// Whatever a user wrote, the node boots with the maxPods that was decided.
fn user_data(text: &str) {
    let kubelet = KubeletValues { max_pods: 37, ..KubeletValues::default() };
    let _ = find_kubelet_config(AmiFamily::Custom, text);
    for family in [AmiFamily::Al2023, AmiFamily::Al2, AmiFamily::Bottlerocket, AmiFamily::Windows(2022)] {
        let Ok(kubelet_config) = find_kubelet_config(family, text) else { continue };
        let class = NodeClass { family, user_data: text.into(), kubelet_config, ..NodeClass::default() };
        let (cluster, labels) = Default::default();
        let bootstrap = Bootstrap { cluster: &cluster, class: &class, labels: &labels, taints: &[], kubelet: &kubelet };
        let Ok(rendered) = render(&bootstrap) else { continue };
        let booted = find_kubelet_config(family, &rendered).map(|config| config.get("maxPods").cloned());
        assert_eq!(booted, Ok(Some(37.into())), "{family:?}:\n{rendered}");
    }
}

/// As a controller takes objects: one that can't be read is set aside, and the rest still make a snapshot.
fn manifests(text: &str) {
    let documents = manifest::parse("fuzz.yaml".as_ref(), text.as_bytes());
    let documents = match documents.and_then(|documents| convert::to_v1(documents, &mut Vec::new())) {
        Ok(documents) => documents,
        Err(error) => return assert!(error.0.contains("fuzz.yaml"), "{error}"),
    };
    let mut index = Index::default();
    for document in &documents {
        let Some(kind) = Kind::of(&document.api_version, &document.kind) else { continue };
        let object = Decoded::from_json(kind, &document.json);
        let key = object.key();
        schema::remarks(kind, &document.json, false);
        index.apply(Change::Applied(Box::new(object)));
        assert!(index.meta(kind, &key).is_some());
    }
    let (region, live) = (Region::default(), Default::default());
    let view = View { index: &index, now: Time(1 << 40), region: &region, overlay: false, live: Some(&live) };
    let snapshot = view.snapshot(&mut Vec::new());
    assert!(snapshot.nodes.len() >= index.nodes.len());
    for budget in index.pools.values().flat_map(|pool| &pool.disruption.budgets) {
        budget.applies(plimsoll_model::RemovalReason::Drifted, snapshot.now);
    }
}

#[test]
fn every_kept_input_holds() {
    for (name, target) in TARGETS {
        let folder = format!("{}/inputs/{name}", env!("CARGO_MANIFEST_DIR"));
        for file in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            println!("{}", file.display());
            target(&String::from_utf8_lossy(&std::fs::read(file).unwrap()));
        }
    }
}
