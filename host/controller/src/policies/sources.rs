//! Keeps the modules that are in files and registries current.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use plimsoll_cluster::Kind;
use plimsoll_cluster::objects::ModuleSource;
use plimsoll_model::{PullError, Time};

use super::loader::Step;
use crate::modules::Stored;
use crate::outbox::Outbox;
use crate::reason::Reason;
use crate::reporting::metrics::PolicyChange;
use crate::world::World;
use crate::{Effect, Outcome, Read, Reply};

/// A module that has not been had yet is asked for again this soon, since its signature is pushed after it.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Sources(BTreeMap<ModuleSource, Followed>);

#[derive(Default)]
struct Followed {
    /// `None` until it has been read once.
    content: Option<Result<Stored, String>>,
    /// Of the manifest that `content` came from.
    digest: Option<String>,
    is_reading: bool,
    due: Time,
}

impl Sources {
    pub fn content(&self, source: &ModuleSource) -> Option<Result<Stored, String>> {
        self.0.get(source)?.content.clone()
    }

    pub fn read(&mut self, world: &World, out: &mut Outbox<Step>) {
        let sources: BTreeSet<_> = world.index.policies.values().map(|policy| &policy.spec.module.source).collect();
        self.0.retain(|source, followed| sources.contains(source) || followed.is_reading);
        for source in sources {
            let known = self.0.get(source).and_then(|followed| followed.digest.clone());
            let read = match source {
                ModuleSource::File(path) => Read::File(path.clone()),
                // What a digest names can't change.
                ModuleSource::Oci(reference) if known.is_none() || !reference.contains('@') => {
                    Read::Artifact { reference: reference.clone(), known }
                }
                _ => continue,
            };
            let followed = self.0.entry(source.clone()).or_default();
            if !followed.is_reading && world.now >= followed.due {
                followed.is_reading = out.send_tagged(Effect::Read(read), Step::Read(source.clone())).is_ok();
            }
        }
    }

    pub fn on_outcome(&mut self, source: ModuleSource, outcome: Outcome, world: &World, out: &mut Outbox<Step>) {
        let followed = self.0.entry(source.clone()).or_default();
        followed.is_reading = false;
        let error = outcome.error().unwrap_or_default();
        let pulled = match (&source, outcome) {
            (_, Outcome::Done(Reply::File(content))) => return followed.keep(content.map(Stored::from)),
            (ModuleSource::File(_), _) => return followed.keep(Err(error)),
            (_, Outcome::Done(Reply::Pulled(pulled))) => pulled,
            _ => Err(PullError::Unavailable(error)),
        };
        if let Err(error @ PullError::Unavailable(_)) = &pulled {
            for (name, _) in world.index.policies.iter().filter(|(_, policy)| policy.spec.module.source == source) {
                world.metrics.policies.changed(name, PolicyChange::PullFailed);
                out.warn(Kind::NodePolicy, name, Reason::PullFailed, error.to_string());
            }
        }
        match pulled {
            Ok(None) => {}
            Ok(Some(artifact)) => {
                followed.digest = Some(artifact.digest.clone());
                followed.keep(Ok(artifact.into()));
            }
            // An outage changes nothing.
            Err(PullError::Unavailable(_)) if followed.content.is_some() => {}
            Err(error) => {
                followed.digest = None;
                followed.keep(Err(error.to_string()));
            }
        }
        let every = world.settings.timers.pull;
        followed.due = world.now + if followed.digest.is_some() { every } else { every.min(RETRY) };
    }
}

impl Followed {
    /// Equal bytes are kept once.
    fn keep(&mut self, content: Result<Stored, String>) {
        if self.content.as_ref() != Some(&content) {
            self.content = Some(content);
        }
    }
}
