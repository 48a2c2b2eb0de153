//! Compiles HLO with a plugin, and runs it on tensors in host memory.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::Arc;

use prost::Message;
use xlarun_core::{Executable, Host, Interface, Memory, Prepared, Result, Status};
use xlarun_hlo::export::export;
use xlarun_hlo::{Computation, TensorType};

use crate::api::Event;
use crate::buffer::DeviceBuffer;
use crate::client::Client;
use crate::sys::*;

/// A plugin refuses options that are shorter than its own, and may be newer than TensorFlow's header. The
/// fields that have been added are all off when zero, so there is room for them.
#[derive(Default)]
#[repr(C)]
struct ExecuteOptions(PJRT_ExecuteOptions, [usize; 8]);

/// The fields of XLA's `CompileOptionsProto` that decide how an executable is called.
#[derive(Message)]
struct CompileOptions {
    #[prost(bool, tag = "2")]
    parameter_is_tupled_arguments: bool,
    #[prost(message, required, tag = "3")]
    executable_build_options: BuildOptions,
    #[prost(bool, tag = "4")]
    compile_portable_executable: bool,
}

#[derive(Message)]
struct BuildOptions {
    #[prost(int64, tag = "4")]
    num_replicas: i64,
    #[prost(int64, tag = "5")]
    num_partitions: i64,
}

/// The user's options, with the counts of devices filled in: plugins abort the process without them.
fn complete_options(options: &[u8]) -> Result<(Vec<u8>, bool)> {
    let mut known = CompileOptions::decode(options)
        .map_err(|error| Status::invalid(format!("bad compile options: {error}")))?;
    let BuildOptions { num_replicas, num_partitions } = known.executable_build_options;
    if ![num_replicas, num_partitions].iter().all(|count| (0..=1).contains(count))
        || known.parameter_is_tupled_arguments
    {
        return Err(Status::invalid(
            "compile options must ask for one replica, one partition and untupled arguments",
        ));
    }
    known.executable_build_options = BuildOptions { num_replicas: 1, num_partitions: 1 };
    // Messages that are laid end to end parse as one, with all the fields of both.
    Ok(([options, &known.encode_to_vec()].concat(), known.compile_portable_executable))
}

pub(crate) struct Loaded {
    client: Arc<Client>,
    raw: *mut PJRT_LoadedExecutable,
    /// A portable executable is told its device on each run.
    is_portable: bool,
    /// Each parameter, and whether it is frozen.
    parameters: Vec<(TensorType, bool)>,
    results: Vec<TensorType>,
    memory: Memory,
}

// SAFETY: PJRT's executables may be used from any thread.
unsafe impl Send for Loaded {}
// SAFETY: and from many at once.
unsafe impl Sync for Loaded {}

/// For each parameter, its buffer if it is frozen.
struct Resident(Vec<Option<DeviceBuffer>>);

impl Loaded {
    pub fn compile(
        client: &Arc<Client>,
        computation: &Computation,
        interface: &Interface,
        options: &[u8],
    ) -> Result<Self> {
        let (options, is_portable) = complete_options(options)?;
        let (mut code, format) = (export(computation, "xlarun")?.encode_to_vec(), "hlo");
        let program = PJRT_Program {
            struct_size: size_of::<PJRT_Program>(),
            code: code.as_mut_ptr().cast(),
            code_size: code.len(),
            format: format.as_ptr().cast(),
            format_size: format.len(),
            ..Default::default()
        };
        // SAFETY: the client is live, and the program and the options outlive the call.
        let args = unsafe {
            call!(
                client.api,
                PJRT_Client_Compile {
                    client: client.raw,
                    program: &program,
                    compile_options: options.as_ptr().cast(),
                    compile_options_size: options.len(),
                }
            )
        }?;
        let frozen = interface.frozen.iter().copied().chain(std::iter::repeat(false));
        let mut loaded = Self {
            client: client.clone(),
            raw: args.executable,
            is_portable,
            parameters: computation.types(computation.parameters()).into_iter().zip(frozen).collect(),
            results: computation.types(computation.results()),
            memory: Memory::default(),
        };
        // A plugin need not report its memory.
        (loaded.memory.code, loaded.memory.arena) = loaded.reported_memory().unwrap_or_default();
        loaded.memory.prepared =
            loaded.parameters.iter().filter(|(_, frozen)| *frozen).map(|(ty, _)| ty.bytes().max(1)).sum();
        Ok(loaded)
    }

