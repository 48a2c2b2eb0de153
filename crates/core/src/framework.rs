//! TensorFlow, as the core sees it.

use std::sync::Arc;

use xlarun_graph::Definitions;
use xlarun_hlo::{DType, TensorType};
use xlarun_lower::Kernels;

use crate::{Compiler, Platform, Result, Services};

pub trait Framework: Sized + 'static {
    type Tensor: Tensor;
    type Variable: Variable<Tensor = Self::Tensor>;
    type Functions: Definitions + Kernels + Send + Sync;
}

/// A counted reference to a buffer.
///
/// # Safety
/// `data` must point to as many elements as `ty` says, for as long as any reference to the buffer lives.
pub unsafe trait Tensor: Clone + Send + Sync {
    /// With its elements unset.
    fn allocate(ty: &TensorType) -> Result<Self>;

    /// `None` if compiled code lacks its element type.
    fn ty(&self) -> Option<TensorType>;

    fn has_type(&self, ty: &TensorType) -> bool;

    fn data(&self) -> *mut u8;

    /// False if the memory is borrowed from something that can change it at any time.
    fn owns_memory(&self) -> bool;

    /// Whether nothing else can see the buffer.
    fn is_exclusive(&self) -> bool;

    /// The element type and the elements of a TensorList. One that is unset has no type.
    fn as_list(&self) -> Option<(DType, &[Self])>;

    fn list(element: &TensorType, elements: &[Self]) -> Self;
}

/// A counted reference to a variable.
pub trait Variable {
    type Tensor;
    type Watch: Send + Sync;

    /// The same for all references to one variable, and different from any other's.
    fn address(&self) -> usize;

    fn lock(&self, exclusive: bool);

    /// # Safety
    /// This thread must hold the lock, in this way.
    unsafe fn unlock(&self, exclusive: bool);

    /// Null if it is uninitialised. Reading it needs the lock, and writing it needs the lock exclusively.
    fn value(&self) -> *mut Self::Tensor;

    /// Whether writes go to its buffer even if that is shared.
    fn copies_on_read(&self) -> bool;

    /// Drops `observer` when the variable is destroyed or the watch is dropped.
    fn watch(&self, observer: Box<dyn Send>) -> Self::Watch;
}

/// What a tensor is a handle of.
pub enum Resource<V> {
    Variable(V),
    /// A variable that does not exist yet.
    Missing,
    /// The tensor is not the handle of a variable in this process.
    None,
}

pub trait Device {
    fn platform(&self, name: &str) -> Result<Arc<dyn Platform>>;

    fn services(&self) -> Result<Arc<Services>>;
}

/// The function library runtime.
pub trait Runtime<F: Framework> {
    /// The named function and all that it calls, which outlive the runtime.
    fn functions(&self, name: &str) -> Result<F::Functions>;

    fn resource(&self, handle: &F::Tensor) -> Resource<F::Variable>;
}

pub trait ResourceManager<F: Framework> {
    /// The compiler that it keeps, which is `fresh` if it had none.
    fn compiler(&self, fresh: Compiler<F>) -> Result<Arc<Compiler<F>>>;
}

pub trait OpContext<F: Framework> {
    fn device(&self) -> impl Device;

    fn runtime(&self) -> impl Runtime<F>;

    fn resource_manager(&self) -> impl ResourceManager<F>;
}
