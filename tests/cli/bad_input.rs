use plimsoll_rig::manifests::*;
use serde_json::{Value, json};

use crate::{offline, plan, plimsoll};

fn sound() -> Vec<Value> {
    cluster(roomy_region(), [pool("default", &["m5.large"]), deployment("web", 3, 500, 256)])
}

#[test]
fn an_error_names_the_file_the_object_and_the_field() {
    let container = |resources| json!({"containers": [{"name": "web", "resources": resources}]});
    let tainted = json!({"taints": [{"key": "a", "value": "b; reboot", "effect": "NoSchedule"}]});
    let cases = [
        (
            deployment("bad", 1, 1, 1).with_pod(container(json!({"requests": {"memory": "2GB"}}))),
            "Deployment default/bad: spec.template.spec.containers[0].resources.requests: memory: \"2GB\"",
        ),
        (deployment("bad", 1, 1, 1).with(json!({"spec": {"replicas": -1}})), "Deployment default/bad: spec.replicas"),
        (deployment("bad", 2_000_000, 1, 1), "Deployment default/bad: spec.replicas: it brings the input to more than"),
        (
            pool("bad", &["m5"]).with_pod(json!({"requirements": [requirement("a", "Gt", &["many"])]})),
            "NodePool bad: spec.template.spec.requirements[0]: Gt on a",
        ),
        (
            pool("bad", &["m5"]).with_pod(json!({"nodeClassRef": {"name": "other"}})),
            "NodePool bad: spec.template.spec.nodeClassRef.name",
        ),
        (pool("bad", &["m5"]).with_pod(tainted), "NodePool bad: spec.template.spec.taints"),
        (pool("bad", &["m5"]).with_policies("absent"), "the input has no NodePolicy \"absent\""),
        (
            class().with(json!({"spec": {"kubelet": {"evictionHard": {"memory.available": "150%"}}}})),
            "EC2NodeClass default: spec.kubelet.evictionHard.memory.available",
        ),
        (
            class().with(json!({"spec": {"userData": "apiVersion: node.eks.aws/v1alpha1\nspec: [\n"}})),
            "EC2NodeClass default: spec.userData",
        ),
        (
            policy("bad", json!({"builtin": "zone-spread"}), json!({"maxSkews": 1})),
            "NodePolicy bad: spec.settings: the module refuses its settings: maxSkews: unknown field",
        ),
        (
            policy("bad", json!({"file": "LICENSE"}), json!({})),
            "NodePolicy bad: spec.module.file: LICENSE: this is not a whole WebAssembly module",
        ),
        (policy("bad", json!({}), json!({})), "NodePolicy bad: spec.module: exactly one of"),
        (
            roomy_region().with(json!({"spec": {"onDemandPrices": {"m5.huge": 1}}})),
            "Region us-east-1: spec.onDemandPrices: \"m5.huge\"",
        ),
    ];
    for (object, message) in cases {
        offline("plan", &[sound(), vec![object]].concat(), &[]).assert_refused(&["stdin: ", message]);
    }
    let steps = scenario(json!({"steps": [{"at": "1m", "scale": {"workload": "api", "replicas": 1}}]}));
    offline("simulate", &[sound(), vec![steps]].concat(), &[])
        .assert_refused(&["Scenario test: spec.steps[0].scale.workload"]);
}

#[test]
fn a_file_that_is_no_manifest_is_refused() {
    let aliases: String =
        (1..30).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}, *a{0}]\n", level - 1)).collect();
    let cases = [
        (b"kind: Pod\n  metadata: [".to_vec(), "line 2"),
        (b"metadata: {name: web}".to_vec(), "document 1: kind: it is missing"),
        (b"{kind: deployment, metadata: {name: web}}".to_vec(), "kind: it should be written Deployment"),
        (b"{kind: Deployment., metadata: {name: web}}".to_vec(), "kind: it is not the name of a kind"),
        (b"{apiVersion: karpenter.sh/v2, kind: NodePool}".to_vec(), "write karpenter.sh/v1"),
        (b"# nothing\n".to_vec(), "the input has no objects"),
        (b"just some words".to_vec(), "it is not a Kubernetes object"),
        (b"kind: Pod\nname: caf\xe9\n".to_vec(), "line 2 is not UTF-8"),
        (format!("a0: &a0 x\n{aliases}").into_bytes(), "stdin"),
        ("[".repeat(100_000).into_bytes(), "stdin"),
    ];
    for (bytes, message) in cases {
        plimsoll(&["plan", "-f", "-"], bytes).assert_refused(&[message]);
    }
    plimsoll(&["plan", "-f", "absent.yaml"], "").assert_refused(&["absent.yaml: No such file"]);
}

#[test]
fn files_are_read_however_they_were_saved() {
    let expected = plan(&sound());
    let yaml: String = sound()
        .iter()
        .map(|object| format!("---\n# a comment\n{}", serde_saphyr::to_string(object).unwrap()))
        .collect();
    let extras = "---\n---\n{apiVersion: v1, kind: Service, metadata: {name: web}}\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| format!("\u{feff}{yaml}").encode_utf16().flat_map(unit).collect::<Vec<u8>>();
    let with_nulls = sound().into_iter().map(|mut object| {
        (object["metadata"]["annotations"], object["status"]) = (Value::Null, Value::Null);
        object.to_string()
    });
    let variants = [
        yaml.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{yaml}{extras}").into_bytes(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        json!({"apiVersion": "v1", "kind": "List", "items": sound()}).to_string().into_bytes(),
        with_nulls.collect::<String>().into_bytes(),
    ];
    for variant in variants {
        assert_eq!(plimsoll(&["plan", "-f", "-", "-o", "json"], variant).json(), expected);
    }
}
