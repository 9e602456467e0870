//! Converts Karpenter's v1beta1 and v1alpha5 objects to v1.

mod alpha;

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::Kind;
use crate::manifest::{Document, InputError};
use crate::objects::drop_nulls;

type Fields = Map<String, Value>;

/// Other documents pass through as they are. Adds to `notices` what could not be carried over.
pub fn to_v1(documents: Vec<Document>, notices: &mut Vec<String>) -> Result<Vec<Document>, InputError> {
    let mut converted = Vec::with_capacity(documents.len());
    // By the index of a pool in `converted`: the kubelet settings that belong on its class.
    let mut kubelets = Vec::new();
    for document in documents {
        let is_old = matches!(
            (document.api_version.as_str(), document.kind.as_str()),
            ("karpenter.sh/v1beta1", "NodePool" | "NodeClaim")
                | ("karpenter.k8s.aws/v1beta1", "EC2NodeClass")
                | ("karpenter.sh/v1alpha5", "Provisioner" | "Machine")
                | ("karpenter.k8s.aws/v1alpha1", "AWSNodeTemplate")
        );
        if !is_old {
            converted.push(document);
            continue;
        }
        let mut note = |what: &str| notices.push(document.error(what).0);
        let mut object = document.value();
        drop_nulls(&mut object);
        let objects = if document.api_version.ends_with("v1beta1") {
            Ok(vec![object])
        } else {
            alpha::to_beta(object, &mut note)
        };
        for object in objects.map_err(|cause| document.error(cause))? {
            let (kind, object, kubelet) = from_beta(object, &mut note).map_err(|cause| document.error(cause))?;
            kubelets.extend((kind == Kind::NodePool).then_some((converted.len(), kubelet)));
            converted.push(written(&document, kind, object));
        }
    }
    move_kubelets(&mut converted, kubelets, notices);
    Ok(converted)
}

fn written(from: &Document, kind: Kind, mut object: Value) -> Document {
    (object["apiVersion"], object["kind"]) = (kind.api_version().into(), kind.name().into());
    Document {
        file: from.file.clone(),
        api_version: kind.api_version().into(),
        kind: kind.name().into(),
        json: object.to_string(),
    }
}

/// The mapping at a dotted path, which is made if it is absent.
fn fields<'a>(object: &'a mut Value, path: &str) -> Result<&'a mut Fields, String> {
    let inner = path
        .split('.')
        .try_fold(object, |outer, name| Some(outer.as_object_mut()?.entry(name).or_insert_with(|| json!({}))));
    inner.and_then(Value::as_object_mut).ok_or_else(|| format!("{path}: it is not a mapping"))
}

/// The v1 object, and a pool's kubelet settings.
fn from_beta(mut object: Value, note: &mut dyn FnMut(&str)) -> Result<(Kind, Value, Option<Value>), String> {
    let (kind, path) = match object["kind"].as_str() {
        Some("NodePool") => (Kind::NodePool, "spec.template.spec"),
        Some("NodeClaim") => (Kind::NodeClaim, "spec"),
        _ => return class(fields(&mut object, "spec")?, note).map(|()| (Kind::NodeClass, object, None)),
    };
    let mut lifetime = Some("Never".into());
    if kind == Kind::NodePool {
        let disruption = fields(&mut object, "spec.disruption")?;
        lifetime = disruption.remove("expireAfter");
        if disruption.get("consolidationPolicy").is_none_or(|policy| policy == "WhenUnderutilized") {
            disruption.insert("consolidationPolicy".into(), "WhenEmptyOrUnderutilized".into());
        }
        disruption.entry("consolidateAfter").or_insert("0s".into());
    }
    let reference = fields(&mut object, &format!("{path}.nodeClassRef"))?;
    reference.remove("apiVersion");
    reference.insert("group".into(), "karpenter.k8s.aws".into());
    reference.entry("kind").or_insert(Kind::NodeClass.name().into());
    let node = fields(&mut object, path)?;
    node.extend(lifetime.map(|lifetime| ("expireAfter".into(), lifetime)));
    node.entry("requirements").or_insert(json!([]));
    if kind == Kind::NodePool {
        node.remove("resources");
    }
    let kubelet = node.remove("kubelet").filter(|kubelet| *kubelet != json!({}));
    Ok((kind, object, kubelet))
}

