//! What runs a compiled program: its actions, its memory and the threads.

mod execute;
mod float_mode;
mod host_calls;
mod inline;
mod link;
mod pacing;
mod pages;
mod pool;

use serde::{Deserialize, Serialize};

use crate::codegen::TileRanges;
use crate::nest::BufferId;
use crate::plan::{Control, Sharing};
use crate::routines::Built;

pub use execute::Run;
pub use float_mode::FloatMode;
pub use link::Linker;
pub use pacing::Pacing;
pub use pages::Pages;
pub use pool::Pool;

#[derive(Serialize, Deserialize)]
pub enum Action {
    /// Each tile makes all the calls, in order. A thread takes one of `count` runs of `strand` tiles at a time.
    Tiles {
        count: usize,
        strand: usize,
        sharing: Sharing,
        calls: Vec<Call>,
        /// The working memory that each thread needs for the routines among the calls.
        routine_bytes: usize,
    },
    Control(Control<Vec<Action>>),
}

#[derive(Serialize, Deserialize)]
pub struct Call {
    callee: Callee,
    /// An index into the program's names.
    name: usize,
    ranges: TileRanges,
    operands: Vec<Operand>,
}

#[derive(Serialize, Deserialize)]
enum Callee {
    Kernel(usize),
    Routine(Built),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Operand {
    Buffer(BufferId),
    Scratch { offset: usize, bytes_a_tile: usize },
}

/// Whether any step is shared out only if that is faster.
pub fn needs_pacing(actions: &[Action]) -> bool {
    actions.iter().any(|action| match action {
        Action::Tiles { sharing, .. } => *sharing == Sharing::IfFaster,
        Action::Control(control) => control.blocks().into_iter().any(|block| needs_pacing(block)),
    })
}

/// The working memory that the routines among `actions` take on this many threads.
pub fn routine_bytes(actions: &[Action], threads: usize) -> usize {
    let needs = actions.iter().map(|action| match action {
        Action::Tiles { count, sharing, routine_bytes, .. } => {
            routine_bytes.saturating_mul(if *sharing == Sharing::Never { 1 } else { threads.min(*count) })
        }
        Action::Control(control) => {
            control.blocks().into_iter().map(|block| routine_bytes(block, threads)).max().unwrap_or(0)
        }
    });
    needs.max().unwrap_or(0)
}
