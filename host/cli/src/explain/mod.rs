//! `plimsoll explain`.

mod answers;
mod instance_type;

use plimsoll_cluster::Index;
use plimsoll_cluster::manifest::InputError;
use plimsoll_model::{Pod, Resources, names, some_of};
use plimsoll_sandbox::Session;

use crate::offline::{Decision, Loaded, Source};
use crate::output;

#[derive(clap::Args)]
#[command(mut_arg("files", |files| files.required(false)), after_help = "Without -f, it reads the live cluster.")]
pub struct Args {
    /// What to explain
    #[arg(value_enum)]
    subject: Subject,

    /// A pod or a workload as NAMESPACE/NAME, a node, or an instance type
    name: String,

    #[command(flatten)]
    source: Source,

    #[command(flatten)]
    capture: crate::capture::Capture,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// Where a pod goes, or why it has no node. For a workload, one of its pods that waits
    #[value(alias = "workload")]
    Pod,
    /// Why a node stays or goes
    Node,
    /// How an instance type's allocatable is derived, in each NodePool
    Type,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let (loaded, planning) = (args.source.load_or_capture(&args.capture)?, &args.source.planning);
    let text = match args.subject {
        Subject::Pod => pod(&loaded, &loaded.decide(planning, None), &args.name)?,
        Subject::Node => node(&loaded, &loaded.decide(planning, Some(&args.name)), &args.name)?,
        Subject::Type => instance_type::explain(
            &loaded.snapshot(planning),
            &mut Session::new(&loaded.policies, loaded.now),
            &args.name,
        )?,
    };
    Ok(output::print(&text)?)
}

fn pod(loaded: &Loaded, Decision { snapshot, plan, .. }: &Decision, name: &str) -> Result<String, InputError> {
    let name = if name.contains('/') { name.to_owned() } else { format!("default/{name}") };
    let replicas: Vec<&Pod> = snapshot.pods.iter().filter(|pod| is_replica(pod, &name, &loaded.input.index)).collect();
    let is_refused = |pod: &Pod| plan.unschedulable.iter().any(|unplaced| unplaced.pod == pod.name);
    let named = snapshot.pods.iter().find(|pod| *pod.name == name);
    let Some(pod) = named.or_else(|| replicas.iter().copied().min_by_key(|pod| (!is_refused(pod), pod.node.is_some())))
    else {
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
    let mut answers = answers::Answers::default();
    let fate = if let Some(unplaced) = plan.unschedulable.iter().find(|unplaced| unplaced.pod == pod.name) {
        format!("It gets no node. {:?}: {}", unplaced.refusal.reason(), unplaced.refusal)
    } else if let Some(launch) = plan.launch.iter().find(|launch| launch.pods.contains(&pod.name)) {
        answers.add_launch(&launch.policies, launch.first(), &launch.exclusions);
        let (first, others) = (launch.first(), output::count(launch.pods.len() - 1, "other pod"));
        let node =
            format!("{} {} in {} ({})", launch.capacity_type.label(), first.instance_type, first.zone, first.subnet);
        format!("It goes to a new node of NodePool {}, with {others}: {node} at {}", launch.pool, first.cost())
    } else if let Some(placement) = plan.place.iter().find(|placement| placement.pod == pod.name) {
        answers.add_origin(loaded, snapshot, &placement.node);
        format!("It fits on {}, so it needs no new node", placement.node)
    } else {
        answers.add_origin(loaded, snapshot, pod.node.as_deref().unwrap_or_default());
        format!("It is bound to {}", pod.node.as_deref().unwrap_or("no node"))
    };
    let (all, bound) = (output::count(replicas.len(), "pod"), replicas.iter().filter(|pod| pod.node.is_some()).count());
    let of_workload =
        if named.is_some() { String::new() } else { format!("{name} has {all}, with {bound} on nodes.\n") };
    Ok(format!(
        "{of_workload}{} requests {}.\n{fate}.\n{answers}",
        pod.name,
        if requests.is_empty() { "nothing" } else { &requests }
    ))
}

/// By its workload's selector or, where the input lacks that, by its own name.
fn is_replica(pod: &Pod, workload: &str, index: &Index) -> bool {
    let all = [&index.deployments, &index.stateful_sets, &index.replica_sets, &index.jobs];
    match all.into_iter().find_map(|all| all.get(workload)).and_then(|found| Some((found, found.selector.as_ref()?))) {
        Some((found, selector)) => pod.shape.namespace == found.meta.namespace && selector.matches(&pod.shape.labels),
        None => pod.workload().is_some_and(|own| own == workload),
    }
}

fn node(
    loaded: &Loaded,
    decision @ Decision { snapshot, plan, .. }: &Decision,
    name: &str,
) -> Result<String, InputError> {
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
    let mut answers = answers::Answers::default();
    answers.add_origin(loaded, snapshot, &node.name);
    answers.add_removal(loaded, decision, node);
    Ok(format!("{} has requests for {}.\n{fate}.\n{answers}", node.name, usage.join(", ")))
}
