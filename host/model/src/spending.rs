//! What a cluster's nodes cost, and who uses them.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::{Node, Price, Snapshot, names};

/// The pools add up to the whole, and so do the namespaces with `idle`.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Spending {
    pub price_per_hour: Price,
    pub by_node_pool: BTreeMap<String, Price>,
    pub by_namespace: BTreeMap<String, Price>,
    pub idle: Price,
}

impl Spending {
    /// Stands for the pool of nodes that have none. No pool can have this name.
    pub const NO_POOL: &str = "(no pool)";

    /// A pod pays the mean of its shares of its node's allocatable CPU and memory. A node with no known price is free.
    pub fn of(snapshot: &Snapshot) -> Self {
        let mut spending = Self::default();
        let mut unspent: HashMap<&str, (&Node, Price, u64)> = HashMap::new();
        for node in &snapshot.nodes {
            let price = snapshot.list_price(node);
            spending.price_per_hour.0 += price.0;
            spending.by_node_pool.entry(node.pool().unwrap_or(Self::NO_POOL).into()).or_default().0 += price.0;
            unspent.insert(&node.name, (node, price, price.0));
        }
        for pod in &snapshot.pods {
            let Some((node, price, left)) = pod.node.as_deref().and_then(|node| unspent.get_mut(node)) else {
                continue;
            };
            let share = |name| pod.shape.requests.get(name) as f64 / node.allocatable.get(name).max(1) as f64;
            let part = ((price.0 as f64 * f64::midpoint(share(names::CPU), share(names::MEMORY))) as u64).min(*left);
            *left -= part;
            spending.by_namespace.entry(pod.shape.namespace.clone()).or_default().0 += part;
        }
        spending.idle = unspent.into_values().map(|(.., left)| Price(left)).sum();
        spending
    }
}

impl Snapshot {
    /// Zero where it is prepaid or not known.
    pub fn list_price(&self, node: &Node) -> Price {
        node.offering(&self.region.catalog).map_or(Price(0), |offering| offering.list_price)
    }
}
