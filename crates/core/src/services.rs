//! What all the compilers of a process share.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use crate::DiskCache;
use crate::background::Background;
use crate::budget::Budget;
use crate::journal::Journal;

pub struct Services {
    pub stats: Stats,
    pub journal: Journal,
    pub background: Arc<Background>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) disk: Option<DiskCache>,
    pub(crate) dump_folder: Option<PathBuf>,
    pub(crate) dumps: AtomicU64,
    /// The functions whose many compiles the user has been told of.
    pub(crate) warned_of: Mutex<FxHashSet<String>>,
}

#[derive(Default)]
pub struct Stats {
    pub compiles: AtomicU64,
    /// Executables that were loaded from the disk cache, and so not compiled.
    pub disk_hits: AtomicU64,
    /// Calls that ran compiled code.
    pub runs: AtomicU64,
    /// Calls that left any op to TensorFlow.
    pub fallbacks: AtomicU64,
}

impl Services {
    /// Each compile writes the outcome of its stages to `dump_folder`.
    pub fn new(cache_bytes: usize, disk: Option<DiskCache>, dump_folder: Option<PathBuf>) -> Self {
        Self {
            stats: Stats::default(),
            journal: Journal::default(),
            background: Arc::default(),
            budget: Arc::new(Budget::new(cache_bytes)),
            disk,
            dump_folder,
            dumps: AtomicU64::new(0),
            warned_of: Mutex::default(),
        }
    }
}
