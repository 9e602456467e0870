//! The `plimsoll run` binary against a real control plane.

mod accounts;
mod addresses;
mod binding;
mod capacity;
mod capture;
mod chart;
mod crashes;
mod differential;
mod disruption;
mod ec2_faults;
mod harm;
mod hot_swap;
mod launch_settings;
mod moto;
mod moves;
mod operator;
mod overhead;
mod provisioning;
mod registry;
mod scheduling;
mod takeover;

const PLIMSOLL: &str = env!("CARGO_BIN_EXE_plimsoll");
