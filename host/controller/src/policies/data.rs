//! Gives a policy in force the changes to its `dataFrom`.

use std::sync::Arc;

use plimsoll_cluster::objects::NodePolicySpec;
use plimsoll_cluster::{Index, Kind};
use plimsoll_sandbox::Policy;

use super::loader::{PolicyLoader, Source, Step};
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reporting::metrics::PolicyChange;
use crate::world::World;
use crate::{Job, modules};

/// The resource version of each ConfigMap that exists.
pub type Stamp = Vec<Option<String>>;

/// `None` until they have all been looked for.
pub fn stamp(spec: &NodePolicySpec, index: &Index) -> Option<Stamp> {
    let version = |key: String| {
        let found = index.config_maps.get(key.as_str()).map(|found| found.meta.resource_version.clone());
        index.has_looked_for(&key).then_some(found)
    };
    spec.data_from.iter().map(|source| version(source.config_map())).collect()
}

impl PolicyLoader {
    pub(super) fn load_data(&mut self, name: &Arc<str>, world: &World, out: &mut Outbox<Step>) {
        let Some(entry) = self.entries.get_mut(name).filter(|entry| entry.loading.is_none()) else { return };
        let Some((in_force, policy)) = entry.in_force.as_mut().zip(self.set.named.get(&**name)) else { return };
        let spec = &in_force.version.0;
        let Some(stamp) = stamp(spec, &world.index).filter(|stamp| in_force.data.as_ref() != Some(stamp)) else {
            return;
        };
        match modules::data(&world.index, spec) {
            Ok(data) if data == policy.spec.data => in_force.data_error = None,
            Ok(data) => {
                let step = Step::LoadData { name: name.clone(), uid: entry.uid.clone() };
                if out.send_tagged(Job::load_data(&self.set, policy, data), step).is_err() {
                    return;
                }
                entry.loading = Some(Source::Data);
            }
            Err(error) => {
                in_force.data = Some(stamp);
                return self.finish_data(name, Err(error), world, out);
            }
        }
        in_force.data = Some(stamp);
    }

    pub(super) fn finish_data(
        &mut self,
        name: &Arc<str>,
        loaded: Result<Arc<Policy>, String>,
        world: &World,
        out: &mut Outbox<Step>,
    ) {
        let entry = self.entries.entry(name.clone()).or_default();
        entry.loading = None;
        if let Some(in_force) = &mut entry.in_force {
            in_force.data_error = loaded.as_ref().err().cloned();
        }
        match loaded {
            Ok(policy) => {
                world.metrics.policies.changed(name, PolicyChange::DataLoaded);
                let message = format!("new data is in force, with digest {}", policy.spec.data.digest);
                out.inform(Kind::NodePolicy, name, Reason::DataLoaded, message);
                self.set.named.insert(name.to_string(), policy);
                self.generation += 1;
            }
            Err(error) => {
                world.metrics.policies.changed(name, PolicyChange::Refused);
                out.warn(Kind::NodePolicy, name, Reason::LoadFailed, error);
            }
        }
    }
}
