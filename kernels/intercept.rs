//! Runs on xlarun the calls that TensorFlow would hand to XLA.
//!
//! Each such kernel can go either way, so that a switch need not have TensorFlow make all its kernels again,
//! which would restart every seeded random op of the process.

use std::ffi::c_void;
use std::sync::{Arc, Once};

use parking_lot::{Mutex, RwLock};
use xlarun_core::{Arguments, Mode, Request};

use crate::call::{Caller, compute_async};
use crate::context::Context;
use crate::sys::*;

/// The request for every such call, but for its function. `None` leaves the calls to XLA.
static TEMPLATE: RwLock<Option<Request>> = RwLock::new(None);

/// The mode and the fallback that a caller was made for.
type Settings = (Mode, bool);

struct Kernel {
    function: String,
    caller: Mutex<Option<(Settings, Arc<Caller>)>>,
}

/// Applies to every kernel that was made after the first call of this.
pub fn set(template: Option<Request>) {
    static INSTALL: Once = Once::new();
    let interceptor = XrInterceptor {
        is_on: Some(is_on),
        create: Some(create),
        compute: Some(compute),
        drop: Some(drop_boxed::<Kernel>),
    };
    // SAFETY: the functions have the roles that they are given.
    INSTALL.call_once(|| unsafe { xr_intercept_calls(interceptor) });
    *TEMPLATE.write() = template;
}

impl Kernel {
    fn caller(&self) -> Option<Arc<Caller>> {
        let template = TEMPLATE.read().clone()?;
        let (settings, mut known) = ((template.mode, template.fallback), self.caller.lock());
        known.take_if(|(made_for, _)| *made_for != settings);
        let make = || (settings, Caller::new(Request { function: self.function.clone(), ..template }));
        Some(known.get_or_insert_with(make).1.clone())
    }
}

extern "C" fn is_on() -> bool {
    TEMPLATE.read().is_some()
}

unsafe extern "C" fn create(function: XrBytes) -> *mut c_void {
    // SAFETY: the bytes are valid during this call.
    let function = String::from_utf8_lossy(unsafe { function.get() }).into();
    Box::into_raw(Box::new(Kernel { function, caller: Mutex::default() })).cast()
}

unsafe extern "C" fn compute(
    kernel: *mut c_void,
    context: *mut TF_OpKernelContext,
    done: *mut XrDone,
) -> bool {
    // SAFETY: the bridge passes what `create` made.
    let Some(caller) = unsafe { &*kernel.cast::<Kernel>() }.caller() else { return false };
    let start = |context: &Context| {
        let inputs = context.inputs();
        let arguments = Arguments::new(&context.functions(), &inputs);
        caller.compile(context, &arguments)?.run(context, &arguments)
    };
    // SAFETY: these are what TensorFlow passed.
    unsafe { compute_async(context, done, start) };
    true
}
