//! What compiles and runs the tensor IR.

use std::any::Any;
use std::fmt::Display;
use std::time::Duration;

use xlarun_hlo::{Computation, Literal, TensorType, View, ViewMut};

use crate::stream::HostTransfer;
use crate::{HostArray, Result, Status, Storage, Transfer};

/// Is given the name and the outcome of each stage of a compile, as it ends.
pub type Dump<'a> = &'a mut dyn FnMut(&str, &dyn Display);

/// What an executable derives from its constants and frozen parameters.
pub type Prepared = Box<dyn Any + Send + Sync>;

pub trait Platform: Send + Sync {
    /// Whether its executables can call the host for `Op::Print` and `Op::Foreign`. If not, it gets neither.
    fn runs_host_calls(&self) -> bool;

    /// `options` are the user's serialised compile options, or empty.
    fn compile(
        &self,
        computation: &Computation,
        interface: &Interface,
        options: &[u8],
        dump: Dump,
    ) -> Result<Box<dyn Executable>>;

    /// All that its executables depend on but their source, their options, the CPU and the build of xlarun.
    /// `None` if they cannot be saved.
    fn identity(&self) -> Option<String> {
        None
    }

    /// # Safety
    /// The executable may be used only if [`Executable::save`] gave the bytes, under the same identity.
    unsafe fn load(&self, _bytes: &[u8]) -> Result<Box<dyn Executable>> {
        Err(Status::unimplemented("this platform cannot load executables"))
    }

    /// Puts a tensor in the platform's memory, which is the host's unless this is overridden.
    fn upload(&self, array: HostArray, allow_zero_copy: bool) -> Result<Box<dyn Storage>> {
        Ok(Box::new(if allow_zero_copy { array.aligned()? } else { array.to_host()? }))
    }

    /// Starts filling a tensor that has elements, a chunk at a time.
    fn begin_transfer(&self, ty: &TensorType) -> Result<Box<dyn Transfer>> {
        Ok(Box::new(HostTransfer::new(ty)?))
    }
}

/// The value of an option that a plugin's platform is created with.
#[derive(Clone, Debug, PartialEq)]
pub enum PluginOption {
    Text(String),
    Integer(i64),
    Integers(Vec<i64>),
    Float(f32),
    Flag(bool),
}

/// What callers promise about a computation's parameters.
#[derive(Clone, Debug, Default)]
pub struct Interface {
    /// For each parameter, whether its contents stay the same over many runs.
    pub frozen: Vec<bool>,
    /// Pairs of a parameter and the result of the same type that overwrites it.
    pub aliases: Vec<(usize, usize)>,
}

/// Sizes in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub code: usize,
    pub constants: usize,
    pub arena: usize,
    /// If this is zero, nothing is derived from frozen parameters and they may change freely.
    pub prepared: usize,
}

/// Arguments and results are dense row-major tensors in host memory, aligned for their elements.
pub trait Executable: Send + Sync {
    fn memory(&self) -> Memory;

    /// Bytes for [`Platform::load`].
    fn save(&self) -> Result<Vec<u8>> {
        Err(Status::unimplemented("this platform cannot save executables"))
    }

    /// Whether an argument that is not frozen may stay in this storage. See [`Host::storage`].
    fn can_read(&self, storage: &dyn Storage) -> bool {
        !storage.host_address().is_null()
    }

    /// Does the work that serves every run for as long as the frozen parameters keep their contents.
    ///
    /// # Safety
    /// `arguments` holds the address of a tensor for each parameter.
    unsafe fn prepare(&self, arguments: &[*const u8]) -> Result<Prepared>;

    /// Any number of threads may run an executable at once.
    ///
    /// # Safety
    /// `arguments` and `results` hold the address of a tensor for each parameter and result, and `prepared`
    /// comes from this executable. An aliased result is its parameter, which overlaps no other. The other
    /// results overlap nothing.
    unsafe fn run(
        &self,
        prepared: &dyn Any,
        arguments: &[*const u8],
        results: &[*mut u8],
        host: &dyn Host,
    ) -> Result<()>;
}

/// What a running executable asks of its caller, on the caller's thread.
/// By default it never cancels, prints nothing, computes nothing and times nothing.
pub trait Host {
    /// Polled after each turn of a loop.
    fn is_cancelled(&self) -> bool {
        false
    }

    fn print(&self, _label: &str, _operands: &[Literal]) {}

    /// Fills the results of an `Op::Foreign`, and says whether it could.
    fn compute(&self, _label: &str, _operands: &[View], _results: &mut [ViewMut]) -> bool {
        false
    }

    /// What is told, at the end of the run, the time that went in the kernels of each of the user's ops.
    fn timer(&self) -> Option<&Timer<'_>> {
        None
    }

    /// The storage that holds a parameter, if the executable can read that. The parameter's address is then
    /// the storage's on the host, which may be null.
    fn storage(&self, _parameter: usize) -> Option<&dyn Storage> {
        None
    }
}

pub type Timer<'a> = dyn Fn(&str, Duration) + 'a;

impl Host for () {}
