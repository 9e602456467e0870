use plimsoll_cluster::manifest;
use serde_json::{Value, json};

use crate::plimsoll;

fn convert(yaml: &str) -> (Vec<Value>, String) {
    let outcome = plimsoll(&["convert", "-f", "-"], yaml);
    assert_eq!(outcome.code, Some(0), "{}", outcome.stderr);
    let documents = manifest::parse("out.yaml".as_ref(), outcome.stdout.as_bytes()).unwrap();
    (documents.iter().map(manifest::Document::value).collect(), outcome.stderr)
}

#[test]
fn pools_that_differ_in_kubelet_settings_get_a_class_each() {
    let pool = |name, kubelet| {
        format!(
            "{{apiVersion: karpenter.sh/v1beta1, kind: NodePool, metadata: {{name: {name}}}, spec: {{disruption: {{expireAfter: 24h}}, template: {{spec: {{nodeClassRef: {{name: shared}}, kubelet: {kubelet}}}}}}}}}\n---\n"
        )
    };
    let class = "{apiVersion: karpenter.k8s.aws/v1beta1, kind: EC2NodeClass, metadata: {name: shared}, spec: {amiFamily: Bottlerocket, subnetSelectorTerms: [{id: s}]}}";
    let (objects, notices) = convert(&[pool("plain", "{}"), pool("dense", "{maxPods: 110}"), class.into()].concat());
    let node = |pool: usize| &objects[pool]["spec"]["template"]["spec"];
    assert_eq!(
        [&node(0)["nodeClassRef"]["name"], &node(1)["nodeClassRef"]["name"], &node(1)["expireAfter"]],
        ["shared", "shared-dense", "24h"]
    );
    assert_eq!(
        [&objects[2]["spec"]["kubelet"], &objects[3]["spec"]["kubelet"]],
        [&Value::Null, &json!({"maxPods": 110})]
    );
    assert_eq!(objects[3]["spec"]["amiSelectorTerms"], json!([{"alias": "bottlerocket@latest"}]));
    assert!(notices.contains("gets the EC2NodeClass shared-dense"), "{notices}");
}

#[test]
fn a_provisioner_keeps_its_meaning() {
    let (objects, notices) = convert(
        "{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {name: old}, spec: {limits: {resources: {cpu: 10}}, \
          provider: {instanceProfile: p, launchTemplate: mine, subnetSelector: {Name: 'a,b'}, securityGroupSelector: {'aws::ids': 'sg-1, sg-2'}}}}",
    );
    let [class, pool] = [&objects[0]["spec"], &objects[1]["spec"]];
    assert_eq!(class["subnetSelectorTerms"], json!([{"tags": {"Name": "a"}}, {"tags": {"Name": "b"}}]));
    assert_eq!(class["securityGroupSelectorTerms"], json!([{"id": "sg-1"}, {"id": "sg-2"}]));
    assert_eq!([&pool["disruption"]["consolidateAfter"], &pool["template"]["spec"]["expireAfter"]], ["Never"; 2]);
    assert_eq!(pool["limits"], json!({"cpu": 10}));
    assert!(
        pool["template"]["spec"]["requirements"].to_string().contains("on-demand")
            && notices.contains("launchTemplate")
    );
}

#[test]
fn an_old_object_of_the_wrong_shape_is_refused() {
    for (spec, words) in [
        ("3", "spec: it is not a mapping"),
        ("{}", "spec.providerRef"),
        ("{providerRef: {name: a}, ttlSecondsAfterEmpty: soon}", "ttlSecondsAfterEmpty"),
    ] {
        let yaml =
            format!("{{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {{name: old}}, spec: {spec}}}");
        plimsoll(&["convert", "-f", "-"], yaml).assert_refused(&["Provisioner old", words]);
    }
}
