//! Calls of one traced function, on eager tensors.

use std::sync::Arc;

use pyo3::prelude::*;
use xlarun_api::{CallSite, Context, Coverage, Handle};

use crate::interrupt::Interrupt;
use crate::{SettingsTuple, connection, eager, raise, to_settings};

#[pyclass(frozen)]
pub struct Site {
    site: Arc<dyn CallSite>,
    context: Py<PyAny>,
    /// For each argument of the function, its position among a call's tensors and then the captured ones.
    order: Vec<usize>,
    captured: Vec<Py<PyAny>>,
}

/// Pointers that stay valid while the GIL is released.
pub struct Borrowed<T>(pub T);

// SAFETY: `detach` runs its closure on the same thread, and asks for this only to keep Python objects out.
unsafe impl<T> Send for Borrowed<T> {}

/// A context, and the arguments of a function in it.
type Inputs = Borrowed<(Context, Vec<Handle>)>;

#[pymethods]
impl Site {
    #[new]
    fn new(
        context: Bound<PyAny>,
        function: &str,
        settings: SettingsTuple,
        order: Vec<usize>,
        captured: Vec<Py<PyAny>>,
    ) -> PyResult<Self> {
        let site = connection()?
            .0
            .call_site(function, &to_settings(settings))
            .map_err(|status| raise(context.py(), status))?;
        Ok(Self::of(site.into(), context.unbind(), order, captured))
    }

    /// The outputs, or `None` if the call must go through the op pair.
    #[pyo3(name = "call")]
    fn call_with_list<'py>(
        &self,
        py: Python<'py>,
        arguments: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        self.call(py, &arguments)
    }

    /// Compiles for these arguments, and says how much: `nothing`, `part` or `whole`.
    fn prepare(&self, py: Python, arguments: Vec<Bound<PyAny>>) -> PyResult<&'static str> {
        let Some(borrowed) = self.handles(py, &arguments)? else { return Ok("nothing") };
        let coverage = py.detach(move || {
            let borrowed = borrowed;
            // SAFETY: this site and its caller hold the Python objects that own the context and the handles.
            unsafe { self.site.prepare(borrowed.0.0, &borrowed.0.1) }
        });
        Ok(match coverage.map_err(|status| raise(py, status))? {
            Coverage::Nothing => "nothing",
            Coverage::Part => "part",
            Coverage::Whole => "whole",
        })
    }

    fn restart_random_streams(&self, py: Python) {
        py.detach(|| self.site.restart_random_streams());
    }
}

impl Site {
    pub fn of(
        site: Arc<dyn CallSite>,
        context: Py<PyAny>,
        order: Vec<usize>,
        captured: Vec<Py<PyAny>>,
    ) -> Self {
        Self { site, context, order, captured }
    }

    /// The context and the function's arguments, unless one of those is not an eager tensor.
    fn handles<'py>(&self, py: Python<'py>, arguments: &[Bound<'py, PyAny>]) -> PyResult<Option<Inputs>> {
        let (eager, context) = (&connection()?.1, eager::context(self.context.bind(py))?);
        let tensor = |index: usize| {
            arguments.get(index).or_else(|| Some(self.captured.get(index - arguments.len())?.bind(py)))
        };
        let handles: Option<_> = self.order.iter().map(|&index| eager.handle(tensor(index)?)).collect();
        Ok(handles.map(|handles| Borrowed((context, handles))))
    }

    pub fn call<'py>(
        &self,
        py: Python<'py>,
        arguments: &[Bound<'py, PyAny>],
    ) -> PyResult<Option<Vec<Bound<'py, PyAny>>>> {
        let eager = &connection()?.1;
        let Some(borrowed) = self.handles(py, arguments)? else { return Ok(None) };
        let outcome = py.detach(move || {
            let (borrowed, interrupt) = (borrowed, Interrupt::default());
            // SAFETY: this site and its caller hold the Python objects that own the context and the handles.
            Borrowed(unsafe { self.site.call(borrowed.0.0, &borrowed.0.1, &|| interrupt.has_arrived()) })
        });
        let outputs =
            outcome.0.map_err(|status| py.check_signals().err().unwrap_or_else(|| raise(py, status)))?;
        // SAFETY: the handles are new references.
        outputs
            .map(|outputs| outputs.into_iter().map(|handle| unsafe { eager.adopt(py, handle) }).collect())
            .transpose()
    }
}
