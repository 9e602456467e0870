//! Keeps what is known of EC2 current: types, subnets, what node classes select, and what can't be had for now.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use plimsoll_cluster::Resolved;
use plimsoll_model::cloud::CloudError;
use plimsoll_model::{Network, NodeClass, Shortage, Time};

use crate::Controller;

const CATALOG_REFRESH: Duration = Duration::from_secs(3600);
/// How long a subnet or an offering is left alone after it failed a launch.
pub const COOL_OFF: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct Facts {
    catalog_read: Option<Time>,
    network_due: Option<Time>,
    /// By node class: the generation that was resolved, and when.
    resolved: BTreeMap<Arc<str>, (i64, Time)>,
    /// Each with the time at which it is forgotten.
    shortages: BTreeMap<Shortage, Time>,
    closed_subnets: BTreeMap<String, Time>,
}

impl Facts {
    pub fn are_known(&self) -> bool {
        self.catalog_read.is_some() && self.network_due.is_some()
    }

    /// Brings the next reading of the subnets forward.
    pub fn read_network_by(&mut self, time: Time) {
        self.network_due = self.network_due.map(|due| due.min(time));
    }
}

impl Controller {
    pub(crate) async fn refresh_facts(&mut self) {
        let now = self.now;
        if self.facts.catalog_read.is_none_or(|read| now >= read + CATALOG_REFRESH)
            && self.retries.allows("catalog", now)
        {
            let catalog = self.cloud.catalog().await;
            if let Some(catalog) = self.retries.note("catalog", "read EC2's instance types", catalog, now) {
                (self.region.catalog, self.facts.catalog_read) = (Arc::new(catalog), Some(now));
            }
        }
        if self.facts.network_due.is_none_or(|due| now >= due) && self.retries.allows("subnets", now) {
            let network = self.cloud.network().await;
            if let Some(network) = self.retries.note("subnets", "read the subnets", network, now) {
                self.region.network = Arc::new(Network { read_at: now, ..network });
                self.facts.network_due = Some(now + self.settings.subnet_refresh);
            }
        }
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

    async fn resolve_classes(&mut self) {
        let (now, classes) = (self.now, &self.index.classes);
        self.facts.resolved.retain(|name, _| classes.contains_key(name));
        self.live.resolved.retain(|name, _| classes.contains_key(name.as_str()));
        for name in classes.keys().cloned().collect::<Vec<_>>() {
            let object = &self.index.classes[&name];
            let (generation, last) = (object.meta.generation, self.facts.resolved.get(&name).copied());
            if last.is_some_and(|(resolved, _)| resolved != generation) {
                self.live.resolved.remove(&*name);
            }
            let current =
                last.is_some_and(|(resolved, at)| resolved == generation && now < at + self.settings.image_refresh);
            let chore = format!("EC2NodeClass {name}");
            if current || !self.retries.allows(&chore, now) {
                continue;
            }
            // A passing failure leaves the last answer in force.
            let answer = match self.resolve(&object.unresolved, object.status.instance_profile.as_deref()).await {
                Err(CloudError::Rejected(why)) => Ok(Err(why)),
                other => other.map(Ok),
            };
            if let Some(answer) = self.retries.note(&chore, "resolve its selectors", answer, now) {
                if self.live.resolved.insert(name.to_string(), answer.clone()) != Some(answer) {
                    self.batch.extend(now);
                }
                self.facts.resolved.insert(name, (generation, now));
            }
        }
    }

    /// A rejection reads on from the class's name.
    async fn resolve(&self, class: &NodeClass, known_profile: Option<&str>) -> Result<Resolved, CloudError> {
        let unusable = |error| match error {
            CloudError::Rejected(why) => CloudError::Rejected(format!("can't be resolved: {why}")),
            retry => retry,
        };
        let (images, security_groups) =
            futures::try_join!(self.cloud.images(class), self.cloud.security_groups(class)).map_err(unusable)?;
        let instance_profile = match (&class.instance_profile, &class.role) {
            (Some(_), Some(_)) | (None, None) => {
                return Err(CloudError::Rejected("needs exactly one of role and instanceProfile".into()));
            }
            (None, Some(role)) if !self.settings.dry_run => {
                let profile =
                    self.cloud.instance_profile(&self.settings.cluster.name, &class.name, role, known_profile);
                Some(profile.await.map_err(unusable)?)
            }
            (named, _) => named.clone(),
        };
        match (images.is_empty(), security_groups.is_empty()) {
            (true, _) => Err(CloudError::Rejected("selects no image".into())),
            (_, true) => Err(CloudError::Rejected("selects no security group".into())),
            _ => Ok(Resolved { images, security_groups, instance_profile }),
        }
    }
}
