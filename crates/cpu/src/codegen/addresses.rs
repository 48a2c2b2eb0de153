//! Loads and stores at the focus, in the cheapest form that their index allows.

use cranelift_entity::EntityRef;
use xlarun_jit::{Address, Extent, IntOp, Lane, Memory, Vector};

use super::elementwise::storage;
use super::values::Truth;
use super::{Emitter, TILE_ARGUMENTS};
use crate::machine::CACHE_LINE;
use crate::nest::{Affine, Atom, Element};

/// A load this many elements outside its buffer seldom leaves the mapped pages.
const NEAR: i64 = 1024;

impl Emitter<'_> {
    /// The address of the first lane's element, less what differs between lanes.
    pub(super) fn address(&mut self, element: &Element) -> Address {
        let start = self.b.argument(TILE_ARGUMENTS + element.buffer.index());
        let (base, offset) = self.scalar_part(start, &element.index, element.dtype.bytes() as i64);
        Address { base, offset }
    }

    /// The address for a guarded load along the lanes. Where no lane holds it is kept close to the buffer, since
    /// a load from an unmapped page is very slow even if it is all masked off.
    fn nearby_address(&mut self, element: &Element) -> Address {
        let ((low, high), (first, last)) =
            (self.bound_range(&element.index), self.nest.range_where(&element.index, &element.guard));
        if first.saturating_sub(low) < NEAR && high.saturating_sub(last) < NEAR {
            return self.address(element);
        }
        let (start, index) =
            (self.b.argument(TILE_ARGUMENTS + element.buffer.index()), self.uniform(&element.index));
        let index = self.b.int_op_with(IntOp::Max, index, first.saturating_sub(self.b.isa().lanes() as i64));
        let index = self.b.int_op_with(IntOp::Min, index, last);
        let offset = self.b.int_op_with(IntOp::Mul, index, element.dtype.bytes() as i64);
        self.b.int_op(IntOp::Add, start, offset).into()
    }

    /// Asks for one line of what the next panel of a packed operand holds for these `turns` of the reduction.
    /// Successive blocks of rows ask for successive lines, so the panel arrives while this one is in use.
    pub(super) fn prefetch_next_panel(&mut self, turns: usize) {
        let (Some(vector), Some(rows)) = (self.schedule.vector, self.schedule.rows) else { return };
        let panel_stride = |load: &Element| load.index.coefficient(Atom::BlockStart(vector.var));
        let Some(packed) = self.nest.loads().find(|load| panel_stride(load) != 0) else { return };
        let inner_loops = self.schedule.order.iter().skip_while(|&&var| var != vector.var).skip(1);
        if self.nest.points(inner_loops.clone().copied()) <= rows.size {
            return;
        }
        let zero = self.b.int(0);
        let block = inner_loops.fold(zero, |outer, &var| {
            let (position, step) = (self.uniform(&Affine::var(var)), self.schedule.step(var));
            let block = self.b.int_div(position, step as i64);
            let passed = self.b.int_op_with(IntOp::Mul, outer, self.nest.extents[var].div_ceil(step) as i64);
            self.b.int_op(IntOp::Add, passed, block)
        });
        let width = vector.size * packed.dtype.bytes();
        let lines = (turns * width).div_ceil(CACHE_LINE).next_power_of_two();
        let line = self.b.int_op_with(IntOp::And, block, lines as i64 - 1);
        let offset = self.b.int_op_with(IntOp::Mul, line, CACHE_LINE as i64);
        let current = self.address(packed).plus((panel_stride(packed) + 1) * width as i64);
        let base = self.b.int_op(IntOp::Add, current.base, offset);
        self.b.prefetch(Address { base, ..current });
    }

    fn lane_stride(&self, element: &Element) -> Option<i64> {
        self.focus.along.map_or(Some(0), |var| self.nest.constant_stride(&element.index, var))
    }

    fn lane_offsets(&mut self, element: &Element) -> Vector {
        let reach = |&(atom, coefficient): &(_, i64)| {
            let (low, high) = self.nest.atom_range(atom);
            low.abs().max(high.abs()).saturating_mul(coefficient.abs())
        };
        let is_narrow = element.index.terms().iter().map(reach).fold(0, i64::saturating_add) < 1 << 30;
        self.lane_part(&element.index, if is_narrow { Lane::I32 } else { Lane::I64 })
    }

    /// The real lanes in which `truth` holds.
    fn lanes_where(&mut self, truth: Truth) -> Extent {
        if let Truth::Always = truth {
            return self.focus.lanes;
        }
        let holds = self.mask(truth);
        Extent::Masked(self.lane_mask().map_or(holds, |real| self.b.mask_and(holds, real)))
    }

    pub(super) fn load(&mut self, element: &Element, memory: Memory) -> Vector {
        let truth = self.truth(&element.guard);
        if let Truth::Never = truth {
            return self.zero(element.dtype);
        }
        if let Some(loaded) = self.load_interleaved(element, memory) {
            return loaded;
        }
        let (storage, address) = (storage(element.dtype), self.address(element));
        match (self.lane_stride(element), truth) {
            (Some(0), Truth::Always) => self.b.load_splat(storage, address, memory),
            (Some(0), _) if element.guard.iter().all(|condition| self.is_uniform(condition)) => {
                let (holds, first) = (self.mask(truth), self.b.constant_mask(1));
                let lanes = Extent::Masked(self.b.mask_and(holds, first));
                let loaded = self.b.load(storage, address, lanes, memory);
                self.b.shuffle(loaded, loaded, |_| 0)
            }
            (Some(1), _) => {
                let address = if let Truth::Always = truth { address } else { self.nearby_address(element) };
                let lanes = self.lanes_where(truth);
                self.b.load(storage, address, lanes, memory)
            }
            (Some(stride), Truth::Always) if stride.abs() <= 4 && self.ragged.is_none() => {
                self.b.load_strided(storage, address, stride, self.focus.lanes, memory)
            }
            _ => {
                let (offsets, lanes) = (self.lane_offsets(element), self.lanes_where(truth));
                self.b.gather(storage, address, offsets, lanes, memory)
            }
        }
    }

    pub(super) fn store(&mut self, element: &Element, value: Vector) {
        let truth = self.truth(&element.guard);
        let (storage, address, lanes) =
            (storage(element.dtype), self.address(element), self.lanes_where(truth));
        if self.focus.along.is_none() || self.lane_stride(element) == Some(1) {
            self.b.store(storage, address, value, lanes);
        } else {
            let offsets = self.lane_offsets(element);
            self.b.scatter(storage, address, offsets, value, lanes);
        }
    }
}
