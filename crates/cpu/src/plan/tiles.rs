//! Chooses a pipeline's tile: small enough for the caches, large enough to reuse weights, and a fit for
//! the register blocks and the threads.

use itertools::Itertools;
use num_integer::gcd;

use super::buffers::Buffers;
use super::{Job, Pipeline, Sharing, Task};
use crate::machine::Machine;

/// Below this many cycles, waking other threads and moving data to them costs more than it saves.
const MIN_PARALLEL_CYCLES: f64 = 12_000.0;
/// Below this many, it may cost more too, if the cores share no cache.
const SURELY_PARALLEL_CYCLES: f64 = 64_000.0;
/// The least work that is worth one call of a kernel.
const MIN_CALL_CYCLES: f64 = 400.0;
/// Tiles for each thread, where nothing else decides: enough that a late thread's share can be taken over.
const TILES_A_THREAD: usize = 4;
/// The rows of a product that make good use of one read of its weights, from the second-level cache
/// and from further away.
const ROWS_FOR_NEAR_WEIGHTS: usize = 24;
const ROWS_FOR_FAR_WEIGHTS: usize = 128;

/// The bytes of the buffers that `task` touches one slab at a time, when it is cut into `units`.
pub(super) fn sliced_bytes(task: &Task, units: usize, buffers: &Buffers) -> usize {
    let sliced = task.operands.iter().filter(|operand| operand.slabs.is_multiple_of(units));
    sliced.map(|operand| operand.buffer).unique().map(|buffer| buffers[buffer].bytes).sum()
}

/// How a task's loops take to being cut.
struct Grain {
    /// The points of its cut loops in one unit of the pipeline.
    points: usize,
    /// The points in one register block, and in one run of the last cut loop.
    block: usize,
    line: usize,
    /// The bytes that every row of a product reads, and the rows in one point.
    weights: usize,
    rows: usize,
    /// The most points in a row that read the same weights.
    reuse: usize,
    cycles: f64,
}

impl Grain {
    fn of(task: &Task, units: usize) -> Self {
        let mut grain = Self {
            points: task.units / units,
            block: 1,
            line: task.units,
            weights: 0,
            rows: 1,
            reuse: 1,
            cycles: task.cycles,
        };
        if let Job::Nest(scheduled) = &task.job
            && let (nest, schedule) = (&scheduled.nest, &scheduled.schedule)
            && let (Some(&last), 1) = (schedule.cut.last(), schedule.unit())
        {
            (grain.block, grain.line) = (schedule.step(last), nest.extents[last]);
            if let Some(shared) =
                nest.factors().into_iter().flatten().find(|&factor| !nest.varies(factor, last))
            {
                let whole = (0..nest.extents.len())
                    .filter(|&var| nest.varies(shared, var) && !schedule.cut.contains(&var));
                grain.rows = nest.points(
                    (0..nest.outer).filter(|&var| !nest.varies(shared, var) && !schedule.cut.contains(&var)),
                );
                grain.reuse = nest
                    .points(schedule.cut.iter().rev().copied().take_while(|&var| !nest.varies(shared, var)));
                grain.weights = nest.points(whole).saturating_mul(nest.dtype(shared).bytes());
            }
        }
        grain
    }

    /// The fewest units that hold a whole number of `points`.
    fn units_for(&self, points: usize) -> usize {
        points / gcd(points, self.points)
    }

    /// The cycles, with those lost to partly filled blocks, for tiles of this many units.
    fn cycles_with(&self, tile: usize) -> f64 {
        let points = tile * self.points;
        let lost = match () {
            _ if self.block == 1 || points.is_multiple_of(self.line) => 0,
            _ if self.line.is_multiple_of(points) || self.line > 8 * points => {
                points.next_multiple_of(self.block) - points
            }
            _ => 2 * self.block,
        };
        self.cycles * (1.0 + 0.4 * lost as f64 / points as f64)
    }
}

/// `strands` is the number of equal runs of the units that threads can take, and divides `units`.
pub(super) fn tile(
    tasks: Vec<Task>,
    units: usize,
    strands: usize,
    buffers: &Buffers,
    machine: &Machine,
) -> Pipeline {
    let grains = tasks.iter().map(|task| Grain::of(task, units)).collect_vec();
    let cycles: f64 = tasks.iter().map(|task| task.cycles).sum();
    let threads = machine.threads.min((2.0 * cycles / MIN_PARALLEL_CYCLES) as usize).clamp(1, units);

    let weights: usize = grains.iter().map(|grain| grain.weights).sum();
    let has_weights = weights > machine.l1 / 2;
    let cache = if has_weights { machine.l2 / 4 } else { machine.l1 * 2 / 3 };
    let bytes = tasks.iter().map(|task| sliced_bytes(task, units, buffers)).max().unwrap_or(0);
    let for_cache = if has_weights || tasks.len() > 1 { bytes.div_ceil(cache) } else { 1 };
    let for_threads =
        if threads > 1 { (threads * TILES_A_THREAD).min((cycles / MIN_PARALLEL_CYCLES) as usize) } else { 1 };
    let most = (cycles / (MIN_CALL_CYCLES * tasks.len() as f64)) as usize;

    let rows = if weights > machine.l2 * 3 / 4 { ROWS_FOR_FAR_WEIGHTS } else { ROWS_FOR_NEAR_WEIGHTS };
    let least = grains.iter().map(|grain| {
        if grain.weights > machine.l1 / 2 { rows.div_ceil(grain.rows).min(grain.reuse) } else { grain.block }
            .div_ceil(grain.points)
    });
    let tiles = for_cache.max(for_threads).min(most).min(units / least.max().unwrap_or(1)).max(threads);
    let ideal = units.div_ceil(tiles.next_multiple_of(threads));

    let alignments =
        grains.iter().flat_map(|grain| [grain.units_for(grain.block), grain.units_for(grain.line)]);
    let aligned =
        alignments.flat_map(|alignment| [ideal / alignment * alignment, ideal.next_multiple_of(alignment)]);
    let lines = grains.iter().map(|grain| grain.units_for(grain.line)).unique();
    let dividing = lines.flat_map(|line| {
        (line / ideal..line / ideal + 8)
            .filter(move |&parts| parts > 0 && line.is_multiple_of(parts))
            .map(move |parts| line / parts)
    });
    let cost = |&tile: &usize| {
        let slowest_share = units.div_ceil(tile).div_ceil(threads) * tile;
        let misfit = 1.0 + 0.02 * (tile as f64 / ideal as f64).log2().powi(2);
        grains.iter().map(|grain| grain.cycles_with(tile)).sum::<f64>()
            * slowest_share.min(units).max(units / threads) as f64
            * misfit
    };
    let candidates =
        [ideal].into_iter().chain(aligned).chain(dividing).filter(|tile| (1..=units).contains(tile)).unique();
    let tile = if tiles == 1 {
        units
    } else {
        candidates.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(units)
    };
    let (tile, strand) = match units / strands {
        run if run == 1 || tile == units => (tile, 1),
        run => (1..=tile).rfind(|&part| run.is_multiple_of(part)).map_or((1, run), |part| (part, run / part)),
    };
    let sharing = match cycles {
        _ if threads == 1 || tile == units => Sharing::Never,
        ..SURELY_PARALLEL_CYCLES => Sharing::IfFaster,
        _ => Sharing::Always,
    };
    Pipeline { tasks, units, tile, strand, sharing }
}
