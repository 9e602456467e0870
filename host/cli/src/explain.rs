//! `plimsoll explain`.

use plimsoll_cluster::manifest::InputError;
use plimsoll_model::policy::{Hook, OverheadQuery, Policies, Prediction};
use plimsoll_model::{Hardware, NodePool, Resources, Snapshot, names, some_of};
use plimsoll_sandbox::Session;

use crate::offline::{Decision, Source};
use crate::output::{self, table};

#[derive(clap::Args)]
pub struct Args {
    /// What to explain
    #[arg(value_enum)]
    subject: Subject,

    /// A pod as NAMESPACE/NAME, a node, or an instance type
    name: String,

    #[command(flatten)]
    source: Source,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// Where a pod goes, or why it has no node
    Pod,
    /// Why a node stays or goes
    Node,
    /// How an instance type's allocatable is derived, in each NodePool
    Type,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (loaded, planning) = (args.source.load()?, &args.source.planning);
    let text = match args.subject {
        Subject::Pod => pod(&loaded.decide(planning), &args.name)?,
        Subject::Node => node(&loaded.decide(planning), &args.name)?,
        Subject::Type => {
            instance_type(&loaded.snapshot(planning), &mut Session::new(&loaded.policies, loaded.now), &args.name)?
        }
    };
    Ok(output::print(&text)?)
}

fn pod(Decision { snapshot, plan, .. }: &Decision, name: &str) -> Result<String, InputError> {
    let name = if name.contains('/') { name.to_owned() } else { format!("default/{name}") };
    let Some(pod) = snapshot.pods.iter().find(|pod| *pod.name == name) else {
        let known = some_of(snapshot.pods.iter().map(|pod| &pod.name), 5, ", ");
        return Err(InputError(format!(
            "the input has no pod {name}; it has {}",
            if known.is_empty() { "none" } else { &known }
        )));
    };
    let requests = pod.shape.requests.iter().filter(|(resource, _)| *resource != names::PODS);
    let requests = some_of(
        requests.map(|(resource, amount)| format!("{} {resource}", Resources::format_amount(resource, amount))),
        9,
        ", ",
    );
    let fate = if let Some(unplaced) = plan.unschedulable.iter().find(|unplaced| unplaced.pod == pod.name) {
        format!("It gets no node. {:?}: {}", unplaced.refusal.reason(), unplaced.refusal)
    } else if let Some(launch) = plan.launch.iter().find(|launch| launch.pods.contains(&pod.name)) {
        let (first, others) = (launch.first(), output::count(launch.pods.len() - 1, "other pod"));
        let node =
            format!("{} {} in {} ({})", launch.capacity_type.label(), first.instance_type, first.zone, first.subnet);
        format!("It goes to a new node of NodePool {}, with {others}: {node} at {}", launch.pool, first.price)
    } else if let Some(placement) = plan.place.iter().find(|placement| placement.pod == pod.name) {
        format!("It fits on {}, so it needs no new node", placement.node)
    } else {
        format!("It is bound to {}", pod.node.as_deref().unwrap_or("no node"))
    };
    Ok(format!("{name} requests {}.\n{fate}.\n", if requests.is_empty() { "nothing" } else { &requests }))
}

fn node(Decision { snapshot, plan, .. }: &Decision, name: &str) -> Result<String, InputError> {
    let Some(node) = snapshot.nodes.iter().find(|node| *node.name == *name || node.claim.as_deref() == Some(name))
    else {
        let known = some_of(snapshot.nodes.iter().map(|node| &node.name), 5, ", ");
        return Err(InputError(format!(
            "the input has no node {name}; it has {}",
            if known.is_empty() { "none" } else { &known }
        )));
    };
    let mut requested = Resources::default();
    for pod in snapshot.pods.iter().filter(|pod| pod.node.as_ref() == Some(&node.name)) {
        requested += &pod.shape.requests;
    }
    let usage = [names::CPU, names::MEMORY, names::PODS].map(|resource| {
        let [used, all] =
            [&requested, &node.allocatable].map(|amounts| Resources::describe_amount(resource, amounts.get(resource)));
        format!("{used} of {all} {resource}")
    });
    let fate = if let Some(removal) = plan.remove.iter().find(|removal| removal.node == node.name) {
        format!("It goes. {:?}: {}", removal.reason, removal.message)
    } else if let Some(keep) = plan.keep.iter().find(|keep| keep.node == node.name) {
        format!("It stays: {}", keep.message)
    } else if node.disruption_state.is_some() {
        "It is being removed already".into()
    } else {
        format!("It stays: it has no {} label, so Plimsoll doesn't manage it", names::NODE_POOL)
    };
    Ok(format!("{} has requests for {}.\n{fate}.\n", node.name, usage.join(", ")))
}

fn instance_type(snapshot: &Snapshot, policies: &mut dyn Policies, name: &str) -> Result<String, InputError> {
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
