//! A plan as JSON or YAML. Others' scripts read this, so fields are only ever added.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::{CapacityType, Keep, Labels, Move, Placement, Plan, Price, Purpose, Reason, Removal, Resources};
use serde::Serialize;

#[derive(Serialize)]
pub struct Document<'a> {
    launch: Vec<Launch<'a>>,
    place: &'a [Placement],
    remove: &'a [Removal],
    moves: &'a [Move],
    keep: &'a [Keep],
    unschedulable: Vec<Unschedulable<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Launch<'a> {
    name: &'a str,
    node_pool: &'a str,
    #[serde(skip_serializing_if = "Purpose::is_pods")]
    purpose: &'a Purpose,
    instance_type: &'a str,
    capacity_type: CapacityType,
    zone: &'a str,
    subnet: &'a str,
    price_per_hour: Price,
    list_price_per_hour: Price,
    addresses: BTreeMap<&'a str, u32>,
    capacity: &'a Resources,
    allocatable: &'a Resources,
    pods: &'a [Arc<str>],
    daemon_sets: &'a [String],
    labels: &'a Labels,
    alternatives: Vec<Alternative<'a>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Alternative<'a> {
    instance_type: &'a str,
    zone: &'a str,
    subnet: &'a str,
    price_per_hour: Price,
    list_price_per_hour: Price,
}

#[derive(Serialize)]
struct Unschedulable<'a> {
    pod: &'a str,
    reason: Reason,
    message: String,
}

impl<'a> From<&'a Plan> for Document<'a> {
    fn from(plan: &'a Plan) -> Self {
        let unschedulable = plan.unschedulable.iter().map(|unplaced| Unschedulable {
            pod: &unplaced.pod,
            reason: unplaced.refusal.reason(),
            message: unplaced.refusal.to_string(),
        });
        Self {
            launch: plan.launch.iter().map(Launch::from).collect(),
            place: &plan.place,
            remove: &plan.remove,
            moves: &plan.moves,
            keep: &plan.keep,
            unschedulable: unschedulable.collect(),
        }
    }
}

impl<'a> From<&'a plimsoll_model::Launch> for Launch<'a> {
    fn from(launch: &'a plimsoll_model::Launch) -> Self {
        let first = launch.first();
        let alternatives = launch.options[1..].iter().map(|option| Alternative {
            instance_type: &option.instance_type,
            zone: &option.zone,
            subnet: &option.subnet,
            price_per_hour: option.price,
            list_price_per_hour: option.cost().list,
        });
        // What is held in other zones, in case EC2 picks one of them, belongs to the alternatives.
        let at_home = launch.debits.iter().filter(|debit| first.debits.iter().any(|own| own.subnet == debit.subnet));
        Self {
            name: &launch.name,
            node_pool: &launch.pool,
            purpose: &launch.purpose,
            instance_type: &first.instance_type,
            capacity_type: launch.capacity_type,
            zone: &first.zone,
            subnet: &first.subnet,
            price_per_hour: first.price,
            list_price_per_hour: first.cost().list,
            addresses: at_home.map(|debit| (debit.subnet.as_str(), debit.addresses)).collect(),
            capacity: &first.capacity,
            allocatable: &first.allocatable,
            pods: &launch.pods,
            daemon_sets: &launch.daemon_sets,
            labels: &launch.labels,
            alternatives: alternatives.collect(),
        }
    }
}
