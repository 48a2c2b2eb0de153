//! Groups tasks into pipelines. Tasks that cut the buffers between them into the same slabs need no
//! barrier, and can pass a tile along while it is still in cache. Softmax, normalisation, attention and
//! optimiser steps all fuse this way.

use itertools::Itertools;
use num_integer::gcd;
use rustc_hash::FxHashMap;

use super::buffers::Buffers;
use super::{Control, Stage, Step, Task, Work, tiles};
use crate::machine::Machine;
use crate::nest::BufferId;

/// Bounds the memory that stays live across one pipeline.
const MAX_TASKS: usize = 64;

/// Its counts of parts are greatest common divisors, so they are zero while nothing bounds them.
#[derive(Default)]
struct Draft {
    tasks: Vec<Task>,
    units: usize,
    strands: usize,
    cycles: f64,
    /// For each buffer: the slabs that all its uses agree on, and whether one is a write.
    uses: FxHashMap<BufferId, (usize, bool)>,
}

impl Draft {
    fn of(task: Task) -> Self {
        let mut draft = Self {
            units: task.units,
            strands: task.strands.unwrap_or(0),
            cycles: task.cycles,
            ..Self::default()
        };
        task.operands
            .iter()
            .for_each(|operand| draft.note(operand.buffer, (operand.slabs, operand.is_written)));
        draft.tasks.push(task);
        draft
    }

    fn note(&mut self, buffer: BufferId, (slabs, is_written): (usize, bool)) {
        let known = self.uses.entry(buffer).or_default();
        *known = (gcd(known.0, slabs), known.1 | is_written);
    }

    fn extend(&mut self, later: Self, units: usize) {
        later.uses.into_iter().for_each(|(buffer, how)| self.note(buffer, how));
        (self.units, self.strands, self.cycles) =
            (units, gcd(self.strands, later.strands), self.cycles + later.cycles);
        self.tasks.extend(later.tasks);
    }

    /// For each buffer that both use: the slabs that they agree on, and whether one writes it.
    fn shared_with(&self, later: &Self) -> impl Iterator<Item = (usize, bool)> {
        later.uses.iter().filter_map(|(buffer, theirs)| {
            self.uses.get(buffer).map(|ours| (gcd(ours.0, theirs.0), ours.1 | theirs.1))
        })
    }
}

/// The units of one pipeline of all these drafts, if that is worth having and each hands slabs to the last.
fn joint_units(drafts: &[&Draft], buffers: &Buffers, machine: &Machine) -> Option<usize> {
    let shared = drafts.iter().array_combinations().flat_map(|[first, later]| first.shared_with(later));
    let slabs = shared.filter_map(|(slabs, is_written)| is_written.then_some(slabs));
    let units = slabs.chain(drafts.iter().map(|draft| draft.units)).fold(0, gcd);
    let strands = drafts.iter().map(|draft| draft.strands).fold(units, gcd);
    let shares_well =
        strands > 1 && (strands.is_multiple_of(machine.threads) || strands >= 4 * machine.threads);
    let stays_in_cache = |task: &Task| tiles::sliced_bytes(task, units, buffers) / units <= machine.l2 / 2;
    let (last, others) = drafts.split_last()?;
    let is_worthwhile = shares_well
        && drafts.iter().map(|draft| draft.tasks.len()).sum::<usize>() <= MAX_TASKS
        && others.iter().all(|other| other.shared_with(last).any(|(slabs, _)| slabs.is_multiple_of(units)))
        && drafts.iter().all(|draft| draft.units == units || draft.tasks.iter().all(stays_in_cache));
    is_worthwhile.then_some(units)
}

enum Entry {
    Draft(Draft),
    Control(Control<Vec<Stage>>),
}

/// The entries, by number, that last wrote a buffer and that have read it since.
#[derive(Default)]
struct History {
    writer: Option<usize>,
    readers: Vec<usize>,
}

#[derive(Default)]
struct Grouping {
    entries: Vec<Entry>,
    /// Each entry's place in the order of execution.
    ranks: Vec<usize>,
    last: Option<usize>,
    histories: FxHashMap<BufferId, History>,
}

