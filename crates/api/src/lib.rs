//! How the Python extension reaches the one runtime of the process, which is in the op library.
//!
//! These traits cross from one shared object to the other, so both must come from the same build.

use std::ffi::c_void;
use std::path::Path;
use std::sync::Arc;

use xlarun_core::{Buffer, HostArray, MemoryStats, Platform, PluginOption, Stats};
pub use xlarun_core::{Code, Record, Status};

pub type Result<T> = std::result::Result<T, Status>;

/// Changes whenever these traits, or the compiler that lays them out, do.
pub const BUILD: &str = env!("XLARUN_BUILD");

/// The op library's `xlarun_api`. It stores the runtime in `out` only if `build` is its own.
pub type Connect = unsafe extern "C" fn(build: *const u8, length: usize, out: *mut Option<&'static dyn Api>);

/// A `TFE_Context`.
pub type Context = *mut c_void;
/// A `TFE_TensorHandle`.
pub type Handle = *mut c_void;

/// What the op library asks of the process's Python. None of it needs the GIL.
pub struct Hooks {
    /// Returns what tells one run, on the thread that it runs on, whether Ctrl-C should stop it.
    pub watch_interrupts: fn() -> Box<dyn Fn() -> bool>,
    /// The function with which a tensor gives back the NumPy array whose memory it uses.
    pub release_array: unsafe extern "C" fn(*mut c_void, usize, *mut c_void),
    /// Whether only a tensor can reach the memory of the live array that it holds.
    pub is_private_array: unsafe fn(*mut c_void) -> bool,
}

/// An argument of an executable.
pub enum Input {
    Tensor(Handle),
    Buffer(Arc<Buffer>),
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: String,
    pub platform: String,
    pub fallback: bool,
    pub options: Vec<u8>,
}

/// How much of a function runs as compiled code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Nothing,
    Part,
    Whole,
}

/// What is known of a function before it is compiled.
pub struct Survey {
    /// Why it must stay with TensorFlow, if it must.
    pub objection: Option<String>,
    pub parameters: usize,
    /// It and those that it can call.
    pub functions: usize,
    /// The nodes of those that do any work.
    pub ops: usize,
}

pub trait Api: Sync {
    /// Fails if the mode or the platform is unknown.
    fn check(&self, settings: &Settings) -> Result<()>;

    /// Appends a tensor's element type, rank and dimensions, or returns false if compiled code cannot
    /// take it.
    ///
    /// # Safety
    /// `tensor` must be live.
    unsafe fn describe(&self, tensor: Handle, words: &mut Vec<i64>) -> bool;

    /// A place that calls the named function of an eager context.
    fn call_site(&self, function: &str, settings: &Settings) -> Result<Box<dyn CallSite>>;

    /// Compiles the named function of an eager context whole, for these arguments.
    ///
    /// # Safety
    /// `context` and `arguments` must be live.
    unsafe fn compile(
        &self,
        context: Context,
        function: &str,
        settings: &Settings,
        arguments: &[Handle],
    ) -> Result<Arc<dyn Executable>>;

    /// XLA's own text for a serialised `HloModuleProto`.
    fn hlo_text(&self, module: &[u8]) -> Result<String>;

    fn load_plugin(&self, name: &str, path: &Path, options: &[(String, PluginOption)]) -> Result<()>;

    fn platforms(&self) -> Result<Vec<String>>;

    /// # Safety
    /// `context` must be live.
    unsafe fn platform(&self, context: Context, name: &str) -> Result<Arc<dyn Platform>>;

    /// New handles of copies of the arrays.
    ///
    /// # Safety
    /// `context` must be live.
    unsafe fn tensors(&self, context: Context, arrays: &[HostArray]) -> Result<Vec<Handle>>;

    fn stats(&self) -> Result<&'static Stats>;

    fn set_hooks(&self, hooks: Hooks);

    /// Hits, misses, entries and bytes, summed over the named functions.
    ///
    /// # Safety
    /// `context` must be live.
    unsafe fn cache_info(&self, context: Context, functions: &[String]) -> Result<[u64; 4]>;

    /// Runs on xlarun what would run on XLA, or with `None` ends that. It reaches the kernels that
    /// TensorFlow has made since the first call of this.
    fn intercept(&self, settings: Option<&Settings>) -> Result<()>;

    /// Looks over a plain `tf.function` that might move to compiled code.
    ///
    /// # Safety
    /// `context` must be live.
    unsafe fn survey(&self, context: Context, function: &str) -> Result<Survey>;

    /// Starts noting calls, until `collect` is given the result.
    fn listen(&self) -> Result<u64>;

    fn collect(&self, listener: u64) -> Result<Vec<Record>>;

    /// Ends compiling in the background, as the process is about to exit.
    fn shut_down(&self);
}

pub trait CallSite: Send + Sync {
    /// Runs the function and returns new handles for its outputs, or `None` if TensorFlow's executor has
    /// a part in this call.
    ///
    /// # Safety
    /// `context` and `arguments` must be live.
    unsafe fn call(
        &self,
        context: Context,
        arguments: &[Handle],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Handle>>>;

    /// Compiles for these arguments as a call would, and runs nothing.
    ///
    /// # Safety
    /// `context` and `arguments` must be live.
    unsafe fn prepare(&self, context: Context, arguments: &[Handle]) -> Result<Coverage>;

    fn restart_random_streams(&self);
}

/// A function that has one signature, and never compiles.
pub trait Executable: Send + Sync {
    /// Returns new handles for the outputs.
    ///
    /// # Safety
    /// `context` and the inputs' handles must be live.
    unsafe fn call(
        &self,
        context: Context,
        inputs: &[Input],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Handle>>;

    fn restart_random_streams(&self);

    /// A serialised `HloModuleProto`.
    fn hlo(&self) -> Result<Vec<u8>>;

    fn memory_stats(&self) -> Result<MemoryStats>;

    /// Bytes that hold `note`, and the values of the `bound` arguments, which are those at `positions`.
    ///
    /// # Safety
    /// `context` and `bound` must be live.
    unsafe fn serialize(
        &self,
        context: Context,
        positions: &[usize],
        bound: &[Handle],
        note: &[u8],
    ) -> Result<Vec<u8>>;
}
