//! The built-ins, natively. The figures are from the VPC CNI's and the EKS images' own documentation.

use plimsoll_builtin::{IpHeadroomPolicy, OverheadPolicy, SubnetRankPolicy, ZoneSpreadPolicy};
use plimsoll_sdk::ip_headroom::{self, GuardRequest, PlannedNode, RunningNode, SettleRequest, Verdict};
use plimsoll_sdk::overhead::{self, AmiFamily, Amounts, Observation, Written};
use plimsoll_sdk::testing::*;
use plimsoll_sdk::{Cni, Hypervisor, InstanceType, IpHeadroom, Overhead, PodNetwork, SubnetRank, ZoneSpread};

const MIB: u64 = 1 << 20;

fn types() -> [InstanceType; 4] {
    [
        instance_type("m5.large", 2, 8, 3, 10),
        instance_type("t4g.large", 2, 8, 3, 12),
        instance_type("m5.4xlarge", 16, 64, 8, 30),
        instance_type("i3en.24xlarge", 96, 768, 15, 50),
    ]
}

fn predict(settings: &str, change: impl FnOnce(&mut overhead::Request)) -> Vec<overhead::Node> {
    let mut request = overhead_request(types());
    change(&mut request);
    configured::<OverheadPolicy>(settings).unwrap().predict(&request).nodes
}

fn max_pods(settings: &str, cni: Cni) -> Vec<u32> {
    predict(settings, |request| request.cni = cni).iter().map(|node| node.max_pods).collect()
}

