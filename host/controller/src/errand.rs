//! Calls to AWS that run beside the loop, so that a slow or hung one holds nothing up.

use std::time::Duration;

use futures::FutureExt;
use plimsoll_model::Time;
use plimsoll_model::cloud::CloudError;
use tokio::task::JoinHandle;

use crate::Settings;

type Outcome<T> = Result<T, CloudError>;

/// At most one call, with the time at which it began.
#[derive(Default)]
pub enum Errand<T> {
    #[default]
    Idle,
    Running(Time, JoinHandle<Outcome<T>>),
    Done(Time, Outcome<T>),
}

impl<T: Send + 'static> Errand<T> {
    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    pub async fn start(
        settings: &Settings,
        now: Time,
        call: impl Future<Output = Outcome<T>> + Send + 'static,
    ) -> Self {
        if settings.virtual_time { Self::Done(now, call.await) } else { Self::Running(now, tokio::spawn(call)) }
    }

    pub async fn wait(&mut self, longest: Duration) {
        if let Self::Running(began, task) = self
            && let Ok(joined) = tokio::time::timeout(longest, task).await
        {
            *self = Self::Done(*began, outcome(joined));
        }
    }

    pub fn finish(&mut self) -> Option<(Time, Outcome<T>)> {
        match std::mem::take(self) {
            Self::Done(began, done) => Some((began, done)),
            Self::Running(began, task) if task.is_finished() => {
                Some((began, outcome(tokio::task::unconstrained(task).now_or_never()?)))
            }
            unfinished => {
                *self = unfinished;
                None
            }
        }
    }
}

fn outcome<T>(joined: Result<Outcome<T>, tokio::task::JoinError>) -> Outcome<T> {
    joined.unwrap_or_else(|error| Err(CloudError::Retry(error.to_string())))
}
