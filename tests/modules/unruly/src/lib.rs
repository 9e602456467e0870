//! Misbehaves as its settings say. It passes the trial call unless told otherwise, so that it fails on real work.

#[path = "../../vices.rs"]
mod vices;

use std::cell::Cell;

use plimsoll_sdk::ip_headroom::{Admission, AdmitRequest, Debit, Node, SettleRequest, Settlement, Verdict};
use plimsoll_sdk::{DisruptionVeto, IpHeadroom, SubnetRank, disruption_veto, subnet_rank};
use serde::Deserialize;
use vices::{Vice, huge};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Unruly {
    vice: Vice,
    #[serde(default)]
    on_trial: bool,
    /// It vetoes every removal.
    #[serde(default)]
    frozen: bool,
    #[serde(default)]
    seed: Cell<u64>,
    #[serde(skip)]
    calls: Cell<usize>,
}

impl Unruly {
    fn below(&self, bound: u32) -> u32 {
        self.seed.set(self.seed.get().wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407));
        (self.seed.get() >> 33) as u32 % bound.max(1)
    }
}

impl SubnetRank for Unruly {
    fn rank(&self, request: &subnet_rank::Request) -> Vec<String> {
        let mut ids: Vec<String> = request.subnets.iter().map(|subnet| subnet.id.clone()).collect();
        if request.pool == "trial" && !self.on_trial {
            return ids;
        }
        self.vice.indulge();
        match self.vice {
            Vice::HugeAnswer => ids = vec![huge()],
            Vice::InvalidAnswer => ids = vec!["subnet-elsewhere".into()],
            Vice::Remember => ids.rotate_left(self.calls.replace(self.calls.get() + 1) % request.subnets.len()),
            _ => {}
        }
        ids
    }
}

impl IpHeadroom for Unruly {
    fn admit(&self, request: &AdmitRequest) -> Vec<Vec<Verdict>> {
        let verdict = |node: &Node, id: &String| {
            let free = request.subnets.iter().find(|subnet| subnet.id == *id).map_or(0, |subnet| subnet.free);
            let addresses = match self.vice {
                Vice::Gamble if id != "subnet-trial" && self.below(400) == 0 => free + 1,
                Vice::Gamble if id != "subnet-trial" => self.below(free + 1),
                _ => free.min(1),
            };
            let (most_pods, debits) =
                (node.pods + self.below(50), vec![Debit { subnet: id.clone(), addresses, prefixes: 0 }]);
            if addresses == 0 {
                Verdict::Refused("no".into())
            } else {
                Verdict::Admitted(Admission { most_pods, debits })
            }
        };
        request.nodes.iter().map(|node| request.candidates.iter().map(|id| verdict(node, id)).collect()).collect()
    }

    fn settle(&self, request: &SettleRequest) -> Vec<Settlement> {
        let gambling = self.vice == Vice::Gamble;
        let settle = |subnet: &String| Settlement {
            max_pods: None,
            growth: Vec::from_iter(gambling.then(|| Debit {
                subnet: subnet.clone(),
                addresses: self.below(20),
                prefixes: 0,
            })),
            reserve_growth: gambling && self.below(2) == 0,
        };
        request.nodes.iter().map(|planned| settle(&planned.subnet)).collect()
    }
}

impl DisruptionVeto for Unruly {
    fn veto(&self, request: &disruption_veto::Request) -> Vec<Option<String>> {
        assert!(self.vice != Vice::PanicInVeto || request.pool == "trial", "I can't decide");
        vec![self.frozen.then(|| "it is frozen".into()); request.nodes.len()]
    }
}

plimsoll_sdk::export!(Unruly: SubnetRank, IpHeadroom, DisruptionVeto);
