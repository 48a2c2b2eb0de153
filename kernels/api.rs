//! The runtime as the Python extension sees it, and calls that skip op dispatch.

use std::path::Path;
use std::sync::Arc;

use xlarun_api::{
    Api, BUILD, CallSite, Context, Coverage, Executable, Handle, Hooks, Record, Settings, Survey,
};
use xlarun_core::{
    Arguments, Compilation, Compiler, Device, HostArray, Mode, Platform, PluginOption, Request,
    ResourceManager, Result, Runtime as _, Site, Stats, compile_on_device,
};
use xlarun_graph::Library;

use crate::ahead::{self, Ahead};
use crate::context::{Runtime, Span};
use crate::shield::Shielded;
use crate::status::guarded;
use crate::sys::*;
use crate::values::Tensor;
use crate::{TensorFlow, adoption, intercept, plugins, process};

/// # Safety
/// `build` must hold `length` bytes, and `out` must be writable.
#[unsafe(no_mangle)]
#[allow(improper_ctypes_definitions, reason = "`out` is written only for a caller from the same build")]
pub unsafe extern "C" fn xlarun_api(build: *const u8, length: usize, out: *mut Option<&'static dyn Api>) {
    // SAFETY: the caller vouches for both.
    unsafe {
        if std::slice::from_raw_parts(build, length) == BUILD.as_bytes() {
            out.write(Some(&TensorFlow));
        }
    }
}

fn request(function: &str, settings: &Settings) -> Result<Request> {
    Ok(Request {
        platform: settings.platform.clone(),
        function: function.into(),
        mode: settings.mode.parse()?,
        fallback: settings.fallback,
        options: settings.options.clone(),
        has_ref_vars: false,
        may_alias_resource_update: true,
    })
}

impl Api for TensorFlow {
    fn check(&self, settings: &Settings) -> Result<()> {
        request("", settings).and_then(|request| process::check_platform(&request.platform))
    }

    unsafe fn describe(&self, tensor: Handle, words: &mut Vec<i64>) -> bool {
        // SAFETY: the handle is live, and keeps its tensor.
        let ty = unsafe { Tensor::borrow(xr_eager_tensor(tensor)) }.and_then(xlarun_core::Tensor::ty);
        ty.map(|ty| {
            words.extend(
                [ty.dtype as i64, ty.rank() as i64].into_iter().chain(ty.dims.iter().map(|&dim| dim as i64)),
            )
        })
        .is_some()
    }

    fn call_site(&self, function: &str, settings: &Settings) -> Result<Box<dyn CallSite>> {
        Ok(Box::new(Direct(Site::new(request(function, settings)?))))
    }

    unsafe fn compile(
        &self,
        context: Context,
        function: &str,
        settings: &Settings,
        arguments: &[Handle],
    ) -> Result<Arc<dyn Executable>> {
        // SAFETY: the trait asks the same of its caller.
        Ok(Arc::new(unsafe { Ahead::compile(context, request(function, settings)?, arguments) }?))
    }

    fn hlo_text(&self, module: &[u8]) -> Result<String> {
        ahead::hlo_text(module)
    }

    fn load_plugin(&self, name: &str, path: &Path, options: &[(String, PluginOption)]) -> Result<()> {
        guarded(|| plugins::load(name, path, options))
    }

    fn platforms(&self) -> Result<Vec<String>> {
        guarded(plugins::names)
    }

    unsafe fn platform(&self, context: Context, name: &str) -> Result<Arc<dyn Platform>> {
        // SAFETY: the context is live, and keeps its runtime.
        let runtime = unsafe { Runtime::new(xr_eager_runtime(context)) };
        Ok(Arc::new(Shielded(guarded(|| runtime.device().platform(name))?)))
    }

    unsafe fn tensors(&self, context: Context, arrays: &[HostArray]) -> Result<Vec<Handle>> {
        let tensors = arrays.iter().map(HostArray::to_tensor).collect::<Result<Vec<Tensor>>>()?;
        // SAFETY: the context is live.
        Ok(tensors.iter().map(|tensor| unsafe { xr_eager_handle(context, tensor.raw()) }).collect())
    }

