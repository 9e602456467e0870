//! Holds other calls than launches to four fifths of what EC2 allows an account, which leaves some for its other users.
//!
//! The controller paces launches itself, so that it needn't wait. Reads that are made once a minute need no pacing.

use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

use plimsoll_model::pace::Bucket;

pub struct Pace(Mutex<Bucket>);

impl Pace {
    pub fn for_reads() -> Self {
        Self(Mutex::new(Bucket::new(80, 16)))
    }

    pub fn for_writes() -> Self {
        Self(Mutex::new(Bucket::new(40, 4)))
    }

    pub async fn turn(&self) {
        let wait = self.0.lock().unwrap_or_else(PoisonError::into_inner).take(1, SystemTime::now().into());
        if !wait.is_zero() {
            tokio::time::sleep(wait).await;
        }
    }
}
