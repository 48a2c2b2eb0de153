//! Emits a scheduled nest in the kernel IR.
//!
//! The emitter is naive: it writes out every point of a register block with its whole address
//! arithmetic, and leaves sharing and hoisting to the kernel builder.

mod addresses;
mod block;
pub mod elementwise;
mod horizontal;
mod interleave;
mod kernels;
mod loops;

mod script;
mod tiling;
mod values;

use xlarun_jit::{Builder, Extent, Int, Vector};

use crate::nest::{Affine, Interval, Nest, Var};
use crate::schedule::Schedule;
use elementwise::Lanes;

pub use kernels::Kernels;
pub use script::Script;
pub use tiling::{TileRanges, Tiling};

/// The words of a kernel's arguments before the addresses of its buffers: the start and end of its
/// tile, from [`Tiling::ranges`].
pub const TILE_ARGUMENTS: usize = 2;

/// All that decides a nest's code.
#[derive(PartialEq, Eq, Hash)]
pub struct NestSpec {
    pub nest: Nest,
    pub schedule: Schedule,
    pub tiling: Tiling,
}

/// The points of one loop that the code being emitted covers: `count` of them, from `base + offset`.
#[derive(Clone, Copy, Default)]
struct Binding {
    base: Option<Int>,
    offset: i64,
    count: usize,
    /// All that the variable can be here.
    range: Interval,
    /// The nesting depth of the loop that `base` comes from.
    depth: usize,
}

/// One vector's worth of points within the bound block.
#[derive(Clone, Copy)]
struct Focus {
    /// The loop that runs along the lanes.
    along: Option<Var>,
    lanes: Extent,
    /// How far the focus is from the block's start, along up to two loops.
    shifts: [Option<(Var, usize)>; 2],
}

struct Emitter<'a> {
    b: Builder,
    nest: &'a Nest,
    schedule: &'a Schedule,
    tiling: &'a Tiling,
    bindings: Vec<Binding>,
    depth: usize,
    /// The lanes that exist, in a last vector whose length only the run decides.
    ragged: Option<Extent>,
    /// The start of the current pass over the reduction, if it takes several.
    pass: Option<Int>,
    focus: Focus,
    /// The value of each node at the focus.
    values: Vec<Option<Lanes>>,
    /// How many more copies of the body peeling may make.
    peeling_budget: usize,
    /// For each vector of the block, the rows that wait to be interleaved.
    waiting: Vec<Vec<Vector>>,
    /// Conditions that an enclosing branch has tested.
    assumed: &'a [Affine],
    /// Stack memory for one block of accumulators.
    spill: Option<Int>,
}

fn emit_nest(b: Builder, spec: &NestSpec) -> Builder {
    let NestSpec { nest, schedule, tiling } = spec;
    let unbound = |&extent: &usize| Binding { range: (0, extent as i64 - 1), count: 1, ..Binding::default() };
    let mut emitter = Emitter {
        b,
        nest,
        schedule,
        tiling,
        bindings: nest.extents.iter().map(unbound).collect(),
        depth: 0,
        ragged: None,
        pass: None,
        focus: Focus { along: None, lanes: Extent::First(1), shifts: [None; 2] },
        values: vec![None; nest.nodes().len()],
        peeling_budget: 32 + nest.nodes().len(),
        waiting: Vec::new(),
        assumed: &[],
        spill: None,
    };
    emitter.kernel();
    emitter.b
}
