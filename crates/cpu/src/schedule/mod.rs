//! Scheduling: how a nest's loops map to vectors, registers, caches and threads.

mod blocking;
mod cost;
mod loops;
mod packing;
mod splitting;

use crate::machine::Machine;
use crate::nest::{BufferId, Element, Nest, NodeId, Reindexer, Var};

pub use blocking::MAX_INTERLEAVED_ROWS;
pub use cost::op_cycles;
pub use splitting::Chunks;

/// A loop that advances several points a turn, all held in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub var: Var,
    pub size: usize,
}

/// Cuts the first reduction loop into passes over all outer points, so that a pass's operands stay in cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Passes {
    pub size: usize,
    /// Where each point's sum waits for the next pass.
    pub partial: Element,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Schedule {
    /// The loop along the lanes. Its block is a whole number of vectors.
    pub vector: Option<Block>,
    /// An outer loop whose points share loads.
    pub rows: Option<Block>,
    /// Whether loads that are contiguous along `rows` are read that way and transposed in registers.
    pub transposes: bool,
    /// Whether `rows` spans a short innermost axis of the result, so that its vectors are shuffled together to be stored.
    pub interleaves: bool,
    /// Whether an operand is packed in panels, so that vector blocks must start at multiples of their size.
    pub has_panels: bool,
    /// The outer loops, outermost first.
    pub order: Vec<Var>,
    /// The loops whose points, taken in row-major order, are shared out in tiles.
    pub cut: Vec<Var>,
    pub passes: Option<Passes>,
}

impl Schedule {
    /// How many points of `var` one turn of its loop covers.
    pub fn step(&self, var: Var) -> usize {
        [self.vector, self.rows]
            .into_iter()
            .flatten()
            .find(|block| block.var == var)
            .map_or(1, |block| block.size)
    }

    /// The number of cut points that no tile boundary may fall within.
    pub fn unit(&self) -> usize {
        let panel = self.vector.filter(|vector| self.has_panels && self.cut == [vector.var]);
        panel.map_or(1, |panel| panel.size)
    }
}

#[derive(Clone)]
pub struct Scheduled {
    pub nest: Nest,
    pub schedule: Schedule,
    /// An estimate for one thread, with operands in cache.
    pub cycles: f64,
}

/// What scheduling needs from the plan that the nest is part of.
pub trait Surroundings {
    fn bytes(&self, buffer: BufferId) -> usize;

    /// The length of the first axis of what a step computes into `buffer`, or else 1.
    fn rows(&self, buffer: BufferId) -> usize;

    /// Whether `buffer` changes less often than the nest runs.
    fn is_invariant(&self, buffer: BufferId) -> bool;

    /// A buffer for the nest's own use.
    fn scratch(&mut self, bytes: usize) -> BufferId;

    /// Arranges for `nest` to run first, unless an equal one does, and returns the buffer that it stores to.
    fn precompute(&mut self, nest: Nest, bytes: usize) -> BufferId;
}

/// One way to vectorise a nest.
struct Candidate {
    vector: Option<Block>,
    rows: Option<Block>,
    transposes: bool,
    /// Loads that are first copied into the order in which they are read.
    packed: Vec<NodeId>,
    cycles: f64,
}

pub fn schedule(mut nest: Nest, machine: &Machine, surroundings: &mut dyn Surroundings) -> Scheduled {
    if let Some(last_stage) = splitting::split(&nest, machine, surroundings) {
        return schedule(last_stage, machine, surroundings);
    }
    let mut best = blocking::best_candidate(&nest, machine, surroundings);
    best.packed.extend(packing::operand_worth_panels(&nest, &best, machine, surroundings));
    let mut schedule =
        Schedule { vector: best.vector, rows: best.rows, transposes: best.transposes, ..Schedule::default() };
    schedule.interleaves = best.rows.is_some()
        && best.rows.map(|rows| rows.var)
            == blocking::interleaved_rows(&nest, best.vector.map(|vector| vector.var));
    if let (Some(vector), false) = (best.vector, best.packed.is_empty()) {
        schedule.has_panels =
            nest.reduction.is_some() && vector.var < nest.outer && vector.size < nest.extents[vector.var];
        nest = packing::pack(&nest, &best.packed, &schedule, machine, surroundings);
    }
    loops::arrange(&nest, &mut schedule, machine, surroundings);
    Scheduled { nest, schedule, cycles: best.cycles }
}

impl Scheduled {
    pub fn rename_buffers(&mut self, rename: &dyn Fn(BufferId) -> BufferId) {
        let mut renamed = Reindexer::with_same_loops(&self.nest);
        renamed.rename_buffer = rename;
        self.nest = renamed.finish();
        if let Some(passes) = &mut self.schedule.passes {
            passes.partial.buffer = rename(passes.partial.buffer);
        }
    }
}
