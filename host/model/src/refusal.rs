//! Why a pod gets no node. Events, logs and the command line all render this one value.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use crate::{CapacityType, HostPort, NodeTerms, Resources, Taint, format_duration};

/// The checks on a candidate node, in the order in which they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Reason {
    Taints,
    Requirements,
    Volume,
    Devices,
    HostPort,
    Resources,
    Topology,
    MinValues,
    Limits,
    Capacity,
    Addresses,
    Policy,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// Holds why each pool is broken.
    NoPool(Vec<String>),
    Taints(Vec<(String, Taint)>),
    /// `offered` lists, for each label in `terms`, values that the pools do offer.
    Requirements {
        terms: NodeTerms,
        offered: Vec<(String, Vec<String>)>,
        broken: Vec<String>,
    },
    VolumeProblem(String),
    VolumeTopology(NodeTerms),
    VolumeLimit {
        driver: String,
        wanted: i64,
        instance_type: String,
        limit: i64,
    },
    /// About its ResourceClaims.
    Devices(String),
    HostPort {
        port: HostPort,
        daemon_set: String,
    },
    Resources(Box<Shortfall>),
    /// Describes the rule that can't be kept.
    Topology(String),
    MinValues {
        pool: String,
        key: String,
        wanted: u32,
        found: u32,
    },
    Limits {
        /// `None` for a limit on the whole cluster.
        pool: Option<String>,
        resource: String,
        limit: i64,
        used: i64,
        instance_type: String,
        takes: i64,
    },
    Capacity {
        instance_types: Vec<String>,
        zones: Vec<String>,
        capacity_types: Vec<CapacityType>,
    },
    /// A placement group or a zonal shift rules out the zones that suit it.
    Zone(String),
    /// Holds the policy's reason for each subnet.
    Addresses(Vec<String>),
    Policy {
        pool: String,
        policy: String,
        why: String,
    },
    /// Nodes were launched for the pod, and the scheduler refused them.
    LaunchLoop {
        launches: u32,
        wait: Duration,
        scheduler: String,
    },
    Gated,
    /// Its node is leaving, but this keeps it there.
    NotEvictable(String),
    /// The planner found a node, and the audit rejected it.
    Audit(String),
}

/// How far the closest instance type is from holding a pod.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    pub pool: String,
    pub instance_type: String,
    pub resource: String,
    pub requested: i64,
    /// What EC2 advertises, where it advertises this resource.
    pub advertised: Option<i64>,
    pub capacity: i64,
    pub allocatable: i64,
    pub daemon_sets: i64,
    /// The part of what is held back that was learned from real nodes.
    pub learned: i64,
    pub policy: String,
}

impl Refusal {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Taints(_) => Reason::Taints,
            Self::NoPool(_) | Self::Requirements { .. } => Reason::Requirements,
            Self::VolumeProblem(_) | Self::VolumeTopology(_) | Self::VolumeLimit { .. } => Reason::Volume,
            Self::Devices(_) => Reason::Devices,
            Self::HostPort { .. } => Reason::HostPort,
            Self::Resources(_) => Reason::Resources,
            Self::Topology(_) | Self::Audit(_) => Reason::Topology,
            Self::MinValues { .. } => Reason::MinValues,
            Self::Limits { .. } => Reason::Limits,
            Self::Capacity { .. } | Self::Zone(_) => Reason::Capacity,
            Self::Addresses(_) => Reason::Addresses,
            Self::Policy { .. } | Self::LaunchLoop { .. } | Self::Gated | Self::NotEvictable(_) => Reason::Policy,
        }
    }
}