#[test]
fn max_pods_follows_the_cni() {
    let custom = Cni { custom_networking: true, ..cni() };
    assert_eq!(max_pods("{}", cni()), [29, 35, 234, 737]);
    assert_eq!(max_pods("{}", custom.clone()), [20, 24, 205, 688]);
    assert_eq!(max_pods(r#"{"reservedENIs": 1}"#, custom.clone()), [20, 24, 205, 688]);
    assert_eq!(max_pods("{}", Cni { pod_eni: true, ..custom }), [11, 24, 176, 639]);
    assert_eq!(max_pods("{}", Cni { prefix_delegation: true, ..cni() }), [110, 110, 110, 250]);
    assert_eq!(max_pods("{}", Cni { network: PodNetwork::Ipv6, ..cni() }), [110, 110, 110, 250]);
    assert_eq!(max_pods("{}", Cni { max_eni: Some(2), ..cni() }), [20, 24, 60, 100]);
    let on_xen = predict("{}", |request| {
        (request.cni.prefix_delegation, request.instance_types[0].hypervisor) = (true, Hypervisor::Xen)
    });
    assert_eq!(on_xen[0].max_pods, 29);
}

#[test]
fn reservations_follow_the_image_family() {
    let reserved_mib = |family| {
        let nodes = predict("{}", |request| (request.ami_family, request.kubelet.max_pods) = (family, Some(20)));
        nodes[2].kube_reserved.memory_bytes / MIB
    };
    assert_eq!([AmiFamily::Al2023, AmiFamily::Al2, AmiFamily::Bottlerocket].map(reserved_mib), [2829, 2829, 475]);
    let nodes = predict("{}", |_| {});
    assert_eq!(nodes.iter().map(|node| node.kube_reserved.millicores).collect::<Vec<_>>(), [70, 70, 110, 310]);
    assert_eq!(
        nodes.iter().map(|node| node.capacity.memory_bytes / MIB).collect::<Vec<_>>(),
        [7503, 7503, 62266, 750_722]
    );
    assert_eq!(predict(r#"{"memoryOverheadPercent": 7.5}"#, |_| {})[0].capacity.memory_bytes / MIB, 7577);
    assert_eq!(predict(r#"{"formula": "gke"}"#, |_| {})[0].kube_reserved.memory_bytes / MIB, 1843);
    let windows = &predict("{}", |request| request.ami_family = AmiFamily::Windows)[0];
    assert_eq!((windows.max_pods, windows.pod_addresses, windows.extended[0].amount), (110, 9, 9));
}

#[test]
fn a_hidden_reservation_is_carried_to_other_sizes_and_never_written() {
    let amounts = |millicores, mib| Amounts { millicores, memory_bytes: mib * MIB, disk_bytes: 0 };
    let seen = Observation {
        instance_type: types()[0].clone(),
        capacity: amounts(2000, 7633),
        allocatable: amounts(1430, 6759),
        max_pods: 29,
        extended: Vec::new(),
        written: Some(Written { held_back: amounts(70, 674), max_pods: 29 }),
    };
    let (before, after) = (predict("{}", |_| {}), predict("{}", |request| request.observations.push(seen)));
    assert_eq!(after[0].capacity.memory_bytes, 7633 * MIB);
    for (before, after) in before.iter().zip(&after) {
        assert_eq!((after.unwritten_reserved, after.kube_reserved), (amounts(500, 200), before.kube_reserved));
    }
}

fn debits(settings: &str, request: &ip_headroom::AdmitRequest) -> Result<Vec<(String, u32)>, String> {
    match configured::<IpHeadroomPolicy>(settings).unwrap().admit(request).remove(0).remove(0) {
        Verdict::Admitted(admission) => {
            Ok(admission.debits.into_iter().map(|debit| (debit.subnet, debit.addresses)).collect())
        }
        Verdict::Refused(why) => Err(why),
    }
}

#[test]
fn a_node_takes_its_pods_addresses_and_the_warm_pool() {
    let taken = |cni: &Cni, pods| {
        types().map(|kind| {
            let mut request = admit_request(node(kind, pods), [subnet("a", 4000)]);
            (request.cni, request.nodes[0].max_pods) =
                (cni.clone(), if cni.prefix_delegation { 110 } else { request.nodes[0].max_pods });
            debits("{}", &request).unwrap()[0].1
        })
    };
    assert_eq!([0, 1, 20].map(|pods| taken(&cni(), pods)), [[10, 12, 30, 50], [20, 24, 60, 100], [30, 36, 60, 100]]);
    assert_eq!(taken(&Cni { warm_ip_target: Some(2), minimum_ip_target: Some(10), ..cni() }, 20), [25, 24, 23, 23]);
    let prefixes = Cni { prefix_delegation: true, warm_prefix_target: Some(1), ..cni() };
    assert_eq!([1, 20].map(|pods| taken(&prefixes, pods)), [[33; 4], [49; 4]]);
    assert_eq!(taken(&Cni { network: PodNetwork::Ipv6, ..cni() }, 20), [1; 4]);
}

#[test]
fn further_enis_are_paid_for_by_the_subnet_that_the_cni_would_use() {
    let mut request = admit_request(
        node(types()[2].clone(), 20),
        [subnet("own", 100), subnet("pods", 200).with_tag("kubernetes.io/role/cni", "1")],
    );
    assert_eq!(debits("{}", &request).unwrap(), [("own".into(), 30), ("pods".into(), 30)]);
    request.subnets[1] = request.subnets[1].clone().with_tag("cni.networking.k8s.aws/cluster/other", "shared");
    assert_eq!(debits("{}", &request).unwrap(), [("own".into(), 60)]);
    request.cni.custom_networking = true;
    assert!(debits("{}", &request).unwrap_err().contains("no ENIConfig"));
    request.pod_subnet = Some("pods".into());
    assert_eq!(debits("{}", &request).unwrap(), [("own".into(), 1), ("pods".into(), 60)]);
}

#[test]
fn each_candidate_pays_for_itself_in_whatever_order_they_come() {
    let mut request = admit_request(node(types()[0].clone(), 1), ["a", "b", "c"].map(|id| subnet(id, 100)));
    request.candidates = ["c", "a", "gone", "c", "b", "b"].map(String::from).into();
    let payers = IpHeadroomPolicy::default().admit(&request).remove(0).into_iter().map(|verdict| match verdict {
        Verdict::Admitted(mut admission) => admission.debits.remove(0).subnet,
        Verdict::Refused(why) => why,
    });
    assert_eq!(payers.collect::<Vec<_>>(), ["c", "a", "gone is unknown", "c", "b", "b"]);
}

#[test]
fn floors_and_promises_hold_a_launch_back() {
    let mut request = admit_request(node(types()[0].clone(), 1), [subnet("a", 45)]);
    request.subnets[0].promised = 30;
    assert!(debits(r#"{"floors": [{"minimumAvailable": 25}]}"#, &request).is_ok());
    let refusal = "m5.large with 1 pod needs 20 addresses of a, which has 45, of which 26 must stay free";
    assert_eq!(debits(r#"{"floors": [{"minimumAvailable": "10%"}]}"#, &request).unwrap_err(), refusal);
    assert!(debits(r#"{"reserveGrowth": true}"#, &request).is_err());
    assert!(configured::<IpHeadroomPolicy>(r#"{"floors": [{"minimumAvailable": "110%"}]}"#).is_err());
}

#[test]
fn what_is_left_is_shared_out_in_whole_enis() {
    let planned =
        PlannedNode { node: node(types()[2].clone(), 5), subnet: "a".into(), pod_subnet: None, debits: Vec::new() };
    let lowered = |free| {
        let request = SettleRequest {
            nodes: vec![planned.clone(); 2],
            subnets: vec![subnet("a", free)],
            cni: cni(),
            extra: Vec::new(),
        };
        IpHeadroomPolicy::default().settle(&request).iter().map(|settlement| settlement.max_pods).collect::<Vec<_>>()
    };
    assert_eq!(lowered(29), [Some(58), Some(58)]);
    assert_eq!(lowered(100), [Some(116), Some(87)]);
    assert_eq!(lowered(360), [None, None]);
}

#[test]
fn a_node_is_exhausted_when_it_has_used_what_it_holds_and_cannot_grow() {
    let exhausted = |(pods, held, free)| {
        let running = RunningNode { node: node(types()[0].clone(), pods), subnet: "a".into(), pod_subnet: None, held };
        IpHeadroomPolicy::default().guard(&GuardRequest {
            nodes: vec![running],
            subnets: vec![subnet("a", free)],
            cni: cni(),
            extra: Vec::new(),
        })[0]
    };
    assert_eq!([(18, 18, 9), (18, 18, 10), (17, 18, 0), (27, 27, 200)].map(exhausted), [true, false, false, true]);
}

#[test]
fn zones_go_by_price_within_the_skew_and_the_weights() {
    let tiers = |settings: &str, spot| {
        let mut request = zone_request([zone("a", 0.030, 4), zone("b", 0.032, 2), zone("c", 0.060, 2)]);
        (request.spot, request.zones[2].free_addresses) = (spot, 5000);
        configured::<ZoneSpreadPolicy>(settings)
            .unwrap()
            .spread(&request)
            .iter()
            .map(|tier| tier.concat())
            .collect::<Vec<_>>()
    };
    assert_eq!(tiers("{}", false), ["a", "b", "c"]);
    assert_eq!(tiers("{}", true), ["abc"]);
    assert_eq!(tiers(r#"{"maxSkew": 2}"#, true), ["bc", "a"]);
    assert_eq!(tiers(r#"{"maxSkew": 3}"#, true), ["abc"]);
    assert_eq!(tiers(r#"{"maxPricePremiumPercent": 10}"#, true), ["ab"]);
    assert_eq!(tiers(r#"{"weights": {"a": 3, "c": 0}}"#, true), ["a", "b"]);
    assert_eq!(tiers(r#"{"prefer": "addresses"}"#, true), ["c", "a", "b"]);
}

#[test]
fn subnets_go_by_preferred_tags_and_then_by_free_addresses() {
    let request =
        subnet_request([subnet("small", 20).with_tag("tier", "pods"), subnet("middle", 90), subnet("large", 200)]);
    assert_eq!(SubnetRankPolicy::default().rank(&request), ["large", "middle", "small"]);
    assert_eq!(
        configured::<SubnetRankPolicy>(r#"{"preferTags": {"tier": "*"}}"#).unwrap().rank(&request),
        ["small", "large", "middle"]
    );
}
