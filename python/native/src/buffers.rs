//! Buffers and streams. Python hands over dense arrays, and takes views through external references.

use std::ptr::NonNull;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::buffer::PyBuffer;
use pyo3::exceptions::{PyTimeoutError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use xlarun_core::{self as core, CopyToDeviceStream, HostArray, Platform, Storage, TimedOut};
use xlarun_hlo::{Literal, TensorType};

use crate::{api, eager, raise};

/// How long a wait may keep a signal handler from running.
const PATIENCE: Duration = Duration::from_millis(50);

/// An element type as the tensor IR names it, and dimensions.
pub type TypeTuple = (String, Vec<usize>);

fn tensor_type((dtype, dims): TypeTuple) -> PyResult<TensorType> {
    let empty: Literal = format!("{dtype}[0] {{}}")
        .parse()
        .map_err(|_| PyValueError::new_err(format!("unknown type {dtype}")))?;
    Ok(TensorType::new(empty.ty.dtype, dims))
}

/// An array that keeps the Python object behind `bytes` alive, and its memory in place.
pub fn host_array(ty: TypeTuple, bytes: PyBuffer<u8>) -> PyResult<HostArray> {
    let ty = tensor_type(ty)?;
    let size = ty.dims.iter().try_fold(ty.dtype.bytes(), |size, &dim| size.checked_mul(dim));
    if !bytes.is_c_contiguous() || size != Some(bytes.len_bytes()) {
        return Err(PyValueError::new_err(format!("the bytes are not those of a dense {ty}")));
    }
    // SAFETY: the view holds that many bytes until it is dropped.
    Ok(unsafe {
        HostArray::borrowed(ty, NonNull::new(bytes.buf_ptr().cast()).unwrap_or(NonNull::dangling()), bytes)
    })
}

pub fn platform(context: &Bound<PyAny>, name: &str) -> PyResult<Arc<dyn Platform>> {
    // SAFETY: the capsule keeps the context alive.
    unsafe { api()?.platform(eager::context(context)?, name) }.map_err(|status| raise(context.py(), status))
}

/// Does `work` without the GIL.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> core::Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(|status| raise(py, status))
}

#[pyclass(frozen)]
pub struct Buffer(pub Arc<core::Buffer>);

impl From<HostArray> for Buffer {
    fn from(array: HostArray) -> Self {
        Self(core::Buffer::of(array.ty().clone(), Box::new(array) as Box<dyn Storage>).into())
    }
}

#[pymethods]
impl Buffer {
    #[new]
    fn new(
        context: Bound<PyAny>,
        name: &str,
        ty: TypeTuple,
        bytes: PyBuffer<u8>,
        allow_zero_copy: bool,
    ) -> PyResult<Self> {
        let (platform, array) = (platform(&context, name)?, host_array(ty, bytes)?);
        detached(context.py(), || core::Buffer::new(&*platform, array, allow_zero_copy))
            .map(|buffer| Self(buffer.into()))
    }

    fn element_type_and_shape(&self) -> TypeTuple {
        (self.0.ty().dtype.to_string(), self.0.ty().dims.clone())
    }

    /// A new buffer in host memory.
    fn copy_to_host(&self, py: Python) -> PyResult<Self> {
        detached(py, || self.0.to_host()).map(Self::from)
    }

    fn external_reference(&self, py: Python) -> PyResult<ExternalReference> {
        detached(py, || self.0.external_reference()).map(ExternalReference)
    }

    fn delete(&self, py: Python) {
        py.detach(|| self.0.delete());
    }
}

#[pyclass(frozen)]
pub struct ExternalReference(core::ExternalReference);

#[pymethods]
impl ExternalReference {
    #[getter]
    fn address(&self) -> usize {
        self.0.address()
    }

    #[getter]
    fn is_on_host(&self) -> bool {
        self.0.is_on_host()
    }
}

#[pyclass(frozen)]
pub struct Stream(CopyToDeviceStream);

/// Repeats a short wait until it succeeds, a signal handler raises or `timeout` seconds have passed.
fn patiently<T: Send>(
    py: Python,
    timeout: Option<f64>,
    wait: impl Fn(Duration) -> Result<T, TimedOut> + Sync,
) -> PyResult<T> {
    let (start, limit) =
        (Instant::now(), timeout.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok()));
    loop {
        let left = limit.map_or(PATIENCE, |limit| limit.saturating_sub(start.elapsed()));
        match py.detach(|| wait(left.min(PATIENCE))) {
            Ok(outcome) => return Ok(outcome),
            Err(TimedOut) if left.is_zero() => {
                return Err(PyTimeoutError::new_err("the stream has not had its next chunk"));
            }
            Err(TimedOut) => py.check_signals()?,
        }
    }
}

#[pymethods]
impl Stream {
    #[new]
    fn new(context: Bound<PyAny>, name: &str, ty: TypeTuple) -> PyResult<Self> {
        let (platform, ty) = (platform(&context, name)?, tensor_type(ty)?);
        detached(context.py(), || CopyToDeviceStream::new(&*platform, ty)).map(Self)
    }

    fn total_bytes(&self) -> usize {
        self.0.total_bytes()
    }

    fn current_bytes(&self, py: Python) -> usize {
        py.detach(|| self.0.current_bytes())
    }

    fn add_chunk(&self, py: Python, chunk: PyBuffer<u8>) -> PyResult<()> {
        let chunk = chunk.to_vec(py)?;
        detached(py, || self.0.add_chunk(chunk))
    }

    fn consume_next_chunk(&self, py: Python, timeout: Option<f64>) -> PyResult<Option<Vec<u8>>> {
        patiently(py, timeout, |limit| self.0.consume_next_chunk(limit))
    }

    fn result(&self, py: Python, timeout: Option<f64>) -> PyResult<Buffer> {
        patiently(py, timeout, |limit| self.0.result(limit))?.map(Buffer).map_err(|status| raise(py, status))
    }
}

/// The start of DLPack's `DLTensor`, up to the code of its element type.
#[repr(C)]
struct DlpackHeader {
    data: usize,
    device: [i32; 2],
    rank: i32,
    type_code: u8,
}

/// Changes the element type's code in an unconsumed DLPack capsule if it is `old`, and says whether it was.
///
/// NumPy does the rest of DLPack, but knows no bfloat16, which therefore passes through it as integers.
#[pyfunction]
pub fn retype_dlpack(capsule: &Bound<PyAny>, old: u8, new: u8) -> PyResult<bool> {
    // SAFETY: Python checks the capsule's name, and one with this name holds a tensor that starts so.
    let header = unsafe {
        ffi::PyCapsule_GetPointer(capsule.as_ptr(), c"dltensor".as_ptr()).cast::<DlpackHeader>().as_mut()
    };
    let code = &mut header.ok_or_else(|| PyErr::fetch(capsule.py()))?.type_code;
    let matches = *code == old;
    if matches {
        *code = new;
    }
    Ok(matches)
}
