//! Provisioners, Machines and AWSNodeTemplates as the v1beta1 objects that took their place.

use serde_json::{Value, json};

use super::{Fields, fields};

pub fn to_beta(mut object: Value, note: &mut dyn FnMut(&str)) -> Result<Vec<Value>, String> {
    let (spec, metadata) = (std::mem::take(fields(&mut object, "spec")?), object["metadata"].take());
    match object["kind"].as_str() {
        Some("Provisioner") => provisioner(metadata, spec, note),
        Some("Machine") => Ok(vec![machine(metadata, spec, object["status"].take())]),
        _ => Ok(vec![class(metadata, spec, note)]),
    }
}

fn take(from: &mut Fields, names: &[&str]) -> Fields {
    names.iter().filter_map(|name| from.remove_entry(*name)).collect()
}

fn provisioner(metadata: Value, mut spec: Fields, note: &mut dyn FnMut(&str)) -> Result<Vec<Value>, String> {
    let mut objects = Vec::new();
    let class_name = match (spec.remove("providerRef"), spec.remove("provider")) {
        (Some(reference), _) => reference["name"].clone(),
        (None, Some(Value::Object(provider))) => {
            objects.push(class(json!({"name": metadata["name"]}), provider, note));
            metadata["name"].clone()
        }
        _ => return Err("spec.providerRef: it is needed, unless there is a spec.provider".into()),
    };
    let mut seconds = |field: &str| {
        let read = |value: Value| {
            value
                .as_u64()
                .map(|count| format!("{count}s"))
                .ok_or_else(|| format!("spec.{field}: it is not a number of seconds"))
        };
        spec.remove(field).map(read).transpose()
    };
    let (lifetime, after_empty) = (seconds("ttlSecondsUntilExpired")?, seconds("ttlSecondsAfterEmpty")?);
    let (policy, after) =
        match spec.remove("consolidation").is_some_and(|consolidation| consolidation["enabled"] == true) {
            true => ("WhenUnderutilized", "0s"),
            false => ("WhenEmpty", after_empty.as_deref().unwrap_or("Never")),
        };
    let mut node = take(&mut spec, &["taints", "startupTaints"]);
    node.insert("requirements".into(), requirements(spec.remove("requirements"))?.into());
    node.insert("nodeClassRef".into(), json!({"name": class_name}));
    if let Some(mut kubelet) = spec.remove("kubeletConfiguration") {
        kubelet.as_object_mut().map(|kubelet| kubelet.remove("containerRuntime"));
        node.insert("kubelet".into(), kubelet);
    }
    let mut template = take(&mut spec, &["labels", "annotations"]);
    if let Some(Value::Object(annotations)) = template.get_mut("annotations")
        && let Some(value) = annotations.remove("karpenter.sh/do-not-consolidate")
    {
        annotations.insert(plimsoll_model::names::DO_NOT_DISRUPT.into(), value);
    }
    let mut pool = take(&mut spec, &["weight"]);
    pool.extend(
        spec.remove("limits")
            .and_then(|limits| limits.get("resources").cloned())
            .map(|limits| ("limits".into(), limits)),
    );
    pool.insert("template".into(), json!({"metadata": template, "spec": node}));
    let lifetime = lifetime.as_deref().unwrap_or("Never");
    pool.insert(
        "disruption".into(),
        json!({"consolidationPolicy": policy, "consolidateAfter": after, "expireAfter": lifetime}),
    );
    for field in spec.keys() {
        note(&format!("spec.{field}: a Provisioner has no such field, so it is dropped"));
    }
    objects.push(json!({"kind": "NodePool", "metadata": metadata, "spec": pool}));
    Ok(objects)
}

/// With what Karpenter's webhook added to a Provisioner that left it open.
fn requirements(written: Option<Value>) -> Result<Vec<Value>, String> {
    let Value::Array(mut requirements) = written.unwrap_or(json!([])) else {
        return Err("spec.requirements: it is not a list".into());
    };
    let names = |requirements: &[Value], wanted: &dyn Fn(&str) -> bool| {
        requirements.iter().any(|each| each["key"].as_str().is_some_and(wanted))
    };
    for (key, value) in
        [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "amd64"), ("karpenter.sh/capacity-type", "on-demand")]
    {
        if !names(&requirements, &|own| plimsoll_model::names::canonical(own) == key) {
            requirements.push(json!({"key": key, "operator": "In", "values": [value]}));
        }
    }
    if !names(&requirements, &|key| {
        ["-type", "-family", "-category", "-generation"]
            .iter()
            .any(|end| key.contains("/instance") && key.ends_with(end))
    }) {
        requirements
            .push(json!({"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": ["c", "m", "r"]}));
        requirements.push(json!({"key": "karpenter.k8s.aws/instance-generation", "operator": "Gt", "values": ["2"]}));
    }
    Ok(requirements)
}

fn machine(mut metadata: Value, mut spec: Fields, status: Value) -> Value {
    if let Some(Value::Object(labels)) = metadata.get_mut("labels")
        && let Some(pool) = labels.remove("karpenter.sh/provisioner-name")
    {
        labels.insert(plimsoll_model::names::NODE_POOL.into(), pool);
    }
    let class = spec.remove("machineTemplateRef").unwrap_or_default();
    spec.insert("nodeClassRef".into(), json!({"name": class["name"]}));
    let mut claim = json!({"kind": "NodeClaim", "metadata": metadata, "spec": spec, "status": status});
    for condition in claim.pointer_mut("/status/conditions").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(kind) = condition["type"].as_str().and_then(|kind| kind.strip_prefix("Machine")).map(String::from) {
            condition["type"] = kind.into();
        }
    }
    claim
}

fn class(metadata: Value, mut spec: Fields, note: &mut dyn FnMut(&str)) -> Value {
    take(&mut spec, &["apiVersion", "kind"]);
    if spec.remove("launchTemplate").is_some() {
        note("launchTemplate: v1 can't use a launch template of your own, so it is dropped");
    }
    for name in ["subnet", "securityGroup", "ami"] {
        if let Some(Value::Object(selector)) = spec.remove(&format!("{name}Selector")) {
            spec.insert(format!("{name}SelectorTerms"), terms(selector).into());
        }
    }
    if !spec.contains_key("instanceProfile") {
        note("it has no instanceProfile, so give its EC2NodeClass that or a role");
    }
    json!({"kind": "EC2NodeClass", "metadata": metadata, "spec": spec})
}

/// A value with commas lists alternatives, and each of those is a term of its own.
fn terms(selector: Fields) -> Vec<Value> {
    const MAX_TERMS: usize = 1000;
    let listed = |value: &Value| -> Vec<String> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        text.split(',').map(|each| each.trim().to_owned()).collect()
    };
    if let Some(ids) = selector.get("aws::ids").or(selector.get("aws-ids")) {
        return listed(ids).into_iter().map(|id| json!({"id": id})).collect();
    }
    selector.iter().fold(vec![json!({})], |terms, (key, value)| {
        let with = |term: &Value, choice: String| {
            let mut term = term.clone();
            match key.as_str() {
                "aws::name" => term["name"] = choice.into(),
                "aws::owners" => term["owner"] = choice.into(),
                tag => term["tags"][tag] = choice.into(),
            }
            term
        };
        terms
            .iter()
            .flat_map(|term| listed(value).into_iter().map(move |choice| with(term, choice)))
            .take(MAX_TERMS)
            .collect()
    })
}
