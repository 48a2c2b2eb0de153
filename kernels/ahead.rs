//! Functions that are compiled ahead of time, outside any op.

use xlarun_api::{CallSite, Context, Coverage, Executable, Handle};
use xlarun_core::{Arguments, Compilation, MemoryStats, Request, Result, Site, Status, compile_on_device};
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
/// `context` and `handles` must be live.
unsafe fn with_arguments<T>(
    context: Context,
    handles: &[Handle],
    work: impl FnOnce(&Runtime, &Arguments<TensorFlow>) -> Result<T>,
) -> Result<T> {
    // SAFETY: the context and the handles keep the runtime and the tensors alive.
    guarded(|| unsafe {
        let tensors: Option<Vec<_>> =
            handles.iter().map(|&handle| Tensor::borrow(xr_eager_tensor(handle))).collect();
        let tensors = tensors
            .ok_or_else(|| Status::invalid("an executable takes tensors that are on this process's CPU"))?;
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
                compile_on_device(&device, runtime, &device.resources(), &site, arguments)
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

impl CallSite for Ahead {
    unsafe fn prepare(&self, _: Context, _: &[Handle]) -> Result<Coverage> {
        Ok(Coverage::Whole)
    }

    unsafe fn call(
        &self,
        context: Context,
        handles: &[Handle],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Handle>>> {
        let run = |_: &Runtime, arguments: &Arguments<TensorFlow>| {
            let _span = Span::new("XlaRun", &self.site.request.function);
            let outputs = self.site.run(&self.compilation, arguments, is_cancelled)?;
            outputs.map_or_else(
                || self.site.fall_back(&self.compilation, arguments).map(|_| None),
                |outputs| Ok(Some(outputs)),
            )
        };
        // SAFETY: the caller keeps the context and the handles alive.
        unsafe {
            let outputs = with_arguments(context, handles, run)?;
            Ok(outputs
                .map(|outputs| outputs.iter().map(|output| xr_eager_handle(context, output.raw())).collect()))
        }
    }

    fn restart_random_streams(&self) {
        self.site.restart_random_streams();
    }
}

impl Executable for Ahead {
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
