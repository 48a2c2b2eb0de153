//! Builds the C++ bridge for the installed TensorFlow, and generates the bindings to both.

use std::env;
use std::path::PathBuf;

use xlarun_sysconfig::{Result, TensorFlow};

const SOURCES: [&str; 6] = ["eager", "functions", "intercept", "kernels", "values", "xla"];

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=kernels/bridge");
    let tensorflow = TensorFlow::find()?;
    println!("cargo::rustc-env=XLARUN_TENSORFLOW={}", tensorflow.version);

    let bindings = bindgen::builder()
        .header("kernels/bridge/bridge.h")
        // SAFETY: no other thread is running.
        .clang_args(unsafe { tensorflow.prepare_bindgen() }?)
        .allowlist_function("(TF|xr)_.*")
        .layout_tests(false)
        .generate_comments(false)
        .generate()?;
    bindings.write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;

    let external = |name| format!("{}/include/external/{name}", tensorflow.folder);
    cc::Build::new()
        .cpp(true)
        .opt_level(1)
        .debug(false)
        .warnings(false)
        .flag("-w")
        .define("NDEBUG", None)
        .flags(&tensorflow.compile_flags)
        .includes(["highwayhash", "farmhash_archive/src"].map(external))
        .files(SOURCES.map(|name| format!("kernels/bridge/{name}.cc")))
        .try_compile("bridge")?;
    // The disk cache knows a build by this.
    println!("cargo::rustc-link-arg=-Wl,--build-id");
    // For a process without Python, where the package is installed beside TensorFlow.
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../tensorflow");
    tensorflow.link();
    Ok(())
}
