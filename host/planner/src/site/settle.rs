//! The last step: settles each node's maxPods and writes the launches.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_model::policy::{Blocked, Hook, Identity, NodesQuery, PlannedNode, Policies, Settlement};
use plimsoll_model::{AmiFamily, Launch, LaunchOption, Purpose, Refusal, names};

use super::{AssignedNode, SubnetAssigner, SubnetChoice};
use crate::ledger::combine;
use crate::masks::Masks;
use crate::supply::blocked;

impl SubnetAssigner<'_> {
    /// Adds to `refused` the pods of any pool whose policy fails now.
    pub fn settle(
        &mut self,
        masks: &Masks,
        policies: &mut dyn Policies,
        refused: &mut Vec<(usize, Arc<Refusal>)>,
    ) -> Vec<Launch> {
        let mut nodes = std::mem::take(&mut self.assigned);
        nodes.sort_by_key(|node| self.supply.offerings.offering_group(node.subnet_choices[0].offering).pool);
        let settlements = self.ask_for_settlements(&nodes, policies);
        let mut launches = Vec::new();
        let mut numbers: BTreeMap<&str, usize> = BTreeMap::new();
        for (mut node, settlement) in nodes.into_iter().zip(settlements) {
            let pool = self.pool(self.supply.offerings.all[node.subnet_choices[0].offering].offering_group);
            match settlement.and_then(|settlement| self.apply(&mut node, settlement, masks, policies)) {
                Err(cause) => refused.extend(node.packed.pods.iter().map(|&pod| (pod, blocked(pool, &cause)))),
                Ok(settlement) => {
                    let number = numbers.entry(&pool.name).or_default();
                    *number += 1;
                    launches.push(self.launch(format!("{}-{number}", pool.name), node, &settlement, policies));
                }
            }
        }
        launches
    }

    /// Each policy in use sees every planned node, since they share subnets, and its word counts for its own.
    fn ask_for_settlements(
        &mut self,
        nodes: &[AssignedNode],
        policies: &mut dyn Policies,
    ) -> Vec<Result<Settlement, Blocked>> {
        let offerings = self.supply.offerings;
        let offering_group = |node: &AssignedNode| offerings.all[node.subnet_choices[0].offering].offering_group;
        let mut by_policy: BTreeMap<Identity, Vec<usize>> = BTreeMap::new();
        let mut reachable = vec![false; self.ledger.accounts().len()];
        for (index, node) in nodes.iter().enumerate() {
            by_policy
                .entry(policies.identity(self.pool(offering_group(node)), Hook::IpHeadroom))
                .or_default()
                .push(index);
            for &subnet in offerings.offering_groups[offering_group(node)].reachable.iter() {
                reachable[subnet] = true;
            }
        }
        let reachable: Vec<usize> = (0..reachable.len()).filter(|&subnet| reachable[subnet]).collect();
        let planned: Vec<PlannedNode> = nodes
            .iter()
            .map(|node| PlannedNode {
                demand: self.packed_demand(node.subnet_choices[0].offering, &node.packed),
                subnet: &self.supply.snapshot.region.network.subnets[node.subnet_choices[0].subnet].id,
                pod_subnet: offerings.offering_groups[offering_group(node)].pod_subnet,
                debits: &node.debits,
            })
            .collect();
        let mut settlements = vec![Ok(Settlement::default()); nodes.len()];
        for own in by_policy.values() {
            let query = NodesQuery {
                nodes: &planned,
                subnets: &self.ledger.select(&reachable),
                cni: &self.supply.snapshot.cni,
            };
            let answer = policies.settle(self.pool(offering_group(&nodes[own[0]])), &query);
            for &index in own {
                settlements[index] = answer.as_ref().map(|all| all[index].clone()).map_err(Blocked::clone);
                match &settlements[index] {
                    Ok(settlement) if settlement.reserve_growth => self.ledger.debit(&settlement.growth),
                    Ok(settlement) => self.ledger.promise(&settlement.growth),
                    Err(_) => {}
                }
            }
        }
        settlements
    }

    fn apply(
        &mut self,
        node: &mut AssignedNode,
        mut settlement: Settlement,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<Settlement, Blocked> {
        let offerings = self.supply.offerings;
        let first = node.subnet_choices[0].offering;
        if self.pool(offerings.all[first].offering_group).class.family == AmiFamily::Custom {
            settlement.max_pods = None;
        }
        if settlement.max_pods.is_none() && !settlement.reserve_growth {
            self.add_other_zones(node, masks, policies)?;
            return Ok(settlement);
        }
        // The settlement was worked out for the first choice, and holds only for types that grow as it does.
        let growth_shape = |offering| {
            let hardware = offerings.hardware(offering);
            (
                hardware.network_interfaces,
                hardware.addresses_per_interface,
                hardware.hypervisor,
                offerings.prediction(offering).kubelet.max_pods,
            )
        };
        if !self.supply.has_min_values(offerings.offering_group(first).pool) {
            node.subnet_choices.retain(|subnet_choice| growth_shape(subnet_choice.offering) == growth_shape(first));
        }
        if settlement.reserve_growth {
            let growth = std::mem::take(&mut settlement.growth);
            for debits in
                node.subnet_choices.iter_mut().map(|subnet_choice| &mut subnet_choice.debits).chain([&mut node.debits])
            {
                combine(debits, &growth, u32::saturating_add);
            }
        }
        Ok(settlement)
    }

    fn launch(&self, name: String, node: AssignedNode, settlement: &Settlement, policies: &dyn Policies) -> Launch {
        let (offerings, snapshot) = (self.supply.offerings, self.supply.snapshot);
        let first = node.subnet_choices[0].offering;
        let (offering_group, daemons) = (offerings.offering_group(first), offerings.daemons(first));
        let pool = &snapshot.pools[offering_group.pool];
        let mut labels = offering_group.labels.clone();
        labels.retain(|key, _| key != names::ZONE && key != names::ZONE_ID);
        labels.extend(node.partition.map(|number| (names::PARTITION.into(), number.to_string())));
        let mut pods = node.packed.pods.clone();
        pods.sort_unstable();
        let mut requests = daemons.requests.clone();
        for &pod in pods.iter() {
            requests += &snapshot.pods[pod].shape.requests;
        }
        let decided_by = |hook| {
            let Identity { name, digest } = policies.identity(pool, hook);
            (hook, format!("{name}@{digest}"))
        };
        let home = node.subnet_choices[0].subnet;
        let optional =
            [Hook::OfferingPrice, Hook::LaunchGate].into_iter().filter(|&hook| policies.is_named(pool, hook));
        let of_image = pool.image_policy.clone().map(|policy| (Hook::ImageChoice, policy));
        let chosen = || node.subnet_choices.iter().map(|subnet_choice| subnet_choice.offering);
        let annotations = [
            (names::PRICE_OVERLAID, chosen().any(|offering| offerings.all[offering].has_overlaid_price)),
            (names::CAPACITY_OVERLAID, offerings.all[first].has_overlaid_capacity),
            (
                names::MIN_VALUES_RELAXED,
                snapshot.features.relaxes_min_values
                    && self.supply.unmet_min_values(offering_group.pool, chosen()).is_some(),
            ),
        ];
        let mut launch = Launch {
            purpose: Purpose::Pods,
            annotations: annotations
                .into_iter()
                .filter(|(_, holds)| *holds)
                .map(|(key, _)| (key.into(), "true".into()))
                .collect(),
            name,
            pool: pool.name.clone(),
            capacity_type: offering_group.capacity_type,
            labels,
            options: node
                .subnet_choices
                .into_iter()
                .map(|subnet_choice| self.option(subnet_choice.subnet == home, subnet_choice, &node.packed, settlement))
                .collect(),
            debits: node.debits,
            pods: pods.into_iter().map(|pod| snapshot.pods[pod].name.clone()).collect(),
            daemon_sets: daemons.members.iter().map(|&daemon| snapshot.daemon_sets[daemon].name.clone()).collect(),
            requests,
            policies: Hook::OF_LAUNCH.into_iter().chain(optional).map(decided_by).chain(of_image).collect(),
            exclusions: node.packed.exclusions,
        };
        // A node gets these only if its first pods ask for them, so no later pod may count on them.
        let on_request = [names::SANDBOX].into_iter().chain(pool.class.interfaces.is_empty().then_some(names::EFA));
        for name in on_request.filter(|name| launch.requests.get(name) == 0) {
            for option in &mut launch.options {
                option.capacity.set(name, 0);
                option.allocatable.set(name, 0);
            }
        }
        launch
    }

    fn option(
        &self,
        at_home: bool,
        subnet_choice: SubnetChoice,
        packed: &super::PackedPods,
        settlement: &Settlement,
    ) -> LaunchOption {
        let offerings = self.supply.offerings;
        let prediction = offerings.prediction(subnet_choice.offering);
        let (price, list_price) = offerings.all[subnet_choice.offering].cheapness();
        let pool = self.pool(offerings.all[subnet_choice.offering].offering_group);
        let image =
            pool.image_policy.as_ref().and_then(|_| pool.class.image_for(offerings.hardware(subnet_choice.offering)));
        let mut option = LaunchOption {
            instance_type: offerings.hardware(subnet_choice.offering).name.clone(),
            zone: offerings.offering_group(subnet_choice.offering).zone.into(),
            subnet: self.ledger.accounts()[subnet_choice.subnet].subnet.id.clone(),
            price,
            list_price: (list_price != price).then_some(list_price),
            image: image.map(|image| image.id.clone()),
            capacity: prediction.capacity.clone(),
            allocatable: prediction.allocatable.clone(),
            kubelet: prediction.kubelet.clone(),
            pod_addresses: prediction.pod_addresses,
            lowered_from: None,
            volume_gib: prediction.volume_gib,
            debits: subnet_choice.debits,
            growth: if at_home { settlement.growth.clone() } else { Vec::new() },
        };
        // A type that minValues brought in may run more DaemonSets than the first choice.
        let demand = self.packed_demand(subnet_choice.offering, packed);
        let lowered = settlement.max_pods.map(|pods| pods.max(demand.pods + demand.host_network_pods));
        if let Some(max_pods) = lowered.filter(|&pods| pods < option.kubelet.max_pods) {
            option.lowered_from = Some(std::mem::replace(&mut option.kubelet.max_pods, max_pods));
            (option.capacity.pods, option.allocatable.pods) = (max_pods.into(), max_pods.into());
            option.pod_addresses = option.pod_addresses.min(max_pods);
        }
        option
    }
}
