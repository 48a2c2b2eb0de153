//! Lets Ctrl-C stop a loop that the main thread is running, or is waiting for, with the GIL released.
//!
//! Signal handlers do not run during a call, which holds locks that they might need. So a call is cancelled
//! only if the handler is Python's own, which is known to raise.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyDict;

const POLL_MILLISECONDS: i64 = 50;
/// The functions in which a Python thread waits for TensorFlow's threads to run a graph.
const WAITS: [&str; 3] = ["quick_execute", "execute_with_cancellation", "_call_tf_sessionrun"];

/// Python tells only its main thread of a signal, so `count_signal` stands in front of its C handler.
static PYTHONS_HANDLER: AtomicUsize = AtomicUsize::new(0);
static SIGNALS: AtomicU64 = AtomicU64::new(0);

/// One run's view of Ctrl-C.
pub struct Interrupt {
    next_poll: Cell<i64>,
    signals_seen: Cell<u64>,
    has_arrived: Cell<bool>,
    /// Set by the thread that finds out whether a signal is meant for this run.
    verdict: OnceLock<Arc<AtomicBool>>,
}

impl Default for Interrupt {
    fn default() -> Self {
        let (next_poll, has_arrived, verdict) = Default::default();
        Self { next_poll, signals_seen: SIGNALS.load(Relaxed).into(), has_arrived, verdict }
    }
}

impl Interrupt {
    pub fn has_arrived(&self) -> bool {
        let (now, due) = (coarse_milliseconds(), self.next_poll.get());
        if now >= due {
            self.next_poll.set(now + POLL_MILLISECONDS);
            if due > 0 && self.poll() {
                self.has_arrived.set(true);
            }
        }
        self.has_arrived.get()
    }

    fn poll(&self) -> bool {
        // SAFETY: none of these takes an argument, or needs the GIL.
        let (is_main, is_pythons) =
            unsafe { (libc::gettid() == libc::getpid(), !ffi::PyGILState_GetThisThreadState().is_null()) };
        if is_pythons {
            return is_main && Python::try_attach(will_raise).is_some_and(|answer| answer.unwrap_or(false));
        }
        stand_in_front();
        let (verdict, signals) = (self.verdict.get_or_init(Arc::default), SIGNALS.load(Relaxed));
        if self.signals_seen.replace(signals) != signals {
            // Whoever holds the GIL may be waiting for this run, so this thread must not wait for it.
            let verdict = verdict.clone();
            _ = std::thread::Builder::new().spawn(move || {
                let is_meant = Python::try_attach(|py| only_main_thread_waits(py).unwrap_or(false));
                verdict.fetch_or(is_meant.unwrap_or(false), Relaxed);
            });
        }
        verdict.load(Relaxed)
    }
}

/// For the op library, which calls the outcome between the turns of a kernel's loops.
pub fn watch() -> Box<dyn Fn() -> bool> {
    let interrupt = Interrupt::default();
    Box::new(move || interrupt.has_arrived())
}

/// Starts counting Ctrl-C, if Python handles it.
pub fn count_signals(py: Python) -> PyResult<()> {
    let action = current_action();
    let is_function = ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction);
    if is_function && action.sa_flags & libc::SA_SIGINFO == 0 && handler(py)?.is_callable() {
        _ = PYTHONS_HANDLER.compare_exchange(0, action.sa_sigaction, Relaxed, Relaxed);
        stand_in_front();
    }
    Ok(())
}

fn current_action() -> libc::sigaction {
    // SAFETY: zeros are a valid action, which the call only overwrites.
    unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
        action
    }
}

/// Each `signal.signal` puts Python's handler back. Any other handler is left alone.
fn stand_in_front() {
    let mut action = current_action();
    if action.sa_sigaction != libc::SIG_DFL && action.sa_sigaction == PYTHONS_HANDLER.load(Relaxed) {
        action.sa_sigaction = (count_signal as *const ()).expose_provenance();
        // SAFETY: the new handler has the old one's type, and does nothing that a handler may not.
        unsafe { libc::sigaction(libc::SIGINT, &action, std::ptr::null_mut()) };
    }
}

extern "C" fn count_signal(signal: c_int) {
    SIGNALS.fetch_add(1, Relaxed);
    // SAFETY: this is installed only once that holds a handler of this type.
    let pythons =
        unsafe { std::mem::transmute::<usize, extern "C" fn(c_int)>(PYTHONS_HANDLER.load(Relaxed)) };
    pythons(signal);
}

fn handler(py: Python) -> PyResult<Bound<PyAny>> {
    py.import("_signal")?.call_method1("getsignal", (libc::SIGINT,))
}

fn will_raise(py: Python) -> PyResult<bool> {
    // SAFETY: the thread is attached. Looking clears the signal, so it is set again for Python to handle.
    if unsafe { ffi::PyOS_InterruptOccurred() } == 0 {
        return Ok(false);
    }
    let will_raise = prepare_to_raise(py);
    // SAFETY: it may be called at any time.
    unsafe { ffi::PyErr_SetInterrupt() };
    will_raise
}

/// Says whether the handler is Python's own, and so whether to cancel the run.
///
/// The main thread's next Python code will be the constructor of TensorFlow's `CancelledError`, so that is
/// where `KeyboardInterrupt` is raised. Before Python 3.12, pybind11 turns such an exception into a
/// `RuntimeError` unless both classes have one name. So they do, until the main thread runs again.
fn prepare_to_raise(py: Python) -> PyResult<bool> {
    extern "C" fn restore(cancelled: *mut c_void) -> c_int {
        // SAFETY: a pending call has the GIL, and this is the reference that was given up below.
        let cancelled = unsafe { Bound::from_owned_ptr(Python::assume_attached(), cancelled.cast()) };
        _ = cancelled.setattr("__name__", "CancelledError");
        0
    }
    if !handler(py)?.is(py.import("_signal")?.getattr("default_int_handler")?) {
        return Ok(false);
    }
    let cancelled = py.import("tensorflow.python.framework.errors_impl")?.getattr("CancelledError")?;
    // SAFETY: the function takes the reference over.
    if unsafe { ffi::Py_AddPendingCall(Some(restore), cancelled.clone().into_ptr().cast()) } == 0 {
        cancelled.setattr("__name__", "KeyboardInterrupt")?;
    }
    Ok(true)
}

/// A kernel does not know whose call it is part of, so none is stopped while another thread has a call.
fn only_main_thread_waits(py: Python) -> PyResult<bool> {
    let frames = py.import("sys")?.call_method0("_current_frames")?.cast_into::<PyDict>()?;
    let main = py.import("threading")?.call_method0("main_thread")?.getattr("ident")?;
    for (thread, frame) in frames {
        let function: String = frame.getattr("f_code")?.getattr("co_name")?.extract()?;
        if WAITS.contains(&function.as_str()) != thread.eq(&main)? {
            return Ok(false);
        }
    }
    prepare_to_raise(py)
}

/// A few nanoseconds, where the precise clock would show in a loop of scalar work.
fn coarse_milliseconds() -> i64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}
