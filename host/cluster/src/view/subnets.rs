//! Which of the region's subnets the cluster draws on.

use std::collections::BTreeSet;

use plimsoll_model::{Subnet, names};

use super::View;

impl View<'_> {
    /// Those that a class selects, a claim is in or an ENIConfig names, and those that the CNI may discover beside them.
    pub fn subnets_in_use(&self) -> Vec<String> {
        let (index, subnets, cni) = (self.index, &self.region.network.subnets, self.cni(&mut Vec::new()));
        let debited = index.claims.values().flat_map(|claim| claim.debits()).map(|debit| &debit.subnet);
        let named: BTreeSet<&String> = debited.chain(cni.eni_configs.values()).collect();
        let is_direct = |subnet: &Subnet| {
            named.contains(&subnet.id) || index.classes.values().any(|class| class.unresolved.selects(subnet))
        };
        let vpcs: BTreeSet<&String> =
            subnets.iter().filter(|subnet| is_direct(subnet)).map(|subnet| &subnet.vpc).collect();
        let is_used = |subnet: &&Subnet| {
            is_direct(subnet) || (subnet.tags.contains_key(names::CNI_ROLE_TAG) && vpcs.contains(&subnet.vpc))
        };
        subnets.iter().filter(is_used).map(|subnet| subnet.id.clone()).collect()
    }
}
