//! A plugin's table of functions, and the one gate that every call passes through.

use std::ffi::c_char;
use std::mem::offset_of;
use std::path::Path;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use xlarun_core::{Code, Result, Status};

use crate::sys::*;

/// The oldest minor version whose structures begin as the ones used here do.
const OLDEST_MINOR_VERSION: i32 = 56;

/// The functions that a plugin must have, and where each is in the table.
macro_rules! required {
    ($($function:ident)*) => { &[$((stringify!($function), offset_of!(PJRT_Api, $function))),*] };
}

const REQUIRED: &[(&str, usize)] = required! {
    PJRT_Error_Destroy PJRT_Error_Message PJRT_Error_GetCode PJRT_Plugin_Initialize PJRT_Event_Destroy
    PJRT_Event_Await PJRT_Client_Create PJRT_Client_Destroy PJRT_Client_AddressableDevices PJRT_Client_Compile
    PJRT_Client_BufferFromHostBuffer PJRT_Executable_Destroy PJRT_LoadedExecutable_Destroy
    PJRT_LoadedExecutable_GetExecutable PJRT_LoadedExecutable_Execute PJRT_Buffer_Destroy PJRT_Buffer_ToHostBuffer
    PJRT_Buffer_IsOnCpu PJRT_Buffer_ReadyEvent
};

