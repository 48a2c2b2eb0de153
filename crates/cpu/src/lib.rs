//! The CPU platform: compiles the tensor IR to machine code, and runs it.
//!
//! A computation passes through `rewrite`, `fusion` (into a `nest` for each stored value), `schedule`,
//! `plan` and `codegen`, and `runtime` runs the outcome. Ops that are not loop nests are `routines`.

mod codegen;
mod fusion;
mod machine;
mod nest;
mod plan;
mod platform;
mod program;
mod rewrite;
mod routines;
mod runtime;
mod schedule;

use std::fmt::Display;
use std::sync::Arc;

use xlarun_hlo::Computation;

pub use program::{Prepared, Program};
pub use xlarun_core::{Host, Interface, Memory};
pub use xlarun_jit::Isa;

use machine::Machine;
use runtime::Pool;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the cpu platform cannot compile {0}")]
    Unsupported(String),
    #[error("could not allocate {0} bytes")]
    OutOfMemory(usize),
    #[error("the call was cancelled")]
    Cancelled,
    #[error("cannot save or load the program: {0}")]
    Stored(#[from] postcard::Error),
    #[error(transparent)]
    IllTyped(#[from] xlarun_hlo::TypeError),
    #[error(transparent)]
    Code(#[from] xlarun_jit::Error),
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The threads that work on a call, the caller's included.
    pub threads: usize,
    /// The best instruction set to use, if the CPU has it.
    pub isa: Isa,
}

/// The compiler, and the threads that all its programs share.
pub struct Cpu {
    machine: Machine,
    pool: Arc<Pool>,
}

impl Cpu {
    pub fn new(config: Config) -> Self {
        let machine = Machine::detect(config.isa, config.threads);
        Self { machine, pool: Arc::new(Pool::new(machine.threads)) }
    }

    /// `dump` is given the name and outcome of each stage as it ends. `symbols` is a map for `perf`.
    pub fn compile(
        &self,
        computation: &Computation,
        interface: &Interface,
        dump: &mut dyn FnMut(&str, &dyn Display),
    ) -> Result<Program, Error> {
        Program::compile(computation, interface, &self.machine, self.pool.clone(), dump)
    }

    /// All that a saved program depends on, but for the build of this crate.
    pub fn identity(&self) -> String {
        format!("{:?}", self.machine)
    }

    /// # Safety
    /// The program may run only if [`Program::save`] gave the bytes, in this build and under this identity.
    pub unsafe fn load(&self, bytes: &[u8]) -> Result<Program, Error> {
        Program::load(bytes, self.pool.clone())
    }
}
