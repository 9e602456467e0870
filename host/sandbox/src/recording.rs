//! A bounded log of hook calls, one JSON object to a line.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use plimsoll_model::Time;
use serde::{Deserialize, Serialize};

use crate::Policy;
use crate::hooks::Call;

pub const VERSION: u32 = 1;
/// Older first. When the newer one holds half of what may be kept, it takes the older one's place.
pub const FILES: [&str; 2] = ["calls.1.jsonl", "calls.jsonl"];
/// The function of a line whose request is a policy's data. Each file has one before the first call that needs it.
pub const LOAD: &str = "load";

/// Where several policies answered, their names and revisions are separated by commas.
#[derive(Serialize, Deserialize)]
pub struct Entry<Request, Answer> {
    pub version: u32,
    pub time: Time,
    #[serde(default)]
    pub plan: String,
    pub pool: String,
    pub policy: String,
    #[serde(default)]
    pub revision: String,
    /// The digests of their data.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub data: Vec<Arc<str>>,
    pub function: String,
    pub request: Request,
    pub answer: Answer,
}

pub struct Recorder {
    folder: PathBuf,
    most_bytes: u64,
    plans: AtomicU64,
    /// `None` once a write has failed.
    newer: Mutex<Option<Newer>>,
}

struct Newer {
    file: File,
    size: u64,
    data: BTreeSet<Arc<str>>,
}

impl Recorder {
    pub fn open(folder: &Path, most_bytes: u64) -> io::Result<Self> {
        fs::create_dir_all(folder)?;
        let mut file = File::options().create(true).append(true).open(folder.join(FILES[1]))?;
        let size = file.metadata()?.len();
        if size > 0 {
            // The last writer may have died in the middle of a line.
            file.write_all(b"\n")?;
        }
        let newer = Mutex::new(Some(Newer { file, size: size + 1, data: BTreeSet::new() }));
        Ok(Self { folder: folder.into(), most_bytes, plans: AtomicU64::new(0), newer })
    }

    pub(crate) fn next_plan(&self, now: Time) -> String {
        format!("{}-{}", now.0, self.plans.fetch_add(1, Ordering::Relaxed))
    }

    /// A failure ends the recording and nothing else.
    pub(crate) fn record<C: Call>(
        &self,
        (time, plan): (Time, &str),
        pool: &str,
        by: &[&Policy],
        request: &C,
        answer: &C::Answer,
    ) {
        let mut open = self.newer.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(newer) = &mut *open else { return };
        let call = Entry::new((time, plan), pool, by, C::FUNCTION, request, answer);
        if let Err(error) = self.append(newer, &call, by) {
            tracing::warn!(%error, folder = %self.folder.display(), "can't record hook calls; recording has stopped");
            *open = None;
        }
    }

    fn append(
        &self,
        newer: &mut Newer,
        call: &Entry<impl Serialize, impl Serialize>,
        by: &[&Policy],
    ) -> io::Result<()> {
        let lines = |known: &BTreeSet<Arc<str>>| {
            let mut lines = String::new();
            for policy in by.iter().filter(|policy| has_data(policy) && !known.contains(&policy.spec.data.digest)) {
                let load =
                    Entry::new((call.time, &call.plan), &call.pool, &[policy], LOAD, &policy.spec.data.entries, ());
                lines += &(serde_json::to_string(&load)? + "\n");
            }
            io::Result::Ok(lines + &serde_json::to_string(call)? + "\n")
        };
        let (mut text, most) = (lines(&newer.data)?, self.most_bytes / 2);
        if newer.size + text.len() as u64 > most {
            text = lines(&BTreeSet::new())?;
            if text.len() as u64 > most {
                return Ok(());
            }
            let [older, path] = FILES.map(|name| self.folder.join(name));
            fs::rename(&path, older)?;
            *newer = Newer { file: File::create(path)?, size: 0, data: BTreeSet::new() };
        }
        newer.size += text.len() as u64;
        newer.data.extend(call.data.iter().cloned());
        newer.file.write_all(text.as_bytes())
    }
}

fn has_data(policy: &Policy) -> bool {
    !policy.spec.data.entries.is_empty()
}

impl<Request, Answer> Entry<Request, Answer> {
    fn new(
        (time, plan): (Time, &str),
        pool: &str,
        by: &[&Policy],
        function: &str,
        request: Request,
        answer: Answer,
    ) -> Self {
        let joined = |part: fn(&Policy) -> &str| Vec::from_iter(by.iter().map(|policy| part(policy))).join(",");
        Self {
            version: VERSION,
            time,
            plan: plan.into(),
            pool: pool.into(),
            policy: if by.is_empty() { "none".into() } else { joined(|policy| &policy.name) },
            revision: joined(|policy| &policy.revision),
            data: by.iter().filter(|policy| has_data(policy)).map(|policy| policy.spec.data.digest.clone()).collect(),
            function: function.into(),
            request,
            answer,
        }
    }
}
