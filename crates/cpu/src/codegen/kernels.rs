//! A program's kernels as callable code.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use xlarun_jit::{Code, Error};

use super::{NestSpec, Script};
use crate::machine::Machine;

/// The fewest kernels that are worth starting a thread for.
const KERNELS_A_THREAD: usize = 4;

/// Kernels are dealt out in turn to parts, which are compiled side by side.
#[derive(Serialize, Deserialize)]
pub struct Kernels {
    parts: Vec<Code>,
    /// The part of each kernel, and its place there.
    places: Vec<(usize, usize)>,
}

impl Kernels {
    pub fn compile(specs: &[Script], machine: &Machine) -> Result<Self, Error> {
        let count = (specs.len() / KERNELS_A_THREAD).clamp(1, machine.threads);
        let compile = |part| {
            Code::link(
                &specs.iter().skip(part).step_by(count).map(|spec| spec.kernel(machine.isa)).collect_vec(),
            )
        };
        let parts = std::thread::scope(|scope| {
            let others = (1..count).map(|part| scope.spawn(move || compile(part))).collect_vec();
            let joined = others
                .into_iter()
                .map(|other| other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            [compile(0)].into_iter().chain(joined).try_collect()
        })?;
        Ok(Self { parts, places: (0..specs.len()).map(|kernel| (kernel % count, kernel / count)).collect() })
    }

    pub fn bytes(&self) -> usize {
        self.parts.iter().map(Code::bytes).sum()
    }

    /// # Safety
    /// As for [`Code::call`].
    #[inline]
    pub unsafe fn call(&self, kernel: usize, arguments: *const usize) {
        let (part, index) = self.places[kernel];
        // SAFETY: the contract is the caller's.
        unsafe { self.parts[part].call(index, arguments) }
    }

    /// A map for `perf`: the address, size and name of each kernel.
    pub fn symbols(&self, specs: &[Script]) -> impl Display {
        fmt::from_fn(move |f| {
            for (spec, &(part, index)) in specs.iter().zip(&self.places) {
                if let Some(range) = self.parts[part].address_range(index) {
                    writeln!(f, "{:x} {:x} xlarun {spec}", range.start, range.len())?;
                }
            }
            Ok(())
        })
    }
}

impl Display for Script {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Nest(spec) => spec.fmt(f),
            Self::Copy { bytes, .. } => write!(f, "copy of {bytes} bytes"),
            Self::Sequence(parts) => write!(f, "{} small steps", parts.len()),
            Self::Branch { .. } => write!(f, "branch"),
            Self::Turns { .. } => write!(f, "whole loop"),
        }
    }
}

impl Display for NestSpec {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { nest, schedule, .. } = self;
        let kind = match (nest.factors(), &nest.reduction) {
            (Some(_), _) => "product",
            (_, Some(_)) => "reduce",
            _ if nest.ordered => "scatter",
            _ if schedule.transposes => "transpose",
            _ => "map",
        };
        let [outer, reduced] =
            <[_; 2]>::from(nest.extents.split_at(nest.outer)).map(|extents| extents.iter().format("x"));
        let blocks = [schedule.rows, schedule.vector]
            .into_iter()
            .flatten()
            .map(|block| format!("i{}:{}", block.var, block.size));
        write!(f, "{kind} [{outer}][{reduced}] by {}, {} nodes", blocks.format(" "), nest.nodes().len())
    }
}
