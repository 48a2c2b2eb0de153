//! One place that calls a function: a kernel, or a Python function's trace.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::str::FromStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use xlarun_graph::{NESTED_MODE, Partition, descend};
use xlarun_lower::{Argument, Stream};

use crate::cache::FunctionCache;
use crate::journal::Timing;
use crate::{Arguments, Compilation, Entry, Framework, Plan, Record, Result, Signature, Status, Timer};

/// When a new signature is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Strict,
    /// Once it has been called a few times.
    Lazy,
    /// In the background.
    Async,
    /// For a part of another function: the first signature at once, and later ones lazily.
    Nested,
    /// For a function that the user did not ask to compile: lazily, and with no warnings.
    Adopted,
}

impl FromStr for Mode {
    type Err = Status;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "strict" => Ok(Self::Strict),
            "lazy" => Ok(Self::Lazy),
            "async" => Ok(Self::Async),
            NESTED_MODE => Ok(Self::Nested),
            "_adopted" => Ok(Self::Adopted),
            _ => Err(Status::invalid(format!("unknown mode {name:?}: use strict, lazy or async"))),
        }
    }
}

/// What to compile, and how.
#[derive(Clone, Debug)]
pub struct Request {
    pub platform: String,
    pub function: String,
    pub mode: Mode,
    /// Whether ops that cannot be compiled are left to TensorFlow, or fail the compile.
    pub fallback: bool,
    /// For the platform.
    pub options: Vec<u8>,
    /// Whether a tensor argument can be a reference variable's buffer, which changes while it is shared.
    pub has_ref_vars: bool,
    /// Whether a variable may be updated in place.
    pub may_alias_resource_update: bool,
}

/// The state of each random op of a function, which its parts share when it is split.
#[derive(Default)]
pub struct Streams(pub(crate) Mutex<FxHashMap<u64, [u64; 3]>>);

pub struct Site<F: Framework> {
    pub request: Request,
    pub(crate) cache: OnceLock<Arc<FunctionCache<F>>>,
    /// They belong here, so that a new kernel starts them again.
    pub streams: Arc<Streams>,
    /// Where the function is within the one that the streams were made for.
    pub scope: u64,
    pub(crate) last: Mutex<Weak<Entry<F>>>,
}

impl<F: Framework> Site<F> {
    pub fn new(request: Request) -> Self {
        Self { request, cache: OnceLock::new(), streams: Arc::default(), scope: 0, last: Mutex::default() }
    }

    /// The site of a part of a function, which draws from that function's streams.
    pub fn within(request: Request, streams: Arc<Streams>, scope: u64) -> Self {
        Self { streams, scope, ..Self::new(request) }
    }

    pub(crate) fn stream_id(&self, stream: &Stream) -> u64 {
        stream.path.iter().copied().fold(self.scope, descend)
    }

    pub fn restart_random_streams(&self) {
        self.streams.0.lock().clear();
    }

