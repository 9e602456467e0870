//! Stands for a Prometheus summary, which the client library lacks.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;

const KEPT: usize = 1000;

/// Of the latest durations.
#[derive(Clone, Debug, Default)]
pub struct Quantiles(Arc<Mutex<VecDeque<Duration>>>);

impl Quantiles {
    pub fn observe(&self, took: Duration) {
        let mut latest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        latest.truncate(KEPT - 1);
        latest.push_front(took);
    }
}

impl EncodeMetric for Quantiles {
    fn encode(&self, mut encoder: MetricEncoder) -> std::fmt::Result {
        let mut latest = Vec::from(self.0.lock().unwrap_or_else(PoisonError::into_inner).clone());
        latest.sort_unstable();
        for (name, percent) in [("0", 0), ("0.5", 50), ("0.9", 90), ("0.99", 99), ("1", 100)] {
            if let Some(took) = latest.get(latest.len().saturating_sub(1) * percent / 100) {
                encoder.encode_family(&[("quantile", name)])?.encode_gauge(&took.as_secs_f64())?;
            }
        }
        Ok(())
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Gauge
    }
}