pub(super) fn group(steps: Vec<Step>, buffers: &Buffers, machine: &Machine) -> Vec<Stage> {
    let mut grouping = Grouping::default();
    for step in steps {
        let [reads, writes] =
            [&step.reads, &step.writes].map(|ids| ids.iter().map(|&id| buffers.resolve(id)).collect_vec());
        let entry = match step.work {
            Work::Control(control) => {
                let control =
                    control.map(|buffer| buffers.resolve(buffer), |steps| group(steps, buffers, machine));
                grouping.append(Entry::Control(control))
            }
            _ => {
                let task = Draft::of(Task::new(step, buffers));
                grouping.join_feeders(&task, buffers, machine);
                let latest = grouping.latest_conflict(&reads, &writes);
                grouping.place(task, latest, buffers, machine)
            }
        };
        reads.into_iter().for_each(|read| grouping.histories.entry(read).or_default().readers.push(entry));
        grouping.histories.extend(
            writes.into_iter().map(|write| (write, History { writer: Some(entry), readers: Vec::new() })),
        );
    }
    let in_order = grouping.entries.into_iter().zip(grouping.ranks).sorted_by_key(|entry| entry.1);
    let stages = in_order.filter_map(|(entry, _)| match entry {
        Entry::Draft(Draft { tasks, units, strands, .. }) => (!tasks.is_empty())
            .then(|| Stage::Pipeline(tiles::tile(tasks, units, gcd(units, strands), buffers, machine))),
        Entry::Control(control) => Some(Stage::Control(control)),
    });
    stages.collect()
}

impl Grouping {
    /// The last entry that a step cannot run before.
    fn latest_conflict(&self, reads: &[BufferId], writes: &[BufferId]) -> Option<usize> {
        let history = |buffer| self.histories.get(buffer);
        let writers = reads.iter().chain(writes).filter_map(history).filter_map(|history| history.writer);
        let readers = writes.iter().filter_map(history).flat_map(|history| history.readers.iter().copied());
        writers.chain(readers).max_by_key(|&entry| self.ranks[entry])
    }

    fn append(&mut self, entry: Entry) -> usize {
        self.ranks.push(self.entries.len());
        self.entries.push(entry);
        *self.last.insert(self.entries.len() - 1)
    }

    /// Makes one pipeline of the last two, if both feed `task` and it can then join them. One entry is left empty.
    fn join_feeders(&mut self, task: &Draft, buffers: &Buffers, machine: &Machine) -> Option<()> {
        let last = self.last?;
        let mut writers = task.uses.keys().filter_map(|buffer| self.histories.get(buffer)?.writer);
        let previous = writers.find(|&writer| self.ranks[writer] + 1 == self.ranks[last])?;
        let [Entry::Draft(first), Entry::Draft(second)] =
            self.entries.get_disjoint_mut([previous, last]).ok()?
        else {
            return None;
        };
        let units = joint_units(&[first, second, task], buffers, machine)?;
        for buffer in first.uses.keys() {
            let history = self.histories.entry(*buffer).or_default();
            history
                .writer
                .iter_mut()
                .chain(&mut history.readers)
                .filter(|entry| **entry == previous)
                .for_each(|entry| *entry = last);
        }
        first.extend(std::mem::take(second), units);
        std::mem::swap(first, second);
        Some(())
    }

    /// Puts a task in the pipeline that feeds it, or in a later one that reads the same slabs, or in a new one.
    fn place(&mut self, task: Draft, latest: Option<usize>, buffers: &Buffers, machine: &Machine) -> usize {
        let largest = task.uses.keys().copied().max_by_key(|&buffer| (buffers[buffer].bytes, buffer));
        let sibling = largest.and_then(|buffer| self.histories.get(&buffer)?.readers.last().copied());
        let sibling =
            sibling.filter(|&entry| latest.is_none_or(|latest| self.ranks[entry] > self.ranks[latest]));
        for entry in [self.last, sibling, latest].into_iter().flatten() {
            if let Entry::Draft(draft) = &mut self.entries[entry]
                && let Some(units) = joint_units(&[draft, &task], buffers, machine)
            {
                draft.extend(task, units);
                return entry;
            }
        }
        // A side input goes ahead of the last pipeline, which can then go on growing.
        let is_heavier =
            |&last: &usize| matches!(&self.entries[last], Entry::Draft(draft) if draft.cycles > task.cycles);
        let overtaken = self.last.filter(|&last| latest != Some(last)).filter(is_heavier);
        let entry = self.append(Entry::Draft(task));
        if let Some(overtaken) = overtaken {
            self.ranks.swap(entry, overtaken);
            self.last = Some(overtaken);
        }
        entry
    }
}
