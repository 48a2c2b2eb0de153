//! Decides where each buffer lives.

use cranelift_entity::SecondaryMap;
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};
use xlarun_hlo::Literal;

use super::arena::{Request, pack};
use super::buffers::{Buffers, Home};
use super::{Control, Stage};
use crate::machine::CACHE_LINE;
use crate::nest::BufferId;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub enum Place {
    #[default]
    Nowhere,
    Argument(usize),
    Result(usize),
    /// The rest hold byte offsets.
    Constant(usize),
    Prepared(usize),
    Arena(usize),
    /// Only the current tile's slab exists, in memory that belongs to the thread.
    Scratch {
        offset: usize,
        bytes_a_tile: usize,
    },
}

/// The bytes that the stages of one level need while they run.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Workspace {
    pub arena: usize,
    /// For each thread.
    pub scratch: usize,
}

#[derive(Default)]
pub struct Layout {
    pub places: SecondaryMap<BufferId, Place>,
    pub constants: Vec<(usize, Literal)>,
    pub constant_bytes: usize,
    pub prepared_bytes: usize,
    pub to_prepare: Workspace,
    pub to_run: Workspace,
}

/// The first and last moment at which each buffer is used.
#[derive(Default)]
struct Lifetimes {
    spans: IndexMap<BufferId, (usize, usize), FxBuildHasher>,
    now: usize,
    /// The buffers of the open loops' tasks, in order.
    touched: Vec<BufferId>,
}

impl Lifetimes {
    fn of(stages: &[Stage]) -> Self {
        let mut lifetimes = Self::default();
        lifetimes.walk(stages);
        lifetimes
    }

    fn touch(&mut self, buffer: BufferId) {
        self.spans.entry(buffer).or_insert((self.now, self.now)).1 = self.now;
        self.touched.push(buffer);
    }

    fn walk(&mut self, stages: &[Stage]) {
        for stage in stages {
            self.now += 1;
            match stage {
                // Tiles may be at different tasks at once, so a pipeline is one moment.
                Stage::Pipeline(pipeline) => {
                    pipeline
                        .tasks
                        .iter()
                        .flat_map(|task| &task.operands)
                        .for_each(|operand| self.touch(operand.buffer));
                }
                Stage::Control(Control::Host(call)) => {
                    call.operands.iter().chain(&call.results).for_each(|operand| self.touch(operand.0))
                }
                Stage::Control(Control::Branch { index, branches }) => {
                    self.touch(*index);
                    branches.iter().for_each(|branch| self.walk(branch));
                }
                Stage::Control(Control::Loop { condition, flag, body, carried, swaps }) => {
                    let (start, touched_before) = (self.now, self.touched.len());
                    swaps
                        .iter()
                        .map(|swap| swap.written)
                        .chain(carried.iter().copied())
                        .chain([*flag])
                        .for_each(|buffer| self.touch(buffer));
                    self.walk(condition);
                    self.walk(body);
                    self.now += 1;
                    // What was there before the first turn must last until the final one.
                    for buffer in
                        itertools::Itertools::unique(self.touched.split_off(touched_before).into_iter())
                    {
                        if self.spans[&buffer].0 <= start {
                            self.touch(buffer);
                        }
                    }
                }
            }
        }
    }
}

impl Layout {
    pub(super) fn new(prepare: &[Stage], run: &[Stage], buffers: &Buffers) -> Self {
        let mut layout = Self::default();
        let (preparing, running) = (Lifetimes::of(prepare), Lifetimes::of(run));
        let append =
            |end: &mut usize, bytes: usize| std::mem::replace(end, *end + bytes.next_multiple_of(CACHE_LINE));
        for (id, buffer) in buffers.iter() {
            let is_needed_to_run = running.spans.contains_key(&id);
            layout.places[id] = match &buffer.home {
                Home::Argument(index) => Place::Argument(*index),
                Home::Result(index) => Place::Result(*index),
                Home::Constant(literal) if is_needed_to_run || preparing.spans.contains_key(&id) => {
                    layout.constants.push((layout.constant_bytes, literal.clone()));
                    Place::Constant(append(&mut layout.constant_bytes, buffer.bytes))
                }
                Home::Temporary if buffer.level == 0 && is_needed_to_run => {
                    Place::Prepared(append(&mut layout.prepared_bytes, buffer.bytes))
                }
                _ => Place::Nowhere,
            };
        }
        layout.to_prepare = layout.place_temporaries(prepare, &preparing, buffers);
        layout.to_run = layout.place_temporaries(run, &running, buffers);
        layout
    }

    fn place_temporaries(&mut self, stages: &[Stage], lifetimes: &Lifetimes, buffers: &Buffers) -> Workspace {
        let scratch = self.place_scratch(stages, lifetimes, buffers);
        let unplaced = lifetimes.spans.iter().filter(|(id, _)| matches!(self.places[**id], Place::Nowhere));
        let (ids, requests): (Vec<_>, Vec<_>) = unplaced
            .map(|(&id, &(first, last))| (id, Request { bytes: buffers[id].bytes, first, last }))
            .unzip();
        let (offsets, arena) = pack(&requests);
        ids.into_iter().zip(offsets).for_each(|(id, offset)| self.places[id] = Place::Arena(offset));
        Workspace { arena, scratch }
    }

    /// Shrinks to one tile each buffer that only passes slabs along one pipeline. Returns the most that
    /// any pipeline needs.
    fn place_scratch(&mut self, stages: &[Stage], lifetimes: &Lifetimes, buffers: &Buffers) -> usize {
        let needs = stages.iter().map(|stage| {
            let pipeline = match stage {
                Stage::Pipeline(pipeline) => pipeline,
                Stage::Control(control) => {
                    return control
                        .blocks()
                        .into_iter()
                        .map(|block| self.place_scratch(block, lifetimes, buffers))
                        .max()
                        .unwrap_or(0);
                }
            };
            let mut uses = IndexMap::<BufferId, (Request, bool), FxBuildHasher>::default();
            for (moment, task) in pipeline.tasks.iter().enumerate() {
                for operand in &task.operands {
                    let bytes = buffers[operand.buffer].bytes / pipeline.units * pipeline.tile;
                    let (request, is_sliced) = uses
                        .entry(operand.buffer)
                        .or_insert((Request { bytes, first: moment, last: moment }, true));
                    request.last = moment;
                    *is_sliced &= operand.slabs.is_multiple_of(pipeline.units);
                }
            }
            uses.retain(|id, (_, is_sliced)| {
                let (first, last) = lifetimes.spans[id];
                *is_sliced && first == last && matches!(self.places[*id], Place::Nowhere)
            });
            let (ids, requests): (Vec<_>, Vec<_>) =
                uses.into_iter().map(|(id, (request, _))| (id, request)).unzip();
            let (offsets, size) = pack(&requests);
            for ((id, request), offset) in ids.into_iter().zip(requests).zip(offsets) {
                self.places[id] = Place::Scratch { offset, bytes_a_tile: request.bytes };
            }
            size
        });
        needs.max().unwrap_or(0)
    }
}
