//! Repeats calls whose arguments have a form that has been seen, without looking for their trace.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use pyo3::{IntoPyObjectExt, intern};
use rustc_hash::FxHashMap;

use crate::site::Site;
use crate::{connection, eager};

/// More forms than this are forgotten, and learnt again if they recur.
const MAX_FORMS: usize = 4096;
const MAX_DEPTH: usize = 16;

#[pyclass(frozen)]
pub struct Shortcuts {
    context: Py<PyAny>,
    array_type: Py<PyAny>,
    variable_type: Py<PyAny>,
    known: Mutex<FxHashMap<Vec<i64>, Arc<Shortcut>>>,
}

struct Shortcut {
    site: Option<Py<Site>>,
    /// Gives the outputs of a call that no site can run.
    through_pair: Py<PyAny>,
    /// The tensors for either.
    arguments: Vec<Nest>,
    /// The result, or else a function that makes it from the outputs.
    result: Result<Nest, Py<PyAny>>,
}

/// A value to build from some tensors.
enum Nest {
    Tensor(usize),
    Fixed(Py<PyAny>),
    Tuple(Vec<Nest>),
    List(Vec<Nest>),
    Dict(Vec<(Py<PyAny>, Nest)>),
}

/// Arguments as words that are equal only if the same trace takes them, and their distinct tensors.
#[derive(Default)]
struct Form<'py> {
    words: Vec<i64>,
    tensors: Vec<Bound<'py, PyAny>>,
    positions: FxHashMap<usize, usize>,
}

#[repr(i64)]
enum Tag {
    Tensor,
    Repeat,
    Variable,
    None,
    Bool,
    Int,
    Float,
    Text,
    Tuple,
    List,
    Dict,
}

#[pymethods]
impl Shortcuts {
    #[new]
    fn new(context: Py<PyAny>, array_type: Py<PyAny>, variable_type: Py<PyAny>) -> Self {
        Self { context, array_type, variable_type, known: Mutex::default() }
    }

    /// The result, or `NotImplemented` if the call must take a longer way.
    fn call<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = args.py();
        let known =
            |form: &Form| self.known.lock().unwrap_or_else(PoisonError::into_inner).get(&form.words).cloned();
        if let Some(form) = self.form(args, kwargs)
            && let Some(shortcut) = known(&form)
        {
            let arguments = Nest::build_all(&shortcut.arguments, py, &form.tensors)?;
            let direct = shortcut.site.as_ref().map_or(Ok(None), |site| site.get().call(py, &arguments))?;
            let outputs = match direct {
                Some(outputs) => outputs,
                None => shortcut.through_pair.bind(py).call1((arguments,))?.extract()?,
            };
            return match &shortcut.result {
                Ok(nest) => nest.build(py, &outputs),
                Err(pack) => pack.bind(py).call1((outputs,)),
            };
        }
        Ok(py.NotImplemented().into_bound(py))
    }

    /// Notes that such a call passes `arguments` to `site`, and packs `outputs` as `result`.
    #[allow(clippy::too_many_arguments, reason = "they describe one call")]
    fn learn<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        kwargs: &Bound<'py, PyDict>,
        site: Option<Py<Site>>,
        through_pair: Py<PyAny>,
        arguments: Vec<Bound<'py, PyAny>>,
        outputs: Vec<Bound<'py, PyAny>>,
        result: &Bound<'py, PyAny>,
        pack: Py<PyAny>,
    ) {
        let Some(form) = self.form(args, kwargs) else { return };
        // If a tensor is not passed as it is, then what is passed may be computed from it.
        let passed = positions(&arguments);
        if form.positions.keys().any(|address| !passed.contains_key(address)) {
            return;
        }
        let source = |tensor: Bound<PyAny>| {
            form.positions
                .get(&tensor.as_ptr().addr())
                .map_or(Nest::Fixed(tensor.unbind()), |&at| Nest::Tensor(at))
        };
        let result = Nest::of(result, &positions(&outputs), 0).ok_or(pack);
        let shortcut = Arc::new(Shortcut {
            site,
            through_pair,
            arguments: arguments.into_iter().map(source).collect(),
            result,
        });
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let forgotten = (known.len() >= MAX_FORMS).then(|| std::mem::take(&mut *known));
        let replaced = known.insert(form.words, shortcut);
        // Dropping a Python object can run any code, which may call this function.
        drop((known, forgotten, replaced));
    }
}

fn positions(objects: &[Bound<PyAny>]) -> FxHashMap<usize, usize> {
    objects.iter().map(|object| object.as_ptr().addr()).zip(0..).collect()
}

