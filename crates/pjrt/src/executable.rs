//! Compiles HLO with a plugin, and runs it on tensors in host memory.

use std::any::Any;
use std::ptr::null_mut;
use std::sync::Arc;

use prost::Message;
use serde::{Deserialize, Serialize};
use xlarun_core::{Executable, Host, Interface, Memory, Prepared, Result, Status, Storage};
use xlarun_hlo::export::export;
use xlarun_hlo::{Computation, TensorType};

use crate::api::Event;
use crate::buffer::{DeviceBuffer, Uploaded};
use crate::client::Client;
use crate::options::complete_options;
use crate::sys::*;

/// A plugin refuses options that are shorter than its own, and may be newer than TensorFlow's header. The
/// fields that have been added are all off when zero, so there is room for them.
#[derive(Default)]
#[repr(C)]
struct ExecuteOptions(PJRT_ExecuteOptions, [usize; 8]);

pub(crate) struct Loaded {
    client: Arc<Client>,
    raw: *mut PJRT_LoadedExecutable,
    signature: Signature,
    memory: Memory,
}

/// How an executable is called.
#[derive(Clone, Serialize, Deserialize)]
struct Signature {
    /// A portable executable is told its device on each run.
    is_portable: bool,
    /// Each parameter, and whether it is frozen.
    parameters: Vec<(TensorType, bool)>,
    results: Vec<TensorType>,
}

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    signature: Signature,
    /// In the plugin's own form.
    #[serde(with = "serde_bytes")]
    executable: &'a [u8],
}

// SAFETY: PJRT's executables may be used from any thread.
unsafe impl Send for Loaded {}
// SAFETY: and from many at once.
unsafe impl Sync for Loaded {}

/// For each parameter, its buffer if it is frozen.
struct Frozen(Vec<Option<DeviceBuffer>>);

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
        let signature = Signature {
            is_portable,
            parameters: computation.types(computation.parameters()).into_iter().zip(frozen).collect(),
            results: computation.types(computation.results()),
        };
        Ok(Self::adopt(client, args.executable, signature))
    }

    /// # Safety
    /// `save` must have given the bytes, on the same plugin.
    pub unsafe fn load(client: &Arc<Client>, bytes: &[u8]) -> Result<Self> {
        let Saved { signature, executable } = postcard::from_bytes(bytes).map_err(Status::invalid)?;
        // SAFETY: the client is live, and the bytes are the plugin's own.
        let args = unsafe {
            call!(
                client.api,
                PJRT_Executable_DeserializeAndLoad {
                    client: client.raw,
                    serialized_executable: executable.as_ptr().cast(),
                    serialized_executable_size: executable.len(),
                }
            )
        }?;
        Ok(Self::adopt(client, args.loaded_executable, signature))
    }

    fn adopt(client: &Arc<Client>, raw: *mut PJRT_LoadedExecutable, signature: Signature) -> Self {
        let frozen = signature.parameters.iter().filter(|(_, frozen)| *frozen);
        let memory = Memory { prepared: frozen.map(|(ty, _)| ty.bytes().max(1)).sum(), ..Memory::default() };
        let mut loaded = Self { client: client.clone(), raw, signature, memory };
        // SAFETY: the executable is live.
        let stats = loaded.inspect(|executable| unsafe {
            call!(client.api, PJRT_Executable_GetCompiledMemoryStats { executable })
        });
        // A plugin need not report its memory.
        if let Ok(stats) = stats {
            loaded.memory.code = stats.generated_code_size_in_bytes.max(0) as usize;
            loaded.memory.arena = stats.temp_size_in_bytes.max(0) as usize;
        }
        loaded
    }

    /// Gives `look` the executable without its devices, which is live during that call.
    fn inspect<T>(&self, look: impl FnOnce(*mut PJRT_Executable) -> Result<T>) -> Result<T> {
        let api = self.client.api;
        // SAFETY: the executable is live, and the one made from it is destroyed after its last use.
        unsafe {
            let executable =
                call!(api, PJRT_LoadedExecutable_GetExecutable { loaded_executable: self.raw })?.executable;
            let seen = look(executable);
            call!(api, PJRT_Executable_Destroy { executable }).and(seen)
        }
    }

    /// The buffer behind a storage, if it is on this executable's device.
    fn resident<'a>(&self, storage: &'a dyn Storage) -> Option<&'a DeviceBuffer> {
        (storage as &dyn Any).downcast_ref::<Uploaded>()?.on(&self.client)
    }

    /// Runs to completion, and returns the results.
    fn execute(&self, inputs: &[*mut PJRT_Buffer]) -> Result<Vec<DeviceBuffer>> {
        let mut options = ExecuteOptions::default();
        options.0.struct_size = size_of::<ExecuteOptions>();
        let (mut outputs, mut completion) = (vec![null_mut(); self.signature.results.len()], null_mut());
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
                    execute_device: if self.signature.is_portable { self.client.device } else { null_mut() },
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

    fn save(&self) -> Result<Vec<u8>> {
        // SAFETY: the executable is live, and the bytes are until their deleter is called.
        self.inspect(|executable| unsafe {
            let args = call!(self.client.api, PJRT_Executable_Serialize { executable })?;
            let executable = match args.serialized_bytes_size {
                0 => &[],
                size => std::slice::from_raw_parts(args.serialized_bytes.cast(), size),
            };
            let saved = postcard::to_stdvec(&Saved { signature: self.signature.clone(), executable });
            args.serialized_executable_deleter.inspect(|delete| delete(args.serialized_executable));
            saved.map_err(Status::internal)
        })
    }

    fn can_read(&self, storage: &dyn Storage) -> bool {
        self.resident(storage).is_some() || !storage.host_address().is_null()
    }

    unsafe fn prepare(&self, arguments: &[*const u8]) -> Result<Prepared> {
        let buffers = self.signature.parameters.iter().zip(arguments).map(|((ty, is_frozen), &data)| {
            // SAFETY: frozen arguments stay as they are for as long as the preparation is used.
            is_frozen.then(|| unsafe { DeviceBuffer::from_host(&self.client, ty, data, true) }).transpose()
        });
        Ok(Box::new(Frozen(buffers.collect::<Result<_>>()?)))
    }

    unsafe fn run(
        &self,
        prepared: &dyn Any,
        arguments: &[*const u8],
        results: &[*mut u8],
        host: &dyn Host,
    ) -> Result<()> {
        let Frozen(frozen) =
            prepared.downcast_ref().ok_or_else(|| Status::internal("prepared by another platform"))?;
        let (mut inputs, mut fresh) = (Vec::with_capacity(arguments.len()), Vec::new());
        for (index, (ty, _)) in self.signature.parameters.iter().enumerate() {
            inputs.push(match frozen[index].as_ref().or_else(|| self.resident(host.storage(index)?)) {
                Some(buffer) => buffer.raw,
                None => {
                    // SAFETY: the argument is valid for this call, and is written only after the execution.
                    fresh.push(unsafe { DeviceBuffer::from_host(&self.client, ty, arguments[index], true) }?);
                    fresh[fresh.len() - 1].raw
                }
            });
        }
        let outputs = self.execute(&inputs)?;
        let wanted =
            outputs.iter().zip(&self.signature.results).zip(results).filter(|((_, ty), _)| ty.bytes() > 0);
        // SAFETY: the caller gives room for each result, and dropping an event waits for it.
        let copies = wanted.map(|((output, ty), &target)| unsafe { output.copy_to(ty, target) });
        copies.collect::<Result<Vec<_>>>()?.iter_mut().try_for_each(Event::wait)
    }
}
