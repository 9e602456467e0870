//! Keeps what is known of EC2 current: types, subnets, what node classes select, and what can't be had for now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Resolved;
use plimsoll_model::cloud::{Cloud, CloudError};
use plimsoll_model::{Catalog, Network, NodeClass, Shortage, Time};

use crate::Controller;
use crate::errand::Errand;

/// A new or changed node class is waited for this long, since until then its pools' pods would go to other pools.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

const CATALOG_REFRESH: Duration = Duration::from_secs(3600);
/// How long a subnet or an offering is left alone after it failed a launch.
pub const COOL_OFF: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct Facts {
    catalog_read: Option<Time>,
    catalog: Errand<Catalog>,
    network_due: Time,
    network_is_known: bool,
    network: Errand<Network>,
    classes: BTreeMap<Arc<str>, Resolution>,
    /// Each with the time at which it is forgotten.
    shortages: BTreeMap<Shortage, Time>,
    closed_subnets: BTreeMap<String, Time>,
}

/// Of one generation of a node class.
#[derive(Default)]
struct Resolution {
    generation: i64,
    due: Time,
    errand: Errand<Resolved>,
}

impl Facts {
    pub fn are_known(&self) -> bool {
        self.catalog_read.is_some() && self.network_is_known
    }

    pub fn is_resolving(&self, class: &str) -> bool {
        self.classes.get(class).is_some_and(|known| !known.errand.is_idle())
    }

    /// Brings the next reading of the subnets forward.
    pub fn read_network_by(&mut self, time: Time) {
        self.network_due = self.network_due.min(time);
    }
}

impl Controller {
    pub(crate) async fn refresh_facts(&mut self) {
        let now = self.now;
        self.refresh_catalog().await;
        self.refresh_network().await;
        self.resolve_classes().await;
        self.facts.shortages.retain(|_, until| now < *until);
        self.facts.closed_subnets.retain(|_, until| now < *until);
        self.publish_closures();
    }

    pub(crate) fn note_shortage(&mut self, shortage: Shortage, lasting: Duration) {
        self.facts.shortages.insert(shortage, self.now + lasting);
        self.publish_closures();
    }

    pub(crate) fn close_subnet(&mut self, subnet: &str) {
        self.facts.closed_subnets.insert(subnet.into(), self.now + COOL_OFF);
        self.publish_closures();
    }

    fn publish_closures(&mut self) {
        self.region.shortages = self.facts.shortages.keys().cloned().collect();
        self.region.closed_subnets = self.facts.closed_subnets.keys().cloned().collect();
    }

    async fn refresh_catalog(&mut self) {
        let due = self.facts.catalog_read.is_none_or(|read| self.now >= read + CATALOG_REFRESH);
        if due && self.facts.catalog.is_idle() && self.retries.allows("catalog", self.now) {
            let cloud = self.cloud.clone();
            self.facts.catalog = Errand::start(&self.settings, self.now, async move { cloud.catalog().await }).await;
        }
        let Some((began, catalog)) = self.facts.catalog.finish() else { return };
        if let Some(catalog) = self.retries.note("catalog", "read EC2's instance types", catalog, self.now) {
            (self.region.catalog, self.facts.catalog_read) = (Arc::new(catalog), Some(began));
        }
    }

    async fn refresh_network(&mut self) {
        let due = self.now >= self.facts.network_due;
        if due && self.facts.network.is_idle() && self.retries.allows("subnets", self.now) {
            let cloud = self.cloud.clone();
            self.facts.network = Errand::start(&self.settings, self.now, async move { cloud.network().await }).await;
            self.facts.network_due = self.now + self.settings.subnet_refresh;
        }
        let Some((read_at, network)) = self.facts.network.finish() else { return };
        match self.retries.note("subnets", "read the subnets", network, self.now) {
            Some(network) => {
                (self.region.network, self.facts.network_is_known) = (Arc::new(Network { read_at, ..network }), true)
            }
            None => self.facts.read_network_by(self.now),
        }
    }

    async fn resolve_classes(&mut self) {
        let (now, classes) = (self.now, &self.index.classes);
        self.facts
            .classes
            .retain(|name, known| classes.get(name).is_some_and(|class| class.meta.generation == known.generation));
        self.live.resolved.retain(|name, _| self.facts.classes.contains_key(name.as_str()));
        let mut fresh = Vec::new();
        for (name, class) in classes {
            let known = self.facts.classes.entry(name.clone()).or_insert_with(|| {
                fresh.push(name);
                Resolution { generation: class.meta.generation, ..Resolution::default() }
            });
            if now >= known.due && known.errand.is_idle() && self.retries.allows(&chore(name), now) {
                let cluster = (!self.settings.dry_run).then(|| self.settings.cluster.name.clone());
                let call = resolve(
                    self.cloud.clone(),
                    cluster,
                    class.unresolved.clone(),
                    class.status.instance_profile.clone(),
                );
                known.errand = Errand::start(&self.settings, now, call).await;
            }
        }
        let first_answers = self.facts.classes.iter_mut().filter(|(name, _)| fresh.contains(name));
        futures::future::join_all(first_answers.map(|(_, known)| known.errand.wait(FIRST_ANSWER))).await;
        for (name, known) in &mut self.facts.classes {
            // A passing failure leaves the last answer in force.
            let answer = match known.errand.finish() {
                None => continue,
                Some((_, Err(CloudError::Rejected(why)))) => Ok(Err(why)),
                Some((_, other)) => other.map(Ok),
            };
            if let Some(answer) = self.retries.note(&chore(name), "resolve its selectors", answer, now) {
                if self.live.resolved.insert(name.to_string(), answer.clone()) != Some(answer) {
                    self.batch.extend(now);
                }
                known.due = now + self.settings.image_refresh;
            }
        }
    }
}

fn chore(class: &str) -> String {
    format!("EC2NodeClass {class}")
}

/// Makes an instance profile only if given a `cluster`. A rejection reads on from the class's name.
async fn resolve(
    cloud: Arc<dyn Cloud>,
    cluster: Option<String>,
    class: NodeClass,
    known_profile: Option<String>,
) -> Result<Resolved, CloudError> {
    let unusable = |error| match error {
        CloudError::Rejected(why) => CloudError::Rejected(format!("can't be resolved: {why}")),
        retry => retry,
    };
    let (images, security_groups) =
        futures::try_join!(cloud.images(&class), cloud.security_groups(&class)).map_err(unusable)?;
    let instance_profile = match (&class.instance_profile, &class.role, cluster) {
        (Some(_), Some(_), _) | (None, None, _) => {
            return Err(CloudError::Rejected("needs exactly one of role and instanceProfile".into()));
        }
        (None, Some(role), Some(cluster)) => Some(
            cloud.instance_profile(&cluster, &class.name, role, known_profile.as_deref()).await.map_err(unusable)?,
        ),
        (named, ..) => named.clone(),
    };
    match (images.is_empty(), security_groups.is_empty()) {
        (true, _) => Err(CloudError::Rejected("selects no image".into())),
        (_, true) => Err(CloudError::Rejected("selects no security group".into())),
        _ => Ok(Resolved { images, security_groups, instance_profile }),
    }
}
