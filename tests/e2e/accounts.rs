//! Set-ups that real accounts and clusters have.

use plimsoll_model::names;
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Image, Rig};
use serde_json::{Value, json};

use crate::PLIMSOLL;

/// A class of this family, a pool of these types and a Deployment with one pod on it, all named after the family.
fn family(family: &str, terms: Value, types: &[&str]) -> [Value; 3] {
    let name = family.to_lowercase();
    [
        class().with(json!({"metadata": {"name": name}, "spec": {"amiFamily": family, "amiSelectorTerms": terms}})),
        pool(&name, types).with_pod(json!({"nodeClassRef": {"name": name}})),
        deployment(&name, 1, 500, 64).with_pod(json!({"nodeSelector": {names::NODE_POOL: name}})),
    ]
}

#[test]
fn pods_run_in_an_ipv6_cluster() {
    let daemons =
        system_daemons(&[("ENABLE_IPv6", "true"), ("ENABLE_IPv4", "false"), ("ENABLE_PREFIX_DELEGATION", "true")]);
    let families = ["AL2023", "AL2", "Bottlerocket"]
        .map(|name| family(name, json!([{"id": "ami-amd64"}]), &["t2.large", "m5.large"]));
    let mut rig = Rig::start(&[&[roomy_region()][..], &daemons, &families.concat()].concat());
    let services = "fd12:3456:789a::/108";
    rig.state().kubelets.serve_dns_in(services);
    rig.variables.push(("CLUSTER_CIDR", services.into()));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(3);
    assert_eq!(rig.state().ec2.machines.len(), 3);
}

#[test]
fn pods_run_on_prefixes_from_cidr_reservations_and_other_subnets_enis_are_not_listed() {
    let mut region = region(&[("a", 18, 20), ("b", 24, 100)]);
    region["spec"]["subnets"][0]["reservedPrefixes"] = 1000.into();
    region["spec"]["subnets"][1]["tags"] = json!({});
    let daemons = system_daemons(&[("ENABLE_PREFIX_DELEGATION", "true"), ("WARM_PREFIX_TARGET", "1")]);
    let objects = [region, class(), pool("default", &["m5.large"]), deployment("web", 90, 50, 64)];
    let mut rig = Rig::start(&[&objects[..], &daemons].concat());
    rig.run_controller(PLIMSOLL, &["--subnet-refresh-interval=2s"]);
    rig.wait_for_running(90);
    let snapshot = rig.command(PLIMSOLL).arg("snapshot").output().unwrap();
    assert!(String::from_utf8_lossy(&snapshot.stdout).contains("reservedPrefixes: 9"), "{snapshot:?}");
    let state = rig.state();
    assert!(state.kubelets.ever_stranded.is_empty());
    assert!(
        state
            .index
            .nodes
            .values()
            .all(|node| node.allocatable.pods == 110 && !node.has_taint(names::ADDRESSES_EXHAUSTED))
    );
    assert_eq!(Vec::from_iter(&state.account.subnets_listed), ["subnet-a"]);
}

#[test]
fn pods_run_in_an_account_that_requires_tags_and_defaults_metadata_tags_on() {
    let team = |name: &str, key: &str, value: &str| {
        let requirements = [requirement(names::INSTANCE_TYPE, "In", &["m5.large"]), requirement(key, "In", &[value])];
        let pool = pool(name, &["m5.large"]).with_pod(json!({"requirements": requirements}));
        let selector =
            json!({names::NODE_POOL: name, names::CAPACITY_TYPE: if name == "spot" { "spot" } else { "on-demand" }});
        [pool, deployment(name, 1, 500, 64).with_pod(json!({"nodeSelector": selector}))]
    };
    let tagged = class().with(json!({"spec": {"tags": {"cost-centre": "42"}}}));
    let teams = [team("spot", names::CAPACITY_TYPE, "spot"), team("alone", names::TENANCY, "dedicated")].concat();
    let mut rig = Rig::start(&[&[roomy_region(), tagged][..], &teams].concat());
    rig.state().account.required_tag = Some("cost-centre");
    rig.state().account.defaults_to_metadata_tags = true;
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(2);
    let state = rig.state();
    assert!(
        state
            .ec2
            .machines
            .values()
            .all(|machine| machine.template.dedicated == (machine.tags[names::NODE_POOL] == "alone"))
    );
    assert_eq!(state.account.open_reservations_used, 0);
}

