//! What the commands that read manifests have in common.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use plimsoll_cluster::manifest::{Document, InputError};
use plimsoll_cluster::objects::ModuleSource;
use plimsoll_cluster::offline::Input;
use plimsoll_cluster::{Kind, manifest};
use plimsoll_controller::modules;
use plimsoll_model::{Artifact, Plan, Snapshot, Time, names};
use plimsoll_sandbox::{PolicySet, Runtime, Session, Usage};

use crate::capture::Capture;
use crate::flags::Planning;
use crate::output;

#[derive(clap::Args)]
pub struct Source {
    /// Manifests: a file, a folder, or - for stdin. May be repeated
    #[arg(short = 'f', long = "filename", value_name = "PATH", required = true)]
    files: Vec<PathBuf>,

    /// The time to decide at, such as 2026-01-31T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    now: Option<Time>,

    /// Give every NodePool these NodePolicies, in place of those that it names. Empty for the built-ins alone
    #[arg(long, value_name = "NAME,...")]
    policies: Option<String>,

    #[command(flatten)]
    registry: crate::registry::Access,

    #[command(flatten)]
    pub planning: Planning,
}

pub struct Loaded {
    pub input: Input,
    pub now: Time,
    pub runtime: Runtime,
    /// With every NodePolicy of the input.
    pub policies: PolicySet,
    /// Those from a cluster that can't be loaded, each with why.
    pub refused_policies: BTreeMap<String, String>,
    /// The modules that came from registries, by reference.
    pub artifacts: BTreeMap<String, Artifact>,
    pub read_time: Duration,
    pub compile_time: Duration,
}

pub struct Decision {
    pub snapshot: Snapshot,
    pub plan: Plan,
    pub snapshot_time: Duration,
    pub plan_time: Duration,
    pub usage: Usage,
}

impl Source {
    pub fn load(&self) -> anyhow::Result<Loaded> {
        let started = Instant::now();
        self.load_from(self.read()?, self.policies.as_deref(), started)
    }

    /// From the live cluster where no file is named.
    pub fn load_or_capture(&self, capture: &Capture) -> anyhow::Result<Loaded> {
        let started = Instant::now();
        let documents = if self.files.is_empty() { capture.documents()? } else { self.read()? };
        self.load_from(documents, self.policies.as_deref(), started)
    }

    pub fn read(&self) -> Result<Vec<Document>, InputError> {
        let skipped = manifest::subfolders(&self.files);
        if !skipped.is_empty() {
            let named = plimsoll_model::some_of(skipped.iter().map(|folder| folder.display()), 5, ", ");
            output::note("notice", format_args!("these folders are skipped; name each with -f to read it: {named}"));
        }
        manifest::read(&self.files)
    }