    /// Runs the code that was compiled here last, if it fits the arguments and is still cached.
    pub fn run_again(
        &self,
        arguments: &Arguments<F>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<F::Tensor>>> {
        let last = self.last.lock().upgrade().filter(|entry| entry.is_current());
        let (Some(entry), Some(cache)) = (last, self.cache.get()) else { return Ok(None) };
        let outcome = self.run_entry(cache, &entry, arguments, is_cancelled);
        if !matches!(outcome, Ok(None)) {
            cache.count_hit(&entry);
        }
        outcome
    }

    /// Runs a compilation's code. `None` if it has none, or the arguments do not fit it.
    pub fn run(
        &self,
        compilation: &Compilation<F>,
        arguments: &Arguments<F>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<F::Tensor>>> {
        let Some(entry) = &compilation.entry else { return Ok(None) };
        self.run_entry(&compilation.cache, entry, arguments, is_cancelled)
    }

    fn run_entry(
        &self,
        cache: &FunctionCache<F>,
        entry: &Entry<F>,
        arguments: &Arguments<F>,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<F::Tensor>>> {
        let Plan::Compiled(compiled) = &entry.plan else { return Ok(None) };
        let start = cache.services.journal.is_open().then(Instant::now);
        let kernels = RefCell::new(Vec::new());
        let timer = |name: &str, time| kernels.borrow_mut().push((name.into(), time));
        let timer = start.map(|_| &timer as &Timer);
        let outcome = crate::run::run(self, cache, entry, compiled, arguments, is_cancelled, timer);
        if !matches!(outcome, Ok(None)) {
            if self.request.mode != Mode::Nested {
                cache.services.stats.runs.fetch_add(1, Relaxed);
                cache.services.stats.fallbacks.fetch_add((!entry.refusals.is_empty()).into(), Relaxed);
            }
            if let Some(start) = start {
                note(
                    cache,
                    &entry.signature,
                    Some(entry),
                    &Timing { whole: start.elapsed(), kernels: kernels.take() },
                );
            }
        }
        outcome
    }

    /// What TensorFlow's executor must run for a compilation that `run` did not, or else why the arguments
    /// do not fit it.
    pub fn fall_back(
        &self,
        compilation: &Compilation<F>,
        arguments: &Arguments<F>,
    ) -> Result<Arc<Partition>> {
        let (cache, expected) = (&compilation.cache, compilation.signature());
        let by_value: Vec<_> = expected.values.iter().map(|(index, _)| *index).collect();
        let mut found = Signature {
            arguments: arguments.describe(cache.takes_lists()),
            values: arguments.values(&by_value),
        };
        let plan = compilation.entry.as_ref().map(|entry| &entry.plan);
        let is_variable = |argument: &Argument| {
            matches!(argument, Argument::Variable(_) | Argument::Alias(_) | Argument::Uninitialized)
        };
        if !matches!(plan, Some(Plan::Compiled(_))) {
            // The executor takes variables as it finds them.
            let pairs = found.arguments.iter_mut().zip(&expected.arguments);
            pairs
                .filter(|(found, expected)| is_variable(found) && is_variable(expected))
                .for_each(|(x, y)| x.clone_from(y));
        }
        if found != *expected || matches!(plan, Some(Plan::Compiled(_))) {
            let difference = expected
                .difference(&found, |index| index)
                .unwrap_or_else(|| "an argument has another shape".into());
            return Err(Status::invalid(format!("the arguments do not match the key: {difference}")));
        }
        let partition =
            if let Some(Plan::Executor(partition)) = plan { partition.clone() } else { cache.whole.clone() };
        if self.request.mode != Mode::Nested {
            cache.services.stats.fallbacks.fetch_add(1, Relaxed);
            cache.services.stats.runs.fetch_add((partition.parts > 0).into(), Relaxed);
        }
        if cache.services.journal.is_open() {
            note(cache, expected, compilation.entry.as_deref(), &Timing::default());
        }
        Ok(partition)
    }
}

fn note<F: Framework>(
    cache: &FunctionCache<F>,
    signature: &Signature,
    entry: Option<&Entry<F>>,
    timing: &Timing,
) {
    let id = FxBuildHasher.hash_one((cache.library.fingerprint(), signature, entry.is_some()));
    cache.services.journal.note(id, timing, || Record {
        function: cache.library.entry().name().into(),
        signature: signature.names(),
        outcome: match entry.map(|entry| &entry.plan) {
            None => "not compiled yet",
            Some(Plan::Compiled(_)) if entry.is_some_and(|entry| entry.refusals.is_empty()) => "compiled",
            Some(Plan::Compiled(_)) => "partly compiled",
            Some(Plan::Executor(partition)) if partition.parts > 0 => "partly compiled",
            Some(_) => "not compiled",
        },
        refusals: entry
            .iter()
            .flat_map(|entry| &entry.refusals)
            .map(|refusal| cache.explain(refusal))
            .collect(),
        change: entry.and_then(|entry| entry.change.clone()),
        compile_time: entry.map_or(Duration::ZERO, |entry| entry.compile_time),
        ..Record::default()
    });
}
