//! `plimsoll snapshot`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use plimsoll_aws::Aws;
use plimsoll_cluster::objects::{DataSource, ModuleSource};
use plimsoll_cluster::{Change, Decoded, Index, Kind, View, export, live};
use plimsoll_controller::modules::last_good_copy;
use plimsoll_controller::spec_of_copy;
use plimsoll_model::cloud::Cloud;
use plimsoll_model::{Catalog, GroupFault, Network, PlacementGroup, Region, Time};
use serde_json::{Value, json};

use crate::capture::Capture;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    capture: Capture,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let objects = objects(&args.capture)?;
    for class in objects.iter().filter(|object| object["spec"]["userData"].is_string()) {
        let name = class["metadata"]["name"].as_str().unwrap_or_default();
        output::note(
            "notice",
            format_args!("EC2NodeClass {name} is written with its userData; check that before you share it"),
        );
    }
    output::print_documents(objects)
}

pub fn objects(capture: &Capture) -> anyhow::Result<Vec<Value>> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(take(capture))
}

async fn take(args: &Capture) -> anyhow::Result<Vec<Value>> {
    let client = crate::run::connect().await?;
    let (mut objects, mut index) = (Vec::new(), Index::default());
    for &kind in Kind::WATCHED {
        let listed = live::list(&client, kind, |object| export::trim(kind, object)).await;
        for object in listed.with_context(|| format!("can't list {}", kind.plural()))? {
            if matches!(
                kind,
                Kind::DaemonSet
                    | Kind::NodePolicy
                    | Kind::NodeClass
                    | Kind::NodeClaim
                    | Kind::EniConfig
                    | Kind::CapacityBuffer
            ) {
                index.apply(Change::Applied(Box::new(Decoded::from_json(kind, &object.to_string()))));
            }
            objects.push(object);
        }
    }

    for kind in [Kind::Deployment, Kind::StatefulSet] {
        match live::list(&client, kind, |object| export::trim(kind, object)).await {
            Ok(workloads) => objects.extend(export::as_admitted(workloads, &objects)),
            Err(error) => output::note(
                "notice",
                format_args!("{} are left out, so their pods stand for them: {error}", kind.plural()),
            ),
        }
    }
    let has_claims =
        objects.iter().any(|object| object["kind"] == "Pod" && object["spec"]["resourceClaims"].is_array());
    let of_devices = Kind::OF_DEVICES.iter().filter(|_| has_claims);
    for &kind in of_devices.chain(args.services.then_some(&Kind::Service)) {
        match live::list(&client, kind, |object| export::trim(kind, object)).await {
            Ok(found) => objects.extend(found),
            Err(error) => output::note("notice", format_args!("{} are left out: {error}", kind.plural())),
        }
    }
    for buffer in index.buffers.values() {
        let templates = buffer.spec.pod_template_ref.iter().map(|named| (Some(Kind::PodTemplate), &named.name));
        let workloads = buffer.spec.scalable_ref.iter().map(|named| (Kind::of("", &named.kind), &named.name));
        for (kind, name) in templates.chain(workloads) {
            let Some(kind) = kind.filter(|kind| Kind::SHAPES_OF_BUFFERS.contains(kind)) else { continue };
            let key = format!("{}/{name}", buffer.meta.namespace);
            match live::get(&client, kind, &key).await {
                Ok(found) => {
                    let is_new =
                        |new: &Value| objects.iter().all(|old| old["metadata"]["uid"] != new["metadata"]["uid"]);
                    objects.extend(found.filter(is_new).map(|object| export::trim(kind, object)));
                }
                Err(error) => output::note("notice", format_args!("{} {key} is left out: {error}", kind.name())),
            }
        }
    }

    let view = View { index: &index, now: Time::default(), region: &Region::default(), overlay: false, live: None };
    let mut wanted: BTreeMap<String, Vec<&str>> =
        view.cni_config_maps().into_iter().map(|key| (key, Vec::new())).collect();
    for (name, policy) in &index.policies {
        // Only the controller may be able to read a file or a registry, but it keeps a copy.
        let is_outside = matches!(policy.spec.module.source, ModuleSource::File(_) | ModuleSource::Oci(_));
        let is_held_back = policy.conditions.get("Ready").is_some_and(|ready| ready.reason == "UpgradeFailed");
        let (copy, key) = last_good_copy(&args.namespace, name);
        let found = if is_outside || is_held_back {
            live::get(&client, Kind::ConfigMap, &copy).await.ok().flatten()
        } else {
            None
        };
        if let Some(spec) = found.and_then(|found| spec_of_copy(&found, key)) {
            let is_own = |object: &&mut Value| object["kind"] == "NodePolicy" && object["metadata"]["name"] == **name;
            for object in objects.iter_mut().filter(is_own) {
                if is_held_back {
                    object["spec"] = spec.clone();
                } else {
                    object["spec"]["module"] = spec["module"].clone();
                }
            }
            wanted.entry(copy).or_default().push(key);
        } else if let ModuleSource::ConfigMap { config_map, key } = &policy.spec.module.source {
            wanted.entry(config_map.clone()).or_default().push(key);
        }
    }
    let data: BTreeSet<String> =
        index.policies.values().flat_map(|policy| &policy.spec.data_from).map(DataSource::config_map).collect();
    for key in &data {
        wanted.entry(key.clone()).or_default();
    }
    for (key, modules) in wanted {
        match live::get(&client, Kind::ConfigMap, &key).await {
            Ok(found) => {
                objects.extend(found.map(|object| export::trim_config_map(object, &modules, data.contains(&key))))
            }
            Err(error) => output::note("notice", format_args!("ConfigMap {key} is left out: {error}")),
        }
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
        let mut region = region(&catalog, &network);
        if index.classes.values().any(|class| !class.unresolved.reservation_terms.is_empty()) {
            let builtin = plimsoll_catalog::catalog(catalog.region()).unwrap_or_default();
            match cloud.reservations().await {
                Ok(all) => {
                    region["spec"]["capacityReservations"] =
                        json!(Vec::from_iter(all.iter().filter(|each| builtin.get(&each.instance_type).is_some())))
                }
                Err(error) => output::note("notice", format_args!("the capacity reservations are left out: {error}")),
            }
        }
        match placement_groups(&index, &cloud).await {
            Ok(None) => {}
            Ok(Some(groups)) => region["spec"]["placementGroups"] = json!(groups),
            Err(error) => output::note("notice", format_args!("the placement groups are left out: {error}")),
        }
        if let Some(cluster) = &args.zonal_shifts_of {
            let shifts = cloud.zonal_shifts(cluster).await.context("can't read the zonal shifts")?;
            region["spec"]["shiftedZones"] = json!(network.shifted_zones(&shifts));
        }
        objects.insert(0, region);
    }
    Ok(objects)
}

/// `None` if no class selects one.
async fn placement_groups(index: &Index, cloud: &Aws) -> anyhow::Result<Option<Vec<PlacementGroup>>> {
    let mut groups: Option<Vec<_>> = None;
    for class in index.classes.values() {
        let Some(found) = cloud.placement_group(&class.unresolved).await? else { continue };
        let groups = groups.get_or_insert_default();
        match found {
            Ok(group) if !groups.contains(&group) => groups.push(group),
            Ok(_) | Err(GroupFault::NotFound) => {}
            Err(GroupFault::Unreadable(why)) => anyhow::bail!(why),
        }
    }
    Ok(groups)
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
