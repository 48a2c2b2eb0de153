//! What compiled code depends on in every process: the build of this library, TensorFlow and the CPU.

use std::ffi::CStr;
use std::fs::File;
use std::io::{BufRead, BufReader};

use findshlibs::{Avma, IterationControl, Segment, SharedLibrary, TargetSharedLibrary};
use xlarun_core::{Code, Result, Status};

use crate::sys::TF_Version;

/// The fields of `/proc/cpuinfo` that name the kind of CPU and its features.
const CPU_FIELDS: [&str; 7] =
    ["vendor_id", "cpu family", "model", "flags", "CPU implementer", "CPU part", "Features"];

pub fn describe() -> Result<String> {
    let unknown = |what| Status::new(Code::FAILED_PRECONDITION, what);
    let build = build_id().ok_or_else(|| unknown("the op library was linked without --build-id"))?;
    let cpu = cpu().ok_or_else(|| unknown("/proc/cpuinfo does not describe the CPU"))?;
    // SAFETY: it returns a static string.
    let tensorflow = unsafe { CStr::from_ptr(TF_Version()) };
    Ok(format!("{build} {tensorflow:?} {:?} {cpu}", std::env::var_os("TF_XLA_FLAGS")))
}

/// The linker's hash of this library, as it is mapped. Its file may have been replaced since.
fn build_id() -> Option<String> {
    let (here, mut id) = (Avma((build_id as *const ()).addr()), None);
    TargetSharedLibrary::each(|library| {
        if !library.segments().any(|segment| segment.is_load() && segment.contains_avma(library, here)) {
            return IterationControl::Continue;
        }
        id = library.id().map(|id| id.to_string());
        IterationControl::Break
    });
    id
}

fn cpu() -> Option<String> {
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?).lines().map_while(std::io::Result::ok);
    let is_wanted =
        |line: &String| line.split_once(':').is_some_and(|field| CPU_FIELDS.contains(&field.0.trim()));
    let first_cpu: String = lines.take_while(|line| !line.is_empty()).filter(is_wanted).collect();
    Some(first_cpu).filter(|text| !text.is_empty())
}
