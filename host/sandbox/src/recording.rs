//! A bounded log of hook calls, one JSON object to a line, and its replay on another module.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use plimsoll_model::Time;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Policy;
use crate::calls::Call;
use crate::wire::{disruption_veto, ip_headroom, move_review, offering_price, overhead, subnet_rank, zone_spread};

const VERSION: u32 = 1;
/// Older first. When the newer one holds half of what may be kept, it takes the older one's place.
const FILES: [&str; 2] = ["calls.1.jsonl", "calls.jsonl"];

#[derive(Serialize, Deserialize)]
struct Entry<'a, Request, Answer> {
    version: u32,
    time: Time,
    pool: &'a str,
    policy: &'a str,
    function: &'a str,
    request: Request,
    answer: Answer,
}

type Stored<'a> = Entry<'a, Box<RawValue>, Box<RawValue>>;

pub struct Recorder {
    folder: PathBuf,
    most_bytes: u64,
    /// The newer file and its size. `None` once a write has failed.
    file: Mutex<Option<(File, u64)>>,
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
        Ok(Self { folder: folder.into(), most_bytes, file: Mutex::new(Some((file, size + 1))) })
    }

    /// A failure ends the recording and nothing else.
    pub(crate) fn record<C: Call>(&self, time: Time, pool: &str, policy: &str, request: &C, answer: &C::Answer) {
        let mut open = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        let Some((file, size)) = &mut *open else { return };
        let entry = Entry { version: VERSION, time, pool, policy, function: C::FUNCTION, request, answer };
        if let Err(error) = self.append(file, size, &entry) {
            tracing::warn!(%error, folder = %self.folder.display(), "can't record hook calls; recording has stopped");
            *open = None;
        }
    }

    fn append(&self, file: &mut File, size: &mut u64, entry: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        let (length, most) = (line.len() as u64, self.most_bytes / 2);
        if length > most {
            return Ok(());
        }
        if *size + length > most {
            let [older, newer] = FILES.map(|name| self.folder.join(name));
            fs::rename(&newer, older)?;
            (*file, *size) = (File::create(newer)?, 0);
        }
        *size += length;
        file.write_all(&line)
    }
}

/// How a policy's answers compare with those that were recorded.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    pub functions: BTreeMap<&'static str, Tally>,
    /// Calls to hooks that the module doesn't export.
    pub skipped: u64,
    /// Such as one that was cut short by a crash.
    pub unreadable_lines: u64,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Tally {
    pub calls: u64,
    pub differed: u64,
    pub failed: u64,
    pub first_difference: Option<String>,
    pub first_failure: Option<String>,
}

impl Replay {
    /// `recording` is a recorder's folder, or one of its files. Only the calls for `pool` count, if it is given.
    pub fn run(policy: &Policy, recording: &Path, pool: Option<&str>) -> io::Result<Self> {
        let mut files = vec![recording.to_owned()];
        if recording.is_dir() {
            files = FILES.iter().map(|name| recording.join(name)).filter(|file| file.exists()).collect();
        }
        let (mut replay, mut read) = (Self::default(), 0);
        for file in files {
            for line in BufReader::new(File::open(file)?).split(b'\n') {
                let line = line?;
                match serde_json::from_slice::<Stored>(&line) {
                    Ok(entry) if entry.version != VERSION => {
                        let version = entry.version;
                        return Err(io::Error::other(format!(
                            "it has version {version}, which needs a newer Plimsoll"
                        )));
                    }
                    Ok(entry) => {
                        read += 1;
                        if pool.is_none_or(|pool| pool == entry.pool) {
                            replay.dispatch(policy, &entry);
                        }
                    }
                    Err(_) => replay.unreadable_lines += u64::from(!line.is_empty()),
                }
            }
        }
        if read == 0 { Err(io::Error::other("it holds no recorded hook call")) } else { Ok(replay) }
    }

    fn dispatch(&mut self, policy: &Policy, entry: &Stored) {
        let tried = self.attempt::<overhead::Request>(policy, entry)
            || self.attempt::<ip_headroom::AdmitRequest>(policy, entry)
            || self.attempt::<ip_headroom::SettleRequest>(policy, entry)
            || self.attempt::<ip_headroom::GuardRequest>(policy, entry)
            || self.attempt::<zone_spread::Request>(policy, entry)
            || self.attempt::<subnet_rank::Request>(policy, entry)
            || self.attempt::<offering_price::Request>(policy, entry)
            || self.attempt::<disruption_veto::Request>(policy, entry)
            || self.attempt::<move_review::Request>(policy, entry);
        self.skipped += u64::from(!tried);
    }

    fn attempt<C: Call>(&mut self, policy: &Policy, entry: &Stored) -> bool {
        if entry.function != C::FUNCTION || !policy.module.hooks.contains(&C::HOOK) {
            return false;
        }
        let request = serde_json::from_str::<C>(entry.request.get());
        let (Ok(request), Ok(recorded)) = (request, serde_json::from_str::<C::Answer>(entry.answer.get())) else {
            self.unreadable_lines += 1;
            return true;
        };
        let tally = self.functions.entry(C::FUNCTION).or_default();
        tally.calls += 1;
        let place = |what: String| format!("{}, NodePool {}: {what}", entry.time, entry.pool);
        match policy.start().and_then(|mut instance| instance.call(&Arc::new(request))) {
            Ok(answer) if answer == recorded => {}
            Ok(answer) => {
                tally.differed += 1;
                tally.first_difference.get_or_insert_with(|| place(crate::difference(&recorded, &answer)));
            }
            Err(error) => {
                tally.failed += 1;
                tally.first_failure.get_or_insert_with(|| place(format!("it {error}")));
            }
        }
        true
    }
}
