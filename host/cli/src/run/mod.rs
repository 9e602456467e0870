//! `plimsoll run`: drives the controller on real time.

pub mod discover;
mod memory;
mod serve;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use plimsoll_aws::Aws;
use plimsoll_cluster::lease::Election;
use plimsoll_cluster::live::LiveCluster;
use plimsoll_cluster::manifest::InputError;
use plimsoll_cluster::{Kind, Leadership};
use plimsoll_controller::{Core, Settings};
use plimsoll_executor::{Executor, Heartbeat, drive};
use plimsoll_model::quantity;
use plimsoll_registry::Key;
use plimsoll_sandbox::Recorder;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::flags::{Behaviour, Planning};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    identity: discover::Identity,

    /// Write nothing to the cluster or to AWS, take no Lease, and log what would be done
    #[arg(long, env = "DRY_RUN")]
    dry_run: bool,

    /// Don't check each EC2NodeClass's permissions with EC2's dry-run calls
    #[arg(long, env = "DISABLE_DRY_RUN")]
    disable_dry_run: bool,

    /// The name or URL of the SQS queue that gets spot warnings, state changes and health events
    #[arg(long, env = "INTERRUPTION_QUEUE", value_name = "QUEUE")]
    interruption_queue: Option<String>,

    /// Use the built-in on-demand prices, for a VPC that can't reach the Price List API
    #[arg(long, env = "ISOLATED_VPC")]
    isolated_vpc: bool,

    /// Keep a log of hook calls in this folder, for `policy replay`
    #[arg(long, env = "RECORD", value_name = "DIR")]
    record: Option<PathBuf>,

    /// The most that the log may hold. Its older half is dropped when it is full
    #[arg(long, env = "RECORD_LIMIT", value_name = "BYTES", value_parser = quantity::parse, default_value = "64Mi")]
    record_limit: i64,

    /// A public key in PEM, or a file of them. With any, a module must be built in or have a cosign signature by one
    #[arg(long, env = "SIGNING_KEY", value_name = "KEY")]
    signing_key: Vec<String>,

    #[command(flatten)]
    registry: crate::registry::Access,

    /// Where the controller keeps the last good version of each policy
    #[arg(long, env = "SYSTEM_NAMESPACE", default_value = "kube-system")]
    namespace: String,

    /// The Lease that only one of Plimsoll's and Karpenter's replicas can hold
    #[arg(long, env = "LEADER_ELECTION_NAME", value_name = "NAME", default_value = "karpenter-leader-election")]
    leader_election_name: String,

    /// The Lease's namespace. Beside Karpenter, it must be Karpenter's [default: --namespace]
    #[arg(long, env = "LEADER_ELECTION_NAMESPACE", value_name = "NAMESPACE")]
    leader_election_namespace: Option<String>,

    /// Act without the Lease. Nothing else may then manage these NodeClaims
    #[arg(long, env = "DISABLE_LEADER_ELECTION")]
    disable_leader_election: bool,

    /// debug, info, warn or error. Logs are JSON unless stdout is a terminal
    #[arg(long, env = "LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,

    #[command(flatten)]
    ports: serve::Ports,

    #[command(flatten)]
    planning: Planning,

    #[command(flatten)]
    behaviour: Behaviour,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let logs = tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::new(format!("warn,plimsoll={}", args.log_level)))
        .with_target(false);
    if std::io::stdout().is_terminal() {
        logs.init()
    } else {
        logs.json().flatten_event(true).init()
    }
    if std::env::var("LOG_OUTPUT_PATHS").is_ok_and(|paths| !["", "stdout"].contains(&paths.as_str())) {
        tracing::warn!("LOG_OUTPUT_PATHS has no effect");
    }
    memory::release_eagerly();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .on_thread_park(memory::tidy)
        .enable_all()
        .build()?;
    // The core has this thread to itself, so the probes and the Lease go on if it stops.
    let outcome = runtime.block_on(control(args));
    runtime.shutdown_background();
    outcome
}

pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await.context("can't find a cluster; set KUBECONFIG, or run inside one")?;
    // An eviction that a budget forbids is answered with 429, and the client would keep repeating it.
    config.default_retry = false;
    Ok(kube::Client::try_from(config)?)
}

fn signing_keys(given: &str) -> anyhow::Result<Vec<Key>> {
    let text = match given.contains("-----BEGIN") {
        true => given.into(),
        false => {
            std::fs::read_to_string(given).map_err(|error| InputError(format!("--signing-key: {given}: {error}")))?
        }
    };
    Ok(Key::from_pem(&text).map_err(|why| InputError(format!("--signing-key: {why}")))?)
}

async fn control(args: &Args) -> anyhow::Result<()> {
    let mut keys = Vec::new();
    for given in &args.signing_key {
        keys.extend(signing_keys(given)?);
    }
    let client = connect().await?;
    let cloud = Aws::from_environment(plimsoll_aws::Options {
        interruption_queue: args.interruption_queue.clone().filter(|queue| !queue.is_empty()),
        isolated_vpc: args.isolated_vpc,
        kubernetes_version: Some(discover::kubernetes_version(client.clone())),
    })
    .await?;
    let election = (!args.disable_leader_election && !args.dry_run).then(|| {
        let namespace =
            args.leader_election_namespace.as_ref().filter(|name| !name.is_empty()).unwrap_or(&args.namespace);
        let identity = format!("{}_{:016x}", std::env::var("HOSTNAME").unwrap_or("plimsoll".into()), fastrand::u64(..));
        Arc::new(Election::new(&client, namespace, &args.leader_election_name, identity))
    });
    let settings = Settings {
        cluster: args.identity.discover(&cloud, &client).await?,
        namespace: args.namespace.clone(),
        seed: fastrand::u64(..),
        dry_run: args.dry_run,
        signing_keys: keys.iter().map(|key| key.fingerprint.clone()).collect(),
        validates_classes: !args.disable_dry_run,
        ..args.behaviour.settings(&args.planning)
    };
    let (runtime, mut policies) = args.planning.sandbox()?;
    if let Some(folder) = &args.record {
        let recorder = Recorder::open(folder, args.record_limit as u64);
        policies.recorder = Some(Arc::new(recorder.with_context(|| format!("can't record in {}", folder.display()))?));
    }
    let (sender, changes) = tokio::sync::mpsc::unbounded_channel();
    let executor = Executor {
        cluster: Arc::new(LiveCluster::watch(
            client,
            Kind::watched(settings.planner.surge, &settings.features),
            sender,
        )),
        cloud: Arc::new(cloud),
        registries: args.registry.registries(keys),
        cluster_name: settings.cluster.name.clone(),
        // A dry run gets a leadership that is never held.
        leadership: election
            .as_ref()
            .map(|election| election.leadership.clone())
            .or(args.dry_run.then(Leadership::default)),
        tidy: memory::tidy,
    };
    let (core, heartbeat) = (Core::new((runtime, policies), settings), Heartbeat::default());
    args.ports.serve(core.metrics(), heartbeat.clone()).await?;

    let mut campaign = tokio::spawn({
        let (election, heartbeat) = (election.clone(), heartbeat.clone());
        async move {
            match election {
                Some(election) => election.run(|| heartbeat.is_alive()).await,
                None => std::future::pending().await,
            }
        }
    });
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let is_deposed = async {
        tokio::select! {
            _ = terminate.recv() => false,
            _ = interrupt.recv() => false,
            _ = &mut campaign => true,
        }
    };
    let is_deposed = drive(core, executor, changes, &heartbeat, is_deposed).await;
    if !is_deposed {
        tracing::info!("stopping");
        campaign.abort();
        let _ = campaign.await;
    }
    if let Some(election) = election {
        election.resign().await;
    }
    anyhow::ensure!(!is_deposed, "the Lease was lost, so this replica stops and must be started again");
    Ok(())
}
