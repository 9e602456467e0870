use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_rig::manifests::*;
use plimsoll_rig::{Moto, Rig, TIMEOUT, poll};
use serde_json::json;

use crate::PLIMSOLL;

#[test]
fn launches_and_terminates_through_an_ec2_that_we_did_not_write() {
    let moto = Moto::start();
    let vpc = &moto.ec2("Action=CreateVpc&CidrBlock=10.0.0.0/16", "vpcId")[0];
    let subnet = &moto
        .ec2(&format!("Action=CreateSubnet&VpcId={vpc}&CidrBlock=10.0.1.0/24&AvailabilityZone=us-east-1b"), "subnetId")
        [0];
    let group = &moto
        .ec2(&format!("Action=CreateSecurityGroup&VpcId={vpc}&GroupName=nodes&GroupDescription=nodes"), "groupId")[0];
    moto.ec2(
        &format!("Action=CreateTags&ResourceId.1={subnet}&ResourceId.2={group}&Tag.1.Key={DISCOVERY}&Tag.1.Value=demo"),
        "return",
    );
    let image = &moto.ec2("Action=DescribeImages&Filter.1.Name=architecture&Filter.1.Value.1=x86_64", "imageId")[0];

    let iam = |form: &str, element| moto.call("iam", &format!("Version=2010-05-08&{form}"), element);
    iam("Action=CreateRole&RoleName=node&AssumeRolePolicyDocument=%7B%7D", "RoleName");
    moto.post(
        "ssm",
        "",
        Some("AmazonSSM.PutParameter"),
        &json!({"Name": "/team/image", "Type": "String", "Value": image}),
    );
    let network = json!({"serviceIpv4Cidr": "172.20.0.0/16"});
    let cluster = json!({"name": "rig", "roleArn": "arn:aws:iam::123456789012:role/node", "resourcesVpcConfig": {}, "kubernetesNetworkConfig": network});
    let endpoint = moto.post("eks", "/clusters", None, &cluster)["cluster"]["endpoint"].as_str().unwrap().to_owned();

    let spec = json!({"amiSelectorTerms": [{"ssmParameter": "/team/image"}], "role": "node", "instanceProfile": null});
    let class = class().with(json!({"spec": spec}));
    let mut rig = Rig::start(&[roomy_region(), class, pool("default", &["m5.large"]), deployment("web", 1, 500, 256)]);
    rig.endpoint.clone_from(&moto.endpoint);
    // These are left to be discovered. moto has no Price List API, so the built-in prices must stand in.
    rig.variables = ["CLUSTER_ENDPOINT", "CLUSTER_CA_BUNDLE", "CLUSTER_CIDR"].map(|name| (name, String::new())).into();
    rig.variables.push(("ISOLATED_VPC", "false".into()));
    let tagged = "TagSpecification.1.ResourceType=launch-template&TagSpecification.1.Tag.1.Key=eks:eks-cluster-name";
    let others = [("plimsoll.sh/theirs", "another"), ("karpenter.k8s.aws/old", "rig")];
    for (name, cluster) in others {
        let form = format!(
            "LaunchTemplateName={name}&LaunchTemplateData.ImageId={image}&{tagged}&TagSpecification.1.Tag.1.Value={cluster}"
        );
        moto.ec2(&format!("Action=CreateLaunchTemplate&{form}"), "launchTemplateId");
    }
    rig.run_controller(PLIMSOLL, &["--garbage-collection-interval=2s"]);
    rig.wait_until("a claim has an instance", |state| {
        state.index.claims.values().any(|claim| claim.instance().is_some())
    });
    let (claim, instance) = rig
        .state()
        .index
        .claims
        .values()
        .map(|claim| (claim.meta.name.clone(), claim.instance().unwrap().to_owned()))
        .next()
        .unwrap();
    let describe = |element| moto.ec2(&format!("Action=DescribeInstances&InstanceId.1={instance}"), element);
    assert_eq!(describe("instanceType"), ["m5.large"]);
    assert_eq!(&describe("subnetId")[0], subnet);
    assert!(describe("value").contains(&claim));
    assert!(describe("name").contains(&"running".into()));

    let profile = rig.plane.get("ec2nodeclass default")["status"]["instanceProfile"].as_str().unwrap().to_owned();
    assert_eq!(iam(&format!("Action=GetInstanceProfile&InstanceProfileName={profile}"), "RoleName"), ["node"]);
    let user_data =
        &moto.ec2(&format!("Action=DescribeInstanceAttribute&InstanceId={instance}&Attribute=userData"), "value")[0];
    let user_data = String::from_utf8(BASE64_STANDARD.decode(user_data).unwrap()).unwrap();
    assert!(user_data.contains(&endpoint) && user_data.contains("172.20.0.0/16"), "{user_data}");

    rig.scale("web", 0);
    rig.wait_for_running(0);
    rig.plane.kubectl(&["delete", "nodeclaim", &claim, "--wait=false"], "");
    rig.wait_until("the claim is gone", |state| state.index.claims.is_empty());
    assert!(describe("name").contains(&"terminated".into()));
    let left = || moto.ec2("Action=DescribeLaunchTemplates", "launchTemplateName");
    poll(TIMEOUT, || (left().len() <= 2).then_some(())).expect("our launch template is deleted");
    assert_eq!(left(), others.map(|(name, _)| name));

    rig.plane.kubectl(&["delete", "ec2nodeclass", "default", "--timeout=300s"], "");
    assert_eq!(iam("Action=ListInstanceProfiles", "InstanceProfileName"), [""; 0]);
}
