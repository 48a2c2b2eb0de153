//! Turns a plan's stages into actions, with one kernel for each distinct nest.

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::{Action, Call, Callee, Operand};
use crate::codegen::{KernelSpec, TileRanges, Tiling};
use crate::machine::CACHE_LINE;
use crate::nest::BufferId;
use crate::plan::{Job, Layout, Place, Sharing, Stage, Task};
use crate::schedule::Scheduled;

pub struct Linker<'a> {
    layout: &'a Layout,
    pub kernels: IndexSet<KernelSpec, FxBuildHasher>,
    pub names: IndexSet<String, FxBuildHasher>,
}

impl<'a> Linker<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, kernels: IndexSet::default(), names: IndexSet::default() }
    }

    pub fn actions(&mut self, stages: Vec<Stage>) -> Vec<Action> {
        let actions = stages.into_iter().map(|stage| match stage {
            Stage::Control(control) => {
                Action::Control(control.map(|buffer| buffer, |stages| self.actions(stages)))
            }
            Stage::Pipeline(pipeline) => {
                let (count, units, tile) = (pipeline.tiles(), pipeline.units, pipeline.tile);
                let needs = pipeline.tasks.iter().map(|task| match &task.job {
                    Job::Routine(routine) => routine.scratch_bytes().next_multiple_of(CACHE_LINE),
                    Job::Nest(_) => 0,
                });
                let routine_bytes = needs.max().unwrap_or(0);
                let calls = pipeline
                    .tasks
                    .into_iter()
                    .map(|task| self.call(task.units / units * tile, task))
                    .collect();
                Action::Tiles { count, sharing: pipeline.sharing, calls, routine_bytes }
            }
        });
        #[allow(clippy::result_large_err, reason = "`coalesce` takes a pair back as an error")]
        let straight = actions.coalesce(|first, second| match (first, second) {
            (
                Action::Tiles { count: 1, mut calls, routine_bytes, .. },
                Action::Tiles { count: 1, calls: more, routine_bytes: others, .. },
            ) => {
                calls.extend(more);
                let routine_bytes = routine_bytes.max(others);
                Ok(Action::Tiles { count: 1, sharing: Sharing::Never, calls, routine_bytes })
            }
            pair => Err(pair),
        });
        straight.collect()
    }

    /// The call that does `tile` units of `task` at a time.
    fn call(&mut self, tile: usize, task: Task) -> Call {
        let mut buffers = task.operands.iter().map(|operand| operand.buffer).collect_vec();
        let (callee, ranges) = match task.job {
            Job::Routine(routine) => (Callee::Routine(routine), TileRanges { size: tile, total: task.units }),
            Job::Nest(mut scheduled) => {
                let arguments: IndexSet<_, FxBuildHasher> = buffers.drain(..).collect();
                scheduled.rename_buffers(&|buffer| {
                    BufferId::new(arguments.get_index_of(&buffer).expect("a task lists its buffers"))
                });
                buffers.extend(arguments);
                let Scheduled { nest, schedule, .. } = *scheduled;
                let tiling = Tiling::new(&nest, &schedule.cut, tile * schedule.unit());
                let ranges = tiling.ranges();
                (Callee::Kernel(self.kernels.insert_full(KernelSpec { nest, schedule, tiling }).0), ranges)
            }
        };
        let operands = buffers.into_iter().map(|buffer| match self.layout.places[buffer] {
            Place::Scratch { offset, bytes_a_tile } => Operand::Scratch { offset, bytes_a_tile },
            _ => Operand::Buffer(buffer),
        });
        let name = self.names.insert_full(task.source.text().unwrap_or("(copies)").into()).0;
        Call { callee, name, ranges, operands: operands.collect() }
    }
}
