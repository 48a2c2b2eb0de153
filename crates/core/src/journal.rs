//! Notes what each call ran on, while someone is listening.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// The calls of one function with one signature.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub function: String,
    pub signature: Vec<String>,
    /// `compiled`, `partly compiled`, `not compiled` or `not compiled yet`.
    pub outcome: &'static str,
    /// Each op that is left to TensorFlow, with its source line and the reason.
    pub refusals: Vec<String>,
    /// How the signature differs from the one that was compiled before it.
    pub change: Option<String>,
    pub compile_time: Duration,
    pub calls: u64,
    /// Of compiled code only.
    pub run_time: Duration,
    /// The part of that time in the kernels of each of the user's ops.
    pub kernel_times: FxHashMap<String, Duration>,
}

/// The time of one call in compiled code.
#[derive(Default)]
pub(crate) struct Timing {
    pub whole: Duration,
    pub kernels: Vec<(String, Duration)>,
}

/// One listener's records, in the order of their first calls.
#[derive(Default)]
struct Notes {
    records: Vec<Record>,
    positions: FxHashMap<u64, usize>,
}

#[derive(Default)]
pub struct Journal {
    is_open: AtomicBool,
    next_listener: AtomicU64,
    listeners: Mutex<FxHashMap<u64, Notes>>,
}

impl Journal {
    /// Returns the listener to give to `collect`.
    pub fn listen(&self) -> u64 {
        let (listener, mut listeners) = (self.next_listener.fetch_add(1, Relaxed), self.listeners.lock());
        listeners.insert(listener, Notes::default());
        self.is_open.store(true, Relaxed);
        listener
    }

    /// Ends one `listen`, and returns all that was noted since it began.
    pub fn collect(&self, listener: u64) -> Vec<Record> {
        let mut listeners = self.listeners.lock();
        let notes = listeners.remove(&listener).unwrap_or_default();
        self.is_open.store(!listeners.is_empty(), Relaxed);
        notes.records
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    /// Adds a call to the record with this id, which `describe` begins if there is none.
    pub(crate) fn note(&self, id: u64, timing: &Timing, describe: impl FnOnce() -> Record) {
        // Finding source lines takes Python's lock, which must not be waited for under this one.
        let is_new = self.listeners.lock().values().any(|notes| !notes.positions.contains_key(&id));
        let new = is_new.then(describe);
        for Notes { records, positions } in self.listeners.lock().values_mut() {
            if let Some(new) = new.as_ref().filter(|_| !positions.contains_key(&id)) {
                positions.insert(id, records.len());
                records.push(new.clone());
            }
            if let Some(record) = positions.get(&id).map(|&position| &mut records[position]) {
                record.calls += 1;
                record.run_time += timing.whole;
                for (name, time) in &timing.kernels {
                    *record.kernel_times.entry(name.clone()).or_default() += *time;
                }
            }
        }
    }
}
