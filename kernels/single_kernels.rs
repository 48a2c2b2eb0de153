//! TensorFlow's CPU kernels, one node at a time.

use xlarun_core::Result;
use xlarun_hlo::{TensorType, View, ViewMut};
use xlarun_lower::data_type;
use xlarun_proto::Message;
use xlarun_proto::tensorflow::TensorProto;

use crate::status::with_status;
use crate::sys::*;

/// The `tensorflow::OpKernel` of a node.
pub struct Kernel(*mut XrKernel);

// SAFETY: a kernel belongs to no thread.
unsafe impl Send for Kernel {}
// SAFETY: TensorFlow requires that any number of threads can run a kernel at once.
unsafe impl Sync for Kernel {}

fn view(ty: &TensorType, data: *const u8) -> XrView {
    let bytes = XrBytes { data, size: ty.bytes() };
    XrView { dtype: data_type(ty.dtype).into(), dims: ty.dims.as_ptr(), rank: ty.rank(), bytes }
}

impl Kernel {
    pub fn new(node: &[u8]) -> Result<Self> {
        // SAFETY: the node outlives the call.
        with_status(|status| unsafe { xr_kernel_new(XrBytes::of(node), status) }).map(Self)
    }

    pub fn evaluate(&self, inputs: &[TensorProto]) -> Result<Vec<TensorProto>> {
        let encoded: Vec<_> = inputs.iter().map(Message::encode_to_vec).collect();
        let inputs: Vec<_> = encoded.iter().map(XrBytes::of).collect();
        let evaluate = |status| {
            // SAFETY: the kernel is live, and the inputs outlive the call.
            collect(|sink| unsafe { xr_kernel_evaluate(self.0, inputs.as_ptr(), inputs.len(), sink, status) })
        };
        with_status(evaluate)?.iter().map(|bytes| Ok(TensorProto::decode(&bytes[..])?)).collect()
    }

    /// There must be a view for each of the node's inputs and outputs.
    pub fn compute(&self, inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        let inputs: Vec<_> = inputs.iter().map(|(ty, bytes)| view(ty, bytes.as_ptr())).collect();
        let outputs: Vec<_> = outputs.iter_mut().map(|(ty, bytes)| view(ty, bytes.as_mut_ptr())).collect();
        // SAFETY: the kernel is live, and it only reads the inputs and writes the outputs, within their sizes.
        with_status(|status| unsafe { xr_kernel_compute(self.0, inputs.as_ptr(), outputs.as_ptr(), status) })
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        // SAFETY: the kernel is ours.
        unsafe { xr_kernel_drop(self.0) };
    }
}
