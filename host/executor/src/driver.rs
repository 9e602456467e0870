//! Turns the core whenever a change or an outcome comes, or its time to wake.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use plimsoll_cluster::Change;
use plimsoll_controller::{Core, Effect, EffectId, Outcome};
use plimsoll_model::Time;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tracing::Instrument;

use crate::{Executor, Heartbeat};

/// Changes that come close together are taken in one turn.
const MIN_PAUSE: Duration = Duration::from_millis(10);
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// A stop waits this long for the writes in flight, so that the next leader seldom has to find out what came of them.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

struct Ended {
    id: EffectId,
    outcome: Outcome,
    at: Time,
    is_write: bool,
}

fn now() -> Time {
    SystemTime::now().into()
}

/// Runs until `stop` ends, and returns what that gave.
pub async fn drive<T>(
    mut core: Core,
    executor: Executor,
    mut changes: UnboundedReceiver<Change>,
    heartbeat: &Heartbeat,
    stop: impl Future<Output = T>,
) -> T {
    let (executor, mut stop) = (Arc::new(executor), pin!(stop));
    let (sender, mut outcomes) = unbounded_channel::<Ended>();
    let (mut writes, mut rested) = (0usize, Instant::now());
    let stopped = loop {
        let (mut change, mut ended) = (None, None);
        tokio::select! {
            biased;
            stopped = &mut stop => break stopped,
            Some(first) = changes.recv() => change = Some(first),
            Some(first) = outcomes.recv() => ended = Some(first),
            () = tokio::time::sleep(core.next_wake().since(now()).min(Duration::from_secs(1))) => {}
        }
        tokio::time::sleep_until(rested.into()).await;
        let started = Instant::now();
        // Only what has come so far, so that a flood of changes can't keep the core from its turn.
        let (waiting, time) = (changes.len(), now());
        for change in change.into_iter().chain(std::iter::from_fn(|| changes.try_recv().ok()).take(waiting)) {
            core.handle_change(change, time);
        }
        for Ended { id, outcome, at, is_write } in
            ended.into_iter().chain(std::iter::from_fn(|| outcomes.try_recv().ok()))
        {
            writes -= usize::from(is_write);
            core.handle_outcome(id, outcome, at);
        }
        core.set_leader(executor.is_leader());
        for (id, effect) in core.reconcile(now()) {
            writes += usize::from(effect.is_write());
            start(id, effect, executor.clone(), sender.clone());
        }
        heartbeat.beat();
        (executor.tidy)();
        // In a very large cluster, this leaves the core's thread idle for about half of the time.
        rested = Instant::now() + started.elapsed().clamp(MIN_PAUSE, MAX_PAUSE);
    };
    let finish_writes = async {
        while writes > 0
            && let Some(ended) = outcomes.recv().await
        {
            writes -= usize::from(ended.is_write);
        }
    };
    let _ = tokio::time::timeout(STOP_TIMEOUT, finish_writes).await;
    stopped
}

fn start(id: EffectId, effect: Effect, executor: Arc<Executor>, sender: UnboundedSender<Ended>) {
    let object = effect.object();
    let (kind, name) = object.as_ref().map(|(kind, name)| (kind.name(), &**name)).unzip();
    let span = tracing::info_span!("effect", id = id.0, action = ?effect.action(), kind, name);
    let call = async move {
        let is_write = effect.is_write();
        // Without an outcome, the effect's lane and object would stay taken for ever.
        let outcome = AssertUnwindSafe(executor.run(effect)).catch_unwind().await;
        let outcome = outcome.unwrap_or_else(|_| Outcome::Unknown("the call panicked".into()));
        let _ = sender.send(Ended { id, outcome, at: now(), is_write });
    };
    tokio::spawn(call.instrument(span));
}
