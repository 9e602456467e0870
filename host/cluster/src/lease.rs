//! Leader election on a Lease, by client-go's rules, so that Plimsoll and Karpenter exclude each other.

use std::time::{Duration, Instant, SystemTime};

use kube::Client;
use kube::api::{Api, DynamicObject, PostParams};
use plimsoll_model::Time;
use serde_json::{Value, json};

use crate::Leadership;
use crate::api::ApiError;
use crate::live::{any_api, bounded};

const LEASE_SECONDS: u64 = 15;
/// A leader that hasn't renewed for this long stops writing, well before another may start.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_secs(2);

pub struct Election {
    leases: Api<DynamicObject>,
    name: String,
    identity: String,
    pub leadership: Leadership,
}

impl Election {
    pub fn new(client: &Client, namespace: &str, name: &str, identity: String) -> Self {
        let leases = any_api(client, "coordination.k8s.io/v1", "Lease", "leases", Some(namespace));
        Self { leases, name: name.into(), identity, leadership: Leadership::default() }
    }

    /// Takes the Lease when it lapses, and renews it. Returns once it has been held and lost, or has been given up
    /// because this process is no longer `healthy`.
    pub async fn run(&self, healthy: impl Fn() -> bool) {
        let (mut seen, mut has_led) = ((Value::Null, Instant::now()), false);
        loop {
            if !healthy() {
                return self.resign().await;
            }
            let started = Instant::now();
            match tokio::time::timeout(RENEW_WITHIN / 2, self.try_to_hold(&mut seen)).await {
                // Another may have led in the gap, so what this process remembers can't be trusted.
                _ if has_led && !self.leadership.is_held() => return,
                Ok(Ok(true)) => {
                    self.leadership.set(Some(started + RENEW_WITHIN));
                    if !std::mem::replace(&mut has_led, true) {
                        tracing::info!(lease = self.name, identity = self.identity, "now the leader");
                    }
                }
                Ok(Ok(false)) if has_led => return self.leadership.set(None),
                Ok(Ok(false) | Err(ApiError::Conflict)) => {}
                Ok(Err(error)) => tracing::warn!(lease = self.name, %error, "can't read or write the Lease"),
                Err(_) => tracing::warn!(lease = self.name, "the API server is slow to answer about the Lease"),
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// `seen` is the Lease's spec and when that was first seen. Clocks differ, so only our own is used.
    async fn try_to_hold(&self, seen: &mut (Value, Instant)) -> Result<bool, ApiError> {
        let found = bounded(self.leases.get_opt(&self.name)).await?;
        let spec = found.as_ref().map_or(Value::Null, |lease| lease.data["spec"].clone());
        let holder = spec["holderIdentity"].as_str().unwrap_or_default();
        if spec != seen.0 {
            if spec["holderIdentity"] != seen.0["holderIdentity"] && holder != self.identity {
                tracing::info!(lease = self.name, holder, "standing by until the Lease is free");
            }
            *seen = (spec.clone(), Instant::now());
        }
        let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(LEASE_SECONDS));
        if !holder.is_empty() && holder != self.identity && seen.1.elapsed() < duration {
            return Ok(false);
        }
        let now = micro_time(SystemTime::now().into());
        let mut own = json!({"holderIdentity": self.identity, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now});
        (own["acquireTime"], own["leaseTransitions"]) = match holder == self.identity {
            true => (spec["acquireTime"].clone(), spec["leaseTransitions"].clone()),
            false => (json!(now), json!(spec["leaseTransitions"].as_u64().map_or(0, |count| count + 1))),
        };
        self.write(found, own).await.map(|()| true)
    }

    /// Lets a standby take over at once. It must not be called beside `run`.
    pub async fn resign(&self) {
        self.leadership.set(None);
        let Ok(Some(lease)) = bounded(self.leases.get_opt(&self.name)).await else { return };
        let mut spec = lease.data["spec"].clone();
        if spec["holderIdentity"] == *self.identity {
            (spec["holderIdentity"], spec["leaseDurationSeconds"]) = (json!(""), json!(1));
            if let Err(error) = self.write(Some(lease), spec).await {
                tracing::warn!(lease = self.name, %error, "can't release the Lease");
            }
        }
    }

    /// Fails if the Lease has changed since it was read.
    async fn write(&self, read: Option<DynamicObject>, spec: Value) -> Result<(), ApiError> {
        let (data, params) = (json!({"spec": spec}), PostParams::default());
        match read {
            Some(lease) => bounded(self.leases.replace(&self.name, &params, &lease.data(data))).await.map(drop),
            None => crate::live::post(self.leases.clone(), json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.name}, "spec": spec})).await.map(drop),
        }
    }
}

/// A Lease's times must have exactly six decimals.
fn micro_time(time: Time) -> String {
    time.to_string().replace('Z', &format!(".{:03}000Z", time.0.rem_euclid(1000)))
}
