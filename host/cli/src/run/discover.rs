//! What nodes need to know of the cluster: given by flag, or else asked of EKS and the API server.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::Context;
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use plimsoll_aws::Aws;
use plimsoll_userdata::ClusterAccess;
use tokio::sync::watch;

const VERSION_REFRESH: Duration = Duration::from_secs(300);
const DNS_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Identity {
    /// The EKS cluster's name. Instances are tagged with it
    #[arg(long, env = "CLUSTER_NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cluster_name: String,

    /// The API server's URL, as nodes reach it [default: asked of EKS]
    #[arg(long, env = "CLUSTER_ENDPOINT", value_name = "URL")]
    cluster_endpoint: Option<String>,

    /// The cluster's CA certificate, in base64 [default: asked of EKS]
    #[arg(long, env = "CLUSTER_CA_BUNDLE", value_name = "BASE64")]
    cluster_ca_bundle: Option<String>,

    /// The cluster's service address range. An IPv6 one gives nodes an IPv6 address [default: asked of EKS]
    #[arg(long, env = "CLUSTER_CIDR", value_name = "CIDR")]
    cluster_cidr: Option<String>,
}

impl Identity {
    pub async fn discover(&self, aws: &Aws, client: &kube::Client) -> anyhow::Result<ClusterAccess> {
        const BY_HAND: &str = "give --cluster-endpoint, --cluster-ca-bundle and --cluster-cidr";
        let name = self.cluster_name.clone();
        let given = [&self.cluster_endpoint, &self.cluster_ca_bundle, &self.cluster_cidr]
            .map(|value| value.clone().filter(|value| !value.is_empty()));
        let found = match given.contains(&None) {
            true => aws
                .describe_cluster(&name)
                .await
                .with_context(|| format!("can't ask EKS about {name}; allow that, or {BY_HAND}"))?,
            false => Default::default(),
        };
        let [endpoint, authority, cidr] = given;
        let known =
            endpoint.or(found.endpoint).zip(authority.or(found.certificate_authority)).zip(cidr.or(found.service_cidr));
        let ((endpoint, certificate_authority), service_cidr) =
            known.with_context(|| format!("EKS doesn't say how to reach {name}; {BY_HAND}"))?;
        Ok(ClusterAccess { name, endpoint, certificate_authority, service_cidr, dns: dns_address(client).await })
    }
}

async fn dns_address(client: &kube::Client) -> Option<IpAddr> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Service"));
    let services = Api::<DynamicObject>::namespaced_with(client.clone(), "kube-system", &resource);
    let read = async { anyhow::Ok(tokio::time::timeout(DNS_TIMEOUT, services.get_opt("kube-dns")).await??) };
    let warn = |error: &anyhow::Error| {
        tracing::warn!(%error, "can't read Service kube-dns, so it is taken to have the tenth service address");
    };
    read.await.inspect_err(warn).ok()??.data["spec"]["clusterIP"].as_str()?.parse().ok()
}

/// Follows the control plane's minor version, such as 1.34, which decides the images that an alias stands for.
pub fn kubernetes_version(client: kube::Client) -> watch::Receiver<Option<String>> {
    let (sender, receiver) = watch::channel(None);
    tokio::spawn(async move {
        loop {
            match client.apiserver_version().await {
                // EKS reports a minor version such as "34+".
                Ok(version) => drop(sender.send_replace(Some(format!(
                    "{}.{}",
                    version.major,
                    version.minor.trim_end_matches('+')
                )))),
                Err(error) => tracing::warn!(%error, "can't read the cluster's version"),
            }
            let known = sender.borrow().is_some();
            tokio::time::sleep(if known { VERSION_REFRESH } else { Duration::from_secs(5) }).await;
        }
    });
    receiver
}
