//! A step as a pipeline sees it: divisible work, and how it divides each buffer.

use num_integer::gcd;
use xlarun_hlo::Label;

use super::buffers::Buffers;
use super::{Step, Work};
use crate::nest::{BufferId, Element};
use crate::routines::{BYTES_A_CYCLE, Built, Footprint};
use crate::schedule::Scheduled;

pub enum Job {
    Nest(Box<Scheduled>),
    Routine(Built),
}

pub struct Operand {
    pub buffer: BufferId,
    pub is_written: bool,
    /// The most equal parts that the task and the buffer divide into, each part of one touching only
    /// that part of the other.
    pub slabs: usize,
}

pub struct Task {
    pub job: Job,
    /// In argument order for a routine. A nest has one for each load and store.
    pub operands: Vec<Operand>,
    /// The number of parts that the work divides into.
    pub units: usize,
    /// How many equal runs of them there are, if each run must be done in order.
    pub strands: Option<usize>,
    pub cycles: f64,
    pub source: Label,
}

impl Task {
    /// The task of a step that is not control flow, on resolved buffers.
    pub(super) fn new(step: Step, buffers: &Buffers) -> Self {
        let routine = match step.work {
            Work::Nest(scheduled) => return Self::of_nest(scheduled, step.source, buffers),
            Work::Routine(routine) => routine,
            Work::Copy => Built::copy(buffers[step.reads[0]].bytes),
            Work::Control(_) => unreachable!("control flow is not a task"),
        };
        let Footprint { rows, sliced_operands, cycles } = routine.footprint();
        let operand = |buffer, is_written, is_sliced| Operand {
            buffer: buffers.resolve(buffer),
            is_written,
            slabs: if is_sliced { rows } else { 1 },
        };
        let reads = step
            .reads
            .iter()
            .zip(sliced_operands)
            .map(|(&buffer, is_sliced)| operand(buffer, false, is_sliced));
        let operands = reads.chain(step.writes.iter().map(|&buffer| operand(buffer, true, true))).collect();
        Self {
            job: Job::Routine(routine),
            operands,
            units: rows,
            strands: None,
            cycles: cycles as f64,
            source: step.source,
        }
    }

    fn of_nest(mut scheduled: Box<Scheduled>, source: Label, buffers: &Buffers) -> Self {
        scheduled.rename_buffers(&|buffer| buffers.resolve(buffer));
        let Scheduled { nest, schedule, cycles } = &*scheduled;
        let (points, unit) = (nest.points(schedule.cut.iter().copied()), schedule.unit());
        let units = points.div_ceil(unit);
        let mut traffic = 0;
        let mut operand = |element: &Element, is_written| {
            let (bytes, vars) = (buffers[element.buffer].bytes, nest.sum_vars(&element.index));
            let touched = nest.points((0..nest.extents.len()).filter(|var| vars >> var & 1 == 1));
            traffic += bytes.min(touched.saturating_mul(element.dtype.bytes()));
            let slabs = if points.is_multiple_of(unit) {
                gcd(nest.slabs(element, bytes, &schedule.cut), units)
            } else {
                1
            };
            Operand { buffer: element.buffer, is_written, slabs }
        };
        let written = nest
            .stores
            .iter()
            .map(|store| &store.0)
            .chain(schedule.passes.iter().map(|passes| &passes.partial));
        let elements = nest.loads().map(|load| (load, false)).chain(written.map(|store| (store, true)));
        let operands = elements.map(|(element, is_written)| operand(element, is_written)).collect();
        let cycles = cycles.max(traffic as f64 / BYTES_A_CYCLE);
        let summed = schedule.cut.iter().position(|&var| Some(var) == nest.summed_var());
        let strands = summed.map(|summed| nest.points(schedule.cut[..summed].iter().copied()));
        Self { job: Job::Nest(scheduled), operands, units, strands, cycles, source }
    }
}
