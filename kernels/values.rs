//! TensorFlow's tensors and variables.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use xlarun_core::{Code, Result, Status};
use xlarun_hlo::{DType, TensorType};
use xlarun_lower::{data_type, dtype};
use xlarun_proto::tensorflow::DataType;

use crate::sys::*;

/// A `tensorflow::Tensor`.
#[repr(transparent)]
pub struct Tensor(XrTensor);

impl Tensor {
    /// # Safety
    /// `fill` must initialise the tensor.
    pub unsafe fn filled_by(fill: impl FnOnce(*mut XrTensor)) -> Self {
        let mut tensor = MaybeUninit::uninit();
        fill(tensor.as_mut_ptr());
        // SAFETY: the caller vouches for `fill`.
        Self(unsafe { tensor.assume_init() })
    }

    /// # Safety
    /// `raw` must be null or a tensor that stays valid for `'a`.
    pub unsafe fn borrow<'a>(raw: *const XrTensor) -> Option<&'a Self> {
        // SAFETY: the caller vouches for the tensor, and the two types have one layout.
        unsafe { raw.cast::<Self>().as_ref() }
    }

    pub fn raw(&self) -> *const XrTensor {
        &self.0
    }

    pub fn data_type(&self) -> DataType {
        // SAFETY: the tensor is live.
        DataType::try_from(unsafe { xr_tensor_dtype(&self.0) }).unwrap_or_default()
    }
}

impl Clone for Tensor {
    fn clone(&self) -> Self {
        // SAFETY: the tensor is live, and cloning fills `out`.
        unsafe { Self::filled_by(|out| xr_tensor_clone(&self.0, out)) }
    }
}

impl Drop for Tensor {
    fn drop(&mut self) {
        // SAFETY: the tensor is live, and is not used again.
        unsafe { xr_tensor_drop(&mut self.0) };
    }
}

// SAFETY: `ty` is `None` for a tensor that has no buffer, and a buffer lives while any tensor refers to it.
unsafe impl xlarun_core::Tensor for Tensor {
    fn allocate(ty: &TensorType) -> Result<Self> {
        let mut tensor = MaybeUninit::uninit();
        // SAFETY: the dimensions are a slice, and the tensor is used only if it was filled.
        unsafe {
            if xr_tensor_allocate(
                data_type(ty.dtype).into(),
                ty.dims.as_ptr(),
                ty.rank(),
                tensor.as_mut_ptr(),
            ) {
                return Ok(Self(tensor.assume_init()));
            }
        }
        Err(Status::new(Code::RESOURCE_EXHAUSTED, format!("could not allocate a tensor of type {ty}")))
    }

    fn ty(&self) -> Option<TensorType> {
        let dtype = dtype(self.data_type())?;
        // SAFETY: the tensor is live, and each axis is below its rank.
        let dims: Vec<_> =
            unsafe { (0..xr_tensor_rank(&self.0)).map(|axis| xr_tensor_dim(&self.0, axis)).collect() };
        (dims.contains(&0) || !self.data().is_null()).then(|| TensorType::new(dtype, dims))
    }

    fn has_type(&self, ty: &TensorType) -> bool {
        // SAFETY: the tensor is live, and the dimensions are a slice.
        let matches =
            unsafe { xr_tensor_has_type(&self.0, data_type(ty.dtype).into(), ty.dims.as_ptr(), ty.rank()) };
        matches && (!self.data().is_null() || ty.dims.contains(&0))
    }

    fn data(&self) -> *mut u8 {
        // SAFETY: the tensor is live.
        unsafe { xr_tensor_data(&self.0) }
    }

    fn owns_memory(&self) -> bool {
        // SAFETY: the tensor is live, and keeps the array that lent its memory.
        unsafe {
            xr_tensor_owns_memory(&self.0)
                || crate::process::PYTHON.get().is_some_and(|python| {
                    let array = xr_tensor_lender(&self.0, python.release_array as *mut _);
                    !array.is_null() && (python.is_private_array)(array)
                })
        }
    }

    fn is_exclusive(&self) -> bool {
        // SAFETY: the tensor is live.
        unsafe { xr_tensor_is_exclusive(&self.0) }
    }

    fn as_list(&self) -> Option<(DType, &[Self])> {
        let (mut count, mut element_type) = (0, 0);
        // SAFETY: the tensor is live, and keeps its `count` elements alive.
        let elements = unsafe {
            let first = NonNull::new(xr_list_elements(&self.0, &mut count, &mut element_type).cast_mut())?;
            std::slice::from_raw_parts(first.as_ptr().cast(), count)
        };
        Some((dtype(DataType::try_from(element_type).ok()?)?, elements))
    }

    fn list(element: &TensorType, elements: &[Self]) -> Self {
        let (dtype, dims) = (data_type(element.dtype).into(), &element.dims);
        // SAFETY: both are slices, and the bridge fills `out`.
        unsafe {
            Self::filled_by(|out| {
                xr_list_new(dtype, dims.as_ptr(), dims.len(), elements.as_ptr().cast(), elements.len(), out)
            })
        }
    }
}

/// A reference to a `tensorflow::Var`.
pub struct Variable(NonNull<XrVariable>);

impl Variable {
    /// # Safety
    /// `raw` must be null, or a reference that the caller gives up.
    pub unsafe fn adopt(raw: *mut XrVariable) -> Option<Self> {
        NonNull::new(raw).map(Self)
    }
}

impl Drop for Variable {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        unsafe { xr_variable_release(self.0.as_ptr()) };
    }
}

impl xlarun_core::Variable for Variable {
    type Tensor = Tensor;
    type Watch = Watch;

    fn address(&self) -> usize {
        self.0.addr().get()
    }

    fn lock(&self, exclusive: bool) {
        // SAFETY: the variable is live.
        unsafe { xr_variable_lock(self.0.as_ptr(), exclusive) };
    }

    unsafe fn unlock(&self, exclusive: bool) {
        // SAFETY: the variable is live, and the caller holds its lock.
        unsafe { xr_variable_unlock(self.0.as_ptr(), exclusive) };
    }

    fn value(&self) -> *mut Tensor {
        // SAFETY: the variable is live.
        unsafe { xr_variable_value(self.0.as_ptr()) }.cast()
    }

    fn copies_on_read(&self) -> bool {
        // SAFETY: the variable is live.
        unsafe { xr_variable_copies_on_read(self.0.as_ptr()) }
    }

    fn watch(&self, observer: Box<dyn Send>) -> Watch {
        // SAFETY: the variable is live.
        Watch(unsafe { xr_watch_new(self.0.as_ptr(), XrOwned::of(observer)) })
    }
}

pub struct Watch(*mut XrWatch);

// SAFETY: a weak pointer has a lock of its own, and dropping it is all that a watch can do.
unsafe impl Send for Watch {}
// SAFETY: it has no methods.
unsafe impl Sync for Watch {}

impl Drop for Watch {
    fn drop(&mut self) {
        // SAFETY: the watch is ours.
        unsafe { xr_watch_drop(self.0) };
    }
}
