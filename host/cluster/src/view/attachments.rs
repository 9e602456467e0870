//! The attach limits that real nodes report, for the nodes that are yet to come.

use std::collections::BTreeMap;

use plimsoll_model::{AttachLimits, Node, NodePool, Phase, names};

use super::View;

impl View<'_> {
    /// A pool goes by its own nodes or, for a driver that none of them has, by the whole cluster's.
    pub(super) fn learn_attach_limits(&self, pools: &mut [NodePool]) {
        let mut by_name: BTreeMap<String, &mut NodePool> =
            pools.iter_mut().map(|pool| (pool.name.clone(), pool)).collect();
        let mut of_cluster = AttachLimits::default();
        for (name, csi) in &self.index.csi_nodes {
            let Some(node) = self.index.nodes.get(name) else { continue };
            let kind = node.meta.label(names::INSTANCE_TYPE).and_then(|kind| self.region.catalog.get(kind));
            let Some(kind) = kind else { continue };
            let mut pool = node.meta.label(names::NODE_POOL).and_then(|pool| by_name.get_mut(pool));
            let own_disks = pool.as_ref().map_or(1, |pool| pool.class.own_disks());
            for (driver, limit) in csi.limits() {
                of_cluster.note(&driver, &kind.hardware, own_disks, limit);
                if let Some(pool) = &mut pool {
                    pool.attach_limits.note(&driver, &kind.hardware, own_disks, limit);
                }
            }
        }
        for pool in pools {
            pool.attach_limits.fill_from(&of_cluster);
        }
    }

    /// For a new node's drivers that have yet to report.
    pub(super) fn expect_attach_limits(&self, pools: &[NodePool], node: &mut Node) -> Option<()> {
        let pool = pools.iter().find(|pool| node.phase != Phase::Leaving && node.pool() == Some(&pool.name))?;
        let hardware = &self.region.catalog.get(node.label(names::INSTANCE_TYPE)?)?.hardware;
        let reported = self.index.csi_nodes.get(&node.name).map(|csi| csi.limits()).unwrap_or_default();
        for driver in pool.attach_limits.drivers().filter(|driver| !reported.contains_key(*driver)) {
            node.volume_limits.extend(pool.attach_limit(driver, hardware).map(|limit| (driver.into(), limit)));
        }
        Some(())
    }
}
