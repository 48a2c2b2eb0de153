//! The executables of one function, by signature, and when to make another.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use xlarun_graph::{Definitions, Library, Partition};
use xlarun_lower::{Options, Outcome, Refusal, lower};

use crate::arguments::Snapshot;
use crate::fingerprint::Fingerprint;
use crate::{Arguments, Entry, Framework, Mode, Platform, Request, Result, Services, Signature};

/// A lazy signature is compiled on this call. Each compile of the function makes the next wait longer.
const HOT_CALLS: u64 = 3;
/// How many signatures that are not hot yet are remembered.
const MAX_COUNTED: usize = 4096;
/// After this many compiles of a function, a warning names what keeps changing.
const MANY_COMPILES: u64 = 16;

/// The parts of a request that its executables depend on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Settings {
    pub platform: String,
    pub options: Vec<u8>,
    pub fallback: bool,
    pub has_ref_vars: bool,
    pub may_alias: bool,
    pub is_nested: bool,
    pub is_adopted: bool,
}

impl Settings {
    pub fn of(request: &Request) -> Self {
        Self {
            platform: request.platform.clone(),
            options: request.options.clone(),
            fallback: request.fallback,
            has_ref_vars: request.has_ref_vars,
            may_alias: request.may_alias_resource_update,
            is_nested: request.mode == Mode::Nested,
            is_adopted: request.mode == Mode::Adopted,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct CacheInfo {
    pub hits: u64,
    pub misses: u64,
    pub entries: u64,
    pub bytes: u64,
}

/// Filled by one thread, while the others that need it wait.
type Slot<F> = Arc<OnceLock<Arc<Entry<F>>>>;

pub(crate) struct FunctionCache<F: Framework> {
    pub services: Arc<Services>,
    pub platform: Arc<dyn Platform>,
    pub functions: F::Functions,
    pub library: Library,
    /// For the disk cache.
    pub fingerprint: OnceLock<Fingerprint>,
    pub settings: Settings,
    pub whole: Arc<Partition>,
    /// The arguments that changed too often to be frozen.
    pub thawed: Mutex<BTreeSet<usize>>,
    /// A stream would start again if a function moved from TensorFlow's kernels to compiled code.
    pub has_seeded_ops: bool,
    state: Mutex<State<F>>,
    hits: AtomicI64,
    misses: AtomicI64,
}

struct State<F: Framework> {
    slots: FxHashMap<Signature, Slot<F>>,
    /// The arguments whose values any compile has needed, in order.
    by_value: Vec<usize>,
    /// Calls so far, by the hash of a signature.
    calls: FxHashMap<u64, u64>,
    compiles: u64,
    latest: Option<Signature>,
}

impl<F: Framework> FunctionCache<F> {
    pub fn new(
        services: Arc<Services>,
        platform: Arc<dyn Platform>,
        functions: F::Functions,
        library: Library,
        settings: Settings,
    ) -> Self {
        let mut nodes = library.functions().flat_map(|function| &function.nodes);
        let has_seeded_ops =
            nodes.any(|node| node.is_stateful && (node.int("seed"), node.int("seed2")) != (0, 0));
        drop(nodes);
        let state = State {
            slots: FxHashMap::default(),
            by_value: Vec::new(),
            calls: FxHashMap::default(),
            compiles: 0,
            latest: None,
        };
        Self {
            whole: Arc::new(Partition::whole(library.entry())),
            services,
            platform,
            functions,
            library,
            fingerprint: OnceLock::new(),
            settings,
            thawed: Mutex::default(),
            has_seeded_ops,
            state: Mutex::new(state),
            hits: AtomicI64::new(0),
            misses: AtomicI64::new(0),
        }
    }

    /// A loop that TensorFlow runs keeps its lists, which would otherwise be copied on each turn.
    pub fn takes_lists(&self) -> bool {
        !self.settings.is_nested
    }

    pub fn lower(&self, snapshot: &Snapshot) -> Result<Outcome> {
        let options =
            Options { fallback: self.settings.fallback, host_calls: self.platform.runs_host_calls() };
        lower(&self.library, &self.functions, &snapshot.arguments, &snapshot.values, options)
    }

    pub fn count_hit(&self, entry: &Entry<F>) {
        self.hits.fetch_add(1, Relaxed);
        entry.charge.get().inspect(|charge| charge.touch());
    }

    /// Takes back what the next lookup of this signature will count.
    pub fn uncount(&self, signature: &Signature, is_compiled: bool) {
        if is_compiled { &self.hits } else { &self.misses }.fetch_sub(1, Relaxed);
        let hash = FxBuildHasher.hash_one(signature);
        self.state.lock().calls.entry(hash).and_modify(|calls| *calls = calls.saturating_sub(1));
    }

    /// The call's signature, and its entry unless `mode` says not to compile it now.
    pub fn find(
        self: &Arc<Self>,
        arguments: &Arguments<F>,
        mode: Mode,
    ) -> (Signature, Option<Arc<Entry<F>>>) {
        let mode = if self.has_seeded_ops { Mode::Strict } else { mode };
        let mut signature =
            Signature { arguments: arguments.describe(self.takes_lists()), values: Vec::new() };
        loop {
            let mut state = self.state.lock();
            signature.values = arguments.values(&state.by_value);
            let known = state.slots.get(&signature).cloned();
            let was_compiled = known.as_ref().is_some_and(|slot| slot.get().is_some());
            let slot = match known {
                Some(slot) if slot.get().is_none_or(|entry| entry.is_current()) => slot,
                _ if mode == Mode::Async => {
                    self.misses.fetch_add(1, Relaxed);
                    drop(state);
                    self.queue(&signature, arguments.snapshot(signature.arguments.clone()));
                    return (signature, None);
                }
                _ if was_compiled || state.is_due(&signature, mode) => {
                    state.slots.entry(signature.clone()).insert_entry(Slot::default()).get().clone()
                }
                _ => {
                    self.misses.fetch_add(1, Relaxed);
                    return (signature, None);
                }
            };
            drop(state);
            if mode == Mode::Async && slot.get().is_none() {
                self.misses.fetch_add(1, Relaxed);
                return (signature, None);
            }
            let mut missed = false;
            let entry = slot.get_or_init(|| {
                missed = true;
                self.compile(&signature, arguments.snapshot(signature.arguments.clone()), mode)
            });
            if missed {
                self.misses.fetch_add(1, Relaxed);
                self.file(&signature, &slot);
            } else if entry.signature == signature {
                self.count_hit(entry);
            } else {
                // Another call's compile found that it needs the values of more arguments.
                self.file(&signature, &slot);
                continue;
            }
            return (signature, Some(entry.clone()));
        }
    }

    fn queue(self: &Arc<Self>, signature: &Signature, snapshot: Snapshot) {
        let mut state = self.state.lock();
        if state.slots.get(signature).is_some_and(|slot| slot.get().is_none_or(|entry| entry.is_current())) {
            return;
        }
        let (cache, signature) = (Arc::downgrade(self), signature.clone());
        self.services.background.offer(|| {
            let slot = state.slots.entry(signature.clone()).insert_entry(Slot::default()).get().clone();
            Box::new(move || {
                if let Some(cache) = cache.upgrade() {
                    slot.get_or_init(|| cache.compile(&signature, snapshot, Mode::Async));
                    cache.file(&signature, &slot);
                }
            })
        });
    }

    fn compile(self: &Arc<Self>, signature: &Signature, snapshot: Snapshot, mode: Mode) -> Arc<Entry<F>> {
        let mut entry = Entry::compile(self, signature, snapshot);
        let mut state = self.state.lock();
        state.compiles += 1;
        let name = |index| self.library.entry().parameter_name(index);
        entry.change = state
            .latest
            .replace(entry.signature.clone())
            .and_then(|latest| latest.difference(&entry.signature, name));
        let is_many = state.compiles == MANY_COMPILES;
        drop(state);
        if let Some(change) = entry.change.as_ref().filter(|_| is_many) {
            self.warn_of_many_compiles(change, mode);
        }
        let entry = Arc::new(entry);
        let (cache, charged) = (Arc::downgrade(self), Arc::downgrade(&entry));
        let evict = move || {
            if let (Some(cache), Some(entry)) = (cache.upgrade(), charged.upgrade()) {
                entry.retire();
                let _slot = cache.state.lock().remove_if(&entry.signature, |slot| {
                    slot.get().is_some_and(|own| Arc::ptr_eq(own, &entry))
                });
            }
        };
        entry.charge.get_or_init(|| self.services.budget.charge(entry.bytes(), Box::new(evict)));
        entry
    }

    /// Parts and gradients are compiled again with their function, which speaks for them. A function can have
    /// several caches, since TensorFlow rewrites its callees when a graph holds it.
    fn warn_of_many_compiles(&self, change: &str, mode: Mode) {
        let name = self.library.entry().name();
        let is_users = !(self.settings.is_nested || self.settings.is_adopted || name.contains("__backward_"));
        if is_users && self.services.warned_of.lock().insert(name.into()) {
            let advice = if mode == Mode::Strict { ", or use mode=\"lazy\"" } else { "" };
            eprintln!(
                "xlarun: {name} has been compiled {MANY_COMPILES} times, this time because {change}. \
                 Pad the inputs to fewer shapes{advice}."
            );
        }
    }

    /// Moves a filled slot from where it was looked for to under its entry's signature.
    fn file(&self, looked_for: &Signature, slot: &Slot<F>) {
        let Some(entry) = slot.get() else { return };
        let mut state = self.state.lock();
        let was_there = state.remove_if(looked_for, |found| Arc::ptr_eq(found, slot)).is_some();
        let by_value =
            state.by_value.iter().copied().chain(entry.signature.values.iter().map(|(index, _)| *index));
        state.by_value = by_value.collect::<BTreeSet<_>>().into_iter().collect();
        if was_there && entry.is_current() {
            state.slots.insert(entry.signature.clone(), slot.clone());
        }
    }

    pub fn add_info(&self, total: &mut CacheInfo) {
        total.hits += self.hits.load(Relaxed).max(0) as u64;
        total.misses += self.misses.load(Relaxed).max(0) as u64;
        for entry in self.state.lock().slots.values().filter_map(|slot| slot.get()) {
            total.entries += 1;
            total.bytes += entry.bytes() as u64;
        }
    }

    pub fn explain(&self, refusal: &Refusal) -> String {
        let line = self.functions.source_line(&refusal.function, &refusal.node);
        let place = line.unwrap_or_else(|| format!("node {:?} of {}", refusal.node, refusal.function));
        format!("{} at {place}: {}", refusal.op, refusal.reason)
    }
}

impl<F: Framework> State<F> {
    /// Counts a call of a signature that is not compiled, and says whether to compile it now.
    fn is_due(&mut self, signature: &Signature, mode: Mode) -> bool {
        if mode == Mode::Strict || (mode == Mode::Nested && self.compiles == 0) {
            return true;
        } else if self.calls.len() >= MAX_COUNTED {
            self.calls.clear();
        }
        let hash = FxBuildHasher.hash_one(signature);
        let calls = self.calls.entry(hash).and_modify(|calls| *calls += 1).or_insert(1);
        *calls >= HOT_CALLS + self.compiles && self.calls.remove(&hash).is_some()
    }

    fn remove_if(&mut self, signature: &Signature, is_it: impl Fn(&Slot<F>) -> bool) -> Option<Slot<F>> {
        self.slots.get(signature).is_some_and(is_it).then(|| self.slots.remove(signature)).flatten()
    }
}
