//! A function library, and TensorFlow's kernels as lowering uses them.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlarun_core::{Result, Status};
use xlarun_graph::Definitions;
use xlarun_hlo::{View, ViewMut};
use xlarun_lower::{Kernels, XlaInput, XlaLowering, data_type, known_dims, to_proto};
use xlarun_proto::Message;
use xlarun_proto::tensorflow::{OpDef, TensorProto};

use crate::single_kernels::Kernel;
use crate::status::with_status;
use crate::sys::*;

/// Our own `tensorflow::FunctionLibraryDefinition`.
pub struct Functions {
    library: *mut XrLibrary,
    /// Those that compiled code calls, by their nodes.
    kernels: Mutex<FxHashMap<Vec<u8>, Arc<Kernel>>>,
}

// SAFETY: the library belongs to no thread.
unsafe impl Send for Functions {}
// SAFETY: it is only read, under a lock of its own.
unsafe impl Sync for Functions {}

impl Functions {
    /// # Safety
    /// `runtime` must be live.
    pub unsafe fn reachable_from(runtime: *mut XrRuntime, name: &str) -> Result<Self> {
        // SAFETY: the caller vouches for the runtime.
        with_status(|status| unsafe { xr_library_new(runtime, XrBytes::of(name), status) })
            .map(|library| Self { library, kernels: Mutex::default() })
    }

    fn kernel(&self, node: &[u8]) -> Result<Arc<Kernel>> {
        let mut kernels = self.kernels.lock();
        if !kernels.contains_key(node) {
            kernels.insert(node.into(), Arc::new(Kernel::new(node)?));
        }
        Ok(kernels[node].clone())
    }

    pub fn raw(&self) -> *const XrLibrary {
        self.library
    }
}

impl Drop for Functions {
    fn drop(&mut self) {
        // SAFETY: the library is ours.
        unsafe { xr_library_drop(self.library) };
    }
}

impl Definitions for Functions {
    fn function(&self, name: &str) -> Option<Vec<u8>> {
        // SAFETY: the library is live.
        collect(|sink| unsafe { xr_library_function(self.library, XrBytes::of(name), sink) }).pop()
    }

    fn op(&self, name: &str) -> Option<Arc<OpDef>> {
        static KNOWN: LazyLock<Mutex<FxHashMap<String, Arc<OpDef>>>> = LazyLock::new(Mutex::default);
        let mut known = KNOWN.lock();
        if !known.contains_key(name) {
            // SAFETY: the name outlives the call.
            let bytes = collect(|sink| unsafe { xr_op_def(XrBytes::of(name), sink) }).pop()?;
            known.insert(name.into(), Arc::new(OpDef::decode(&bytes[..]).ok()?));
        }
        known.get(name).cloned()
    }

    /// The innermost frame outside installed packages, or else outside this one.
    fn source_line(&self, function: &str, node: &str) -> Option<String> {
        // SAFETY: the library is live.
        let frames = collect(|sink| unsafe {
            xr_library_source_line(self.library, XrBytes::of(function), XrBytes::of(node), sink)
        });
        let frames = frames.iter().rev().map(|frame| String::from_utf8_lossy(frame).into_owned());
        let mut outside =
            frames.filter(|frame| !frame.contains("/xlarun/_") && !frame.contains("/tensorflow/python/"));
        outside.clone().find(|frame| !frame.contains("-packages/")).or(outside.next())
    }
}

const NO_INPUT: XrXlaInput = XrXlaInput {
    dtype: 0,
    dims: std::ptr::null(),
    rank: 0,
    constant: XrBytes { data: std::ptr::null(), size: 0 },
    is_variable: false,
    must_be_constant: false,
    parameter: -1,
    update: -1,
};

/// Has TensorFlow register XLA's kernels, which it does once and would otherwise in the first compile.
pub fn load_xla_kernels() {
    // SAFETY: there are no inputs to write to.
    unsafe { xr_xla_describe(XrBytes::of(""), std::ptr::null_mut(), 0) };
}

impl Kernels for Functions {
    fn evaluate(&self, node: &[u8], inputs: &[TensorProto]) -> Result<Vec<TensorProto>> {
        Kernel::new(node)?.evaluate(inputs)
    }

    fn output_shapes(&self, node: &[u8], inputs: &[XlaInput]) -> Option<Vec<Vec<usize>>> {
        self.kernel(node).ok()?;
        let shapes = described(inputs, |raw| {
            with_status(|status| {
                // SAFETY: the inputs and all that they point to outlive the call.
                collect(|sink| unsafe {
                    xr_output_shapes(XrBytes::of(node), raw.as_ptr(), raw.len(), sink, status)
                })
            })
        });
        shapes.ok()?.iter().map(|shape| known_dims(&Message::decode(&shape[..]).ok()?)).collect()
    }

    fn compute(&self, node: &[u8], inputs: &[View], outputs: &mut [ViewMut]) -> Result<()> {
        self.kernel(node)?.compute(inputs, outputs)
    }

    fn xla_constant_inputs(&self, node: &[u8], count: usize) -> Option<Vec<bool>> {
        let mut inputs = vec![NO_INPUT; count];
        // SAFETY: there are `count` inputs.
        let has_kernel = unsafe { xr_xla_describe(XrBytes::of(node), inputs.as_mut_ptr(), count) };
        has_kernel.then(|| inputs.iter().map(|input| input.must_be_constant).collect())
    }

    fn xla_lower(&self, node: &[u8], inputs: &[XlaInput]) -> Result<XlaLowering> {
        described(inputs, |raw| {
            let lower = |status| {
                // SAFETY: the library is live, and the inputs and all that they point to outlive the call.
                collect(|sink| unsafe {
                    xr_xla_lower(self.library, XrBytes::of(node), raw.as_mut_ptr(), raw.len(), sink, status)
                })
            };
            let module = with_status(lower).map_err(without_stack)?.pop().unwrap_or_default();
            let in_order_of = |place: fn(&XrXlaInput) -> i32| {
                let mut indices: Vec<_> = (0..raw.len()).filter(|&index| place(&raw[index]) >= 0).collect();
                indices.sort_by_key(|&index| place(&raw[index]));
                indices
            };
            let (parameters, updated) =
                (in_order_of(|input| input.parameter), in_order_of(|input| input.update));
            Ok(XlaLowering { module: Message::decode(&module[..])?, parameters, updated })
        })
    }
}

/// Shows `consume` the inputs in the bridge's form.
fn described<T>(inputs: &[XlaInput], consume: impl FnOnce(&mut [XrXlaInput]) -> T) -> T {
    let encode = |input: &XlaInput| {
        if let XlaInput::Constant(value) = input { to_proto(value).encode_to_vec() } else { Vec::new() }
    };
    let constants: Vec<_> = inputs.iter().map(encode).collect();
    let raw = inputs.iter().zip(&constants).map(|(input, constant)| {
        let (XlaInput::Tensor(ty)
        | XlaInput::Variable(ty)
        | XlaInput::Constant(xlarun_hlo::Literal { ty, .. })) = input;
        let (dtype, is_variable) = (data_type(ty.dtype).into(), matches!(input, XlaInput::Variable(_)));
        XrXlaInput {
            dtype,
            dims: ty.dims.as_ptr(),
            rank: ty.rank(),
            constant: XrBytes::of(constant),
            is_variable,
            ..NO_INPUT
        }
    });
    consume(&mut raw.collect::<Vec<_>>())
}

/// XlaCompiler's errors go on to name a node of its own making.
fn without_stack(error: Status) -> Status {
    Status::new(error.code, error.message.lines().next().unwrap_or_default())
}
