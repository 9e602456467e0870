//! What keeps an EKS image from making a working node of an instance.

use std::net::IpAddr;

use plimsoll_model::{Cni, Hypervisor, PodNetwork};

use crate::ec2::Machine;
use crate::kubelets::Defect;

/// What an image takes for the cluster's DNS server when it is told none.
const GUESSED_DNS: &str = "10.100.0.10";

/// A node whose pods could resolve no name counts as never Ready.
pub fn defect(machine: &Machine, cni: &Cni, cluster_dns: Option<IpAddr>) -> Option<Defect> {
    let (hardware, user_data) = (&machine.hardware, machine.template.user_data.as_str());
    let (is_ipv6, is_al2023) = (cni.network == PodNetwork::Ipv6, user_data.contains("node.eks.aws"));
    let is_al2 = user_data.contains("bootstrap.sh");
    let has_address = machine.template.ipv6_address && (!is_al2 || user_data.contains("--ip-family ipv6"));
    if (is_ipv6 && !has_address) || (is_al2023 && hardware.name.starts_with("a1.")) {
        return Some(Defect::NeverJoins);
    }
    let told = ["--cluster-dns=", "--dns-cluster-ip", "-DNSClusterIP", "cluster-dns-ip", "clusterDNS"];
    let dns = match told.iter().find_map(|setting| word_after(user_data, setting)) {
        // A cache on the node passes queries on.
        Some(told) if told.starts_with("169.254.") => None,
        Some(told) => told.parse().ok(),
        None if is_al2023 => word_after(user_data, "cidr\"").and_then(tenth_address),
        None => GUESSED_DNS
            .parse()
            .ok()
            .filter(|_| is_al2 || user_data.contains("<powershell>") || user_data.contains("[settings")),
    };
    let is_lost = dns.zip(cluster_dns).is_some_and(|(dns, real)| dns != real);
    (is_lost || (is_ipv6 && hardware.hypervisor == Hypervisor::Xen)).then_some(Defect::NeverReady)
}

fn word_after<'a>(text: &'a str, setting: &str) -> Option<&'a str> {
    let mut words = text.rsplit_once(setting)?.1.split(|c: char| !c.is_ascii_hexdigit() && !".:/".contains(c));
    words.find(|word| word.len() > 1)
}

pub fn tenth_address(service_cidr: &str) -> Option<IpAddr> {
    let first = service_cidr.split('/').next()?;
    first.strip_suffix(".0").map_or_else(|| format!("{first}a"), |network| format!("{network}.10")).parse().ok()
}
