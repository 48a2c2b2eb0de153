//! The plan: steps over buffers, put in order, made to work in place, grouped into pipelines and given memory.

mod arena;
mod buffers;
mod in_place;
mod lower;
mod memory;
mod order;
mod pipelines;
mod task;
mod text;
mod tiles;

use serde::{Deserialize, Serialize};
use xlarun_hlo::{Computation, Label, TensorType};

use crate::machine::Machine;
use crate::nest::BufferId;
use crate::routines::Built;
use crate::schedule::Scheduled;
use crate::{Error, Interface};

pub use buffers::Level;
pub use memory::{Layout, Place, Workspace};
pub use task::{Job, Task};

/// A buffer that a loop's body writes and a carried one, which trade memory after each turn.
#[derive(Debug, Serialize, Deserialize)]
pub struct Swap {
    pub written: BufferId,
    pub carried: BufferId,
    pub bytes: usize,
}

/// Control flow over blocks of type `B`.
#[derive(Serialize, Deserialize)]
pub enum Control<B> {
    Loop { condition: B, flag: BufferId, body: B, carried: Vec<BufferId>, swaps: Vec<Swap> },
    Branch { index: BufferId, branches: Vec<B> },
    Host(HostCall),
}

/// An `Op::Print`, which has no results, or an `Op::Foreign`.
#[derive(Serialize, Deserialize)]
pub struct HostCall {
    pub label: String,
    pub operands: Vec<(BufferId, TensorType)>,
    pub results: Vec<(BufferId, TensorType)>,
}

impl<B> Control<B> {
    pub fn blocks(&self) -> Vec<&B> {
        match self {
            Self::Loop { condition, body, .. } => vec![condition, body],
            Self::Branch { branches, .. } => branches.iter().collect(),
            Self::Host(_) => Vec::new(),
        }
    }

    /// The same control flow over other blocks and buffers.
    pub fn map<C>(self, buffer: impl Fn(BufferId) -> BufferId, mut block: impl FnMut(B) -> C) -> Control<C> {
        match self {
            Self::Loop { condition, flag, body, carried, swaps } => Control::Loop {
                condition: block(condition),
                flag: buffer(flag),
                body: block(body),
                carried: carried.into_iter().map(&buffer).collect(),
                swaps: swaps
                    .into_iter()
                    .map(|swap| Swap { written: buffer(swap.written), carried: buffer(swap.carried), ..swap })
                    .collect(),
            },
            Self::Branch { index, branches } => {
                Control::Branch { index: buffer(index), branches: branches.into_iter().map(block).collect() }
            }
            Self::Host(mut call) => {
                call.operands.iter_mut().chain(&mut call.results).for_each(|(id, _)| *id = buffer(*id));
                Control::Host(call)
            }
        }
    }
}

enum Work {
    Nest(Box<Scheduled>),
    /// Its operands are the step's reads, and its results the step's writes.
    Routine(Built),
    /// From the step's one read to its one write.
    Copy,
    Control(Control<Vec<Step>>),
}

/// For control flow, `reads` and `writes` list the buffers that belong to enclosing blocks.
struct Step {
    work: Work,
    reads: Vec<BufferId>,
    writes: Vec<BufferId>,
    source: Label,
}

impl Step {
    fn copy(from: BufferId, to: BufferId) -> Self {
        Self { work: Work::Copy, reads: vec![from], writes: vec![to], source: Label::default() }
    }

    fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.reads.iter().chain(&self.writes).copied()
    }
}

/// Tasks that one thread runs in turn on one tile, before it takes another tile.
pub struct Pipeline {
    pub tasks: Vec<Task>,
    /// A number of equal parts that every task's work, and every buffer between them, divides into.
    pub units: usize,
    /// The units in each tile but the last.
    pub tile: usize,
    /// How many tiles in a row one thread must take.
    pub strand: usize,
    pub sharing: Sharing,
}

/// Whether a pipeline's tiles are shared out among threads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Sharing {
    Never,
    IfFaster,
    Always,
}

impl Pipeline {
    pub fn tiles(&self) -> usize {
        self.units.div_ceil(self.tile)
    }
}

pub enum Stage {
    Pipeline(Pipeline),
    Control(Control<Vec<Stage>>),
}

pub struct Plan {
    /// What depends only on constants and frozen parameters.
    pub prepare: Vec<Stage>,
    pub run: Vec<Stage>,
    pub layout: Layout,
}

pub fn plan(computation: &Computation, interface: &Interface, machine: &Machine) -> Result<Plan, Error> {
    let (buffers, blocks) = lower::lower(computation, interface, machine)?;
    let [prepare, run] = blocks.map(|steps| pipelines::group(steps, &buffers, machine));
    let layout = Layout::new(&prepare, &run, &buffers);
    Ok(Plan { prepare, run, layout })
}
