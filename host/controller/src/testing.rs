//! Runs chosen reconcilers on objects in an in-memory API server, and lists the effects that they ask for.

use std::sync::LazyLock;
use std::time::Duration;

use plimsoll_cluster::api::Patch;
use plimsoll_cluster::write::{Edit, StatusEdit, Write};
use plimsoll_cluster::{Kind, Resolved};
use plimsoll_model::{Time, names};
pub use plimsoll_rig::manifests::*;
use plimsoll_sandbox::{PolicySet, Runtime};
use plimsoll_simulator::Store;
use plimsoll_simulator::ec2::Ec2;
pub use serde_json::{Value, json};

use crate::core::Stage;
use crate::reconciler::{Reconciler, Registered, register};
use crate::signal::Signal;
use crate::world::World;
use crate::{Action, Core, Effect, EffectId, Outcome, Read, Reply, Settings};

pub const NOTHING: [&str; 0] = [];
/// Noon on 1 June 2026.
pub const START: Time = Time(1_780_315_200_000);
const TURN: Duration = Duration::from_millis(500);

pub static SANDBOX: LazyLock<(Runtime, PolicySet)> = LazyLock::new(|| {
    let runtime = Runtime::new(None).unwrap();
    let builtins = PolicySet::new(&runtime, Default::default()).unwrap();
    (runtime, builtins)
});

pub struct Harness {
    pub store: Store,
    /// The reasons of the events so far.
    pub events: Vec<String>,
    /// These wait for `answer`, as calls to AWS always do.
    pub hanging: Vec<Action>,
    core: Core,
    in_flight: Vec<(EffectId, Effect)>,
}

impl Harness {
    pub fn new(reconciler: impl Reconciler + 'static, objects: impl IntoIterator<Item = Value>) -> Self {
        Self::of(vec![register(reconciler)], Settings::default(), objects)
    }

    /// The world has a roomy region and a resolved class, and its claims have been read.
    pub fn of(
        reconcilers: Vec<Box<dyn Registered>>,
        settings: Settings,
        objects: impl IntoIterator<Item = Value>,
    ) -> Self {
        let reconcilers = reconcilers.into_iter().map(|each| (Stage::Ready, each)).collect();
        let core = Core::with(reconcilers, SANDBOX.1.clone(), settings);
        let mut harness =
            Self { store: Store::default(), events: Vec::new(), hanging: Vec::new(), core, in_flight: Vec::new() };
        harness.store.now = START;
        for object in [class()].into_iter().chain(objects) {
            harness.apply(object);
        }
        harness.store.relist();
        harness.watch();
        harness.store.follow(&harness.core.world.view().cni_config_maps());
        let region = load(&[roomy_region()]).region;
        for signal in [
            Signal::Catalog((*region.catalog).clone()),
            Signal::Subnets((*region.network).clone()),
            Signal::InterfacesRead,
            Signal::Resolved { class: "default".into(), answer: Some(Ok(resolved())) },
            Signal::ClaimsRead { name: None, serial: 0 },
        ] {
            harness.core.world.apply(signal);
        }
        harness.core.set_leader(true);
        harness
    }

    pub fn world(&mut self) -> &mut World {
        &mut self.core.world
    }

    pub fn apply(&mut self, object: Value) {
        self.store.apply(Kind::of("", object["kind"].as_str().unwrap()).unwrap(), object);
    }

    pub fn patch(&mut self, kind: Kind, key: &str, patch: Value) {
        self.store.patch(kind, key, Patch::Merge(patch)).unwrap();
    }

    pub fn delete(&mut self, kind: Kind, key: &str) {
        self.store.delete(kind, key).unwrap();
    }

    /// Lets this much time pass, and returns the effects that were sent, but for events.
    pub fn run(&mut self, seconds: u32) -> Vec<String> {
        let mut sent = Vec::new();
        for _ in 0..2 * seconds {
            self.store.now = self.store.now + TURN;
            self.watch();
            while self.turn(&mut sent) {}
        }
        sent
    }

    /// Ends the oldest such effect in flight.
    pub fn answer(&mut self, action: Action, outcome: Outcome) {
        let (id, _) = self.take(action);
        self.core.handle_outcome(id, outcome, self.store.now);
    }

    /// Carries out a hanging call to the API server, lets `meanwhile` happen, and only then delivers the reply.
    pub fn answer_late(&mut self, action: Action, meanwhile: impl FnOnce(&mut Self)) {
        let (id, effect) = self.take(action);
        let outcome = self.carry_out(effect).ok().unwrap();
        meanwhile(self);
        self.core.handle_outcome(id, outcome, self.store.now);
    }

    pub fn in_flight(&self) -> impl Iterator<Item = &Effect> {
        self.in_flight.iter().map(|(_, effect)| effect)
    }

    fn take(&mut self, action: Action) -> (EffectId, Effect) {
        let place = self.in_flight().position(|effect| effect.action() == action);
        self.in_flight.remove(place.unwrap_or_else(|| panic!("no {action:?} is in flight")))
    }

    fn watch(&mut self) {
        for news in self.store.take_changes() {
            self.core.handle_change(news.read(), self.store.now);
        }
    }