/// The first few items, and a count of the rest.
pub fn some_of<T: fmt::Display>(items: impl IntoIterator<Item = T>, most: usize, separator: &str) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(separator),
        more => format!("{} and {more} more", shown.join(separator)),
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoPool(broken) if broken.is_empty() => write!(out, "there is no NodePool"),
            Self::NoPool(broken) => write!(out, "no NodePool can launch it: {}", some_of(broken, 3, "; ")),
            Self::Taints(taints) => {
                let taints = taints.iter().map(|(pool, taint)| format!("{taint} of NodePool {pool}"));
                write!(out, "it does not tolerate {}", some_of(taints, 3, ", "))
            }
            Self::Requirements { terms, offered, broken } => {
                write!(out, "no NodePool that it tolerates meets {terms}")?;
                offered.iter().try_for_each(|(key, values)| match values.is_empty() {
                    true => write!(out, "; none of their nodes has {key}"),
                    false => write!(out, "; they offer {key} {}", some_of(values, 5, ", ")),
                })?;
                if broken.is_empty() {
                    Ok(())
                } else {
                    write!(out, "; other pools can't launch: {}", some_of(broken, 3, "; "))
                }
            }
            Self::VolumeProblem(why) | Self::Devices(why) | Self::Zone(why) => out.write_str(why),
            Self::VolumeTopology(terms) => {
                write!(out, "its volumes need {terms}, which no NodePool that suits it offers")
            }
            Self::VolumeLimit { driver, wanted, instance_type, limit } => {
                write!(
                    out,
                    "it has {wanted} {driver} volumes, and the closest type, {instance_type}, can attach {limit}"
                )
            }
            Self::HostPort { port, daemon_set } => {
                write!(out, "DaemonSet {daemon_set} takes host port {port} on every node that suits it")
            }
            Self::Resources(shortfall) => shortfall.fmt(out),
            Self::Topology(rule) => out.write_str(rule),
            Self::MinValues { pool, key, wanted, found } => {
                write!(out, "NodePool {pool} wants a choice of {wanted} values of {key}, and {found} can hold it")
            }
            Self::Limits { pool, resource, limit, used, instance_type, takes } => {
                let [limit, used, takes] =
                    [limit, used, takes].map(|&amount| Resources::describe_amount(resource, amount));
                let holder = pool.as_ref().map_or("the cluster".into(), |pool| format!("NodePool {pool}"));
                write!(
                    out,
                    "{holder} has {used} of its limit of {limit} {resource}, and {instance_type} would add {takes}"
                )
            }
            Self::Capacity { instance_types, zones, capacity_types } => write!(
                out,
                "it fits {}, but EC2 has no {} capacity for that in {} right now",
                some_of(instance_types, 4, ", "),
                some_of(capacity_types.iter().map(|capacity_type| capacity_type.label()), 2, " or "),
                some_of(zones, 6, ", "),
            ),
            Self::Addresses(subnets) => write!(out, "no subnet can carry its node: {}", some_of(subnets, 4, "; ")),
            Self::Policy { pool, policy, why } => write!(out, "policy {policy} of NodePool {pool} {why}"),
            Self::LaunchLoop { launches, wait, scheduler } => write!(
                out,
                "{launches} nodes were launched for it and it still did not schedule, so the next waits {}. The scheduler says: {scheduler}",
                format_duration(*wait),
            ),
            Self::Gated => out.write_str("it has a scheduling gate, so the scheduler doesn't try it"),
            Self::NotEvictable(why) => write!(out, "{why} keeps it on its node, so another would only stand empty"),
            Self::Audit(fault) => write!(out, "the audit rejected its place in the plan: {fault}"),
        }
    }
}

impl fmt::Display for Shortfall {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { pool, instance_type, resource, policy, .. } = self;
        let show = |amount| Resources::describe_amount(resource, amount);
        write!(
            out,
            "closest is {instance_type} of NodePool {pool}: the pod requests {} {resource}",
            show(self.requested)
        )?;
        if self.capacity == 0 {
            return write!(out, ", and it has none");
        }
        let whole = self.advertised.unwrap_or(self.capacity);
        write!(out, ", {} too much. Of {}", show(self.requested + self.daemon_sets - self.allocatable), show(whole))?;
        if whole > self.allocatable {
            write!(out, ", policy {policy} takes off {}", show(whole - self.allocatable))?;
        }
        if self.learned > 0 {
            write!(out, " ({} of it learned from real nodes)", show(self.learned))?;
        }
        write!(out, ", {} is allocatable, and DaemonSets take {}", show(self.allocatable), show(self.daemon_sets))
    }
}
