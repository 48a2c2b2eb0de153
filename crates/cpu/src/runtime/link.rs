//! Turns a plan's stages into actions, with one kernel for each distinct script.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use xlarun_hlo::Label;

use super::inline::{MAX_STEPS, Writer, is_small_loop, small_steps};
use super::{Action, Call, Callee, Operand};
use crate::codegen::{Script, TileRanges};
use crate::machine::CACHE_LINE;
use crate::nest::BufferId;
use crate::plan::{Control, Job, Layout, Pipeline, Place, Sharing, Stage, Task};

pub struct Linker<'a> {
    layout: &'a Layout,
    pub kernels: IndexSet<Script, FxBuildHasher>,
    pub names: IndexSet<String, FxBuildHasher>,
}

impl<'a> Linker<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self { layout, kernels: IndexSet::default(), names: IndexSet::default() }
    }

    /// `repeats` says whether the stages are inside a loop.
    pub fn actions(&mut self, stages: Vec<Stage>, repeats: bool) -> Vec<Action> {
        let (mut stages, mut actions) = (stages.into_iter().peekable(), Vec::new());
        while stages.peek().is_some() {
            let mut steps = 0;
            let fits = |stage: &Stage| {
                steps += small_steps(std::slice::from_ref(stage)).unwrap_or(MAX_STEPS + 1);
                repeats && steps <= MAX_STEPS
            };
            match stages.peeking_take_while(fits).collect_vec() {
                small if small.is_empty() => {
                    actions.extend(stages.next().map(|stage| self.action(stage, repeats)))
                }
                small => actions.push(self.inlined(|writer| writer.sequence(small))),
            }
        }
        #[allow(clippy::result_large_err, reason = "`coalesce` takes a pair back as an error")]
        let straight = actions.into_iter().coalesce(|first, second| match (first, second) {
            (
                Action::Tiles { count: 1, strand: 1, mut calls, routine_bytes, .. },
                Action::Tiles { count: 1, strand: 1, calls: more, routine_bytes: others, .. },
            ) => {
                calls.extend(more);
                let routine_bytes = routine_bytes.max(others);
                Ok(Action::Tiles { count: 1, strand: 1, sharing: Sharing::Never, calls, routine_bytes })
            }
            pair => Err(pair),
        });
        straight.collect()
    }

    fn action(&mut self, stage: Stage, repeats: bool) -> Action {
        match stage {
            Stage::Pipeline(pipeline) => self.tiles(pipeline),
            Stage::Control(Control::Loop { condition, flag, body, carried, swaps })
                if is_small_loop(&condition, &body, &swaps) =>
            {
                let condition = vec![self.inlined(|writer| writer.turns(condition, flag, body, &swaps))];
                Action::Control(Control::Loop {
                    condition,
                    flag,
                    body: Vec::new(),
                    carried,
                    swaps: Vec::new(),
                })
            }
            Stage::Control(control) => {
                let repeats = repeats || matches!(control, Control::Loop { .. });
                Action::Control(control.map(|buffer| buffer, |stages| self.actions(stages, repeats)))
            }
        }
    }

    fn inlined(&mut self, write: impl FnOnce(&mut Writer) -> Script) -> Action {
        let mut writer = Writer::default();
        let kernel = Callee::Kernel(self.kernels.insert_full(write(&mut writer)).0);
        let call = self.call(kernel, TileRanges { size: 1, total: 1 }, writer.arguments, &writer.longest.0);
        Action::Tiles { count: 1, strand: 1, sharing: Sharing::Never, calls: vec![call], routine_bytes: 0 }
    }

    fn tiles(&mut self, pipeline: Pipeline) -> Action {
        let (tiles, Pipeline { tasks, units, tile, strand, sharing }) = (pipeline.tiles(), pipeline);
        let needs = tasks.iter().map(|task| match &task.job {
            Job::Routine(routine) => routine.scratch_bytes().next_multiple_of(CACHE_LINE),
            Job::Nest(_) => 0,
        });
        let routine_bytes = needs.max().unwrap_or(0);
        let calls = tasks.into_iter().map(|task| self.task(task.units / units * tile, task)).collect();
        Action::Tiles { count: tiles / strand, strand, sharing, calls, routine_bytes }
    }

    /// The call that does `tile` units of `task` at a time.
    fn task(&mut self, tile: usize, task: Task) -> Call {
        let buffers = task.operands.iter().map(|operand| operand.buffer).collect_vec();
        match task.job {
            Job::Routine(routine) => self.call(
                Callee::Routine(routine),
                TileRanges { size: tile, total: task.units },
                buffers,
                &task.source,
            ),
            Job::Nest(scheduled) => {
                let mut writer = Writer::default();
                let spec = writer.nest(*scheduled, &buffers, tile);
                let ranges = spec.tiling.ranges();
                let kernel = Callee::Kernel(self.kernels.insert_full(Script::Nest(spec.into())).0);
                self.call(kernel, ranges, writer.arguments, &task.source)
            }
        }
    }

    fn call(
        &mut self,
        callee: Callee,
        ranges: TileRanges,
        buffers: impl IntoIterator<Item = BufferId>,
        source: &Label,
    ) -> Call {
        let operands = buffers.into_iter().map(|buffer| match self.layout.places[buffer] {
            Place::Scratch { offset, bytes_a_tile } => Operand::Scratch { offset, bytes_a_tile },
            _ => Operand::Buffer(buffer),
        });
        let name = self.names.insert_full(source.text().unwrap_or("(copies)").into()).0;
        Call { callee, name, ranges, operands: operands.collect() }
    }
}
