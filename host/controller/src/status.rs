//! The status of NodePools, EC2NodeClasses and NodePolicies, and word of objects that can't be read.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_cluster::objects::Conditions;
use plimsoll_cluster::{Invalid, Kind};
use plimsoll_model::{Phase, Resources, Snapshot, names};
use serde_json::{Value, json};

use crate::Controller;
use crate::writes::guarded_status;

/// Each object's uid, and the status last written to it.
#[derive(Default)]
pub struct Written(BTreeMap<(Kind, Arc<str>), (String, Value)>);

/// A condition's type, and if it is false its reason and message.
pub type State = (&'static str, Result<(), (&'static str, String)>);

fn ignoring(fields: &[String]) -> Option<String> {
    (!fields.is_empty()).then(|| format!("Plimsoll doesn't act on {}", fields.join(", ")))
}

impl Controller {
    pub(crate) async fn write_statuses(&mut self, snapshot: &Snapshot) {
        let index = &self.index;
        self.statuses.0.retain(|(kind, key), (uid, ..)| index.meta(*kind, key).is_some_and(|meta| meta.uid == *uid));
        for ((kind, key), Invalid { outline, error }) in index.invalid.clone() {
            if matches!(kind, Kind::NodePool | Kind::NodeClass) {
                let states =
                    ["ValidationSucceeded", "Ready"].map(|condition| (condition, Err(("Invalid", error.clone()))));
                self.write_status(kind, &key, &outline.conditions, states.into(), json!({})).await;
            }
            self.warn(kind, &key, "Invalid", format!("Plimsoll can't use this object: {error}"));
        }
        for (kind, key, why) in self.ignored_objects() {
            self.warn(kind, &key, "Unsupported", why);
        }
        for name in self.index.pools.keys().cloned().collect::<Vec<_>>() {
            self.write_pool_status(&name, snapshot).await;
        }
        for name in self.index.classes.keys().cloned().collect::<Vec<_>>() {
            self.write_class_status(&name).await;
        }
        self.write_policy_statuses().await;
    }

    /// Each object that Plimsoll doesn't act on in full, with what to tell it.
    pub(crate) fn ignored_objects(&self) -> Vec<(Kind, Arc<str>, String)> {
        let kinds =
            self.index.unheeded().map(|(kind, key)| (kind, key.clone(), "Plimsoll doesn't act on this kind".into()));
        let classes = self
            .index
            .classes
            .iter()
            .filter_map(|(name, class)| Some((Kind::NodeClass, name.clone(), ignoring(&class.ignored)?)));
        kinds.chain(classes).collect()
    }

    async fn write_pool_status(&mut self, name: &Arc<str>, snapshot: &Snapshot) {
        let Some(pool) = self.index.pools.get(name) else { return };
        let mut used = Resources::default();
        for node in snapshot.nodes.iter().filter(|node| node.pool() == Some(name) && node.phase != Phase::Leaving) {
            used += &node.capacity;
            used.set(names::NODES, used.get(names::NODES) + 1);
        }
        // A merge patch leaves alone what it doesn't name, so what has run down to nothing is named too.
        let listed = pool.status.resources.iter().chain(used.iter()).map(|(name, _)| name).chain([
            names::CPU,
            names::MEMORY,
            names::PODS,
            names::NODES,
        ]);
        let resources: BTreeMap<_, _> =
            listed.map(|name| (name, Resources::format_amount(name, used.get(name)))).collect();
        let broken = snapshot.broken_pools.get(&**name).cloned();
        let class_broken = broken.clone().filter(|why| why.starts_with(Kind::NodeClass.name()));
        let states = vec![
            ("ValidationSucceeded", Ok(())),
            ("NodeClassReady", class_broken.map_or(Ok(()), |why| Err(("NodeClassNotReady", why)))),
            ("PoliciesReady", self.policies.readiness(&pool.policies)),
            ("LaunchesAccepted", self.rejections.cause(name).map_or(Ok(()), |why| Err(("LaunchFailed", why.into())))),
            ("Ready", broken.map_or(Ok(()), |why| Err(("NotReady", why)))),
        ];
        let (stored, fields) =
            (pool.status.conditions.clone(), json!({"resources": resources, "nodes": used.get(names::NODES)}));
        self.write_status(Kind::NodePool, name, &stored, states, fields).await;
    }

    async fn write_class_status(&mut self, name: &Arc<str>) {
        let Some(object) = self.index.classes.get(name) else { return };
        let selected = self.region.network.subnets.iter().filter(|subnet| object.unresolved.selects(subnet));
        let subnets: Vec<Value> = selected.map(|subnet| json!({"id": subnet.id, "zone": subnet.zone, "zoneID": subnet.zone_id.clone().unwrap_or_default()})).collect();
        let mut fields = json!({"subnets": subnets});
        if let Some(Ok(resolved)) = self.live.resolved.get(&**name) {
            let image = |image: &plimsoll_model::Image| json!({"id": image.id, "requirements": [plimsoll_model::Requirement::equals(names::ARCH, image.architecture.label())]});
            fields["instanceProfile"] = json!(resolved.instance_profile);
            fields["amis"] = resolved.images.iter().map(image).collect();
            fields["securityGroups"] = resolved.security_groups.iter().map(|id| json!({"id": id})).collect();
        }
        let ready = self.view().class(name).map(drop).map_err(|why| ("NotReady", format!("it {why}")));
        let resolved = match self.live.resolved.get(&**name) {
            Some(outcome) => outcome.as_ref().map(drop).map_err(|why| ("NotResolved", format!("it {why}"))),
            None => Err(("AwaitingReconciliation", "it is not resolved yet".into())),
        };
        let mut states = vec![
            ("ValidationSucceeded", Ok(())),
            (
                "SubnetsReady",
                if subnets.is_empty() { Err(("SubnetsNotFound", "it selects no subnet".into())) } else { Ok(()) },
            ),
            ("FieldsSupported", ignoring(&object.ignored).map_or(Ok(()), |why| Err(("Unsupported", why)))),
            ("Ready", ready),
        ];
        states.extend(
            ["AMIsReady", "SecurityGroupsReady", "InstanceProfileReady"].map(|condition| (condition, resolved.clone())),
        );
        let stored = object.status.conditions.clone();
        self.write_status(Kind::NodeClass, name, &stored, states, fields).await;
    }

    /// Writes only when something has changed. Conditions that others set are kept.
    pub(crate) async fn write_status(
        &mut self,
        kind: Kind,
        key: &Arc<str>,
        stored: &Conditions,
        states: Vec<State>,
        mut fields: Value,
    ) {
        let Some(meta) = self.index.meta(kind, key) else { return };
        let (uid, written) = (meta.uid.clone(), self.statuses.0.get(&(kind, key.clone())));
        let mut conditions = stored.clone();
        for (condition, state) in &states {
            conditions.set(
                condition,
                state.as_ref().copied().map_err(|(reason, message)| (*reason, message.as_str())),
                meta.generation,
                self.now,
            );
        }
        fields["conditions"] = json!(conditions);
        if written.is_some_and(|(.., status)| *status == fields) || !self.retries.allows(key, self.now) {
            return;
        }
        if self.patch(kind, key, "write its status", guarded_status(meta, fields.clone())).await {
            self.statuses.0.insert((kind, key.clone()), (uid, fields));
        }
    }
}