/// Calls a function with these fields of its arguments set and the rest zero, and returns the arguments.
///
/// It needs an `unsafe` block, which vouches for the fields.
macro_rules! call {
    ($api:expr, $function:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {
        $api.call(stringify!($function), std::mem::offset_of!(PJRT_Api, $function), |table| &raw const (*table).$function, |args| {
            args.struct_size = size_of_val(args);
            $(args.$field = call!(@value $field $($value)?);)*
        })
    };
    (@value $field:ident) => { $field };
    (@value $field:ident $value:expr) => { $value };
}

type Function<Args, Outcome> = Option<unsafe extern "C" fn(*mut Args) -> Outcome>;

/// The table of a plugin that stays loaded for good. It may be shorter than this build's.
#[derive(Clone, Copy)]
pub(crate) struct Api(*const PJRT_Api);

// SAFETY: the table never changes, and PJRT's functions may be called from any thread.
unsafe impl Send for Api {}
// SAFETY: as above.
unsafe impl Sync for Api {}

/// What a function returns: an error, or nothing.
pub(crate) trait Outcome {
    fn error(self) -> *mut PJRT_Error;
}

impl Outcome for *mut PJRT_Error {
    fn error(self) -> *mut PJRT_Error {
        self
    }
}

impl Outcome for () {
    fn error(self) -> *mut PJRT_Error {
        std::ptr::null_mut()
    }
}

impl Api {
    /// # Safety
    /// Opening a library runs its code, and its `GetPjrtApi` must be PJRT's.
    pub unsafe fn open(path: &Path) -> Result<Self> {
        let unfit =
            |problem: String| Status::new(Code::FAILED_PRECONDITION, format!("{} {problem}", path.display()));
        // Plugins carry their own copies of XLA's symbols, which must not meet TensorFlow's.
        // SAFETY: the caller's contract.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) };
        let library = library.map_err(|error| unfit(format!("cannot be loaded: {error}")))?;
        // It may have started threads or registered handlers, so it is never closed.
        let library = std::mem::ManuallyDrop::new(library);
        // SAFETY: the caller's contract.
        let get = unsafe { library.get::<unsafe extern "C" fn() -> *const PJRT_Api>(b"GetPjrtApi\0") };
        // SAFETY: as above.
        let api = Self(unsafe {
            get.map_err(|_| unfit("is not a PJRT plugin: it lacks the symbol GetPjrtApi".into()))?()
        });
        if api.0.is_null() || !api.reaches(offset_of!(PJRT_Api, PJRT_Error_Destroy) - size_of::<usize>()) {
            return Err(unfit("returns no table with a version from GetPjrtApi".into()));
        }
        // SAFETY: the table reaches this far.
        let PJRT_Api_Version { major_version, minor_version, .. } = unsafe { (*api.0).pjrt_api_version };
        if major_version != PJRT_API_MAJOR as i32 || minor_version < OLDEST_MINOR_VERSION {
            let needed = format!("{PJRT_API_MAJOR}.{OLDEST_MINOR_VERSION} or a later {PJRT_API_MAJOR}.x");
            return Err(unfit(format!(
                "has the incompatible PJRT version {major_version}.{minor_version}: xlarun needs {needed}"
            )));
        }
        // SAFETY: the table reaches the slot, which holds a pointer.
        let is_missing =
            |offset| !api.reaches(offset) || unsafe { api.0.byte_add(offset).cast::<usize>().read() } == 0;
        let missing: Vec<_> =
            REQUIRED.iter().filter(|entry| is_missing(entry.1)).map(|entry| entry.0).collect();
        if missing.is_empty() { Ok(api) } else { Err(unfit(format!("lacks {}", missing.join(", ")))) }
    }

    /// Whether the table holds the word at `offset`.
    fn reaches(self, offset: usize) -> bool {
        // SAFETY: every version of the table starts with its size.
        offset + size_of::<usize>() <= unsafe { (*self.0).struct_size }
    }

    /// # Safety
    /// `slot` must be at `offset`, and `fill` must leave arguments that are valid for that function.
    pub unsafe fn call<Args: Default, O: Outcome>(
        self,
        name: &str,
        offset: usize,
        slot: impl FnOnce(*const PJRT_Api) -> *const Function<Args, O>,
        fill: impl FnOnce(&mut Args),
    ) -> Result<Args> {
        // SAFETY: the table reaches the slot.
        let function = self.reaches(offset).then(|| unsafe { slot(self.0).read() }).flatten();
        let function = function.ok_or_else(|| Status::unimplemented(format!("the plugin lacks {name}")))?;
        let mut args = Args::default();
        fill(&mut args);
        // SAFETY: the caller's contract.
        let error = unsafe { function(&mut args) }.error();
        // SAFETY: the error is ours.
        if error.is_null() { Ok(args) } else { Err(unsafe { self.take_error(error) }) }
    }

    /// # Safety
    /// `error` must be live, and is freed.
    unsafe fn take_error(self, error: *mut PJRT_Error) -> Status {
        // SAFETY: the error is live until the last call, and holds its message.
        unsafe {
            let code =
                call!(self, PJRT_Error_GetCode { error }).map_or(Code::INTERNAL, |args| Code(args.code));
            let message = call!(self, PJRT_Error_Message { error });
            let status = Status::new(
                code,
                message.map(|args| text(args.message, args.message_size)).unwrap_or_default(),
            );
            _ = call!(self, PJRT_Error_Destroy { error });
            status
        }
    }
}

/// # Safety
/// `start` must hold `length` bytes, unless that is zero.
pub(crate) unsafe fn text(start: *const c_char, length: usize) -> String {
    // SAFETY: the caller's contract.
    let bytes = if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start.cast(), length) } };
    String::from_utf8_lossy(bytes).into()
}

/// Something that the plugin has yet to finish. Dropping it waits for that too.
pub(crate) struct Event(Api, *mut PJRT_Event);

// SAFETY: PJRT's events may be awaited from any thread.
unsafe impl Send for Event {}
// SAFETY: a shared reference offers nothing.
unsafe impl Sync for Event {}

impl Event {
    /// # Safety
    /// `raw` must be null, or an event that nothing else owns.
    pub unsafe fn new(api: Api, raw: *mut PJRT_Event) -> Self {
        Self(api, raw)
    }

    pub fn wait(&mut self) -> Result<()> {
        let event = std::mem::take(&mut self.1);
        if event.is_null() {
            return Ok(());
        }
        // SAFETY: the event is ours, and is not used again.
        unsafe {
            call!(self.0, PJRT_Event_Await { event })
                .and(call!(self.0, PJRT_Event_Destroy { event }))
                .map(drop)
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        _ = self.wait();
    }
}