    fn stats(&self) -> Result<&'static Stats> {
        Ok(&process::services()?.stats)
    }

    fn set_hooks(&self, hooks: Hooks) {
        process::PYTHON.get_or_init(|| hooks);
    }

    unsafe fn cache_info(&self, context: Context, functions: &[String]) -> Result<[u64; 4]> {
        // SAFETY: the context is live, and keeps its runtime.
        let runtime = unsafe { Runtime::new(xr_eager_runtime(context)) };
        let info = runtime.device().resources().compiler(Compiler::default())?.cache_info(functions);
        Ok([info.hits, info.misses, info.entries, info.bytes])
    }

    fn intercept(&self, settings: Option<&Settings>) -> Result<()> {
        settings.map(|settings| request("", settings)).transpose().map(intercept::set)
    }

    unsafe fn survey(&self, context: Context, function: &str) -> Result<Survey> {
        // SAFETY: the context is live, and keeps its runtime.
        let runtime = unsafe { Runtime::new(xr_eager_runtime(context)) };
        guarded(|| Ok(adoption::survey(&Library::load(&runtime.functions(function)?, function)?)))
    }

    fn listen(&self) -> Result<u64> {
        Ok(process::services()?.journal.listen())
    }

    fn collect(&self, listener: u64) -> Result<Vec<Record>> {
        Ok(process::services()?.journal.collect(listener))
    }

    fn shut_down(&self) {
        process::shut_down();
    }
}

/// A site whose calls skip op dispatch.
struct Direct(Site<TensorFlow>);

/// The tensors of eager handles, if compiled code can be run on them now.
///
/// # Safety
/// `context` and `handles` must be live for `'a`.
unsafe fn ready_tensors<'a>(context: Context, handles: &[Handle]) -> Option<Vec<&'a Tensor>> {
    // SAFETY: the caller vouches for both, and a handle keeps its tensor.
    unsafe {
        // Ops that an asynchronous executor has queued must run first.
        if xr_eager_is_async(context) {
            return None;
        }
        handles.iter().map(|&handle| Tensor::borrow(xr_eager_tensor(handle))).collect()
    }
}

impl Direct {
    fn compile(
        &self,
        runtime: Runtime,
        arguments: &Arguments<TensorFlow>,
        mode: Mode,
    ) -> Result<Compilation<TensorFlow>> {
        let _span = Span::new("XlaCompile", &self.0.request.function);
        compile_on_device(
            &runtime.device(),
            &runtime,
            &runtime.device().resources(),
            &self.0,
            arguments,
            mode,
        )
    }

    fn run(
        &self,
        runtime: Runtime,
        tensors: &[&Tensor],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Tensor>>> {
        let (site, arguments) = (&self.0, Arguments::new(&runtime, tensors));
        let _span = Span::new("XlaRun", &site.request.function);
        if let Some(outputs) = site.run_again(&arguments, is_cancelled)? {
            return Ok(Some(outputs));
        }
        let compilation = self.compile(runtime, &arguments, site.request.mode)?;
        let outputs = site.run(&compilation, &arguments, is_cancelled)?;
        if outputs.is_none() {
            compilation.retract();
        }
        Ok(outputs)
    }
}

impl CallSite for Direct {
    unsafe fn call(
        &self,
        context: Context,
        arguments: &[Handle],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Option<Vec<Handle>>> {
        // SAFETY: the caller keeps the context and the handles alive, and they keep the runtime and tensors.
        guarded(|| unsafe {
            let Some(tensors) = ready_tensors(context, arguments) else { return Ok(None) };
            let outputs = self.run(Runtime::new(xr_eager_runtime(context)), &tensors, is_cancelled)?;
            Ok(outputs
                .map(|outputs| outputs.iter().map(|output| xr_eager_handle(context, output.raw())).collect()))
        })
    }

    unsafe fn prepare(&self, context: Context, arguments: &[Handle]) -> Result<Coverage> {
        // SAFETY: as for `call`.
        guarded(|| unsafe {
            let Some(tensors) = ready_tensors(context, arguments) else { return Ok(Coverage::Nothing) };
            let runtime = Runtime::new(xr_eager_runtime(context));
            let compilation = self.compile(runtime, &Arguments::new(&runtime, &tensors), Mode::Strict)?;
            Ok(match compilation.executable() {
                Some(_) => Coverage::Whole,
                None if compilation.is_successful() => Coverage::Part,
                None => Coverage::Nothing,
            })
        })
    }

    fn restart_random_streams(&self) {
        self.0.restart_random_streams();
    }
}
