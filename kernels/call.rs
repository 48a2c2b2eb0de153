//! A kernel's calls of one function: compiled code, or else TensorFlow's executor.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use xlarun_core::{Arguments, Compilation, Mode, Request, Result, Site, Streams, compile_to_executable};
use xlarun_graph::{Partition, streams_of};
use xlarun_proto::tensorflow::NodeDef;

use crate::context::{Context, Span};
use crate::status::{guarded, with_status};
use crate::sys::*;
use crate::{TensorFlow, process};

/// The random streams of split functions, by their address, where the kernels of the parts find them.
static SHARED_STREAMS: Mutex<BTreeMap<u64, Weak<Streams>>> = Mutex::new(BTreeMap::new());

pub struct Caller {
    site: Site<TensorFlow>,
    /// Signatures that split the function alike share one.
    executors: Mutex<Vec<Arc<Executor>>>,
}

/// What `XlaCompile` hands to `XlaRun`.
pub struct Key {
    caller: Arc<Caller>,
    pub compilation: Compilation<TensorFlow>,
}

struct Executor {
    function: String,
    raw: *mut XrExecutor,
}

// SAFETY: an instantiated function belongs to no thread.
unsafe impl Send for Executor {}
// SAFETY: any number of threads may run it at once.
unsafe impl Sync for Executor {}

impl Drop for Executor {
    fn drop(&mut self) {
        // SAFETY: the executor is ours, and each run holds a reference to this.
        unsafe { xr_executor_drop(self.raw) };
    }
}

/// Tells TensorFlow that an asynchronous kernel has finished, when it is dropped.
pub struct Done(*mut XrDone);

// SAFETY: the callback may be run on any thread.
unsafe impl Send for Done {}

impl Drop for Done {
    fn drop(&mut self) {
        // SAFETY: the callback is valid until it is run, which happens only here.
        unsafe { xr_done_run(self.0) };
    }
}

/// A run that is left to TensorFlow's executor, on the op's first `inputs` inputs.
pub struct Pending {
    executor: Arc<Executor>,
    inputs: usize,
}

/// The body of an asynchronous kernel.
///
/// # Safety
/// `context` and `done` must be what TensorFlow passed to the kernel.
pub unsafe fn compute_async(
    context: *mut TF_OpKernelContext,
    done: *mut XrDone,
    start: impl FnOnce(&Context) -> Result<Option<Pending>>,
) {
    // SAFETY: the context is live until `done` is dropped, and is not used after that.
    let (context, done) = (unsafe { Context::new(context) }, Done(done));
    match guarded(|| start(&context)) {
        // SAFETY: the executor was made for this context's runtime and inputs, and lives until it is done.
        Ok(Some(Pending { executor, inputs })) => unsafe {
            xr_executor_run(executor.raw, context.raw(), inputs as i32, XrOwned::of((executor, done)));
        },
        Ok(None) => {}
        Err(error) => context.fail(&error),
    }
}

impl Caller {
    pub fn new(request: Request) -> Arc<Self> {
        Arc::new(Self { site: Site::new(request), executors: Mutex::default() })
    }

    /// The caller of an `XlaCompile` node, which may be that of a part of a split function.
    pub fn of_node(request: Request, node: &NodeDef) -> Arc<Self> {
        let shared = streams_of(node)
            .and_then(|(owner, scope)| Some((SHARED_STREAMS.lock().get(&owner)?.upgrade()?, scope)));
        let Some((streams, scope)) = shared else { return Self::new(request) };
        Arc::new(Self { site: Site::within(request, streams, scope), executors: Mutex::default() })
    }

    /// The partition's functions, whose parts draw from this site's random streams.
    fn sharing_streams(&self, partition: &Partition) -> Result<Vec<u8>> {
        let (owner, mut shared) = (Arc::as_ptr(&self.site.streams).addr() as u64, SHARED_STREAMS.lock());
        shared.retain(|_, streams| streams.strong_count() > 0);
        shared.insert(owner, Arc::downgrade(&self.site.streams));
        drop(shared);
        partition.drawing_from(owner, self.site.scope)
    }

    pub fn compile(self: &Arc<Self>, context: &Context, arguments: &Arguments<TensorFlow>) -> Result<Key> {
        let _span = Span::new("XlaCompile", &self.site.request.function);
        Ok(Key { caller: self.clone(), compilation: compile_to_executable(context, &self.site, arguments)? })
    }

    fn executor(
        &self,
        context: &Context,
        compilation: &Compilation<TensorFlow>,
        partition: &Partition,
    ) -> Result<Arc<Executor>> {
        let (runtime, mut executors) = (context.functions().raw(), self.executors.lock());
        // TensorFlow's own random ops keep their streams in their kernels, so a seeded function keeps its
        // first executor. Any split serves any signature, since its parts split again where they must.
        let is_seeded = compilation.has_seeded_ops();
        let fits = |executor: &&Arc<Executor>| {
            // SAFETY: the executor and the runtime are live.
            (is_seeded || executor.function == partition.entry)
                && unsafe { xr_executor_belongs_to(executor.raw, runtime) }
        };
        if let Some(executor) = executors.iter().find(fits) {
            return Ok(executor.clone());
        }
        // Grappler changes arithmetic. A function that is not hot yet runs as a plain tf.function does.
        let optimize = compilation.plan().is_none() && self.site.request.mode != Mode::Nested;
        let marked = is_seeded.then(|| self.sharing_streams(partition)).transpose()?;
        let functions = marked.as_ref().unwrap_or(&partition.functions);
        let (library, extra, entry) =
            (compilation.functions().raw(), XrBytes::of(functions), XrBytes::of(&partition.entry));
        // SAFETY: the context has the function's inputs, and it, the library and the bytes outlive the call.
        let raw = with_status(|status| unsafe {
            xr_executor_new(context.raw(), library, extra, entry, optimize, status)
        })?;
        let executor = Arc::new(Executor { function: partition.entry.clone(), raw });
        executors.push(executor.clone());
        Ok(executor)
    }
}

impl Key {
    /// Runs compiled code and sets the op's outputs, or says what the executor must run.
    pub fn run(&self, context: &Context, arguments: &Arguments<TensorFlow>) -> Result<Option<Pending>> {
        let (site, compilation) = (&self.caller.site, &self.compilation);
        let (_span, signature) =
            (Span::new("XlaRun", &site.request.function), &compilation.library().entry().signature);
        context.expect_outputs(signature.output_arg.iter().map(|output| output.r#type()))?;
        let interrupt = LazyCell::new(|| process::PYTHON.get().map(|python| (python.watch_interrupts)()));
        let is_cancelled =
            || context.is_cancelled() || interrupt.as_ref().is_some_and(|has_arrived| has_arrived());
        if let Some(outputs) = site.run(compilation, arguments, &is_cancelled)? {
            return context.set_outputs(&outputs).map(|()| None);
        }
        let executor =
            self.caller.executor(context, compilation, &*site.fall_back(compilation, arguments)?)?;
        Ok(Some(Pending { executor, inputs: signature.input_arg.len() }))
    }
}
