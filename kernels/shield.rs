//! Platforms as the Python extension gets them. It has its own Rust runtime, which cannot catch our panics.

use std::any::Any;
use std::sync::Arc;

use xlarun_core::{
    Dump, Executable, Host, HostArray, Interface, Memory, Platform, Prepared, Result, Storage, Transfer,
};
use xlarun_hlo::{Computation, TensorType};

use crate::status::guarded;

/// Turns a panic into an error.
pub struct Shielded<T>(pub T);

impl Platform for Shielded<Arc<dyn Platform>> {
    fn runs_host_calls(&self) -> bool {
        self.0.runs_host_calls()
    }

    fn compile(
        &self,
        computation: &Computation,
        interface: &Interface,
        options: &[u8],
        dump: Dump,
    ) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Shielded(guarded(|| self.0.compile(computation, interface, options, dump))?)))
    }

    fn upload(&self, array: HostArray, allow_zero_copy: bool) -> Result<Box<dyn Storage>> {
        guarded(|| self.0.upload(array, allow_zero_copy))
    }

    fn begin_transfer(&self, ty: &TensorType) -> Result<Box<dyn Transfer>> {
        guarded(|| self.0.begin_transfer(ty))
    }
}

impl Executable for Shielded<Box<dyn Executable>> {
    fn memory(&self) -> Memory {
        self.0.memory()
    }

    fn can_read(&self, storage: &dyn Storage) -> bool {
        self.0.can_read(storage)
    }

    unsafe fn prepare(&self, arguments: &[*const u8]) -> Result<Prepared> {
        // SAFETY: the trait asks the same of its caller.
        guarded(|| unsafe { self.0.prepare(arguments) })
    }

    unsafe fn run(
        &self,
        prepared: &dyn Any,
        arguments: &[*const u8],
        results: &[*mut u8],
        host: &dyn Host,
    ) -> Result<()> {
        // SAFETY: the trait asks the same of its caller.
        guarded(|| unsafe { self.0.run(prepared, arguments, results, host) })
    }
}
