//! Tensors that live on a platform.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::any::Any;
use std::ptr::NonNull;
use std::sync::Arc;

use parking_lot::Mutex;
use xlarun_hlo::TensorType;

use crate::{Code, Platform, Result, Status, Tensor};

/// The alignment of the memory that is allocated here, and the least at which memory is shared.
const ALIGNMENT: usize = 64;
const SHARED_ALIGNMENT: usize = 16;

/// A dense row-major tensor in host memory, and whatever keeps that alive.
pub struct HostArray {
    ty: TensorType,
    data: NonNull<u8>,
    _owner: Box<dyn Send + Sync>,
}

// SAFETY: the memory lives as long as the owner, which may cross threads.
unsafe impl Send for HostArray {}
// SAFETY: a shared reference only reads it.
unsafe impl Sync for HostArray {}

struct Allocation(usize, Layout);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: the address came from `alloc_zeroed` with this layout.
        unsafe { dealloc(self.0 as *mut u8, self.1) };
    }
}

impl HostArray {
    /// # Safety
    /// `data` must be readable as a tensor of type `ty` for as long as `owner` lives.
    pub unsafe fn borrowed(ty: TensorType, data: NonNull<u8>, owner: impl Send + Sync + 'static) -> Self {
        Self { ty, data, _owner: Box::new(owner) }
    }

    /// A new tensor of zeros.
    pub fn zeros(ty: &TensorType) -> Result<Self> {
        let exhausted = || Status::new(Code::RESOURCE_EXHAUSTED, format!("could not allocate {ty}"));
        let layout =
            Layout::from_size_align(checked_bytes(ty)?.max(1), ALIGNMENT).map_err(|_| exhausted())?;
        // SAFETY: the layout is not empty.
        let data = NonNull::new(unsafe { alloc_zeroed(layout) }).ok_or_else(exhausted)?;
        Ok(Self { ty: ty.clone(), data, _owner: Box::new(Allocation(data.as_ptr() as usize, layout)) })
    }

    /// A new tensor that holds `bytes`.
    pub fn copied(ty: &TensorType, bytes: &[u8]) -> Result<Self> {
        if bytes.len() != checked_bytes(ty)? {
            return Err(Status::invalid(format!("{ty} takes {} bytes, not {}", ty.bytes(), bytes.len())));
        }
        let array = Self::zeros(ty)?;
        // SAFETY: the memory is new, and this long.
        unsafe { array.data().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(array)
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Only the memory of a tensor from [`zeros`](Self::zeros) or [`copied`](Self::copied) may be written.
    pub fn data(&self) -> *mut u8 {
        self.data.as_ptr()
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: each constructor sees to this much memory.
        unsafe { std::slice::from_raw_parts(self.data(), self.ty.bytes()) }
    }

    /// A copy in the framework's memory.
    pub fn to_tensor<T: Tensor>(&self) -> Result<T> {
        crate::run::filled(&self.ty, [self.bytes()])
    }

    /// This tensor if it is aligned well enough to be worked on where it is, or else a copy.
    pub fn aligned(self) -> Result<Self> {
        if self.data().addr().is_multiple_of(SHARED_ALIGNMENT) {
            Ok(self)
        } else {
            Self::copied(&self.ty, self.bytes())
        }
    }
}

pub(crate) fn checked_bytes(ty: &TensorType) -> Result<usize> {
    let bytes = ty.dims.iter().try_fold(ty.dtype.bytes(), |bytes, &dim| bytes.checked_mul(dim));
    bytes
        .filter(|&bytes| isize::try_from(bytes).is_ok())
        .ok_or_else(|| Status::invalid(format!("{ty} is too large")))
}

/// A platform's memory for one tensor.
pub trait Storage: Any + Send + Sync {
    /// Null unless it is plain host memory, which never moves and needs no waiting for.
    fn host_address(&self) -> *const u8 {
        std::ptr::null()
    }

    /// Whether the host can read it at its address, dense and row-major.
    fn is_on_host(&self) -> bool;

    fn to_host(&self) -> Result<HostArray>;

    /// Waits for its contents, and returns an address that stays the same until the matching `unpin`.
    fn pin(&self) -> Result<usize>;

    fn unpin(&self);
}

impl Storage for HostArray {
    fn host_address(&self) -> *const u8 {
        self.data()
    }

    fn is_on_host(&self) -> bool {
        true
    }

    fn to_host(&self) -> Result<HostArray> {
        Self::copied(&self.ty, self.bytes())
    }

    fn pin(&self) -> Result<usize> {
        Ok(self.data() as usize)
    }

    fn unpin(&self) {}
}

/// An immutable tensor on a platform.
pub struct Buffer {
    ty: TensorType,
    /// `None` once deleted.
    storage: Mutex<Option<Arc<dyn Storage>>>,
}

/// A buffer's contents, which last through a run even if the buffer is deleted.
pub(crate) struct Placed {
    pub ty: TensorType,
    pub storage: Arc<dyn Storage>,
}

/// Holds a buffer's memory in place, even if the buffer is deleted.
pub struct ExternalReference {
    storage: Arc<dyn Storage>,
    address: usize,
}

impl Buffer {
    /// With `allow_zero_copy` the buffer may share the array's memory, which must then not change.
    pub fn new(platform: &dyn Platform, array: HostArray, allow_zero_copy: bool) -> Result<Self> {
        Ok(Self::of(array.ty.clone(), platform.upload(array, allow_zero_copy)?))
    }

    pub fn of(ty: TensorType, storage: Box<dyn Storage>) -> Self {
        Self { ty, storage: Mutex::new(Some(storage.into())) }
    }

    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    pub fn to_host(&self) -> Result<HostArray> {
        self.storage()?.to_host()
    }

    pub fn external_reference(&self) -> Result<ExternalReference> {
        let storage = self.storage()?;
        Ok(ExternalReference { address: storage.pin()?, storage })
    }

    /// Frees the memory, once no external reference holds it. Any later use is an error.
    pub fn delete(&self) {
        let _storage = self.storage.lock().take();
    }

    pub fn is_deleted(&self) -> bool {
        self.storage.lock().is_none()
    }

    pub(crate) fn placed(&self) -> Result<Placed> {
        Ok(Placed { ty: self.ty.clone(), storage: self.storage()? })
    }

    fn storage(&self) -> Result<Arc<dyn Storage>> {
        self.storage
            .lock()
            .clone()
            .ok_or_else(|| Status::new(Code::FAILED_PRECONDITION, "the buffer has been deleted"))
    }
}

impl ExternalReference {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn is_on_host(&self) -> bool {
        self.storage.is_on_host()
    }
}

impl Drop for ExternalReference {
    fn drop(&mut self) {
        self.storage.unpin();
    }
}
