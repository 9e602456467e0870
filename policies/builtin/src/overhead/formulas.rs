//! Capacity and reservations as functions of the hardware. docs/policies.md gives each one's source and accuracy.

use plimsoll_sdk::overhead::{AmiFamily, Amounts, Request};
use plimsoll_sdk::{Architecture, InstanceType};

use crate::Percent;

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// A fit that stays under what real nodes reported. The second line keeps it from wasting most of a tiny node.
pub fn fitted_memory_mib(kind: &InstanceType) -> u64 {
    let share = |per_thousand: u64| (kind.memory_mib * per_thousand).div_ceil(1000);
    let lost = match kind.family() {
        "vt1" => 1024 + share(45),
        _ => (320 + share(45)).min(128 + share(80)),
    };
    kind.memory_mib.saturating_sub(lost)
}

/// Karpenter's rule, which also takes off the 64 MiB that Graviton keeps for contiguous allocations.
pub fn flat_memory_mib(kind: &InstanceType, overhead: Percent) -> u64 {
    let memory = kind.memory_mib.saturating_sub(if kind.architecture == Architecture::Arm64 { 64 } else { 0 });
    memory.saturating_sub(overhead.of(memory))
}

/// The kubelet reports the filesystem, which is smaller than the device under it.
pub fn filesystem_bytes(request: &Request, kind: &InstanceType) -> u64 {
    if request.use_instance_store && kind.instance_store_gb > 0 {
        return kind.instance_store_gb * 990_000_000;
    }
    let lost_kib = if request.ami_family == AmiFamily::Al2 { 21_524 } else { 77_844 };
    request.volume_bytes.saturating_sub(lost_kib * 1024)
}

pub fn eks_reserved(kind: &InstanceType, pods: u32) -> Amounts {
    Amounts { millicores: reserved_millicores(kind), memory_bytes: (255 + 11 * u64::from(pods)) * MIB, disk_bytes: GIB }
}

pub fn gke_reserved(kind: &InstanceType, disk_bytes: u64) -> Amounts {
    let bands = [(4096, 2500), (4096, 2000), (8192, 1000), (112 * 1024, 600), (u64::MAX, 200)];
    let memory_mib = if kind.memory_mib < 1024 { 255 } else { banded(kind.memory_mib, &bands) };
    Amounts {
        millicores: reserved_millicores(kind),
        memory_bytes: memory_mib * MIB,
        disk_bytes: (disk_bytes / 2).min(disk_bytes / 100 * 35 + 6 * GIB).min(100 * GIB),
    }
}

/// EC2 doesn't publish branch limits. Nearly every type of a size has at least this many.
pub fn branch_interfaces(kind: &InstanceType) -> u32 {
    match kind.vcpus {
        0..4 => 3,
        4..8 => 4,
        8..16 => 17,
        16..24 => 34,
        _ => 50,
    }
}

fn reserved_millicores(kind: &InstanceType) -> u64 {
    banded(u64::from(kind.vcpus) * 1000, &[(1000, 600), (1000, 100), (2000, 50), (u64::MAX, 25)])
}

/// Sums a share of each successive band, given as its width and its share in ten-thousandths.
fn banded(mut amount: u64, bands: &[(u64, u64)]) -> u64 {
    let mut total = 0;
    for &(width, share) in bands {
        let within = amount.min(width);
        total += within * share / 10_000;
        amount -= within;
    }
    total
}
