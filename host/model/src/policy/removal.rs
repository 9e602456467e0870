//! The questions and answers about nodes that go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::{Labels, Launch, Node, PodShape, Price, RemovalReason, Time};

/// A node that could be removed, for the `disruption-veto` hook.
pub struct Departure<'a> {
    pub node: &'a Node,
    pub reason: RemovalReason,
    /// As its claim's Drifted condition names it.
    pub drift: Option<&'static str>,
    /// Equal pods, and how many of each.
    pub workloads: Vec<(&'a PodShape, u32)>,
}

/// Nodes of one pool that could be removed to save money, for the `move-review` hook.
pub struct ProposedMove<'a> {
    pub nodes: Vec<RemovedNode<'a>>,
    pub replacements: &'a [Launch],
    /// Equal pods, and when each started.
    pub workloads: Vec<(&'a PodShape, Vec<Option<Time>>)>,
    pub saving: Price,
    pub price_per_pod: Price,
    /// How long the saving has been there to take, where that is known.
    pub waste_age: Option<Duration>,
    pub leaving: u32,
}

pub struct RemovedNode<'a> {
    pub node: &'a Node,
    pub price: Price,
    /// From 0 to 1.
    pub used: f64,
}

/// Why a move waits.
#[derive(Clone, Debug, PartialEq)]
pub struct Delay {
    pub policy: Arc<str>,
    pub why: String,
    /// When it could go if nothing changes.
    pub until: Option<Time>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct DriftedNodes {
    pub nodes: u32,
    pub leaving: u32,
}

/// Of one pool.
pub type DriftedByZone<'a> = BTreeMap<&'a str, DriftedNodes>;

/// A leaving node, for the `drain-order` hook.
pub struct DrainQuery {
    pub node: Arc<str>,
    pub labels: Arc<Labels>,
    /// Each by `namespace/name`.
    pub pods: Vec<(Arc<str>, Arc<PodShape>)>,
}
