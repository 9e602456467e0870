//! Reads a live cluster as the documents that a snapshot of it would hold.

use plimsoll_cluster::manifest::Document;

#[derive(Clone, clap::Args)]
pub struct Capture {
    /// Don't read EC2, so that no AWS access is needed. Subnets are then taken to be roomy, and prices are estimates
    #[arg(long)]
    pub no_region: bool,

    /// Read Services' selectors too, which --scheduler-config goes by
    #[arg(long)]
    pub services: bool,

    /// Read which zones this EKS cluster is shifted away from
    #[arg(long, value_name = "CLUSTER", conflicts_with = "no_region")]
    pub zonal_shifts_of: Option<String>,

    /// Use the built-in on-demand prices, for a VPC that can't reach the Price List API
    #[arg(long, env = "ISOLATED_VPC")]
    pub isolated_vpc: bool,

    /// Where the controller keeps the last good version of each policy
    #[arg(long, env = "SYSTEM_NAMESPACE", default_value = "kube-system")]
    pub namespace: String,
}

impl Capture {
    pub fn documents(&self) -> anyhow::Result<Vec<Document>> {
        let file: std::sync::Arc<std::path::Path> = std::path::Path::new("the cluster").into();
        let document = |object: serde_json::Value| {
            let [api_version, kind] =
                ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap_or_default().to_owned());
            Document { file: file.clone(), api_version, kind, json: object.to_string() }
        };
        Ok(crate::snapshot::objects(self)?.into_iter().map(document).collect())
    }
}