impl Shortcuts {
    /// `None` if an argument is of a kind that only `tf.function` knows how to treat.
    fn form<'py>(&self, args: &Bound<'py, PyTuple>, kwargs: &Bound<'py, PyDict>) -> Option<Form<'py>> {
        let mut form = Form { words: Vec::with_capacity(32), ..Form::default() };
        self.add(&mut form, args, 0)?;
        self.add(&mut form, kwargs, 0).map(|()| form)
    }

    fn add<'py>(&self, form: &mut Form<'py>, value: &Bound<'py, PyAny>, depth: usize) -> Option<()> {
        let (py, (api, eager)) = (value.py(), connection().ok().filter(|_| depth < MAX_DEPTH)?);
        if let Some(handle) = eager.handle(value) {
            form.words.push(Tag::Tensor as i64);
            // SAFETY: the tensor keeps its handle alive.
            unsafe { api.describe(handle, &mut form.words) }.then(|| form.add_tensor(value))?;
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            form.words.extend([Tag::Tuple as i64, tuple.len() as i64]);
            tuple.iter().try_for_each(|item| self.add(form, &item, depth + 1))?;
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            form.words.extend([Tag::Dict as i64, dict.len() as i64]);
            dict.iter().flat_map(<[_; 2]>::from).try_for_each(|item| self.add(form, &item, depth + 1))?;
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            form.words.extend([Tag::List as i64, list.len() as i64]);
            list.iter().try_for_each(|item| self.add(form, &item, depth + 1))?;
        } else if value.get_type().is(&self.array_type) {
            // SAFETY: the capsule keeps the context alive.
            let tensor = unsafe { eager.convert(eager::context(self.context.bind(py)).ok()?, value) };
            self.add(form, &tensor.ok()?, depth)?;
        } else if value.get_type().is(&self.variable_type) {
            let handle = value.getattr(intern!(py, "_handle")).ok()?;
            form.words.extend([Tag::Variable as i64, eager.id(&handle)?]);
            form.add_tensor(&handle);
        } else if value.is_none() {
            form.words.push(Tag::None as i64);
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            form.words.extend([Tag::Bool as i64, flag.is_true().into()]);
        } else if let Ok(number) = value.cast_exact::<PyInt>() {
            form.words.extend([Tag::Int as i64, number.extract().ok()?]);
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            form.words.extend([Tag::Float as i64, number.value().to_bits() as i64]);
        } else {
            let text = value.cast_exact::<PyString>().ok()?.to_str().ok()?;
            form.words
                .extend([Tag::Text as i64, text.len() as i64].into_iter().chain(text.bytes().map(i64::from)));
        }
        Some(())
    }
}

impl<'py> Form<'py> {
    fn add_tensor(&mut self, tensor: &Bound<'py, PyAny>) {
        match *self.positions.entry(tensor.as_ptr().addr()).or_insert(self.tensors.len()) {
            new if new == self.tensors.len() => self.tensors.push(tensor.clone()),
            earlier => self.words.extend([Tag::Repeat as i64, earlier as i64]),
        }
    }
}

impl Nest {
    /// `None` unless `value` holds nothing but plain containers, `None` and the tensors.
    fn of(value: &Bound<PyAny>, tensors: &FxHashMap<usize, usize>, depth: usize) -> Option<Self> {
        let part =
            |item: Bound<PyAny>| if depth < MAX_DEPTH { Self::of(&item, tensors, depth + 1) } else { None };
        if let Some(&position) = tensors.get(&value.as_ptr().addr()) {
            Some(Self::Tensor(position))
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            tuple.iter().map(part).collect::<Option<_>>().map(Self::Tuple)
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            list.iter().map(part).collect::<Option<_>>().map(Self::List)
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            dict.iter()
                .map(|(key, item)| Some((key.unbind(), part(item)?)))
                .collect::<Option<_>>()
                .map(Self::Dict)
        } else {
            value.is_none().then(|| Self::Fixed(value.clone().unbind()))
        }
    }

    fn build_all<'py>(
        nests: &[Self],
        py: Python<'py>,
        tensors: &[Bound<'py, PyAny>],
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        nests.iter().map(|nest| nest.build(py, tensors)).collect()
    }

    fn build<'py>(&self, py: Python<'py>, tensors: &[Bound<'py, PyAny>]) -> PyResult<Bound<'py, PyAny>> {
        match self {
            Self::Tensor(position) => Ok(tensors[*position].clone()),
            Self::Fixed(value) => Ok(value.bind(py).clone()),
            Self::Tuple(parts) => Ok(PyTuple::new(py, Self::build_all(parts, py, tensors)?)?.into_any()),
            Self::List(parts) => Self::build_all(parts, py, tensors)?.into_bound_py_any(py),
            Self::Dict(parts) => {
                let dict = PyDict::new(py);
                parts.iter().try_for_each(|(key, part)| dict.set_item(key, part.build(py, tensors)?))?;
                Ok(dict.into_any())
            }
        }
    }
}