    pub fn load_from(
        &self,
        mut documents: Vec<Document>,
        policies: Option<&str>,
        started: Instant,
    ) -> anyhow::Result<Loaded> {
        for (pool, policies) in documents
            .iter_mut()
            .filter(|document| [Kind::NodePool.name(), "Provisioner"].contains(&document.kind.as_str()))
            .zip(policies.into_iter().cycle())
        {
            let mut object = pool.value();
            json_patch::merge(
                &mut object,
                &serde_json::json!({"metadata": {"annotations": {names::POLICIES: policies}}}),
            );
            pool.json = object.to_string();
        }
        let mut input = Input::load(documents)?;
        input.set_features(self.planning.features());
        for notice in &input.notices {
            output::note("notice", notice);
        }
        let read_time = started.elapsed();
        let (runtime, mut policies) = self.planning.sandbox()?;
        let (mut artifacts, mut refused_policies) = (BTreeMap::new(), BTreeMap::new());
        for (name, policy) in &input.index.policies {
            let (index, spec) = (&input.index, &policy.spec);
            let stored = modules::fetch(index, &spec.module.source, || match &spec.module.source {
                ModuleSource::File(path) => modules::read_file(path).map(Into::into).map_err(|error| error.to_string()),
                ModuleSource::Oci(reference) => {
                    let artifact = self.registry.pull(reference).map_err(|error| error.to_string())?;
                    artifacts.insert(reference.clone(), artifact.clone());
                    Ok(artifact.into())
                }
                ModuleSource::Builtin(_) | ModuleSource::ConfigMap { .. } => Ok(modules::Stored::default()),
            });
            let loaded = stored.and_then(|stored| {
                modules::load(&runtime, &policies, name, &(spec.clone(), stored), modules::data(index, spec)?)
            });
            match loaded {
                Ok(loaded) => drop(policies.named.insert(name.to_string(), loaded)),
                Err(error) if policy.meta.uid.is_empty() => {
                    return Err(input.error(Kind::NodePolicy, name, error).into());
                }
                Err(error) => {
                    output::note("notice", input.error(Kind::NodePolicy, name, &error));
                    refused_policies.insert(name.to_string(), error);
                }
            }
        }
        for (pool, listed) in &input.index.pools {
            for each in policies.overridden(&listed.policies) {
                let (by, hook, policy) = (each.by, each.hook.name(), each.policy);
                output::note(
                    "notice",
                    format_args!("NodePool {pool}: policy {by} answers {hook} in place of {policy}"),
                );
            }
        }
        let now = self.now.unwrap_or_else(|| SystemTime::now().into());
        Ok(Loaded {
            input,
            now,
            runtime,
            policies,
            refused_policies,
            artifacts,
            read_time,
            compile_time: started.elapsed() - read_time,
        })
    }
}

impl Loaded {
    /// Prints its notices.
    pub fn snapshot(&self, planning: &Planning) -> Snapshot {
        let mut notices = Vec::new();
        let view = self.input.view(self.now, planning.overlay());
        let mut snapshot = Snapshot { limits: planning.cluster_limits.clone(), ..view.snapshot(&mut notices) };
        if planning.options().surge {
            view.index.mark_surges(&mut snapshot);
        }
        notices.extend(snapshot.broken_pools.iter().map(|(name, why)| format!("NodePool {name} can't launch: {why}")));
        for notice in notices.iter() {
            output::note("notice", notice);
        }
        snapshot
    }

    /// Prints its notices. What policies say of the `traced` node or claim is kept.
    pub fn decide(&self, planning: &Planning, traced: Option<&str>) -> Decision {
        let started = Instant::now();
        let snapshot = self.snapshot(planning);
        let snapshot_time = started.elapsed();
        let is_traced = |node: &&plimsoll_model::Node| {
            traced.is_some_and(|name| *node.name == *name || node.claim.as_deref() == Some(name))
        };
        let traced: Option<Arc<str>> = snapshot.nodes.iter().find(is_traced).map(|node| node.name.clone());
        let mut session = Session::on(&self.policies, &snapshot).tracing(traced);
        let plan = plimsoll_planner::plan(&snapshot, &mut session, &planning.options());
        let usage = session.finish();
        let plan_time = started.elapsed() - snapshot_time;
        for notice in &plan.notices {
            output::note("notice", notice);
        }
        for (purpose, why) in &plan.unfilled {
            output::note("notice", format_args!("there is no node for {purpose}. {why}"));
        }
        for fault in &plan.audit_faults {
            output::note("notice", format_args!("audit: {fault}"));
        }
        for failure in &usage.failures {
            output::note("notice", format_args!("NodePool {}: {failure}", failure.pool));
        }
        for (name, policy) in &self.policies.named {
            let health = policy.health();
            if health.compared > 0 {
                let last =
                    health.last_difference.as_ref().map_or(String::new(), |difference| format!("; last, {difference}"));
                output::note(
                    "notice",
                    format_args!(
                        "shadow policy {name} differed in {} of {} answers{last}",
                        health.differed, health.compared
                    ),
                );
            }
        }
        Decision { snapshot, plan, snapshot_time, plan_time, usage }
    }
}
