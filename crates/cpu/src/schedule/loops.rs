//! Orders the outer loops for the caches, and chooses those that threads share out.

use super::{Passes, Schedule, Surroundings};
use crate::machine::{CACHE_LINE, Machine};
use crate::nest::{Affine, Element, Nest, Node, NodeId, Var};

/// With fewer rows than this a thread, streaming all of a large operand costs more than the arithmetic.
const ROWS_TO_HIDE_STREAMING: usize = 40;

pub(super) fn arrange(
    nest: &Nest,
    schedule: &mut Schedule,
    machine: &Machine,
    surroundings: &mut dyn Surroundings,
) {
    schedule.order = (0..nest.outer).collect();
    schedule.cut = cut(schedule);
    if nest.ordered {
        // Only leading loops that each store to a part of their own can be shared out.
        let parts = nest
            .stores
            .iter()
            .map(|(stored, _)| nest.slabs(stored, surroundings.bytes(stored.buffer), &schedule.cut));
        let parts = parts.min().unwrap_or(1);
        while nest.points(schedule.cut.iter().copied()) > parts {
            schedule.cut.pop();
        }
        return;
    }
    let Some(product) = Product::recognise(nest, schedule) else {
        // A product that runs along its sums, with one block of rows, shares out its columns.
        let is_one_block = nest.outer == 2 && schedule.step(0) >= nest.extents[0];
        if is_one_block
            && nest.factors().is_some()
            && nest.extents[1] >= machine.threads * ROWS_TO_HIDE_STREAMING
        {
            schedule.order.reverse();
            schedule.cut = cut(schedule);
        }
        return;
    };

    let first_row = (0..nest.outer).find(|&var| !nest.varies(product.vector, var)).unwrap_or(nest.outer);
    let is_column = |var: &Var| {
        nest.varies(product.vector, *var) && (*var > first_row || !nest.varies(product.scalar, *var))
    };
    let (columns, others): (Vec<_>, Vec<_>) = (0..nest.outer).partition(is_column);
    let bytes = nest
        .points(columns.iter().copied().chain(nest.reduction_vars()))
        .saturating_mul(product.element_bytes);
    let panels: usize = columns.iter().map(|&var| nest.extents[var].div_ceil(schedule.step(var))).product();
    let rows = nest.points(others.iter().copied());
    let block_rows = schedule.rows.map_or(1, |rows| rows.size);
    let enough_rows =
        machine.threads * if bytes > machine.l2 / 2 { ROWS_TO_HIDE_STREAMING } else { block_rows };

    if rows < enough_rows && panels >= machine.threads.min(rows.div_ceil(block_rows)).max(2) {
        schedule.order = [columns, others].concat();
        schedule.cut = cut(schedule);
    } else if bytes > machine.l1 / 2 {
        // Each panel serves all the rows of a tile before the next is read.

        let goes_outside = |var: &Var| *var < first_row || is_column(var);
        schedule.cut.retain(|var| *var < first_row || !is_column(var));
        let (outside, inside): (Vec<_>, Vec<_>) = (0..nest.outer).partition(goes_outside);
        schedule.order = [outside, inside].concat();
    }
    if schedule.rows.is_some_and(|block| rows > block.size) {
        schedule.passes = product.passes(nest, schedule, machine, surroundings);
    }
}

/// The leading loops, as far as the first that moves in blocks.
fn cut(schedule: &Schedule) -> Vec<Var> {
    let single = schedule.order.iter().take_while(|&&var| schedule.step(var) == 1).count();
    let blocked = schedule.order.get(single).copied();
    let is_paneled = schedule.has_panels && blocked == schedule.vector.map(|vector| vector.var);
    schedule.order[..single].iter().copied().chain(blocked.filter(|_| single == 0 || !is_paneled)).collect()
}

/// A sum of products in which one factor is read as vectors, and the other one element at a time.
struct Product {
    vector: NodeId,
    scalar: NodeId,
    element_bytes: usize,
}

impl Product {
    fn recognise(nest: &Nest, schedule: &Schedule) -> Option<Self> {
        let var = schedule.vector.map(|vector| vector.var).filter(|&var| var < nest.outer)?;
        let [left, right] = nest.factors()?;
        let (vector, scalar) = if nest.varies(left, var) { (left, right) } else { (right, left) };
        let is_product =
            nest.varies(vector, var) && !nest.varies(scalar, var) && !nest.reduction_vars().is_empty();
        is_product.then(|| Self { vector, scalar, element_bytes: nest.dtype(vector).bytes() })
    }

    fn passes(
        &self,
        nest: &Nest,
        schedule: &Schedule,
        machine: &Machine,
        surroundings: &mut dyn Surroundings,
    ) -> Option<Passes> {
        let (vector, last) = (schedule.vector?, nest.extents.len() - 1);
        let pitch = |id: NodeId| match nest.node(id) {
            Node::Load(element) => element.index.stride(last).unsigned_abs() as usize * self.element_bytes,
            _ => 0,
        };
        // Lines that are a large power of two apart crowd into few of the cache's sets.
        let crowding =
            |pitch: usize| if pitch == 0 { 0 } else { (1 << pitch.trailing_zeros()).min(64 * CACHE_LINE) };
        let panel = (vector.size.min(nest.extents[vector.var]) * self.element_bytes)
            .max(crowding(pitch(self.vector)));
        let bytes_a_turn = (panel + crowding(pitch(self.scalar))) * nest.points(nest.outer + 1..=last);
        let length = nest.extents[nest.outer];
        let count = length.div_ceil((machine.l2 / 2 / bytes_a_turn).max(1));
        (count > 1).then(|| {
            let vars: Vec<_> = (0..nest.outer).map(Affine::var).collect();
            let partial = Element {
                buffer: surroundings.scratch(nest.points(0..nest.outer) * self.element_bytes),
                dtype: nest.dtype(self.vector),
                index: Affine::row_major(&vars, &nest.extents[..nest.outer]),
                guard: Vec::new(),
            };
            Passes { size: length.div_ceil(count), partial }
        })
    }
}
