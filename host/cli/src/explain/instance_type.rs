//! How an instance type's allocatable is derived.

use plimsoll_cluster::manifest::InputError;
use plimsoll_model::policy::{Hook, OverheadQuery, Policies, Prediction};
use plimsoll_model::{Hardware, NodePool, Resources, Snapshot, names};

use crate::output::table;

pub fn explain(snapshot: &Snapshot, policies: &mut dyn Policies, name: &str) -> Result<String, InputError> {
    let catalog = &snapshot.region.catalog;
    let kind = catalog.get(name).ok_or_else(|| InputError(format!("\"{name}\" is not a known instance type")))?;
    if snapshot.pools.is_empty() {
        return Err(InputError(
            "the input has no NodePool that can launch, and allocatable depends on its node class".into(),
        ));
    }
    let section = |pool: &NodePool| {
        let observations = pool.class.observations_in(catalog);
        let answer = policies.overhead(
            pool,
            &OverheadQuery { types: &[&kind.hardware], observations: &observations, cni: &snapshot.cni },
        );
        let title =
            format!("{name} in NodePool {}, by policy {}", pool.name, policies.identity(pool, Hook::Overhead).name);
        match answer {
            Ok(answer) => format!("{title}\n{}", derivation(&kind.hardware, &answer.nodes[0])),
            Err(blocked) => format!("{title}\nThe policy {}\n", blocked.error),
        }
    };
    Ok(snapshot.pools.iter().map(section).collect::<Vec<_>>().join("\n"))
}

fn derivation(hardware: &Hardware, node: &Prediction) -> String {
    let kubelet = &node.kubelet;
    let advertised = Resources {
        millicores: i64::from(hardware.vcpus) * 1000,
        memory_bytes: (hardware.memory_mib << 20) as i64,
        ..Resources::default()
    };
    let eviction = Resources {
        memory_bytes: kubelet.memory_eviction.of(node.capacity.memory_bytes),
        disk_bytes: kubelet.disk_eviction.of(node.capacity.disk_bytes),
        ..Resources::default()
    };
    let steps = [
        ("advertised by EC2", &advertised),
        ("capacity", &node.capacity),
        ("less kubeReserved", &kubelet.kube_reserved),
        ("less systemReserved", &kubelet.system_reserved),
        ("less hard eviction", &eviction),
        ("less what real nodes hid", &node.unwritten),
        ("allocatable", &node.allocatable),
    ];
    let row = |(step, amounts): (&str, &Resources)| {
        let cell = |name| {
            Some(amounts.get(name))
                .filter(|&amount| amount > 0)
                .map_or("-".into(), |amount| Resources::describe_amount(name, amount))
        };
        [step.into(), cell(names::CPU), cell(names::MEMORY), cell(names::DISK)]
    };
    let extended = node.allocatable.extended.iter().map(|(name, amount)| format!("{name}: {amount}\n"));
    format!(
        "{}maxPods is {}, and {} pods can have an address ({} ENIs of {} addresses)\n{}",
        table(["", "CPU", "MEMORY", "EPHEMERAL STORAGE"], steps.map(row)),
        kubelet.max_pods,
        node.pod_addresses,
        hardware.network_interfaces,
        hardware.addresses_per_interface,
        extended.collect::<String>(),
    )
}
