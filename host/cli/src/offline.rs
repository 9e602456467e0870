//! What the commands that read manifests have in common.

use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use plimsoll_cluster::manifest::{Document, InputError};
use plimsoll_cluster::offline::Input;
use plimsoll_cluster::{Kind, manifest};
use plimsoll_controller::modules;
use plimsoll_model::{Plan, Snapshot, Time, names};
use plimsoll_sandbox::{PolicySet, Runtime, Session};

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
    pub planning: Planning,
}

pub struct Loaded {
    pub input: Input,
    pub now: Time,
    pub runtime: Runtime,
    /// With every NodePolicy of the input.
    pub policies: PolicySet,
    pub read_time: Duration,
    pub compile_time: Duration,
}

pub struct Decision {
    pub snapshot: Snapshot,
    pub plan: Plan,
    pub snapshot_time: Duration,
    pub plan_time: Duration,
    pub wasm_time: Duration,
}

impl Source {
    pub fn load(&self) -> anyhow::Result<Loaded> {
        let started = Instant::now();
        self.load_from(self.read()?, self.policies.as_deref(), started)
    }

    pub fn read(&self) -> Result<Vec<Document>, InputError> {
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
        let input = Input::load(documents)?;
        for notice in &input.notices {
            output::note("notice", notice);
        }
        let read_time = started.elapsed();
        let (runtime, mut policies) = self.planning.sandbox()?;
        for (name, policy) in &input.index.policies {
            let stored = modules::fetch(&input.index, &policy.spec.module.source, modules::read_file);
            let loaded = stored.and_then(|stored| modules::load(&runtime, &policies, name, &policy.spec, &stored));
            policies
                .named
                .insert(name.to_string(), loaded.map_err(|error| input.error(Kind::NodePolicy, name, error))?);
        }
        let now = self.now.unwrap_or_else(|| SystemTime::now().into());
        Ok(Loaded { input, now, runtime, policies, read_time, compile_time: started.elapsed() - read_time })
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

    /// Prints its notices.
    pub fn decide(&self, planning: &Planning) -> Decision {
        let started = Instant::now();
        let snapshot = self.snapshot(planning);
        let snapshot_time = started.elapsed();
        let mut session = Session::new(&self.policies, self.now);
        let plan = plimsoll_planner::plan(&snapshot, &mut session, &planning.options());
        let usage = session.finish();
        let plan_time = started.elapsed() - snapshot_time;
        for notice in &plan.notices {
            output::note("notice", notice);
        }
        for fault in &plan.audit_faults {
            output::note("notice", format_args!("audit: {fault}"));
        }
        for failure in &usage.failures {
            output::note(
                "notice",
                format_args!("NodePool {}: policy {} {}", failure.pool, failure.policy, failure.error),
            );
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
        Decision { snapshot, plan, snapshot_time, plan_time, wasm_time: usage.time }
    }
}