    /// The bytes of code and of temporaries.
    fn reported_memory(&self) -> Result<(usize, usize)> {
        let api = self.client.api;
        // SAFETY: the executable is live, and the one made from it is destroyed after its last use.
        unsafe {
            let executable =
                call!(api, PJRT_LoadedExecutable_GetExecutable { loaded_executable: self.raw })?.executable;
            let stats = call!(api, PJRT_Executable_GetCompiledMemoryStats { executable });
            call!(api, PJRT_Executable_Destroy { executable })?;
            let size = |bytes: i64| bytes.max(0) as usize;
            stats.map(|stats| (size(stats.generated_code_size_in_bytes), size(stats.temp_size_in_bytes)))
        }
    }

    /// Buffers for the parameters that are frozen, or for those that are not.
    ///
    /// # Safety
    /// Those arguments must stay valid and unchanged while the buffers are in use.
    unsafe fn upload(&self, arguments: &[*const u8], frozen: bool) -> Result<Vec<Option<DeviceBuffer>>> {
        let upload = |((ty, is_frozen), &data): (&(TensorType, bool), _)| {
            // SAFETY: the caller's contract.
            (*is_frozen == frozen)
                .then(|| unsafe { DeviceBuffer::from_host(&self.client, ty, data, true) })
                .transpose()
        };
        self.parameters.iter().zip(arguments).map(upload).collect()
    }

    /// Runs to completion, and returns the results.
    fn execute(&self, inputs: &[*mut PJRT_Buffer]) -> Result<Vec<DeviceBuffer>> {
        let mut options = ExecuteOptions::default();
        options.0.struct_size = size_of::<ExecuteOptions>();
        let (mut outputs, mut completion) = (vec![null_mut(); self.results.len()], null_mut());
        let (input_lists, output_lists) = ([inputs.as_ptr()], [outputs.as_mut_ptr()]);
        // SAFETY: the lists have an entry for each parameter and result, and the outputs and the event are new.
        unsafe {
            call!(
                self.client.api,
                PJRT_LoadedExecutable_Execute {
                    executable: self.raw,
                    options: (&raw mut options).cast(),
                    argument_lists: input_lists.as_ptr(),
                    num_devices: 1,
                    num_args: inputs.len(),
                    output_lists: output_lists.as_ptr(),
                    device_complete_events: &raw mut completion,
                    execute_device: if self.is_portable { self.client.device } else { null_mut() },
                }
            )?;
            let outputs = outputs.into_iter().map(|raw| DeviceBuffer::new(&self.client, raw)).collect();
            Event::new(self.client.api, completion).wait().map(|()| outputs)
        }
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the executable is ours, and no run is under way.
        _ = unsafe { call!(self.client.api, PJRT_LoadedExecutable_Destroy { executable: self.raw }) };
    }
}

impl Executable for Loaded {
    fn memory(&self) -> Memory {
        self.memory
    }

    unsafe fn prepare(&self, arguments: &[*const u8]) -> Result<Prepared> {
        // SAFETY: frozen arguments stay as they are for as long as the preparation is used.
        Ok(Box::new(Resident(unsafe { self.upload(arguments, true) }?)))
    }

    unsafe fn run(
        &self,
        prepared: &dyn Any,
        arguments: &[*const u8],
        results: &[*mut u8],
        _: &dyn Host,
    ) -> Result<()> {
        let Resident(resident) =
            prepared.downcast_ref().ok_or_else(|| Status::internal("prepared by another platform"))?;
        // SAFETY: the arguments are valid for this call, and aliased ones are written only after the execution.
        let fresh = unsafe { self.upload(arguments, false) }?;
        let inputs =
            resident.iter().zip(&fresh).filter_map(|(resident, fresh)| resident.as_ref().or(fresh.as_ref()));
        let outputs = self.execute(&inputs.map(|buffer| buffer.raw).collect::<Vec<_>>())?;
        let wanted = outputs.iter().zip(&self.results).zip(results).filter(|((_, ty), _)| ty.bytes() > 0);
        // SAFETY: the caller gives room for each result, and dropping an event waits for it.
        let copies = wanted.map(|((output, ty), &target)| unsafe { output.copy_to(ty, target) });
        copies.collect::<Result<Vec<_>>>()?.iter_mut().try_for_each(Event::wait)
    }
}
