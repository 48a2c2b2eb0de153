//! The op library: registers `XlaCompile` and `XlaRun` when TensorFlow loads it.

mod adoption;
mod ahead;
mod api;
mod call;
mod context;
mod functions;
mod identity;
mod intercept;
#[path = "../ops/mod.rs"]
mod ops;
mod pair;
mod plugins;
mod process;
mod shield;
mod single_kernels;
mod status;
mod sys;
mod values;

/// The framework that the core runs in.
struct TensorFlow;

impl xlarun_core::Framework for TensorFlow {
    type Tensor = values::Tensor;
    type Variable = values::Variable;
    type Functions = functions::Functions;
}

/// The TensorFlow that this library fits. Python reads it from the file, since loading the library into
/// another would fail on missing symbols.
#[used]
#[unsafe(no_mangle)]
static XLARUN_BUILT_FOR: &str = concat!("xlarun is built for TensorFlow ", env!("XLARUN_TENSORFLOW"), ".");

/// TensorFlow takes the ops that a library registers while it is being opened.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn register() {
        if let Err(error) = status::guarded(|| ops::register().and_then(|()| pair::register())) {
            eprintln!("xlarun: cannot register its ops: {error}");
        }
    }
    register
};
