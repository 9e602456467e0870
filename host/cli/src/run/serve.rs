//! Metrics and probes.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use plimsoll_controller::Metrics;
use plimsoll_executor::Heartbeat;

#[derive(clap::Args)]
pub struct Ports {
    /// The address that metrics and probes are served on
    #[arg(long, env = "BIND_ADDRESS", default_value = "0.0.0.0")]
    bind_address: IpAddr,

    /// Serves /metrics
    #[arg(long, env = "METRICS_PORT", default_value_t = 8080)]
    metrics_port: u16,

    /// Serves /healthz and /readyz
    #[arg(long, env = "HEALTH_PROBE_PORT", default_value_t = 8081)]
    health_probe_port: u16,
}

impl Ports {
    /// A standby is ready too, once it has seen the whole cluster.
    pub async fn serve(&self, metrics: Arc<Metrics>, heartbeat: Heartbeat) -> anyhow::Result<()> {
        let (open_metrics, state) =
            ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], metrics.clone());
        self.listen(
            self.metrics_port,
            Router::new().route("/metrics", get(async move || (open_metrics, metrics.render()))),
        )
        .await?;
        let health = async move || match heartbeat.is_alive() {
            true => (StatusCode::OK, "ok"),
            false => (StatusCode::SERVICE_UNAVAILABLE, "the controller has stopped turning"),
        };
        let readiness = async move || if state.is_synced() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        self.listen(
            self.health_probe_port,
            Router::new().route("/healthz", get(health)).route("/readyz", get(readiness)),
        )
        .await
    }

    async fn listen(&self, port: u16, routes: Router) -> anyhow::Result<()> {
        let address = SocketAddr::new(self.bind_address, port);
        let listener =
            tokio::net::TcpListener::bind(address).await.with_context(|| format!("can't listen on {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}
