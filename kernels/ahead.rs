//! Functions that are compiled ahead of time, outside any op.

use xlarun_api::{Context, Executable, Handle, Input};
use xlarun_core::{
    self as core, Arguments, Compilation, MemoryStats, Request, Result, Site, Status, compile_on_device,
};
use xlarun_proto::Message;

use crate::TensorFlow;
use crate::context::{Runtime, Span};
use crate::status::{guarded, with_status};
use crate::sys::*;
use crate::values::Tensor;

/// It keeps its code whatever the cache does, and never compiles again.
pub struct Ahead {
    site: Site<TensorFlow>,
    compilation: Compilation<TensorFlow>,
}

/// # Safety
/// The handle must be live for as long as the tensor is used.
unsafe fn borrow<'a>(handle: Handle) -> Result<&'a Tensor> {
    // SAFETY: the handle keeps its tensor.
    unsafe { Tensor::borrow(xr_eager_tensor(handle)) }
        .ok_or_else(|| Status::invalid("an executable takes tensors that are on this process's CPU"))
}

/// # Safety
/// `context` and `handles` must be live.
unsafe fn with_arguments<T>(
    context: Context,
    handles: &[Handle],
    work: impl FnOnce(&Runtime, &Arguments<TensorFlow>) -> Result<T>,
) -> Result<T> {
    // SAFETY: the context and the handles keep the runtime and the tensors alive.
    guarded(|| unsafe {
        let tensors = handles.iter().map(|&handle| borrow(handle)).collect::<Result<Vec<_>>>()?;
        let runtime = Runtime::new(xr_eager_runtime(context));
        work(&runtime, &Arguments::new(&runtime, &tensors))
    })
}

impl Ahead {
    /// # Safety
    /// `context` and `handles` must be live.
    pub unsafe fn compile(context: Context, request: Request, handles: &[Handle]) -> Result<Self> {
        let compile = |runtime: &Runtime, arguments: &Arguments<TensorFlow>| {
            let (_span, device) = (Span::new("XlaCompile", &request.function), runtime.device());
            let with = |request| {
                let site = Site::new(request);
                compile_on_device(&device, runtime, &device.resources(), &site, arguments, site.request.mode)
                    .map(|compilation| Self { site, compilation })
            };
            // With the function's own settings it shares the function's code. Without fallback, it says what stops it.
            let ahead = with(request.clone())?;
            if ahead.compilation.executable().is_some() {
                Ok(ahead)
            } else {
                with(Request { fallback: false, ..request.clone() })
            }
        };
        // SAFETY: the caller's contract.
        unsafe { with_arguments(context, handles, compile) }
    }
}

impl Executable for Ahead {
    unsafe fn call(
        &self,
        context: Context,
        inputs: &[Input],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<Handle>> {
        let _span = Span::new("XlaRun", &self.site.request.function);
        // SAFETY: the caller keeps the context and the handles alive.
        guarded(|| unsafe {
            let inputs = inputs.iter().map(|input| match input {
                &Input::Tensor(handle) => borrow(handle).map(core::Input::Tensor),
                Input::Buffer(buffer) => Ok(core::Input::Buffer(buffer)),
            });
            let (inputs, runtime) =
                (inputs.collect::<Result<Vec<_>>>()?, Runtime::new(xr_eager_runtime(context)));
            let outputs = self.site.run_whole(&runtime, &self.compilation, &inputs, is_cancelled)?;
            Ok(outputs.iter().map(|output| xr_eager_handle(context, output.raw())).collect())
        })
    }

    fn restart_random_streams(&self) {
        self.site.restart_random_streams();
    }

    fn hlo(&self) -> Result<Vec<u8>> {
        guarded(|| Ok(self.compilation.hlo()?.encode_to_vec()))
    }

    fn memory_stats(&self) -> Result<MemoryStats> {
        self.compilation.memory_stats()
    }

    unsafe fn serialize(
        &self,
        context: Context,
        positions: &[usize],
        bound: &[Handle],
        note: &[u8],
    ) -> Result<Vec<u8>> {
        // SAFETY: the caller keeps the context and the handles alive.
        unsafe {
            with_arguments(context, bound, |_, bound| {
                self.compilation.serialize(&self.site, positions, bound, note)
            })
        }
    }
}

/// XLA's own text for a serialised `HloModuleProto`.
pub fn hlo_text(module: &[u8]) -> Result<String> {
    // SAFETY: the bytes outlive the call.
    let text =
        with_status(|status| collect(|sink| unsafe { xr_hlo_text(XrBytes::of(module), sink, status) }))?;
    Ok(String::from_utf8_lossy(&text.concat()).into())
}
