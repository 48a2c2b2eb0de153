//! Writes the small steps inside a loop as one script.

use cranelift_entity::EntityRef;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use xlarun_hlo::Label;

use crate::codegen::{NestSpec, Script, Tiling};
use crate::nest::BufferId;
use crate::plan::{Control, Job, Stage, Swap, Task};
use crate::schedule::Scheduled;

/// Beside a longer step, a call costs nothing, and equal steps do better to share their code.
const MAX_CYCLES: f64 = 1000.0;
const MAX_COPY_BYTES: usize = 512;
/// The most steps in one kernel.
pub const MAX_STEPS: usize = 96;

/// The steps in `stages`, if all are small enough to inline.
pub fn small_steps(stages: &[Stage]) -> Option<usize> {
    let is_small = |task: &Task| match &task.job {
        Job::Nest(_) => task.cycles <= MAX_CYCLES,
        Job::Routine(routine) => routine.copied_bytes().is_some_and(|bytes| bytes <= MAX_COPY_BYTES),
    };
    let steps = stages.iter().map(|stage| match stage {
        Stage::Pipeline(pipeline) => {
            (pipeline.tiles() == 1 && pipeline.tasks.iter().all(is_small)).then_some(pipeline.tasks.len())
        }
        Stage::Control(Control::Branch { branches, .. }) => {
            branches.iter().map(|branch| small_steps(branch)).sum()
        }
        Stage::Control(_) => None,
    });
    steps.sum::<Option<usize>>().filter(|&steps| steps <= MAX_STEPS)
}

pub fn is_small_loop(condition: &[Stage], body: &[Stage], swaps: &[Swap]) -> bool {
    small_steps(condition).zip(small_steps(body)).is_some_and(|(tests, steps)| tests + steps <= MAX_STEPS)
        && swaps.iter().all(|swap| swap.bytes <= MAX_COPY_BYTES)
}

/// Makes one kernel's script, and lists the buffers that it takes.
#[derive(Default)]
pub struct Writer {
    pub arguments: IndexSet<BufferId, FxBuildHasher>,
    /// The source and the cycles of the longest step.
    pub longest: (Label, f64),
}

impl Writer {
    fn argument(&mut self, buffer: BufferId) -> BufferId {
        BufferId::new(self.arguments.insert_full(buffer).0)
    }

    /// The nest that does `tile` units of its work at a time.
    pub fn nest(&mut self, mut scheduled: Scheduled, buffers: &[BufferId], tile: usize) -> NestSpec {
        self.arguments.extend(buffers);
        scheduled.rename_buffers(&|buffer| {
            BufferId::new(self.arguments.get_index_of(&buffer).expect("a task lists its buffers"))
        });
        let Scheduled { nest, schedule, .. } = scheduled;
        NestSpec { tiling: Tiling::new(&nest, &schedule.cut, tile * schedule.unit()), nest, schedule }
    }

    fn copy(&mut self, from: BufferId, to: BufferId, bytes: usize) -> Script {
        Script::Copy { from: self.argument(from), to: self.argument(to), bytes }
    }

    fn task(&mut self, task: Task) -> Script {
        let buffers: Vec<_> = task.operands.iter().map(|operand| operand.buffer).collect();
        if task.cycles > self.longest.1 {
            self.longest = (task.source, task.cycles);
        }
        match task.job {
            Job::Nest(scheduled) => Script::Nest(self.nest(*scheduled, &buffers, task.units).into()),
            Job::Routine(copy) => {
                self.copy(buffers[0], buffers[1], copy.copied_bytes().expect("only copies are small"))
            }
        }
    }

    /// For stages that [`small_steps`] accepts.
    pub fn sequence(&mut self, stages: Vec<Stage>) -> Script {
        let mut parts = Vec::new();
        for stage in stages {
            match stage {
                Stage::Pipeline(pipeline) => {
                    parts.extend(pipeline.tasks.into_iter().map(|task| self.task(task)))
                }
                Stage::Control(Control::Branch { index, branches }) => parts.push(Script::Branch {
                    index: self.argument(index),
                    branches: branches.into_iter().map(|branch| self.sequence(branch)).collect(),
                }),
                Stage::Control(_) => unreachable!("loops and host calls are not small"),
            }
        }
        Script::Sequence(parts)
    }

    /// For a loop that [`is_small_loop`] accepts.
    pub fn turns(
        &mut self,
        condition: Vec<Stage>,
        flag: BufferId,
        body: Vec<Stage>,
        swaps: &[Swap],
    ) -> Script {
        let (condition, mut body) = (self.sequence(condition).into(), vec![self.sequence(body)]);
        body.extend(swaps.iter().map(|swap| self.copy(swap.written, swap.carried, swap.bytes)));
        Script::Turns { condition, flag: self.argument(flag), body: Script::Sequence(body).into() }
    }
}
