//! Amazon Linux 2 and Windows: a script that takes the kubelet's flags.

use crate::mime::{self, Part, SHELL_SCRIPT};
use crate::{Bootstrap, KubeletConfig, UserDataError, flags};

pub fn find(user_data: &str) -> Result<KubeletConfig, UserDataError> {
    let bodies: Vec<String> = mime::split(user_data)?.into_iter().map(|part| part.body).collect();
    Ok(flags::find(&bodies.join("\n")))
}

fn kubelet_arguments(bootstrap: &Bootstrap) -> String {
    let taints: Vec<String> = bootstrap.taints.iter().map(ToString::to_string).collect();
    let mut arguments = flags::render(&bootstrap.kubelet_config(), |_| true);
    arguments.extend([bootstrap.labels_flag(), format!("--register-with-taints={}", taints.join(","))]);
    arguments.join(" ")
}

pub fn render_al2(bootstrap: &Bootstrap) -> Result<String, UserDataError> {
    let quote = |text: &str| format!("'{}'", text.replace('\'', r"'\''"));
    let cluster = bootstrap.cluster;
    let mut options = String::new();
    if let Some(dns) = bootstrap.dns_address() {
        options += &format!(" --dns-cluster-ip {}", quote(&dns));
    }
    if cluster.is_ipv6() {
        options += &format!(" --ip-family ipv6 --service-ipv6-cidr {}", quote(&cluster.service_cidr));
    }
    if bootstrap.class.use_instance_store {
        options += " --local-disks raid0";
    }
    let script = format!(
        "#!/bin/bash -e\n/etc/eks/bootstrap.sh {} --apiserver-endpoint {} --b64-cluster-ca {} --use-max-pods false{options} --kubelet-extra-args {}\n",
        quote(&cluster.name),
        quote(&cluster.endpoint),
        quote(&cluster.certificate_authority),
        quote(&kubelet_arguments(bootstrap)),
    );
    let mut parts = mime::split(&bootstrap.class.user_data)?;
    parts.push(Part::new(SHELL_SCRIPT, &script));
    Ok(mime::join(&parts))
}

pub fn render_windows(bootstrap: &Bootstrap) -> String {
    // PowerShell ends a quoted string at typographic quotes too.
    let quote =
        |text: &str| format!("'{}'", text.replace(['\'', '\u{2018}', '\u{2019}', '\u{201a}', '\u{201b}'], "''"));
    let own = bootstrap.class.user_data.trim();
    let own = own.strip_prefix("<powershell>").and_then(|own| own.strip_suffix("</powershell>")).unwrap_or(own);
    let cluster = bootstrap.cluster;
    let dns = bootstrap.dns_address().map_or(String::new(), |dns| format!(" -DNSClusterIP {}", quote(&dns)));
    format!(
        "<powershell>\n{own}\n& \"$env:ProgramFiles\\Amazon\\EKS\\Start-EKSBootstrap.ps1\" -EKSClusterName {} -APIServerEndpoint {} -Base64ClusterCA {}{dns} -KubeletExtraArgs {}\n</powershell>\n",
        quote(&cluster.name),
        quote(&cluster.endpoint),
        quote(&cluster.certificate_authority),
        quote(&kubelet_arguments(bootstrap)),
    )
}
