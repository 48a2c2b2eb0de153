//! One register block: its reduction loops, then its stores.

use cranelift_entity::EntityRef;
use xlarun_jit::{Address, BinaryOp, Compare, Extent, IntOp, Memory, Variable, Vector};

use super::elementwise;
use super::values::Truth;
use super::{Emitter, Focus};
use crate::nest::{Affine, Element, Node, NodeId, Reduction, Var};
use crate::schedule::op_cycles;

/// A reduction of at most this many turns has no loops, so that its bounds checks fold away.
const MAX_UNROLLED_TURNS: usize = 16;
/// The vectors of work that one turn of an inner loop aims for.
const UNROLLED_VECTORS: usize = 32;
/// Above this many cycles a block, what follows a reduction loops over the rows instead of being copied for each.
const MAX_UNROLLED_FINISH: f64 = 96.0;

/// The accumulators of a block, by row, then vector, then operand.
type Accumulators = Vec<Vec<Vec<Variable>>>;

impl Emitter<'_> {
    fn rows(&self) -> usize {
        self.schedule.rows.map_or(1, |rows| self.bindings[rows.var].count)
    }

    fn vectors(&self) -> usize {
        self.schedule
            .vector
            .map_or(1, |vector| self.bindings[vector.var].count.div_ceil(self.b.isa().lanes()))
    }

    fn reduces_across_lanes(&self) -> bool {
        self.schedule.vector.is_some_and(|vector| vector.var >= self.nest.outer)
    }

    pub(super) fn extent(&self, count: usize) -> Extent {
        if count >= self.b.isa().lanes() { Extent::All } else { Extent::First(count) }
    }

    /// Moves the focus to one vector of one row of the block.
    fn focus_on(&mut self, row: usize, vector: usize) {
        let along = self.schedule.vector.map(|vector| vector.var);
        let start = vector * self.b.isa().lanes();
        let lanes =
            self.ragged.unwrap_or(self.extent(along.map_or(1, |var| self.bindings[var].count - start)));
        let shifts = [self.schedule.rows.map(|rows| (rows.var, row)), along.map(|var| (var, start))];
        self.focus = Focus { along, lanes, shifts };
        self.values.fill(None);
    }

    pub(super) fn block(&mut self) {
        if let Some(reduction) = &self.nest.reduction {
            return self.reduce(reduction);
        }
        let transposed = self.transposed_load();
        for (row, vector) in itertools::iproduct!(0..self.rows(), 0..self.vectors()) {
            self.focus_on(row, vector);
            if let Some((load, rows)) = &transposed {
                self.values[load.index()] =
                    Some(elementwise::from_vector(&mut self.b, self.nest.dtype(*load), rows[row]));
            }
            self.store_results();
        }
    }

    /// Reads the block of a copy's source along its rows, and turns it round.
    fn transposed_load(&mut self) -> Option<(NodeId, Vec<Vector>)> {
        let (rows, vector) = self
            .schedule
            .rows
            .zip(self.schedule.vector)
            .filter(|_| self.schedule.transposes && self.ragged.is_none())?;
        let (load, lanes) = (self.nest.stores[0].1, self.extent(self.rows()));
        let mut lines = Vec::new();
        for line in 0..self.bindings[vector.var].count {
            self.focus = Focus {
                along: Some(rows.var),
                lanes,
                shifts: [Some((vector.var, line)), Some((rows.var, 0))],
            };
            self.values.fill(None);
            let loaded = self.value(load);
            lines.push(elementwise::to_vector(&mut self.b, loaded));
        }
        lines.resize(self.b.isa().lanes(), lines[0]);
        self.b.transpose(&mut lines);
        Some((load, lines))
    }

    fn store_results(&mut self) {
        let guard = &self.nest.stores[0].0.guard;
        let Truth::Uniform(fits) = self.truth(guard) else { return self.store_unconditionally() };
        self.assumed = guard;
        self.when(fits, Self::store_unconditionally);
        self.assumed = &[];
    }

    fn store_unconditionally(&mut self) {
        if self.nest.ordered {
            // One store may overwrite what the next reads.
            self.nest.stores.iter().for_each(|&(_, value)| _ = self.value(value));
        }
        for (element, value) in &self.nest.stores {
            let value = self.value(*value);
            let mut value = elementwise::to_vector(&mut self.b, value);
            if let Some(var) = self.nest.summed_var() {
                let earlier = Element { guard: vec![Affine::var(var) + -1], ..element.clone() };
                let earlier = self.load(&earlier, Memory::Mutable);
                value = self.b.binary(BinaryOp::Add, earlier, value);
            }
            if self.schedule.interleaves && self.ragged.is_none() {
                self.store_interleaved(element, value)
            } else {
                self.store(element, value)
            }
        }
    }

    fn reduce(&mut self, reduction: &Reduction) {
        let vectors = match self.schedule.vector.filter(|_| self.reduces_across_lanes()) {
            Some(vector) => vector.size.min(self.nest.extents[vector.var]).div_ceil(self.b.isa().lanes()),
            None => self.vectors(),
        };
        let mut accumulators = vec![vec![Vec::new(); vectors]; self.rows()];
        for (row, vector) in itertools::iproduct!(0..self.rows(), 0..vectors) {
            self.focus_on(row, if self.reduces_across_lanes() { 0 } else { vector });
            for &initial in &reduction.initial {
                let initial = self.value(initial);
                let initial = elementwise::to_vector(&mut self.b, initial);
                accumulators[row][vector].push(self.b.variable(initial));
            }
        }
        let along = self.schedule.vector.map(|vector| vector.var);
        let mut order: Vec<_> = self.nest.reduction_vars().collect();
        order.sort_by_key(|&var| Some(var) == along);
        let (Some(passes), Some(pass)) = (&self.schedule.passes, self.pass) else {
            self.reduction_loops(&order, &accumulators);
            return self.finish(&accumulators);
        };

        let points = || itertools::iproduct!(0..accumulators.len(), 0..vectors);
        self.when(pass, |emitter| {
            for (row, vector) in points() {
                emitter.focus_on(row, vector);
                let partial = emitter.load(&passes.partial, Memory::Mutable);
                emitter.b.set(accumulators[row][vector][0], partial);
            }
        });
        let length = self.nest.extents[order[0]];
        let next_pass = self.b.int_op_with(IntOp::Add, pass, passes.size as i64);
        let end = self.b.int_op_with(IntOp::Min, next_pass, length as i64);
        let step = if order.len() == 1 {
            num_integer::gcd(self.unrolling(), num_integer::gcd(passes.size, length))
        } else {
            1
        };
        self.repeat(pass, end, step, |emitter, index| {
            emitter.bind(order[0], index, step, (0, length as i64 - 1), &mut |emitter| {
                emitter.unrolled(&order, &accumulators)
            });
        });
        let length = self.b.int(length as i64);
        let [goes_on, is_last] =
            [Compare::Lt, Compare::Ge].map(|compare| self.b.int_compare(compare, next_pass, length));
        self.when(goes_on, |emitter| {
            for (row, vector) in points() {
                emitter.focus_on(row, vector);
                let partial = emitter.b.get(accumulators[row][vector][0]);
                emitter.store(&passes.partial, partial);
            }
        });
        self.when(is_last, |emitter| emitter.finish(&accumulators));
    }

    /// How many turns of the innermost reduction loop are written out.
    fn unrolling(&self) -> usize {
        let work = self.rows() * self.vectors() * self.nest.nodes().len().div_ceil(16);
        UNROLLED_VECTORS.div_ceil(work).next_power_of_two().min(4)
    }

    fn reduction_loops(&mut self, order: &[Var], accumulators: &Accumulators) {
        let Some(&var) = order.first() else { return self.accumulate(accumulators) };
        let extent = self.nest.extents[var];
        if self.schedule.step(var) > 1 {
            return self.fixed_span(var, 0, extent, self.schedule.step(var), &mut |emitter| {
                emitter.accumulate(accumulators)
            });
        }
        let step = match order {
            _ if self.nest.points(order.iter().copied()) <= MAX_UNROLLED_TURNS => extent,
            [_] => self.unrolling(),
            _ => 1,
        };
        self.fixed_span(var, 0, extent, step, &mut |emitter| emitter.unrolled(order, accumulators));
    }

    /// Emits the inner reduction loops once for each bound point of the first.
    fn unrolled(&mut self, order: &[Var], accumulators: &Accumulators) {
        let bound = self.bindings[order[0]];
        if order.len() == 1 {
            self.focus_on(0, 0);
            self.prefetch_next_panel(bound.count);
        }
        for turn in 0..bound.count {
            self.bindings[order[0]].offset = bound.offset + turn as i64;
            self.reduction_loops(&order[1..], accumulators);
        }
        self.bindings[order[0]] = bound;
    }

    fn set_accumulator_nodes(&mut self, values: &[Vector]) {
        for (id, node) in self.nest.nodes() {
            if let Node::Accumulator(dtype, operand) = *node {
                self.values[id.index()] = Some(elementwise::from_vector(&mut self.b, dtype, values[operand]));
            }
        }
    }

    fn accumulate(&mut self, accumulators: &Accumulators) {
        for (row, vector) in itertools::iproduct!(0..self.rows(), 0..self.vectors()) {
            self.focus_on(row, vector);
            let variables = &accumulators[row][vector];
            let real_lanes = self.lane_mask().filter(|_| self.reduces_across_lanes());
            if let (Some(factors), None) = (self.nest.factors(), real_lanes) {
                let [left, right] = factors.map(|factor| {
                    let factor = self.value(factor);
                    elementwise::to_vector(&mut self.b, factor)
                });
                self.b.accumulate(variables[0], left, right);
                continue;
            }
            let old: Vec<_> = variables.iter().map(|&variable| self.b.get(variable)).collect();
            self.set_accumulator_nodes(&old);
            let next = self.nest.reduction.iter().flat_map(|reduction| &reduction.next);
            let new: Vec<_> = next.map(|&next| self.value(next)).collect();
            for ((&variable, old), new) in variables.iter().zip(old).zip(new) {
                let new = elementwise::to_vector(&mut self.b, new);
                let new = real_lanes.map_or(new, |mask| self.b.select(mask, new, old));
                self.b.set(variable, new);
            }
        }
    }

    /// Computes and stores what follows the reduction.
    fn finish(&mut self, accumulators: &Accumulators) {
        let read =
            |variables: &Vec<Variable>| variables.iter().map(|&variable| self.b.get(variable)).collect();
        let totals: Vec<Vec<_>> = accumulators.iter().flatten().map(read).collect();
        let rows = totals.chunks(accumulators[0].len());
        if self.reduces_across_lanes() {
            let rows: Vec<Vec<_>> =
                rows.map(|totals| totals.iter().map(|operands| operands[0]).collect()).collect();
            let along = self
                .schedule
                .rows
                .map(|rows| rows.var)
                .filter(|&var| rows.len() > 1 && self.nest.stores_along(var));
            let together = if along.is_some() { self.b.isa().lanes() } else { 1 };
            for (group, rows) in rows.chunks(together).enumerate() {
                let totals = self.combine_lanes(rows);
                self.focus_on(group * together, 0);
                (self.focus.along, self.focus.lanes) = (along, self.extent(rows.len()));
                self.finish_point(&[totals]);
            }
        } else if self.rows() > 1
            && !self.schedule.interleaves
            && totals[0].len() == 1
            && self.finish_cycles() * totals.len() as f64 > MAX_UNROLLED_FINISH
        {
            self.finish_in_a_loop(&totals.concat());
        } else {
            for (row, totals) in rows.enumerate() {
                for (vector, totals) in totals.iter().enumerate() {
                    self.focus_on(row, vector);
                    self.finish_point(totals);
                }
            }
        }
    }

    fn finish_point(&mut self, totals: &[Vector]) {
        self.set_accumulator_nodes(totals);
        self.store_results();
    }

    fn finish_cycles(&self) -> f64 {
        let needed = self.nest.reachable(self.nest.stores.iter().map(|store| store.1));
        let cycles = self.nest.nodes().filter(|(id, _)| needed[id.index()]).map(|(id, node)| match node {
            Node::Apply(op, _) => op_cycles(*op, self.nest.dtype(id)),
            _ => 0.25,
        });
        cycles.sum()
    }

    fn finish_in_a_loop(&mut self, totals: &[Vector]) {
        let (rows, vectors, isa) = (self.rows(), self.vectors(), self.b.isa());
        let var = self.schedule.rows.expect("the block has several rows").var;
        let storage = self.b.lane(totals[0]).storage();
        let vector_bytes = isa.lanes() * storage.bytes();
        let spill = *self.spill.get_or_insert_with(|| self.b.stack(isa.vector_registers() * vector_bytes));
        for (position, &total) in totals.iter().enumerate() {
            self.b.store(
                storage,
                Address::from(spill).plus((position * vector_bytes) as i64),
                total,
                Extent::All,
            );
        }
        let (bound, [zero, end]) = (self.bindings[var], [0, rows].map(|bound| self.b.int(bound as i64)));
        self.repeat(zero, end, 1, |emitter, row| {
            let start = emitter.b.int_op(IntOp::Add, bound.base.unwrap_or(zero), row);
            let start = emitter.b.int_op_with(IntOp::Add, start, bound.offset);
            let offset = emitter.b.int_op_with(IntOp::Mul, row, (vectors * vector_bytes) as i64);
            let saved = Address::from(emitter.b.int_op(IntOp::Add, spill, offset));
            emitter.bind(var, start, 1, bound.range, &mut |emitter| {
                for vector in 0..vectors {
                    let total = emitter.b.load(
                        storage,
                        saved.plus((vector * vector_bytes) as i64),
                        Extent::All,
                        Memory::Mutable,
                    );
                    emitter.focus_on(0, vector);
                    emitter.finish_point(&[total]);
                }
            });
        });
    }
}
