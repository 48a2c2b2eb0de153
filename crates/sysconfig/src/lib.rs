//! Finds the installed TensorFlow, for build scripts. It is the one that `PYO3_PYTHON`, or else `python3`,
//! imports.

use std::env;
use std::error::Error;
use std::process::Command;

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

const SUPPORTED: [&str; 3] = ["2.20", "2.21", "2.22"];

/// Prints a line each: the version, the library folder, libclang's folder and the compile flags.
const DESCRIBE: &str = "
import clang, os, tensorflow as tf
print(tf.__version__, tf.sysconfig.get_lib(), sep='\\n')
print(os.path.join(os.path.dirname(clang.__file__), 'native'), *tf.sysconfig.get_compile_flags(), sep='\\n')";

pub struct TensorFlow {
    /// The major and minor version. A binary fits no other.
    pub version: String,
    /// Holds the libraries, and the headers under `include`.
    pub folder: String,
    pub compile_flags: Vec<String>,
    /// Holds the libclang that TensorFlow depends on.
    libclang: String,
}

impl TensorFlow {
    /// Also has Cargo run the build script again when another TensorFlow is installed.
    pub fn find() -> Result<Self> {
        let description = python(&["-c", DESCRIBE])
            .map_err(|error| format!("{error}. Set PYO3_PYTHON to a Python that can import TensorFlow"))?;
        let description = String::from_utf8(description)?;
        let [release, folder, libclang, flags @ ..] = &description.lines().collect::<Vec<_>>()[..] else {
            return Err("TensorFlow did not describe itself".into());
        };
        let version = release.split('.').take(2).collect::<Vec<_>>().join(".");
        if !SUPPORTED.contains(&&*version) {
            let supported = SUPPORTED.join(", ");
            return Err(
                format!("TensorFlow {release} is installed, but xlarun builds for {supported}").into()
            );
        }
        println!("cargo::rerun-if-changed={folder}/include/tensorflow/core/public/version.h");
        let compile_flags = flags.iter().map(ToString::to_string).collect();
        Ok(Self { version, folder: folder.to_string(), compile_flags, libclang: libclang.to_string() })
    }

    /// Links the crate to TensorFlow's libraries.
    pub fn link(&self) {
        println!("cargo::rustc-link-search=native={}", self.folder);
        println!("cargo::rustc-link-lib=dylib:+verbatim=libtensorflow_framework.so.2");
        println!("cargo::rustc-link-lib=dylib:+verbatim=libtensorflow_cc.so.2");
    }

    /// Shows bindgen where libclang is, and returns the arguments with which it reads TensorFlow's headers.
    ///
    /// # Safety
    /// This sets an environment variable, so no other thread may be running.
    pub unsafe fn prepare_bindgen(&self) -> Result<Vec<String>> {
        if env::var_os("LIBCLANG_PATH").is_none() {
            // SAFETY: the caller vouches that nothing else reads the environment.
            unsafe { env::set_var("LIBCLANG_PATH", &self.libclang) };
        }
        // That libclang comes without a compiler's own headers, such as stddef.h.
        let headers = String::from_utf8(output(Command::new("cc").arg("-print-file-name=include"))?)?;
        let language = ["-x", "c++", "-isystem", headers.trim()].map(String::from);
        Ok([&language[..], &self.compile_flags].concat())
    }
}

/// What TensorFlow's Python writes to standard output when it is given `arguments`.
pub fn python(arguments: &[&str]) -> Result<Vec<u8>> {
    println!("cargo::rerun-if-env-changed=PYO3_PYTHON");
    output(Command::new(env::var_os("PYO3_PYTHON").unwrap_or("python3".into())).args(arguments))
}

fn output(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() {
        eprintln!("{errors}");
        return Err(format!("{program} failed: {}", errors.lines().last().unwrap_or_default()).into());
    }
    Ok(output.stdout)
}
