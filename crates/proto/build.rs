//! Generates the messages from the descriptors in the installed TensorFlow.

use prost::Message;
use xlarun_sysconfig::{Result, TensorFlow, python};

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=descriptors.py");
    // This is the first script to run, so it is the one to refuse a TensorFlow that does not fit.
    TensorFlow::find()?;
    prost_build::Config::new()
        .btree_map(["."])
        .bytes([".tensorflow.TensorProto.tensor_content"])
        .compile_well_known_types()
        .include_file("messages.rs")
        .compile_fds(prost_types::FileDescriptorSet::decode(&python(&["descriptors.py"])?[..])?)?;
    Ok(())
}
