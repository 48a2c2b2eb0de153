//! What the fuzz targets share: a corpus to start from, made of the `cpu` platform's random test programs.

#[path = "../../crates/cpu/tests/random_programs/control.rs"]
mod control;
#[path = "../../crates/cpu/tests/random_programs/generator.rs"]
mod generator;
#[path = "../../crates/cpu/tests/random_programs/ops.rs"]
mod ops;
#[path = "../../crates/cpu/tests/random_programs/routines.rs"]
mod routines;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use xlarun_core::Platform;
use xlarun_cpu::{Config, Cpu, Isa};
use xlarun_hlo::Computation;

const PROGRAMS: u64 = 300;

pub static CPU: LazyLock<Arc<dyn Platform>> =
    LazyLock::new(|| Arc::new(Cpu::new(Config { threads: 1, isa: Isa::detect() })));

/// Adds these inputs to the corpus of the target that is running.
pub fn seed(target: &str, inputs: impl IntoIterator<Item = Vec<u8>>) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&folder).unwrap();
    for (index, input) in inputs.into_iter().enumerate() {
        std::fs::write(folder.join(format!("seed-{index}")), input).unwrap();
    }
}

/// Small programs that between them use every op.
pub fn programs() -> impl Iterator<Item = Computation> {
    (0..PROGRAMS).map(|seed| generator::Generator::program(seed, 12, 1 + seed as usize % 3).0)
}