fn class(spec: &mut Fields, note: &mut dyn FnMut(&str)) -> Result<(), String> {
    let family = spec.get("amiFamily").and_then(Value::as_str).unwrap_or("AL2").to_owned();
    let has_terms = spec.get("amiSelectorTerms").and_then(Value::as_array).is_some_and(|terms| !terms.is_empty());
    if family == "Ubuntu" {
        // Ubuntu's EKS images boot with AL2's script.
        note(
            "spec.amiFamily: v1 has no Ubuntu family, so AL2 is used; select an Ubuntu image in spec.amiSelectorTerms",
        );
    }
    let family = if family == "Ubuntu" { "AL2".into() } else { family };
    if !has_terms {
        if family == "Custom" {
            return Err("spec.amiSelectorTerms: the Custom family needs at least one term".into());
        }
        spec.insert("amiSelectorTerms".into(), json!([{"alias": format!("{}@latest", family.to_lowercase())}]));
    }
    spec.insert("amiFamily".into(), family.into());
    // The default became 1, which would cut pods off from the instance's role.
    if let Some(options) = spec.entry("metadataOptions").or_insert(json!({})).as_object_mut() {
        options.entry("httpPutResponseHopLimit").or_insert(2.into());
    }
    Ok(())
}

/// In v1 the kubelet settings are the class's, so pools that share a class but differ in them get a copy each.
fn move_kubelets(documents: &mut Vec<Document>, kubelets: Vec<(usize, Option<Value>)>, notices: &mut Vec<String>) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let class_of = |pool: &Document| text(&pool.value()["spec"]["template"]["spec"]["nodeClassRef"]["name"]);
    let kubelets: BTreeMap<usize, Value> =
        kubelets.into_iter().filter_map(|(pool, kubelet)| Some((pool, kubelet?))).collect();
    if kubelets.is_empty() {
        return;
    }
    let pools = documents.iter().enumerate().filter(|(_, document)| document.kind == Kind::NodePool.name());
    let users: Vec<(usize, String)> = pools.map(|(index, pool)| (index, class_of(pool))).collect();
    for (pool, name) in &users {
        let Some(kubelet) = kubelets.get(pool) else { continue };
        let is_its_class = |document: &Document| {
            document.kind == Kind::NodeClass.name() && document.value()["metadata"]["name"] == **name
        };
        let found = documents.iter().rposition(is_its_class).map(|index| (index, documents[index].value()));
        let Some((index, mut class)) = found.filter(|(_, class)| class["spec"].is_object()) else {
            let cause =
                format!("its kubelet settings belong on EC2NodeClass {name}, which is not in the input: {kubelet}");
            notices.push(documents[*pool].error(cause).0);
            continue;
        };
        class["spec"]["kubelet"] = kubelet.clone();
        if users.iter().all(|(other, used)| used != name || kubelets.get(other) == Some(kubelet)) {
            documents[index].json = class.to_string();
            continue;
        }
        let mut object = documents[*pool].value();
        let copy = format!("{name}-{}", text(&object["metadata"]["name"]));
        notices.push(
            documents[*pool].error(format!("its kubelet settings are its own, so it gets the EC2NodeClass {copy}")).0,
        );
        class["metadata"] = json!({"name": copy});
        object["spec"]["template"]["spec"]["nodeClassRef"]["name"] = copy.into();
        documents[*pool].json = object.to_string();
        documents.push(written(&documents[index], Kind::NodeClass, class));
    }
}