#[test]
fn a_pod_that_needs_efa_runs_though_a_node_of_its_type_has_none() {
    let mut trainer = deployment("trainer", 0, 1000, 64);
    trainer["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = json!({names::EFA: 32});
    let objects = [pool("default", &["p5.48xlarge"]), deployment("web", 1, 500, 64), trainer];
    let mut rig = Rig::start(&cluster(roomy_region(), objects));
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(1);
    rig.scale("trainer", 1);
    rig.wait_for_running(2);
    assert_eq!(
        rig.state().ec2.machines.values().map(|machine| machine.template.efa_interfaces()).collect::<Vec<_>>(),
        [0, 32]
    );
}

#[test]
fn pods_run_in_a_private_cluster_with_aliases_behind_a_proxy() {
    let aliases = [
        ("AL2023", "al2023@v20260101"),
        ("AL2", "al2@latest"),
        ("Bottlerocket", "bottlerocket@latest"),
        ("Windows2022", "windows2022@latest"),
    ];
    let families = aliases.map(|(name, alias)| family(name, json!([{"alias": alias}]), &["m5.large"]));
    let dns = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "kube-dns", "namespace": "kube-system"},
                     "spec": {"clusterIP": "10.96.0.53", "ports": [{"port": 53}]}});
    let mut rig = Rig::start(&[&[roomy_region(), dns][..], &families.concat()].concat());
    let images = [
        (
            "eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/amazon-eks-node-al2023-x86_64-standard-1.34-v20260101",
            "ami-al2023",
        ),
        ("eks/optimized-ami/1.34/amazon-linux-2/recommended", "ami-al2"),
        ("bottlerocket/aws-k8s-1.34/x86_64/latest", "ami-bottlerocket"),
        ("ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.34", "ami-windows2022"),
    ];
    for (path, id) in images {
        let account = &mut rig.state().account;
        account.parameters.insert(format!("/aws/service/{path}/image_id"), id.into());
        account.images.push(Image { is_deprecated: true, ..Image::new(id, "available") });
    }
    rig.state().kubelets.cluster_dns = "10.96.0.53".parse().ok();
    // It would answer nothing, and both clients are told to go around it.
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    rig.variables.extend([
        ("HTTPS_PROXY", format!("http://{}", proxy.local_addr().unwrap())),
        ("NO_PROXY", "127.0.0.0/8".into()),
    ]);
    rig.run_controller(PLIMSOLL, &[]);
    rig.wait_for_running(4);
    let state = rig.state();
    assert!(
        state
            .ec2
            .machines
            .values()
            .all(|machine| machine.template.image == format!("ami-{}", machine.tags[names::NODE_POOL]))
    );
    assert_eq!(state.account.calls.get("GetProducts"), None);
}

#[test]
fn the_price_list_decides_the_type_and_a_deprecated_image_is_used_until_there_is_another() {
    let region = roomy_region().with(json!({"spec": {"onDemandPrices": {"m5.large": 0.5, "m5.xlarge": 0.25}}}));
    let named = class().with(json!({"spec": {"amiSelectorTerms": [{"name": "ami-old"}, {"name": "ami-new"}]}}));
    let mut rig =
        Rig::start(&[region, named, pool("default", &["m5.large", "m5.xlarge"]), deployment("web", 1, 500, 64)]);
    rig.state().account.images = vec![Image { is_deprecated: true, ..Image::new("ami-new", "available") }];
    rig.variables.push(("ISOLATED_VPC", "false".into()));
    rig.run_controller(PLIMSOLL, &["--ami-refresh-interval=1s"]);
    rig.wait_for_running(1);
    assert!(rig.wait_for_events("Launched")[0].contains("m5.xlarge in us-east-1a (subnet-a) at $0.2500/h"));
    let listed = || Some(rig.plane.get("ec2nodeclass default")["status"]["amis"].get(0)?.clone());
    let listed = plimsoll_rig::poll(plimsoll_rig::TIMEOUT, listed).unwrap();
    assert_eq!([&listed["name"], &listed["deprecated"]], [&json!("ami-new"), &json!(true)]);
    rig.state().account.images.insert(0, Image::new("ami-old", "available"));
    rig.wait_until("it drifts", |state| {
        state.ec2.machines.values().map(|machine| &machine.template.image).eq(["ami-new", "ami-old"])
    });
}
