//! The value of each node at the focus.

use cranelift_entity::EntityRef;
use smallvec::SmallVec;
use xlarun_hlo::{DType, Elementwise};
use xlarun_jit::{BinaryOp, Compare, Extent, Int, IntOp, Lane, Mask, Memory, Vector};

use super::Emitter;
use super::elementwise::{self, Lanes};
use crate::nest::{ALL_OF_S32, Affine, Atom, Element, Guard, Interval, Node, NodeId, Var};

/// Where a guard holds, within the focus.
#[derive(Clone, Copy)]
pub(super) enum Truth {
    Never,
    Always,
    /// In all lanes or none.
    Uniform(Int),
    InLanes(Mask),
}

impl Emitter<'_> {
    pub(super) fn value(&mut self, id: NodeId) -> Lanes {
        if let Some(value) = self.values[id.index()] {
            return value;
        }
        let nest = self.nest;
        let value = match nest.node(id) {
            Node::Constant(dtype, bits) => elementwise::constant(&mut self.b, *dtype, *bits),
            Node::Load(element) => {
                let loaded = self.load(element, self.memory(element));
                elementwise::from_vector(&mut self.b, element.dtype, loaded)
            }
            Node::Index(dtype, sum) => Lanes::Vector(self.by_lane(sum, elementwise::storage(*dtype).lane())),
            Node::Holds(guard) => {
                let truth = self.truth(guard);
                Lanes::Mask(self.mask(truth))
            }
            Node::Apply(op, operands) => match self.settled_choice(*op, operands) {
                Some(chosen) => self.value(chosen),
                None => {
                    let operands: SmallVec<[_; 3]> =
                        operands.iter().map(|&operand| (self.value(operand), nest.dtype(operand))).collect();
                    elementwise::apply(&mut self.b, *op, &operands)
                }
            },
            Node::Quotient(sum, divisor) => {
                // Division rounds toward zero, so the dividend is first made positive.
                let bias = nest.range(sum).0.min(0).div_euclid(*divisor);
                let dividend = sum.clone() + -bias * divisor;
                let dividend = self.by_lane(&dividend, self.index_lane(&dividend));
                let quotient = self.b.binary_with(BinaryOp::Div, dividend, *divisor as u64);
                Lanes::Vector(self.offset_lanes(quotient, bias))
            }
            Node::Clamp(operand, (low, high)) => {
                let operand = self.vector(*operand);
                let [low, high] = [*low, *high].map(|bound| self.index_constant(self.b.lane(operand), bound));
                let raised = self.b.binary(BinaryOp::Max, operand, low);
                Lanes::Vector(self.b.binary(BinaryOp::Min, raised, high))
            }
            Node::Accumulator(..) => unreachable!("accumulators are set before their users are emitted"),
        };
        *self.values[id.index()].insert(value)
    }

    fn vector(&mut self, id: NodeId) -> Vector {
        let value = self.value(id);
        elementwise::to_vector(&mut self.b, value)
    }

    fn memory(&self, element: &Element) -> Memory {
        let is_written = self.nest.stores.iter().any(|(stored, _)| stored.buffer == element.buffer);
        if is_written { Memory::Mutable } else { Memory::Constant }
    }

    /// The operand that a select takes, if the loops' bounds decide it.
    fn settled_choice(&mut self, op: Elementwise, operands: &[NodeId]) -> Option<NodeId> {
        let (Elementwise::Select, Node::Holds(guard)) = (op, self.nest.node(operands[0])) else {
            return None;
        };
        match self.truth(guard) {
            Truth::Always => Some(operands[1]),
            Truth::Never => Some(operands[2]),
            _ => None,
        }
    }

    pub(super) fn shift(&self, var: Var) -> i64 {
        self.focus.shifts.iter().flatten().find(|shift| shift.0 == var).map_or(0, |shift| shift.1 as i64)
    }

    /// The range of `sum` over all points that the enclosing loops may reach.
    pub(super) fn bound_range(&self, sum: &Affine) -> Interval {
        self.range_with(sum, &|var| self.bindings[var].range)
    }

    fn focus_range(&self, sum: &Affine) -> Interval {
        self.range_with(sum, &|var| {
            let binding = &self.bindings[var];
            let first = binding.offset + self.shift(var);
            let lanes = if self.focus.along == Some(var) { self.b.isa().lanes() as i64 } else { 1 };
            if binding.base.is_some() {
                binding.range
            } else {
                (first, binding.range.1.min(first + lanes - 1))
            }
        })
    }

    fn range_with(&self, sum: &Affine, var_range: &dyn Fn(Var) -> Interval) -> Interval {
        let shallow =
            |atom| if let Atom::Var(var) = atom { var_range(var) } else { self.nest.atom_range(atom) };
        sum.range(|atom| match atom {
            Atom::Node(id) if let Node::Quotient(dividend, divisor) = self.nest.node(id) => {
                let (low, high) = dividend.range(shallow);
                (low.div_euclid(*divisor), high.div_euclid(*divisor))
            }
            _ => shallow(atom),
        })
    }

    pub(super) fn is_uniform(&self, sum: &Affine) -> bool {
        self.focus.along.is_none_or(|var| self.nest.constant_stride(sum, var) == Some(0))
    }

    fn is_vector_atom(&self, id: NodeId) -> bool {
        self.focus.along.is_some_and(|var| self.nest.varies(id, var))
    }

    /// `start + scale * sum` in the first lane, without the atoms that differ between lanes, as a value
    /// and a constant. Terms are added from the outermost loop in, so that partial sums hoist.
    pub(super) fn scalar_part(&mut self, start: Int, sum: &Affine, scale: i64) -> (Int, i64) {
        let mut constant = sum.constant;
        let mut terms = SmallVec::<[(usize, Int, i64); 6]>::new();
        for &(atom, coefficient) in sum.terms() {
            match atom {
                Atom::Var(var) | Atom::BlockStart(var) => {
                    let binding = self.bindings[var];
                    constant += coefficient
                        * (binding.offset + if atom == Atom::Var(var) { self.shift(var) } else { 0 });
                    terms.extend(binding.base.map(|base| (binding.depth, base, coefficient)));
                }
                Atom::Node(id) if !self.is_vector_atom(id) => {
                    let depths = (0..self.bindings.len())
                        .filter(|&var| self.nest.varies(id, var))
                        .map(|var| self.bindings[var].depth);
                    terms.push((depths.max().unwrap_or(0), self.uniform_atom(id), coefficient));
                }
                Atom::Node(_) => {}
            }
        }
        terms.sort_by_key(|term| term.0);
        let total = terms.into_iter().fold(start, |total, (_, value, coefficient)| {
            let term = self.b.int_op_with(IntOp::Mul, value, coefficient.abs() * scale);
            self.b.int_op(if coefficient < 0 { IntOp::Sub } else { IntOp::Add }, total, term)
        });
        (total, constant * scale)
    }

    /// A sum that is the same in all lanes.
    pub(super) fn uniform(&mut self, sum: &Affine) -> Int {
        let zero = self.b.int(0);
        let (value, constant) = self.scalar_part(zero, sum, 1);
        self.b.int_op_with(IntOp::Add, value, constant)
    }

    fn uniform_atom(&mut self, id: NodeId) -> Int {
        match self.nest.node(id) {
            Node::Quotient(sum, divisor) => {
                let dividend = self.uniform(sum);
                self.b.int_div(dividend, *divisor)
            }
            Node::Clamp(operand, (low, high)) => {
                let operand = match self.nest.node(*operand) {
                    Node::Load(element) if element.guard.is_empty() => {
                        let address = self.address(element);
                        self.b.load_int(elementwise::storage(element.dtype), address, self.memory(element))
                    }
                    _ => {
                        let operand = self.vector(*operand);
                        self.b.first_lane(operand)
                    }
                };
                if (*low, *high) == ALL_OF_S32 {
                    return operand;
                }
                let raised = self.b.int_op_with(IntOp::Max, operand, *low);
                self.b.int_op_with(IntOp::Min, raised, *high)
            }
            _ => unreachable!("only quotients and clamps are atoms"),
        }
    }

    /// The narrowest lanes that hold `sum`.
    pub(super) fn index_lane(&self, sum: &Affine) -> Lane {
        let (low, high) = self.nest.range(sum);
        if low.abs().max(high.abs()) < 1 << 30 { Lane::I32 } else { Lane::I64 }
    }

    fn index_constant(&mut self, lane: Lane, value: i64) -> Vector {
        self.b.constant(lane, if lane == Lane::I32 { u64::from(value as u32) } else { value as u64 })
    }

    fn offset_lanes(&mut self, vector: Vector, offset: i64) -> Vector {
        let offset = self.index_constant(self.b.lane(vector), offset);
        self.b.binary(BinaryOp::Add, vector, offset)
    }

    /// What `sum` adds in each lane to its [`scalar_part`](Self::scalar_part).
    pub(super) fn lane_part(&mut self, sum: &Affine, lane: Lane) -> Vector {
        let mut total = None;
        for &(atom, coefficient) in sum.terms() {
            let atom = match atom {
                Atom::Var(var) if self.focus.along == Some(var) => self.b.lane_indices(lane),
                Atom::Node(id) if self.is_vector_atom(id) => {
                    let atom = self.vector(id);
                    self.b.convert(atom, lane)
                }
                _ => continue,
            };
            let scale = self.index_constant(lane, coefficient);
            let term = if coefficient == 1 { atom } else { self.b.binary(BinaryOp::Mul, atom, scale) };
            total = Some(total.map_or(term, |total| self.b.binary(BinaryOp::Add, total, term)));
        }
        total.unwrap_or_else(|| self.b.constant(lane, 0))
    }

    fn by_lane(&mut self, sum: &Affine, lane: Lane) -> Vector {
        let zero = self.b.int(0);
        let (scalar, constant) = self.scalar_part(zero, sum, 1);
        let lanes = self.lane_part(sum, lane);
        let (lanes, scalar) = (self.offset_lanes(lanes, constant), self.b.splat_int(lane, scalar));
        self.b.binary(BinaryOp::Add, lanes, scalar)
    }

    pub(super) fn truth(&mut self, guard: &Guard) -> Truth {
        let mut open = SmallVec::<[&Affine; 4]>::new();
        for condition in guard.iter().filter(|condition| !self.assumed.contains(condition)) {
            match self.focus_range(condition) {
                (_, ..0) => return Truth::Never,
                (0.., _) => {}
                _ => open.push(condition),
            }
        }
        let (uniform, by_lane): (Vec<_>, Vec<_>) = open.into_iter().partition(|sum| self.is_uniform(sum));
        // One sign bit stands for all of these.
        let sums: Vec<_> = uniform.into_iter().map(|sum| self.uniform(sum)).collect();
        let (signs, zero) = (sums.into_iter().reduce(|a, b| self.b.int_op(IntOp::Or, a, b)), self.b.int(0));
        let truth =
            signs.map_or(Truth::Always, |signs| Truth::Uniform(self.b.int_compare(Compare::Ge, signs, zero)));
        by_lane.into_iter().fold(truth, |truth, condition| {
            let value = self.by_lane(condition, self.index_lane(condition));
            let zero = self.b.constant(self.b.lane(value), 0);
            let (holds, others) = (self.b.compare(Compare::Ge, value, zero), self.mask(truth));
            Truth::InLanes(self.b.mask_and(others, holds))
        })
    }

    pub(super) fn mask(&mut self, truth: Truth) -> Mask {
        let condition = match truth {
            Truth::InLanes(mask) => return mask,
            Truth::Uniform(condition) => condition,
            _ => self.b.int(matches!(truth, Truth::Always).into()),
        };
        self.b.splat_mask(condition)
    }

    /// The lanes of the focus that are real points, unless all are.
    pub(super) fn lane_mask(&mut self) -> Option<Mask> {
        match self.focus.lanes {
            Extent::All => None,
            Extent::First(count) => Some(self.b.constant_mask((1 << count) - 1)),
            Extent::Masked(mask) => Some(mask),
        }
    }

    pub(super) fn zero(&mut self, dtype: DType) -> Vector {
        self.b.constant(elementwise::storage(dtype).lane(), 0)
    }
}
