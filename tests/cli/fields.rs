//! No field is ignored in silence.

use plimsoll_rig::manifests::*;
use serde_json::json;

use crate::offline;

#[test]
fn a_field_with_no_effect_gets_a_notice_with_its_path_and_the_likely_intent() {
    let (pool, web) = (pool("default", &["m5.large"]), deployment("web", 1, 100, 64));
    let sound = [
        roomy_region(),
        class(),
        pool.clone(),
        web.clone().with_pod(json!({"hostname": "a", "hostPID": true, "dnsPolicy": "Default"})),
    ];
    assert!(!offline("plan", &sound, &[]).stderr.contains("spec."));
    for (object, notice) in [
        (
            pool.clone().with(json!({"spec": {"wieght": 3}})),
            "spec.wieght: there is no such field; did you mean weight?",
        ),
        (
            pool.clone().with(json!({"spec": {"disruption": {"expireAfter": "1h"}}})),
            "did you mean spec.template.spec.expireAfter?",
        ),
        (pool.clone().with(json!({"limits": {"cpu": 1}})), "limits: it has no effect here; did you mean spec.limits?"),
        (pool.clone().with_pod(json!({"kubelet": {"maxPods": 9}})), "did you mean spec.kubelet of the EC2NodeClass?"),
        (
            pool.clone().with(json!({"spec": {"colour": "red"}})),
            "NodePool default: spec.colour: there is no such field\n",
        ),
        (
            class().with(json!({"spec": {"placementGroupSelector": {"name": "a"}}})),
            "spec.placementGroupSelector: the Region lists no placementGroups",
        ),
        (
            web.clone().with(json!({"spec": {"nodeSelector": {"a": "b"}}})),
            "did you mean spec.template.spec.nodeSelector?",
        ),
        (web.clone().with_pod(json!({"toleration": []})), "did you mean tolerations?"),
        (
            json!({"apiVersion": "karpenter.sh/v1alpha1", "kind": "NodeOverlay", "metadata": {"name": "cheap"}}),
            "NodeOverlay cheap: Plimsoll doesn't act on this kind without the NodeOverlay feature gate",
        ),
    ] {
        let outcome = offline("plan", &[&sound[..], &[object]].concat(), &[]);
        assert!(outcome.code == Some(0) && outcome.stderr.contains(notice), "{notice} is not in: {}", outcome.stderr);
    }
}

#[test]
fn whatever_karpenter_would_refuse_is_named() {
    for (name, object) in fixtures("invalid") {
        let outcome = offline("plan", &[roomy_region(), class(), object], &[]);
        assert_eq!(
            outcome.stderr.contains(&format!(" {name}: spec")),
            !name.starts_with("ok-"),
            "{name}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn a_misspelt_capacity_type_launches_nothing() {
    for (key, operator, value) in
        [("karpenter.sh/capacitytype", "In", "on-demand"), ("karpenter.k8s.aws/capacity-type", "NotIn", "spot")]
    {
        let pool = pool("default", &["m5"]).with_pod(json!({"requirements": [requirement(key, operator, &[value])]}));
        let outcome = offline("plan", &[roomy_region(), class(), pool, deployment("web", 1, 100, 64)], &[]);
        assert_eq!(outcome.json()["launch"], json!([]));
        assert!(outcome.stderr.contains("did you mean karpenter.sh/capacity-type?"), "{}", outcome.stderr);
    }
}
