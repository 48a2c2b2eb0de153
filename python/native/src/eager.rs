//! Eager tensors, through the functions that TensorFlow's Python bindings export.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null;

use libloading::Library;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use xlarun_api::{Context, Handle};

pub struct Eager {
    is_tensor: unsafe extern "C" fn(*const PyObject) -> bool,
    handle: unsafe extern "C" fn(*const PyObject) -> Handle,
    id: unsafe extern "C" fn(*const PyObject) -> i64,
    from_handle: unsafe extern "C" fn(Handle, bool) -> *mut PyObject,
    convert: unsafe extern "C" fn(Context, *mut PyObject, c_int, *const c_char) -> Handle,
    has_no_tapes: unsafe extern "C" fn() -> *mut PyObject,
    pub release_array: unsafe extern "C" fn(*mut c_void, usize, *mut c_void),
}

/// The start of NumPy's `PyArrayObject`, which is part of its stable interface.
#[repr(C)]
struct ArrayHeader {
    object: PyObject,
    data: usize,
    rank: c_int,
    shape_and_strides: [usize; 2],
    base: usize,
    dtype: usize,
    flags: c_int,
}

/// TensorFlow converts an array by copying it, and then borrows from the copy if that happens to be aligned.
///
/// # Safety
/// `array` must be a live NumPy array.
pub unsafe fn is_private_array(array: *mut c_void) -> bool {
    const OWNS_DATA: c_int = 4;
    // SAFETY: the caller's contract. A count of one is the tensor's reference, which no thread can copy.
    unsafe { ffi::Py_REFCNT(array.cast()) == 1 && (*array.cast::<ArrayHeader>()).flags & OWNS_DATA != 0 }
}

/// The `TFE_Context` in a capsule.
pub fn context(capsule: &Bound<PyAny>) -> PyResult<Context> {
    // SAFETY: Python checks that the object is a capsule.
    let context =
        unsafe { ffi::PyCapsule_GetPointer(capsule.as_ptr(), ffi::PyCapsule_GetName(capsule.as_ptr())) };
    if context.is_null() { Err(PyErr::fetch(capsule.py())) } else { Ok(context) }
}

impl Eager {
    /// # Safety
    /// `path` must be TensorFlow's bindings, already loaded for good.
    pub unsafe fn load(path: &str) -> Result<Self, libloading::Error> {
        // SAFETY: each mangled name spells out the parameters that its field declares.
        unsafe {
            let library = Library::new(path)?;
            Ok(Self {
                is_tensor: *library.get(b"_Z22EagerTensor_CheckExactPK7_object")?,
                handle: *library.get(b"_Z18EagerTensor_HandlePK7_object")?,
                id: *library.get(b"_Z16PyEagerTensor_IDPK7_object")?,
                from_handle: *library.get(b"_Z21EagerTensorFromHandleP16TFE_TensorHandleb")?,
                convert: *library.get(
                    b"_ZN10tensorflow28ConvertToEagerTensorUncachedEP11TFE_ContextP7_objectNS_8DataTypeEPKc",
                )?,
                has_no_tapes: *library.get(b"_Z21TFE_Py_TapeSetIsEmptyv")?,
                release_array: *library.get(b"_ZN10tensorflow18DelayedNumpyDecrefEPvmS0_")?,
            })
        }
    }

    /// The handle of an eager tensor, which lives as long as the tensor.
    pub fn handle(&self, object: &Bound<PyAny>) -> Option<Handle> {
        // SAFETY: the object is live, and is checked to be a tensor.
        unsafe { (self.is_tensor)(object.as_ptr()).then(|| (self.handle)(object.as_ptr())) }
    }

    /// A number that no other eager tensor has had.
    pub fn id(&self, object: &Bound<PyAny>) -> Option<i64> {
        // SAFETY: the object is live, and is checked to be a tensor.
        self.handle(object).map(|_| unsafe { (self.id)(object.as_ptr()) })
    }

    /// # Safety
    /// `handle` must be a reference that the caller gives up.
    pub unsafe fn adopt<'py>(&self, py: Python<'py>, handle: Handle) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: the function returns a new reference, or null with an exception set.
        unsafe { Bound::from_owned_ptr_or_err(py, (self.from_handle)(handle, false)) }
    }

    /// What `tf.constant` makes of an array.
    ///
    /// # Safety
    /// `context` must be live.
    pub unsafe fn convert<'py>(
        &self,
        context: Context,
        array: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: the function returns a new handle, or null with an exception set.
        unsafe {
            let handle = (self.convert)(context, array.as_ptr(), 0, null());
            if handle.is_null() { Err(PyErr::fetch(array.py())) } else { self.adopt(array.py(), handle) }
        }
    }

    pub fn is_recording(&self, py: Python) -> PyResult<bool> {
        // SAFETY: the function returns a new reference to a boolean.
        Ok(!unsafe { Bound::from_owned_ptr_or_err(py, (self.has_no_tapes)()) }?.is_truthy()?)
    }
}
