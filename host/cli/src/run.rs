//! `plimsoll run`: drives the controller on real time.

use std::io::IsTerminal;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use plimsoll_aws::Aws;
use plimsoll_cluster::live::LiveCluster;
use plimsoll_controller::{Controller, Settings};
use plimsoll_model::quantity;
use plimsoll_sandbox::Recorder;
use plimsoll_userdata::ClusterAccess;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::flags::{Behaviour, Planning};

/// Changes that come close together are taken in one step.
const LEAST_PAUSE: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// The EKS cluster's name. Instances are tagged with it
    #[arg(long, env = "CLUSTER_NAME")]
    cluster_name: String,

    /// The API server's URL, as nodes reach it
    #[arg(long, env = "CLUSTER_ENDPOINT", value_name = "URL")]
    cluster_endpoint: String,

    /// The cluster's CA certificate, in base64
    #[arg(long, env = "CLUSTER_CA_BUNDLE", value_name = "BASE64")]
    cluster_ca_bundle: String,

    /// The cluster's service address range, from which AL2023 nodes work out their DNS server
    #[arg(long, env = "CLUSTER_CIDR", value_name = "CIDR")]
    cluster_cidr: String,

    /// The name or URL of the SQS queue that gets spot warnings, state changes and health events
    #[arg(long, env = "INTERRUPTION_QUEUE", value_name = "QUEUE")]
    interruption_queue: Option<String>,

    /// Keep a log of hook calls in this folder, for `policy replay`
    #[arg(long, env = "RECORD", value_name = "DIR")]
    record: Option<PathBuf>,

    /// The most that the log may hold. Its older half is dropped when it is full
    #[arg(long, env = "RECORD_LIMIT", value_name = "BYTES", value_parser = quantity::parse, default_value = "64Mi")]
    record_limit: i64,

    /// Where the controller keeps the last good version of each policy
    #[arg(long, env = "SYSTEM_NAMESPACE", default_value = "kube-system")]
    namespace: String,

    /// The address that metrics and probes are served on
    #[arg(long, env = "BIND_ADDRESS", default_value = "0.0.0.0")]
    bind_address: IpAddr,

    /// Serves /metrics
    #[arg(long, env = "METRICS_PORT", default_value_t = 8080)]
    metrics_port: u16,

    /// Serves /healthz and /readyz
    #[arg(long, env = "HEALTH_PROBE_PORT", default_value_t = 8081)]
    health_probe_port: u16,

    /// debug, info, warn or error. Logs are JSON unless stdout is a terminal
    #[arg(long, env = "LOG_LEVEL", default_value = "info")]
    log_level: tracing::Level,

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
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?.block_on(control(args))
}

pub async fn connect() -> anyhow::Result<kube::Client> {
    let mut config = kube::Config::infer().await.context("can't find a cluster; set KUBECONFIG, or run inside one")?;
    // An eviction that a budget forbids is answered with 429, and the client would hold up the step to repeat it.
    config.default_retry = false;
    Ok(kube::Client::try_from(config)?)
}

async fn control(args: &Args) -> anyhow::Result<()> {
    let client = connect().await?;
    let cloud = Aws::from_environment(args.interruption_queue.clone().filter(|queue| !queue.is_empty())).await?;
    let cluster = ClusterAccess {
        name: args.cluster_name.clone(),
        endpoint: args.cluster_endpoint.clone(),
        certificate_authority: args.cluster_ca_bundle.clone(),
        service_cidr: args.cluster_cidr.clone(),
    };
    let settings = Settings {
        cluster,
        namespace: args.namespace.clone(),
        seed: fastrand::u64(..),
        ..args.behaviour.settings(&args.planning)
    };
    let (runtime, mut policies) = args.planning.sandbox()?;
    if let Some(folder) = &args.record {
        let recorder = Recorder::open(folder, args.record_limit as u64);
        policies.recorder = Some(Arc::new(recorder.with_context(|| format!("can't record in {}", folder.display()))?));
    }
    let (sender, mut changes) = tokio::sync::mpsc::unbounded_channel();
    let mut controller =
        Controller::new(Arc::new(LiveCluster::watch(client, sender)), Arc::new(cloud), (runtime, policies), settings);

    let (metrics, ready) = (controller.metrics(), Arc::new(AtomicBool::new(false)));
    let open_metrics = [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    serve(
        args.bind_address,
        args.metrics_port,
        Router::new().route("/metrics", get(async move || (open_metrics, metrics.render()))),
    )
    .await?;
    let synced = ready.clone();
    let readiness =
        async move || if synced.load(Ordering::Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    serve(
        args.bind_address,
        args.health_probe_port,
        Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness)),
    )
    .await?;

    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    loop {
        // A signal is heeded only between steps, so no write is left half done.
        let first = tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            change = changes.recv() => change,
            () = tokio::time::sleep(controller.patience()) => None,
        };
        if first.is_some() {
            tokio::time::sleep(LEAST_PAUSE).await;
        }
        let now = SystemTime::now().into();
        first
            .into_iter()
            .chain(std::iter::from_fn(|| changes.try_recv().ok()))
            .for_each(|change| controller.apply(change, now));
        controller.step(now).await;
        ready.store(controller.is_ready(), Ordering::Relaxed);
    }
    tracing::info!("stopping");
    Ok(())
}

async fn serve(address: IpAddr, port: u16, routes: Router) -> anyhow::Result<()> {
    let address = SocketAddr::new(address, port);
    let listener =
        tokio::net::TcpListener::bind(address).await.with_context(|| format!("can't listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
