//! `subnet-rank`: which of a zone's subnets a node goes to.

use plimsoll_model::policy::{Blocked, Hook, SubnetLedger};
use plimsoll_model::{Hardware, NodePool};

use super::wit::subnet_rank::Request;
use super::{Call, a_selection};
use crate::Session;
use crate::sample::{self, Sample};
use crate::wire::{self, fact, subnets};

pub fn ask(
    session: &mut Session,
    pool: &NodePool,
    kind: &Hardware,
    ledgers: &[SubnetLedger],
) -> Result<Vec<usize>, Blocked> {
    let mut request = request(&pool.name, kind, ledgers);
    if session.is_overheard(pool, Hook::SubnetRank) {
        request.extra.push(fact("hardware", wire::hardware(kind)));
    }
    let ranked = session.ask(pool, &session.prepare(pool, request))?;
    Ok(ranked.iter().filter_map(|id| ledgers.iter().position(|ledger| ledger.subnet.id == *id)).collect())
}

impl Call for Request {
    const HOOK: Hook = Hook::SubnetRank;
    const FUNCTION: &'static str = "rank";
    type Answer = Vec<String>;

    has_extra!();

    fn items(&self) -> usize {
        self.subnets.len()
    }

    fn validate(&self, answer: &Self::Answer) -> Result<(), String> {
        a_selection(self.subnets.iter().map(|subnet| &subnet.id), answer.iter())
    }

    fn trial(sample: &Sample) -> Self {
        request(sample::POOL, &sample.hardware, &sample.ledgers())
    }

    fn after(&self, previous: &Self::Answer) -> Self {
        let ranked = previous.iter().filter_map(|id| self.subnets.iter().find(|subnet| subnet.id == *id));
        Self { subnets: ranked.cloned().collect(), ..self.clone() }
    }

    fn is_moot(&self) -> bool {
        self.subnets.is_empty()
    }
}

fn request(pool: &str, kind: &Hardware, ledgers: &[SubnetLedger]) -> Request {
    Request { pool: pool.into(), instance_type: kind.name.clone(), subnets: subnets(ledgers), extra: Vec::new() }
}
