//! Puts each packed node to its pool's `launch-gate` policies.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_model::Refusal;
use plimsoll_model::policy::{Blocked, GateAnswer, GateQuery, Hook, Policies, Veto};

use super::{PackedPods, SubnetAssigner};
use crate::masks::Masks;
use crate::pack::{Bin, Item};
use crate::totals::workloads;

/// Of each zone and capacity type, in one call. A fleet request lists no more than this.
const PAGE: usize = 30;

pub(super) enum Gated {
    /// It may be launched as any of `packed.allowed`, which `offering` is one of.
    Passed { offering: usize, packed: PackedPods },
    /// Some of its pods can't have a node of this pool now, so the others are packed again.
    Repack,
    /// Each of its pods could have a node, but only the first so many units this one.
    TooLarge { units: u32 },
}

enum Answer {
    Open(Vec<usize>, Vec<Veto>),
    Closed(Veto),
    /// No offering holds the pods any longer.
    Unasked,
}

impl SubnetAssigner<'_> {
    pub(super) fn pass_gates(
        &self,
        bin: &Bin,
        items: &mut [Item],
        masks: &mut Masks,
        policies: &mut dyn Policies,
    ) -> Result<Gated, Blocked> {
        let (offerings, packed) = (self.supply.offerings, self.packed(bin, items, masks));
        let (variant, pool) =
            (offerings.offering_group(bin.offering).variant, self.pool(offerings.all[bin.offering].offering_group));
        if self.charges.is_none() || !policies.is_named(pool, Hook::LaunchGate) {
            return Ok(Gated::Passed { offering: bin.offering, packed });
        }
        let whole = match self.ask_gates(bin.offering, &packed, masks, policies)? {
            Answer::Open(open, exclusions) => {
                let rank = |&offering: &usize| {
                    (offerings.all[offering].cheapness(), offerings.offering_group(offering).capacity_type)
                };
                let cheapest = open.iter().copied().min_by_key(rank).filter(|_| !open.contains(&bin.offering));
                let packed = PackedPods { allowed: masks.of(open), exclusions, ..packed };
                return Ok(Gated::Passed { offering: cheapest.unwrap_or(bin.offering), packed });
            }
            Answer::Closed(veto) => veto,
            Answer::Unasked => return Ok(Gated::Repack),
        };
        let mut is_held_back = false;
        for &(item, _) in &bin.contents {
            let alone = self.packed(&Bin { offering: bin.offering, contents: vec![(item, 1)] }, items, masks);
            let answer = match bin.units() {
                1 => Answer::Closed(whole.clone()),
                _ => self.ask_gates(bin.offering, &alone, masks, policies)?,
            };
            if let Answer::Closed(Veto { policy, why }) = answer {
                let (item, why) = (&mut items[item], format!("holds its node back: {why}"));
                item.allowed =
                    masks.filter(item.allowed, |offering| offerings.offering_group(offering).variant != variant);
                item.refusal =
                    Some(Arc::new(Refusal::Policy { pool: pool.name.clone(), policy: policy.to_string(), why }));
                is_held_back = true;
            }
        }
        if is_held_back {
            return Ok(Gated::Repack);
        }
        let (mut passing, mut failing) = (1, bin.units());
        while passing + 1 < failing {
            let (units, mut part) = (passing.midpoint(failing), bin.clone());
            part.split_off(units);
            let packed = self.packed(&part, items, masks);
            match self.ask_gates(bin.offering, &packed, masks, policies)? {
                Answer::Open(..) => passing = units,
                Answer::Closed(_) | Answer::Unasked => failing = units,
            }
        }
        Ok(Gated::TooLarge { units: passing })
    }

    /// Asks about dearer and dearer offerings, until some are let through.
    fn ask_gates(
        &self,
        packed_on: usize,
        packed: &PackedPods,
        masks: &Masks,
        policies: &mut dyn Policies,
    ) -> Result<Answer, Blocked> {
        let Some(charges) = &self.charges else { return Ok(Answer::Unasked) };
        let (offerings, snapshot) = (self.supply.offerings, self.supply.snapshot);
        let (home, is_specialised) =
            (offerings.offering_group(packed_on), offerings.hardware(packed_on).is_specialised());
        let siblings = (0..offerings.offering_groups.len())
            .filter(|&group| offerings.offering_groups[group].variant == home.variant);
        let suits = |offering: &usize| is_specialised || !offerings.hardware(*offering).is_specialised();
        let mut unasked: Vec<_> =
            siblings.map(|group| self.holding(group, packed.allowed, &packed.load, masks).filter(suits)).collect();
        let page = if self.supply.has_min_values(home.pool) { usize::MAX } else { PAGE };
        let workloads = workloads(snapshot, &packed.pods);
        let is_replacing = packed.pods.iter().all(|&pod| snapshot.pods[pod].node.is_some());
        let mut reasons: Vec<Veto> = Vec::new();
        loop {
            let asked: Vec<usize> = unasked.iter_mut().flat_map(|group| group.take(page)).collect();
            if asked.is_empty() {
                return Ok(reasons.into_iter().next().map_or(Answer::Unasked, Answer::Closed));
            }
            let priced: Vec<_> = asked.iter().map(|&offering| offerings.priced(offering)).collect();
            let query = GateQuery { offerings: &priced, workloads: &workloads, is_replacing, totals: &charges.totals };
            let exclusions = match policies.gate(&snapshot.pools[home.pool], &query)? {
                GateAnswer::Allow(exclusions) => exclusions,
                GateAnswer::Wait(veto) => return Ok(Answer::Closed(veto)),
            };
            let mut left: BTreeSet<usize> = asked.iter().copied().collect();
            for (veto, positions) in exclusions {
                for position in positions {
                    left.remove(&asked[position]);
                }
                if reasons.iter().all(|known| known.policy != veto.policy) {
                    reasons.push(veto);
                }
            }
            let left = Vec::from_iter(left);
            let groups = left.chunk_by(|&a, &b| offerings.all[a].offering_group == offerings.all[b].offering_group);
            let wide = groups.filter(|group| !self.supply.lacks_min_values(home.pool, group.iter().copied()));
            let open: Vec<usize> = wide.flatten().copied().collect();
            if !open.is_empty() {
                return Ok(Answer::Open(open, reasons));
            }
        }
    }
}
