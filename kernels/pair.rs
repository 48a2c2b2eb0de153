//! The kernels of `XlaCompile` and `XlaRun`.

use std::ffi::c_void;
use std::sync::Arc;

use xlarun_core::{Arguments, Request, Result, Status, Tensor as _};
use xlarun_hlo::{DType, TensorType};
use xlarun_proto::Message;
use xlarun_proto::tensorflow::NodeDef;
use xlarun_proto::tensorflow::attr_value::Value;

use crate::call::{Caller, Key, compute_async};
use crate::context::Context;
use crate::ops::SIGNPOST;
use crate::status::{guarded, report, with_status};
use crate::sys::*;
use crate::values::Tensor;

pub fn register() -> Result<()> {
    // SAFETY: the names are static, the functions have the roles that they are given, and registration
    // takes each builder over.
    unsafe {
        let (compile, run, cpu) = (c"XlaCompile".as_ptr(), c"XlaRun".as_ptr(), c"CPU".as_ptr());
        let builder = TF_NewKernelBuilder(
            compile,
            cpu,
            Some(create),
            Some(compute_compile),
            Some(drop_boxed::<Arc<Caller>>),
        );
        with_status(|status| TF_RegisterKernelBuilder(compile, builder, status))?;
        let builder = TF_NewAsyncKernelBuilder(run, cpu, None, Some(compute_run), None);
        with_status(|status| TF_RegisterKernelBuilder(run, builder, status))?;
        let builder = TF_NewKernelBuilder(SIGNPOST.as_ptr(), cpu, None, Some(do_nothing), None);
        with_status(|status| TF_RegisterKernelBuilder(SIGNPOST.as_ptr(), builder, status))
    }
}

extern "C" fn do_nothing(_: *mut c_void, _: *mut TF_OpKernelContext) {}

fn request(node: &NodeDef) -> Result<Request> {
    let attr = |name: &str| node.attr.get(name).and_then(|attr| attr.value.as_ref());
    let bytes = |name| if let Some(Value::S(bytes)) = attr(name) { &bytes[..] } else { &[] };
    let Some(Value::Func(function)) = attr("function") else {
        return Err(Status::invalid("XlaCompile needs a function"));
    };
    Ok(Request {
        platform: String::from_utf8_lossy(bytes("platform")).into(),
        function: function.name.clone(),
        mode: String::from_utf8_lossy(bytes("mode")).parse()?,
        fallback: attr("fallback") != Some(&Value::B(false)),
        options: bytes("options").into(),
        has_ref_vars: attr("_XlaHasReferenceVars") == Some(&Value::B(true)),
        may_alias_resource_update: true,
    })
}

unsafe extern "C" fn create(construction: *mut TF_OpKernelConstruction) -> *mut c_void {
    let caller = guarded(|| {
        // SAFETY: the construction is live, and the buffer is ours until it is deleted.
        let node = unsafe {
            let buffer = with_status(|status| TF_OpKernelConstruction_GetNodeDef(construction, status))?;
            let node = NodeDef::decode(XrBytes { data: (*buffer).data.cast(), size: (*buffer).length }.get());
            TF_DeleteBuffer(buffer);
            node?
        };
        Ok(Caller::of_node(request(&node)?, &node))
    });
    caller.map(|caller| Box::into_raw(Box::new(caller)).cast()).unwrap_or_else(|error| {
        // SAFETY: the construction and the status are live.
        report(&error, |status| unsafe { TF_OpKernelConstruction_Failure(construction, status) });
        std::ptr::null_mut()
    })
}

unsafe extern "C" fn compute_compile(kernel: *mut c_void, context: *mut TF_OpKernelContext) {
    // SAFETY: TensorFlow passes what `create` made, and a context that is live for this call.
    let (caller, context) = unsafe { (&*kernel.cast::<Arc<Caller>>(), Context::new(context)) };
    let outcome = guarded(|| {
        let key = caller.compile(&context, &Arguments::new(&context.functions(), &context.inputs()))?;
        let successful = Tensor::allocate(&TensorType::scalar(DType::Pred))?;
        // SAFETY: the new tensor holds one boolean. The device is live, and the bridge fills `out`.
        let key = unsafe {
            successful.data().write(key.compilation.is_successful().into());
            Tensor::filled_by(|out| xr_key_new(context.functions().device().raw(), XrOwned::of(key), out))
        };
        context.set_outputs(&[key, successful])
    });
    outcome.unwrap_or_else(|error| context.fail(&error));
}

unsafe extern "C" fn compute_run(
    _: *mut c_void,
    context: *mut TF_OpKernelContext,
    done: *mut TF_AsyncOpKernelDoneCallback,
) {
    let start = |context: &Context| {
        let mut inputs = context.inputs();
        // SAFETY: only `compute_compile` makes keys, and the input keeps its key alive.
        let key =
            inputs.pop().and_then(|handle| unsafe { xr_key_object(handle.raw()).cast::<Key>().as_ref() });
        let key = key.ok_or_else(|| Status::invalid("the handle is not a key from XlaCompile"))?;
        key.run(context, &Arguments::new(&context.functions(), &inputs))
    };
    // SAFETY: these are what TensorFlow passed.
    unsafe { compute_async(context, xr_done_take(done), start) };
}
