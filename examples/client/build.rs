//! Links the client to the installed TensorFlow, which the op library is built for.

use xlarun_sysconfig::{Result, TensorFlow};

fn main() -> Result<()> {
    let tensorflow = TensorFlow::find()?;
    tensorflow.link();
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", tensorflow.folder);
    Ok(())
}
