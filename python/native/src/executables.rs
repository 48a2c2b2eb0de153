//! Executables: those compiled ahead of time in this process, and those read from bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use xlarun_api::{Executable, Handle, Input};
use xlarun_core::{self as core, MemoryStats};
use xlarun_proto::Message;

use crate::buffers::{Buffer, TypeTuple, detached, host_array};
use crate::interrupt::Interrupt;
use crate::site::Borrowed;
use crate::{SettingsTuple, api, connection, eager, raise, to_settings};

fn sizes(stats: MemoryStats) -> [usize; 5] {
    [stats.generated_code, stats.arguments, stats.outputs, stats.aliases, stats.temporaries]
}

/// Does `work` without the GIL, on the context's and the tensors' handles, which stay alive meanwhile.
fn with_handles<T: Send>(
    context: &Bound<PyAny>,
    tensors: &[Bound<PyAny>],
    work: impl FnOnce(xlarun_api::Context, &[Handle]) -> core::Result<T> + Send,
) -> PyResult<T> {
    let eager = &connection()?.1;
    let handles: Option<Vec<_>> = tensors.iter().map(|tensor| eager.handle(tensor)).collect();
    let handles = handles.ok_or_else(|| PyValueError::new_err("an executable needs eager tensors"))?;
    let borrowed = Borrowed((eager::context(context)?, handles));
    detached(context.py(), move || {
        let borrowed = borrowed;
        work(borrowed.0.0, &borrowed.0.1)
    })
}

/// Does a `run` that Ctrl-C can stop, without the GIL, and returns tensors for the new handles that it gives.
fn interruptibly<'py>(
    py: Python<'py>,
    run: impl FnOnce(&dyn Fn() -> bool) -> core::Result<Vec<Handle>>,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let (eager, run) = (&connection()?.1, Borrowed(run));
    let outcome = py.detach(move || {
        let (run, interrupt) = (run, Interrupt::default());
        Borrowed(run.0(&|| interrupt.has_arrived()))
    });
    let handles =
        outcome.0.map_err(|status| py.check_signals().err().unwrap_or_else(|| raise(py, status)))?;
    // SAFETY: the handles are new references.
    handles.into_iter().map(|handle| unsafe { eager.adopt(py, handle) }).collect()
}

#[pyclass(frozen)]
pub struct Compiled(Arc<dyn Executable>);

#[pymethods]
impl Compiled {
    #[new]
    fn new(
        context: Bound<PyAny>,
        function: &str,
        settings: SettingsTuple,
        arguments: Vec<Bound<PyAny>>,
    ) -> PyResult<Self> {
        let (api, settings) = (api()?, to_settings(settings));
        // SAFETY: `with_handles` keeps both alive.
        with_handles(&context, &arguments, |context, handles| unsafe {
            api.compile(context, function, &settings, handles)
        })
        .map(Self)
    }

    /// Takes a tensor or a buffer for each of the function's arguments.
    fn call<'py>(
        &self,
        context: Bound<'py, PyAny>,
        arguments: Vec<Bound<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let eager = &connection()?.1;
        let inputs = arguments.iter().map(|argument| match eager.handle(argument) {
            Some(handle) => Some(Input::Tensor(handle)),
            None => Some(Input::Buffer(argument.cast::<Buffer>().ok()?.get().0.clone())),
        });
        let inputs: Vec<_> = inputs.collect::<Option<_>>().ok_or_else(|| {
            PyTypeError::new_err("an executable takes eager tensors. In a graph, call its function instead.")
        })?;
        let raw = eager::context(&context)?;
        // SAFETY: the capsule and the arguments keep the context and the handles alive.
        interruptibly(context.py(), |is_cancelled| unsafe { self.0.call(raw, &inputs, is_cancelled) })
    }

    fn restart_random_streams(&self, py: Python) {
        py.detach(|| self.0.restart_random_streams());
    }

    fn hlo_text(&self, py: Python) -> PyResult<String> {
        let api = api()?;
        detached(py, || api.hlo_text(&self.0.hlo()?))
    }

    fn memory_stats(&self, py: Python) -> PyResult<[usize; 5]> {
        detached(py, || self.0.memory_stats()).map(sizes)
    }

    fn serialize(
        &self,
        context: Bound<PyAny>,
        positions: Vec<usize>,
        bound: Vec<Bound<PyAny>>,
        note: &[u8],
    ) -> PyResult<Vec<u8>> {
        if positions.len() != bound.len() {
            return Err(PyValueError::new_err("each bound argument needs a position"));
        }
        // SAFETY: `with_handles` keeps both alive.
        with_handles(&context, &bound, |context, handles| unsafe {
            self.0.serialize(context, &positions, handles, note)
        })
    }
}

#[pyclass(frozen)]
pub struct Standalone(core::Standalone);

#[pymethods]
impl Standalone {
    #[new]
    fn new(context: Bound<PyAny>, bytes: &[u8]) -> PyResult<Self> {
        let api = api()?;
        with_handles(&context, &[], |context, _| {
            let stats = api.stats()?;
            // SAFETY: `with_handles` keeps the context alive.
            core::Standalone::deserialize(bytes, |name| unsafe { api.platform(context, name) })
                .inspect(|_| _ = stats.compiles.fetch_add(1, Relaxed))
        })
        .map(Self)
    }

    fn note(&self) -> &[u8] {
        self.0.note()
    }

    fn platform(&self) -> &str {
        self.0.platform()
    }

    fn hlo_text(&self, py: Python) -> PyResult<String> {
        let api = api()?;
        detached(py, || api.hlo_text(&self.0.hlo().encode_to_vec()))
    }

    fn memory_stats(&self) -> [usize; 5] {
        sizes(self.0.memory_stats())
    }

    fn serialize(&self, py: Python) -> Vec<u8> {
        py.detach(|| self.0.serialize())
    }

    /// Each input is a buffer, or a type and bytes.
    fn call<'py>(
        &self,
        context: Bound<'py, PyAny>,
        inputs: Vec<Bound<PyAny>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let buffers = inputs.iter().map(|input| match input.cast::<Buffer>() {
            Ok(buffer) => Ok(buffer.get().0.clone()),
            Err(_) => {
                let (ty, bytes): (TypeTuple, PyBuffer<u8>) = input.extract()?;
                let array = host_array(ty, bytes)?.aligned().map_err(|status| raise(input.py(), status))?;
                Ok(Buffer::from(array).0)
            }
        });
        let (buffers, api, raw) = (buffers.collect::<PyResult<Vec<_>>>()?, api()?, eager::context(&context)?);
        interruptibly(context.py(), |is_cancelled| {
            api.stats()?.runs.fetch_add(1, Relaxed);
            let inputs: Vec<_> = buffers.iter().map(|buffer| &**buffer).collect();
            // SAFETY: the capsule keeps the context alive.
            unsafe { api.tensors(raw, &self.0.run_on_buffers(&inputs, is_cancelled)?) }
        })
    }
}
