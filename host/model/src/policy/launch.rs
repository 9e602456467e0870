//! The questions and answers about where, as what and whether a node is launched.

use std::collections::BTreeMap;

use super::Veto;
use crate::{CapacityType, Hardware, Image, PodShape, Price, Time};

#[derive(Clone, Copy, Debug)]
pub struct ZoneChoice<'a> {
    pub name: &'a str,
    pub price: Price,
    pub free_addresses: u64,
    pub usable_addresses: u64,
    pub cramped: bool,
    pub nodes: u32,
    pub vcpus: u64,
}

/// An instance type in a zone.
#[derive(Clone, Copy, Debug)]
pub struct Priced<'a> {
    pub hardware: &'a Hardware,
    pub zone: &'a str,
    pub capacity_type: CapacityType,
    pub list_price: Price,
    /// Of the same type in the same zone.
    pub on_demand_price: Option<Price>,
}

/// Equal nodes that are paid for.
#[derive(Clone)]
pub struct Fleet<'a> {
    pub offering: Priced<'a>,
    pub nodes: u32,
    /// How many of them each pool has.
    pub pools: BTreeMap<&'a str, u32>,
}

/// A planned node, for the `launch-gate` hook.
pub struct GateQuery<'a> {
    pub offerings: &'a [Priced<'a>],
    /// Equal pods, how many there are, and their share of the node.
    pub workloads: &'a [(&'a PodShape, u32, f64)],
    pub is_replacing: bool,
    pub totals: &'a Totals<'a>,
}

/// What the nodes of all pools add up to.
#[derive(Clone, Default)]
pub struct Totals<'a> {
    pub pools: BTreeMap<(&'a str, CapacityType), Total>,
    pub namespaces: BTreeMap<&'a str, Total>,
    /// By pool and time: how many nodes were asked for.
    pub launches: BTreeMap<(&'a str, Time), u32>,
}

/// Of whole nodes, or of shares in them. The price is at list, in millionths of a dollar an hour.
#[derive(Clone, Copy, Default)]
pub struct Total {
    pub nodes: f64,
    pub vcpus: f64,
    pub price: f64,
}

pub enum GateAnswer {
    /// Each policy that excludes any offerings, with their indices.
    Allow(Vec<(Veto, Vec<usize>)>),
    Wait(Veto),
}

/// An image that a pool could launch, and how many nodes run it.
pub struct ImageUse<'a> {
    pub image: &'a Image,
    pub pool_nodes: u32,
    pub class_nodes: u32,
}
