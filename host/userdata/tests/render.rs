use plimsoll_model::policy::KubeletValues;
use plimsoll_model::{AmiFamily, NodeClass};
use plimsoll_userdata::{Bootstrap, ClusterAccess, render};

fn rendered(family: AmiFamily, user_data: &str, cluster: &ClusterAccess) -> String {
    let class = NodeClass { family, user_data: user_data.into(), ..NodeClass::default() };
    let (labels, kubelet) = (Default::default(), KubeletValues::default());
    render(&Bootstrap { cluster, class: &class, labels: &labels, taints: &[], kubelet: &kubelet }).unwrap()
}

#[test]
fn a_users_parts_keep_their_headers_and_their_encoding() {
    let parts = [
        "Content-Type: text/cloud-config; charset=us-ascii\nMerge-Type: list(append)\n\nruncmd: [date]\n",
        "Content-Type: application/x-gzip\nContent-Transfer-Encoding: base64\n\nH4sIAP///w==\n",
    ];
    let message = format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n--B\n{}\n--B--\n",
        parts.join("\n--B\n")
    );
    for family in [AmiFamily::Al2023, AmiFamily::Al2] {
        let text = rendered(family, &message, &ClusterAccess::default());
        assert!(parts.iter().all(|part| text.contains(&format!("--plimsoll\n{part}\n--plimsoll\n"))), "{text}");
    }
}

#[test]
fn a_dns_server_in_the_users_own_data_is_kept() {
    let cluster = ClusterAccess { dns: "10.96.0.53".parse().ok(), ..ClusterAccess::default() };
    for (family, own) in [
        (AmiFamily::Bottlerocket, "[settings.kubernetes]\ncluster-dns-ip = '169.254.20.10'"),
        (
            AmiFamily::Al2023,
            "apiVersion: node.eks.aws/v1alpha1\nspec: {kubelet: {config: {clusterDNS: [169.254.20.10]}}}",
        ),
    ] {
        let text = rendered(family, own, &cluster);
        assert!(text.contains("169.254.20.10") && !text.contains("10.96.0.53"), "{text}");
        assert!(rendered(family, "", &cluster).contains("10.96.0.53"));
    }
}
