//! Generates the bindings to PJRT's C API from the header in the installed TensorFlow.

use std::env;
use std::path::PathBuf;

use xlarun_sysconfig::{Result, TensorFlow};

fn main() -> Result<()> {
    let tensorflow = TensorFlow::find()?;
    let bindings = bindgen::builder()
        .header(format!("{}/include/xla/pjrt/c/pjrt_c_api.h", tensorflow.folder))
        // SAFETY: no other thread is running.
        .clang_args(unsafe { tensorflow.prepare_bindgen() }?)
        .allowlist_item("PJRT_.*")
        .prepend_enum_name(false)
        .derive_default(true)
        .layout_tests(false)
        .generate_comments(false)
        .generate()?;
    Ok(bindings.write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?)
}