    /// Returns whether the core wants another at once.
    fn turn(&mut self, sent: &mut Vec<String>) -> bool {
        let now = self.store.now;
        for (id, effect) in self.core.reconcile(now) {
            sent.extend(describe(&effect));
            let result =
                if self.hanging.contains(&effect.action()) { Err(effect.into()) } else { self.carry_out(effect) };
            match result {
                Ok(outcome) => self.core.handle_outcome(id, outcome, now),
                Err(effect) => self.in_flight.push((id, *effect)),
            }
        }
        assert!(sent.len() < 10_000, "it goes in circles: {:?}", &sent[sent.len() - 5..]);
        self.core.next_wake() <= now
    }

    fn carry_out(&mut self, effect: Effect) -> Result<Outcome, Box<Effect>> {
        let store = &mut self.store;
        let reply = match effect {
            Effect::Write(Write::Publish(event)) => {
                self.events.push(event.reason);
                Reply::Nothing
            }
            Effect::Write(write) => {
                let request = write.into_request();
                let stored = store.check_preconditions(&request).and_then(|()| store.send(request));
                return Ok(stored.map(|object| Reply::Objects(Vec::from_iter(object))).into());
            }
            Effect::FollowConfigMaps(keys) => {
                store.follow(&keys);
                Reply::Nothing
            }
            Effect::Read(Read::PodsOn(node)) => {
                Reply::Objects(store.index.pods_on(&node).filter_map(|(key, _)| store.decode(Kind::Pod, key)).collect())
            }
            Effect::Read(Read::Claims(Some(name))) => {
                Reply::Objects(Vec::from_iter(store.decode(Kind::NodeClaim, &name)))
            }
            Effect::Run(job) => job.run(),
            call => return Err(call.into()),
        };
        Ok(Outcome::Done(reply))
    }
}

/// Such as `Update Node a +karpenter.sh/disrupted`. A claim whose name was drawn is `default-*`.
fn describe(effect: &Effect) -> Option<String> {
    let mut words = vec![format!("{:?}", effect.action())];
    if let Some((kind, name)) = effect.object() {
        words.extend([
            kind.name().into(),
            if name.starts_with("default-") { "default-*".into() } else { name.to_string() },
        ]);
    }
    match effect {
        Effect::Write(Write::Publish(_)) => return None,
        Effect::Write(Write::Update(update)) => words.extend(update.edits.iter().map(describe_edit)),
        Effect::Write(Write::UpdateStatus(update)) => {
            for edit in &update.edits {
                if let StatusEdit::SetCondition { kind, holds, .. } = edit {
                    words.push(format!("{}{kind}", holds.map_or("?", |holds| if holds { "+" } else { "-" })));
                }
            }
        }
        Effect::Terminate(instances) => words.extend(instances.iter().cloned()),
        _ => {}
    }
    Some(words.join(" "))
}

fn describe_edit(edit: &Edit) -> String {
    match edit {
        Edit::AddTaint(taint) => format!("+{}", taint.key),
        Edit::RemoveTaint(key) => format!("-{key}"),
        Edit::RecordRemoval(None) => "ClearRemoval".into(),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

pub fn resolved() -> Resolved {
    Resolved::new(Ec2::first_images(), vec!["sg-nodes".into()], Some("node".into()))
}

pub fn lost() -> Outcome {
    Outcome::Unknown("the connection was lost".into())
}

/// Each became true an hour before the start.
pub fn conditions(kinds: &[&str]) -> Value {
    let since = Time(START.0 - 3_600_000);
    kinds
        .iter()
        .map(|kind| json!({"type": kind, "status": "True", "reason": kind, "lastTransitionTime": since}))
        .collect()
}

/// An initialized m5.large of the pool `default` and its claim, both with this name. Its instance is `i-` and the name.
pub fn managed(name: &str) -> [Value; 2] {
    let labels =
        json!({names::REGISTERED: "true", names::INITIALIZED: "true", names::ARCH: "amd64", names::OS: "linux"});
    let metadata = json!({"labels": labels, "finalizers": [names::TERMINATION_FINALIZER], "creationTimestamp": Time(START.0 - 3_600_000)});
    let node = node(name, "m5.large", "a").with(json!({"metadata": metadata}));
    let status = node["status"].clone().with(json!({
        "nodeName": name,
        "providerID": node["spec"]["providerID"],
        "conditions": conditions(&["Launched", "Registered", "Initialized"]),
    }));
    let spec = &pool("default", &["m5.large"])["spec"]["template"]["spec"];
    let claim = json!({"apiVersion": "karpenter.sh/v1", "kind": "NodeClaim", "metadata": node["metadata"], "spec": spec, "status": status});
    [node, claim]
}

/// A pod of a ReplicaSet.
pub fn replica(name: &str, node: &str, millicores: u32) -> Value {
    let owner = json!({"kind": "ReplicaSet", "name": name, "controller": true});
    running(name, node, millicores).with(json!({"metadata": {"ownerReferences": [owner]}}))
}

/// One that the scheduler has refused.
pub fn pending(name: &str, millicores: u32) -> Value {
    let refused =
        json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node fits"});
    replica(name, "", millicores)
        .with(json!({"spec": {"nodeName": null}, "status": {"phase": "Pending", "conditions": [refused]}}))
}

pub fn tainted(key: &str) -> Value {
    json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}})
}

/// A patch that records a claim's removal at the start.
pub fn removal(reason: &str, awaits: &[&str]) -> Value {
    let record = json!({"version": 1, "reason": reason, "message": "", "since": START, "awaits": awaits});
    json!({"metadata": {"annotations": {names::REMOVAL: record.to_string()}}})
}
