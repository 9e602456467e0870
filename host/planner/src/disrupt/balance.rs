//! Keeps consolidation from undoing the spread over zones that a pool's policy holds launches to.

use std::collections::BTreeMap;

use plimsoll_model::policy::{Policies, ZoneChoice};
use plimsoll_model::{NodePool, Phase, Plan, Price, Snapshot, names};

type Counts<'a> = BTreeMap<&'a str, u32>;

/// Those of `going` that must stay for the pool to be no more skewed than it is. The last are the first to stay.
/// `world` shows them, and every other node that the plan removes, as leaving.
pub fn needed_for_spread(
    world: &Snapshot,
    pool: &NodePool,
    going: &[usize],
    plan: &Plan,
    policies: &mut dyn Policies,
) -> Vec<usize> {
    let zone = |node: usize| world.nodes[node].label(names::ZONE).unwrap_or_default();
    let mut going: Vec<usize> =
        going.iter().copied().filter(|&node| world.nodes[node].pool() == Some(&pool.name)).collect();
    if going.is_empty() {
        return going;
    }
    // A zone in which the pool has no node and gets none may be out of its reach, so it is not counted.
    let mut counts: BTreeMap<&str, [u32; 2]> = BTreeMap::new();
    let mut add = |zone, [before, after]: [u32; 2]| {
        let count = counts.entry(zone).or_default();
        *count = [count[0] + before, count[1] + after];
    };
    for (index, node) in world.nodes.iter().enumerate() {
        if node.phase != Phase::Leaving && node.pool() == Some(&pool.name) {
            add(zone(index), [1, 1]);
        }
    }
    for &node in going.iter() {
        add(zone(node), [1, 0]);
    }
    for launch in plan.launch.iter().filter(|launch| launch.pool == pool.name) {
        add(&launch.first().zone, [0, 1]);
    }
    let [before, mut after] =
        [0, 1].map(|side| counts.iter().map(|(&zone, count)| (zone, count[side])).collect::<Counts>());

    let mut needed = Vec::new();
    let (tolerated, mut skew) = (excess(&before, pool, policies), excess(&after, pool, policies));
    while skew > tolerated {
        // Where zones tie for the fewest nodes, no one node helps, so the emptiest zone gets one.
        let restorable =
            after.keys().filter_map(|&name| Some((name, going.iter().rposition(|&node| zone(node) == name)?)));
        let effects = restorable.map(|(name, place)| {
            let mut restored = after.clone();
            restored.entry(name).and_modify(|nodes| *nodes += 1);
            (excess(&restored, pool, policies), restored[name], place, restored)
        });
        let Some((left, _, place, restored)) = effects.min() else { break };
        needed.push(going.remove(place));
        (skew, after) = (left, restored);
    }
    needed
}

/// How many nodes stand in zones where the policy would not have put them.
fn excess<'a>(counts: &Counts<'a>, pool: &NodePool, policies: &mut dyn Policies) -> u32 {
    // The zone is made the best in every other way, so only the counts can keep it from the first tier.
    let mut welcomes = |zone: &str, nodes: u32| {
        let choice = |(&name, &count): (&&'a str, &u32)| {
            let (rival, nodes) = if name == zone { (0, nodes) } else { (1, count) };
            let (price, free_addresses) = (Price(1_000_000 + rival), 1_000_000 - rival);
            ZoneChoice { name, price, free_addresses, usable_addresses: 1_000_000, cramped: false, nodes, vcpus: rival }
        };
        let choices: Vec<ZoneChoice> = counts.iter().map(choice).collect();
        let tiers = policies.zone_spread(pool, false, &choices).unwrap_or_default();
        tiers.first().is_some_and(|tier| tier.iter().any(|&index| choices[index].name == zone))
    };
    let mut over = |(&zone, &nodes): (&&str, &u32)| {
        if nodes == 0 || welcomes(zone, nodes - 1) || !welcomes(zone, 0) {
            return 0;
        }
        let (mut welcome, mut unwelcome) = (0, nodes - 1);
        while unwelcome - welcome > 1 {
            let middle = welcome.midpoint(unwelcome);
            if welcomes(zone, middle) { welcome = middle } else { unwelcome = middle }
        }
        nodes - unwelcome
    };
    counts.iter().map(&mut over).sum()
}
