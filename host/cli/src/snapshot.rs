//! `plimsoll snapshot`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use plimsoll_aws::Aws;
use plimsoll_cluster::objects::{DataSource, ModuleSource};
use plimsoll_cluster::{Change, Decoded, Index, Kind, View, export, live};
use plimsoll_controller::modules::last_good_copy;
use plimsoll_model::cloud::Cloud;
use plimsoll_model::{Catalog, Network, Region, Time};
use serde_json::{Value, json};

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// Leave out the Region, so that no AWS access is needed. `plan` then assumes roomy subnets
    #[arg(long)]
    no_region: bool,

    /// Use the built-in on-demand prices, for a VPC that can't reach the Price List API
    #[arg(long, env = "ISOLATED_VPC")]
    isolated_vpc: bool,

    /// Where the controller keeps the last good version of each policy
    #[arg(long, env = "SYSTEM_NAMESPACE", default_value = "kube-system")]
    namespace: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let objects = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(take(args))?;
    output::print_documents(objects)
}

async fn take(args: &Args) -> anyhow::Result<Vec<Value>> {
    let client = crate::run::connect().await?;
    let (mut objects, mut index) = (Vec::new(), Index::default());
    for &kind in Kind::WATCHED {
        let listed = live::list(&client, kind, |object| export::trim(kind, object)).await;
        for object in listed.with_context(|| format!("can't list {}", kind.plural()))? {
            if matches!(kind, Kind::DaemonSet | Kind::NodePolicy | Kind::NodeClass | Kind::NodeClaim | Kind::EniConfig)
            {
                index.apply(Change::Applied(Box::new(Decoded::from_json(kind, &object.to_string()))));
            }
            if object["spec"]["userData"].is_string() {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                output::note(
                    "notice",
                    format_args!("EC2NodeClass {name} is written with its userData; check that before you share it"),
                );
            }
            objects.push(object);
        }
    }

    let view = View { index: &index, now: Time::default(), region: &Region::default(), overlay: false, live: None };
    let mut wanted: BTreeMap<String, Vec<&str>> =
        view.cni_config_maps().into_iter().map(|key| (key, Vec::new())).collect();
    for (name, policy) in &index.policies {
        match &policy.spec.module.source {
            ModuleSource::Builtin(_) => {}
            ModuleSource::ConfigMap { config_map, key } => wanted.entry(config_map.clone()).or_default().push(key),
            // Only the controller may be able to read these, but it keeps a copy.
            ModuleSource::File(_) | ModuleSource::Oci(_) => {
                let (config_map, key) = last_good_copy(&args.namespace, name);
                let source = json!({"namespace": args.namespace, "name": plimsoll_cluster::api::split_key(&config_map).1, "key": key});
                let own = objects
                    .iter_mut()
                    .filter(|object| object["kind"] == "NodePolicy" && object["metadata"]["name"] == **name);
                for object in own {
                    object["spec"]["module"] = json!({"configMap": source});
                }
                wanted.entry(config_map).or_default().push(key);
            }
        }
    }
    let data: BTreeSet<String> =
        index.policies.values().flat_map(|policy| &policy.spec.data_from).map(DataSource::config_map).collect();
    for key in &data {
        wanted.entry(key.clone()).or_default();
    }
    for (key, modules) in wanted {
        let found =
            live::get(&client, Kind::ConfigMap, &key).await.with_context(|| format!("can't read ConfigMap {key}"))?;
        objects.extend(found.map(|object| export::trim_config_map(object, &modules, data.contains(&key))));
    }

    if !args.no_region {
        let cloud =
            Aws::from_environment(plimsoll_aws::Options { isolated_vpc: args.isolated_vpc, ..Default::default() })
                .await?;
        let network = async {
            let region = &Region { network: cloud.network(&[]).await?.into(), ..Region::default() };
            cloud.network(&View { region, ..view }.subnets_in_use()).await
        };
        let read = futures::try_join!(cloud.catalog(), network);
        let (catalog, network) = read.context("can't read EC2; --no-region leaves it out")?;
        objects.insert(0, region(&catalog, &network));
    }
    Ok(objects)
}

/// Offline, only the built-in catalog's types exist.
fn region(catalog: &Catalog, network: &Network) -> Value {
    let builtin = plimsoll_catalog::catalog(catalog.region()).unwrap_or_default();
    let (mut on_demand, mut spot, mut unavailable) = (BTreeMap::new(), Vec::new(), Vec::new());
    for known in builtin.types() {
        let name = known.name();
        let Some(kind) = catalog.get(name).filter(|kind| !kind.offers.is_empty()) else {
            unavailable.extend((!known.offers.is_empty()).then(|| json!({"instanceType": name})));
            continue;
        };
        on_demand.extend(kind.offers.iter().find_map(|offer| offer.on_demand).map(|price| (name, price)));
        spot.extend(
            kind.offers
                .iter()
                .filter_map(|offer| Some(json!({"instanceType": name, "zone": offer.zone, "price": offer.spot?}))),
        );
        let lacking = known.offers.iter().filter(|offer| kind.offers.iter().all(|own| own.zone != offer.zone));
        unavailable.extend(lacking.map(|offer| json!({"instanceType": name, "zone": offer.zone})));
    }
    let subnets = network.subnets.iter().map(|subnet| {
        json!({"id": subnet.id, "zone": subnet.zone, "zoneID": subnet.zone_id, "vpc": subnet.vpc, "usableIPs": subnet.usable,
               "availableIPs": subnet.available, "availablePrefixes": subnet.available_prefixes,
               "reservedPrefixes": subnet.reserved_prefixes, "tags": subnet.tags})
    });
    let spec = json!({"subnets": subnets.collect::<Vec<_>>(), "onDemandPrices": on_demand, "spotPrices": spot, "unavailable": unavailable});
    export::trim(Kind::Region, json!({"metadata": {"name": catalog.region()}, "spec": spec}))
}
