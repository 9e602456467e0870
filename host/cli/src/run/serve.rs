//! Metrics and probes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use plimsoll_controller::Metrics;
use plimsoll_executor::Heartbeat;

#[derive(clap::Args)]
pub struct Ports {
    /// The address that metrics and probes are served on [default: all, over IPv6 and IPv4]
    #[arg(long, env = "BIND_ADDRESS")]
    bind_address: Option<IpAddr>,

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
        let addresses = addresses(self.bind_address, port);
        let listener = tokio::net::TcpListener::bind(&addresses[..])
            .await
            .with_context(|| format!("can't listen on {addresses:?}"))?;
        tracing::info!(address = %listener.local_addr()?, "listening");
        tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(())
    }
}

/// The first that can be bound is used. Linux serves IPv4 on `::` too, and a kernel without IPv6 refuses it.
fn addresses(chosen: Option<IpAddr>, port: u16) -> Vec<SocketAddr> {
    let hosts = chosen.map_or(vec![Ipv6Addr::UNSPECIFIED.into(), Ipv4Addr::UNSPECIFIED.into()], |host| vec![host]);
    hosts.into_iter().map(|host| SocketAddr::new(host, port)).collect()
}

#[test]
fn probes_are_served_over_ipv6_unless_an_address_is_chosen() {
    assert_eq!(format!("{:?}", addresses(None, 8081)), "[[::]:8081, 0.0.0.0:8081]");
    assert_eq!(format!("{:?}", addresses(Some(Ipv4Addr::LOCALHOST.into()), 8081)), "[127.0.0.1:8081]");
}
