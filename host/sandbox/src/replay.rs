//! Puts recorded calls to another module.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use plimsoll_model::Labels;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::hooks::Call;
use crate::instance::Instance;
use crate::recording::{Entry, FILES, LOAD, VERSION};
use crate::{CallError, Data, Policy};

type Stored = Entry<Box<RawValue>, Box<RawValue>>;

/// How a policy's answers compare with those that were recorded.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replay {
    pub functions: BTreeMap<&'static str, Tally>,
    /// Calls to hooks that the module doesn't export.
    pub skipped: u64,
    /// Such as one that was cut short by a crash.
    pub unreadable_lines: u64,
    /// By digest.
    #[serde(skip)]
    data: BTreeMap<Arc<str>, Labels>,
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
                    Ok(mut entry) if entry.function == LOAD => {
                        replay.data.extend(entry.data.pop().zip(serde_json::from_str(entry.request.get()).ok()));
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
        let Some(function) = policy.functions().find(|function| function.name == entry.function) else {
            self.skipped += 1;
            return;
        };
        let entries = entry.data.iter().filter_map(|digest| self.data.get(digest)).flat_map(Labels::clone);
        let comparison = match policy.start_with(&Data { entries: Arc::new(entries.collect()), ..Data::default() }) {
            Ok(mut instance) => (function.replay)(&mut instance, entry.request.get(), entry.answer.get()),
            Err(error) => Comparison::Failed(error),
        };
        if matches!(comparison, Comparison::Unreadable) {
            self.unreadable_lines += 1;
            return;
        }
        let tally = self.functions.entry(function.name).or_default();
        tally.calls += 1;
        let place = |what: String| format!("{}, NodePool {}: {what}", entry.time, entry.pool);
        match comparison {
            Comparison::Same | Comparison::Unreadable => {}
            Comparison::Differs(difference) => {
                tally.differed += 1;
                tally.first_difference.get_or_insert_with(|| place(difference));
            }
            Comparison::Failed(error) => {
                tally.failed += 1;
                tally.first_failure.get_or_insert_with(|| place(format!("it {error}")));
            }
        }
    }
}

pub enum Comparison {
    Same,
    Differs(String),
    Failed(CallError),
    Unreadable,
}

pub fn compare<C: Call>(instance: &mut Instance, request: &str, answer: &str) -> Comparison {
    let (Ok(request), Ok(recorded)) = (serde_json::from_str::<C>(request), serde_json::from_str(answer)) else {
        return Comparison::Unreadable;
    };
    match instance.call(&Arc::new(request)) {
        Ok(answer) if answer == recorded => Comparison::Same,
        Ok(answer) => Comparison::Differs(crate::difference(&recorded, &answer)),
        Err(error) => Comparison::Failed(error),
    }
}
