//! The Python extension: calls that skip op dispatch, and the runtime's counters and switches.

mod buffers;
mod eager;
mod executables;
mod interrupt;
mod journal;
mod plugins;
mod shortcuts;
mod site;

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::exceptions::{PyImportError, PyValueError};
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;
use xlarun_api::{Api, BUILD, Connect, Hooks, Settings, Status, Survey};

use eager::Eager;

static CONNECTION: OnceLock<(&dyn Api, Eager)> = OnceLock::new();

fn connection() -> PyResult<&'static (&'static dyn Api, Eager)> {
    CONNECTION.get().ok_or_else(|| PyImportError::new_err("the op library is not loaded"))
}

fn api() -> PyResult<&'static dyn Api> {
    Ok(connection()?.0)
}

/// The exception that TensorFlow raises for a status.
fn raise(py: Python, status: Status) -> PyErr {
    let errors = py.import("tensorflow.python.framework.errors_impl");
    let class =
        errors.and_then(|errors| errors.call_method1("exception_type_from_error_code", (status.code.0,)));
    class
        .and_then(|class| class.call1((py.None(), py.None(), status.message)))
        .map_or_else(|error| error, PyErr::from_value)
}

type SettingsTuple = (String, String, bool, Vec<u8>);

fn to_settings((mode, platform, fallback, options): SettingsTuple) -> Settings {
    Settings { mode, platform, fallback, options }
}

#[pymodule]
mod _native {
    use super::*;
    #[pymodule_export]
    use crate::{
        buffers::{Buffer, ExternalReference, Stream, retype_dlpack},
        executables::{Compiled, Standalone},
        journal::{collect, listen},
        plugins::{load_plugin, platforms},
        shortcuts::Shortcuts,
        site::Site,
    };

    /// Finds the runtime in the op library, and eager tensors in TensorFlow's Python bindings.
    #[pyfunction]
    fn connect(py: Python, library: &str, bindings: &str) -> PyResult<()> {
        let mut api = None;
        // SAFETY: TensorFlow has loaded both and never unloads them, and the symbols have these types.
        let eager = unsafe {
            libloading::Library::new(library).and_then(|library| {
                library.get::<Connect>(b"xlarun_api")?(BUILD.as_ptr(), BUILD.len(), &mut api);
                Eager::load(bindings)
            })
        };
        let eager = eager.map_err(|error| PyImportError::new_err(error.to_string()))?;
        let api =
            api.ok_or_else(|| PyImportError::new_err(format!("{library} is from another build of xlarun")))?;
        api.set_hooks(Hooks {
            watch_interrupts: interrupt::watch,
            release_array: eager.release_array,
            is_private_array: eager::is_private_array,
        });
        CONNECTION.get_or_init(|| (api, eager));
        interrupt::count_signals(py)
    }

    #[pyfunction]
    fn check_settings(settings: SettingsTuple) -> PyResult<()> {
        api()?.check(&to_settings(settings)).map_err(|status| PyValueError::new_err(status.message))
    }

    #[pyfunction]
    fn stats(py: Python) -> PyResult<[u64; 4]> {
        let stats = api()?.stats().map_err(|status| raise(py, status))?;
        Ok([&stats.compiles, &stats.runs, &stats.fallbacks, &stats.disk_hits]
            .map(|count| count.load(Relaxed)))
    }

    #[pyfunction]
    fn cache_info(context: &Bound<PyAny>, functions: Vec<String>) -> PyResult<[u64; 4]> {
        // SAFETY: the capsule keeps the context alive.
        unsafe { api()?.cache_info(eager::context(context)?, &functions) }
            .map_err(|status| raise(context.py(), status))
    }

    #[pyfunction]
    fn intercept(py: Python, settings: Option<SettingsTuple>) -> PyResult<()> {
        api()?.intercept(settings.map(to_settings).as_ref()).map_err(|status| raise(py, status))
    }

    /// The fields of a [`Survey`].
    #[pyfunction]
    fn survey(context: &Bound<PyAny>, function: &str) -> PyResult<(Option<String>, usize, usize, usize)> {
        // SAFETY: the capsule keeps the context alive.
        unsafe { api()?.survey(eager::context(context)?, function) }
            .map(|Survey { objection, parameters, functions, ops }| (objection, parameters, functions, ops))
            .map_err(|status| raise(context.py(), status))
    }

    /// A hash of the types and shapes of those eager tensors that hold numbers.
    #[pyfunction]
    fn hash_of_shapes(tensors: Vec<Bound<PyAny>>) -> PyResult<u64> {
        let ((api, eager), mut words) = (connection()?, Vec::new());
        for handle in tensors.iter().filter_map(|tensor| eager.handle(tensor)) {
            // SAFETY: the tensor keeps its handle alive.
            unsafe { api.describe(handle, &mut words) };
        }
        Ok(FxBuildHasher.hash_one(words))
    }

    #[pyfunction]
    fn shut_down(py: Python) -> PyResult<()> {
        api().map(|api| py.detach(|| api.shut_down()))
    }

    /// Whether this thread has a gradient tape or a forward accumulator.
    #[pyfunction]
    fn is_recording(py: Python) -> PyResult<bool> {
        connection()?.1.is_recording(py)
    }
}
