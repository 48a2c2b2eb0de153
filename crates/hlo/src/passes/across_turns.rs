//! Takes out of a counted loop the work that all its turns can do at once.
//!
//! A recurrent layer's product with its input goes before the loop, and the sums of products that are its
//! weights' gradients go after it. Each is then one large product. A map over rows is left with no loop.

use cranelift_entity::SecondaryMap;

use super::counted_loops::{Counting, Direction};
use crate::{BinaryOp, Builder, Computation, DType, DotAxes, Op, Region, SliceAxis, TensorType, Value};

/// A product with more rows than this makes good use of its weights in one turn.
const MAX_ROWS: usize = 8;
/// The values of all turns may take this many bytes, or this many times what the loop is given.
const ALWAYS_AFFORDABLE: usize = 16 << 20;
const GROWTH: usize = 4;

/// A value of a loop's body, computed outside the loop.
#[derive(Clone, Copy)]
enum Outside {
    Invariant(Value),
    /// With a first axis for the turn.
    Stacked(Value),
}

type Hoisted = SecondaryMap<Value, Option<Outside>>;

struct Loop<'a> {
    counting: &'a Counting<'a>,
    body: &'a Computation,
    operands: &'a [Value],
    turns: usize,
    budget: usize,
}

/// A rule for [`rewrite`](super::rewrite). It leaves what it replaces for [`trim_loops`](super::trim_loops).
pub fn work_across_turns(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let Op::While { condition, body } = op else { return None };
    let counting = Counting::new(b, condition, body, operands);
    let (this, carried) = (Loop::new(b, &counting, body, operands)?, body.results().len());

    let before = this.hoist(b, &[]);
    let (projected, saved) = (this.projections(&before), this.values_to_save(&before));
    let stacks: Vec<_> = saved.iter().map(|&value| b.full(&this.stacked_type(value), 0.0)).collect();
    let projections: Vec<_> = projected.iter().map(|projection| projection.1).collect();
    let all = [&operands[..carried], &stacks, &operands[carried..], &projections].concat();
    let [condition, body] = this.regions(&b.types(&all), condition, &projected, &saved)?;
    let results = b.push_many(Op::While { condition, body }, &all);

    let after = this.hoist(b, &Vec::from_iter(saved.into_iter().zip(results[carried..].iter().copied())));
    let outcome = |slot| this.final_stack(b, slot, &after).or_else(|| this.final_sum(b, slot, &after));
    Some((0..carried).map(outcome).zip(results).map(|(outside, inside)| outside.unwrap_or(inside)).collect())
}

/// The final value of each carried one that is a stack of rows which need no loop.
pub(super) fn stacks_without_loop(
    b: &mut Builder,
    counting: &Counting,
    body: &Computation,
    operands: &[Value],
) -> Vec<Option<Value>> {
    let Some(this) = Loop::new(b, counting, body, operands) else { return Vec::new() };
    let hoisted = this.hoist(b, &[]);
    (0..body.results().len()).map(|slot| this.final_stack(b, slot, &hoisted)).collect()
}

fn shifted(axes: &[usize]) -> Vec<usize> {
    axes.iter().map(|axis| axis + 1).collect()
}

fn after_turns(pairs: &[(usize, usize)]) -> Vec<(usize, usize)> {
    pairs.iter().map(|&(left, right)| (left + 1, right + 1)).collect()
}

fn in_direction(b: &mut Builder, rows: Value, direction: Direction) -> Value {
    if direction == Direction::Down { b.push(Op::Reverse(vec![0]), &[rows]) } else { rows }
}

impl<'a> Loop<'a> {
    fn new(
        b: &Builder,
        counting: &'a Counting,
        body: &'a Computation,
        operands: &'a [Value],
    ) -> Option<Self> {
        let given = operands.iter().map(|&operand| b.ty(operand).bytes()).fold(0, usize::saturating_add);
        let budget = given.saturating_mul(GROWTH).max(ALWAYS_AFFORDABLE);
        Some(Self { counting, body, operands, turns: counting.turns().filter(|&turns| turns > 1)?, budget })
    }
    fn stacked_type(&self, value: Value) -> TensorType {
        let ty = self.body.ty(value);
        TensorType::new(ty.dtype, [&[self.turns], &ty.dims[..]].concat())
    }

    fn is_affordable(&self, value: Value) -> bool {
        self.body.ty(value).bytes().saturating_mul(self.turns) <= self.budget
    }

    /// Appends all of the body that needs only invariants, their rows and the stacks of the `saved` values.
    fn hoist(&self, b: &mut Builder, saved: &[(Value, Value)]) -> Hoisted {
        let mut hoisted = Hoisted::new();
        saved.iter().for_each(|&(value, stack)| hoisted[value] = Some(Outside::Stacked(stack)));
        for instruction in self.body.instructions().iter().filter(|inner| inner.results().len() == 1) {
            let (op, value) = (&instruction.op, instruction.result());
            let operands: Option<Vec<_>> = instruction.operands.iter().map(|&x| hoisted[x]).collect();
            b.set_source(&instruction.source);
            hoisted[value] = hoisted[value].or_else(|| match (op, operands) {
                (&Op::Parameter { index, .. }, _) => {
                    (index >= self.body.results().len()).then(|| Outside::Invariant(self.operands[index]))
                }
                _ if let Some((source, direction)) = self.counting.row_read(value) => {
                    let Outside::Invariant(rows) = hoisted[source]? else { return None };
                    let rows = in_direction(b, rows, direction);
                    Some(Outside::Stacked(b.reshape(rows, &self.stacked_type(value).dims)))
                }
                (_, Some(operands)) if !op.has_effect() => self.apply(b, op, &operands, value),
                _ => None,
            });
        }
        hoisted
    }

    fn stack(&self, b: &mut Builder, outside: Outside) -> Value {
        match outside {
            Outside::Stacked(rows) => rows,
            Outside::Invariant(x) => {
                let dims = [&[self.turns], &b.dims(x)[..]].concat();
                b.broadcast(x, &dims, &Vec::from_iter(1..dims.len()))
            }
        }
    }

    /// The body's `value`, which is `op` of `operands`.
    fn apply(&self, b: &mut Builder, op: &Op, operands: &[Outside], value: Value) -> Option<Outside> {
        use Outside::{Invariant, Stacked};
        let invariant = |operand: &Outside| if let &Invariant(x) = operand { Some(x) } else { None };
        if let Some(operands) = operands.iter().map(invariant).collect::<Option<Vec<_>>>() {
            return Some(Invariant(b.push(op.clone(), &operands)));
        }
        let dims = self.is_affordable(value).then(|| self.stacked_type(value).dims)?;
        let with_turns = |axes: &[usize]| [vec![0], shifted(axes)].concat();
        let op = match (op, operands) {
            (Op::Dot(axes), &[Stacked(x), Invariant(y)]) if axes.batch.is_empty() => {
                let contracting: Vec<_> = axes.contracting.iter().map(|&(l, r)| (l + 1, r)).collect();
                return Some(Stacked(b.dot(x, y, &[], &contracting)));
            }
            (Op::Reduce { axes, combine }, &[Stacked(x), Invariant(initial)]) => {
                let op = Op::Reduce { axes: shifted(axes), combine: combine.clone() };
                return Some(Stacked(b.push(op, &[x, initial])));
            }
            (Op::Dot(axes), _) => Op::Dot(DotAxes {
                batch: [vec![(0, 0)], after_turns(&axes.batch)].concat(),
                contracting: after_turns(&axes.contracting),
            }),
            (Op::Elementwise(_), _) => op.clone(),
            (Op::Reshape(_), _) => Op::Reshape(dims),
            (Op::Transpose(permutation), _) => Op::Transpose(with_turns(permutation)),
            (Op::Broadcast { axes, .. }, _) => Op::Broadcast { dims, axes: with_turns(axes) },
            (Op::Slice(axes), _) => Op::Slice([&[SliceAxis::range(0, self.turns)], &axes[..]].concat()),
            (Op::Concatenate(axis), _) => Op::Concatenate(axis + 1),
            _ => return None,
        };
        let operands: Vec<_> = operands.iter().map(|&operand| self.stack(b, operand)).collect();
        Some(Stacked(b.push(op, &operands)))
    }

    /// The body's products of a few rows with invariant weights, and their stacks.
    fn projections(&self, hoisted: &Hoisted) -> Vec<(Value, Value)> {
        let projections = self.body.instructions().iter().filter_map(|instruction| {
            let (Op::Dot(axes), &[x, y]) = (&instruction.op, &instruction.operands[..]) else { return None };
            let dims = &self.body.ty(x).dims;
            let rows: usize = axes.free(0, dims.len()).into_iter().map(|axis| dims[axis]).product();
            match (hoisted[y]?, hoisted[instruction.result()]?) {
                (Outside::Invariant(_), Outside::Stacked(all)) if rows <= MAX_ROWS => {
                    Some((instruction.result(), all))
                }
                _ => None,
            }
        });
        projections.collect()
    }

    /// The sum that each turn adds to a carried value that nothing else reads.
    fn addend(&self, slot: usize) -> Option<Value> {
        let mut addend = self.counting.accumulated(slot)?;
        while let Op::Reshape(_) = self.body.definition(addend).op {
            addend = self.body.definition(addend).operands[0];
        }
        let is_sum = match &self.body.definition(addend).op {
            Op::Dot(_) => true,
            Op::Reduce { combine, .. } => combine.as_commutative_op() == Some(BinaryOp::Add),
            _ => false,
        };
        // Half-precision sums round after every turn.
        (is_sum && matches!(self.body.ty(addend).dtype, DType::F32 | DType::F64)).then_some(addend)
    }

    /// The factors of the accumulated products that are cheaper to keep than their results are to add up.
    fn values_to_save(&self, hoisted: &Hoisted) -> Vec<Value> {
        let (mut saved, elements) = (Vec::new(), |value: Value| self.body.ty(value).elements());
        for addend in (0..self.body.results().len()).filter_map(|slot| self.addend(slot)) {
            let definition = self.body.definition(addend);
            let missing = definition.operands.iter().filter(|&x| hoisted[*x].is_none() && !saved.contains(x));
            let missing: Vec<Value> = missing.copied().collect();
            let is_cheap = |&x: &Value| self.is_affordable(x) && elements(x) <= elements(addend);
            if matches!(definition.op, Op::Dot(_)) && missing.iter().all(is_cheap) {
                saved.extend(missing);
            }
        }
        saved
    }

    /// The condition and the body of a loop that also fills a stack for each saved value, and reads the
    /// projected ones from invariants of their own.
    fn regions(
        &self,
        types: &[TensorType],
        condition: &Computation,
        projected: &[(Value, Value)],
        saved: &[Value],
    ) -> Option<[Region; 2]> {
        let carried = self.body.results().len();
        let begin = || {
            let mut b = Builder::new();
            let parameters: Vec<_> = types.iter().map(|ty| b.parameter(ty.clone())).collect();
            let own = [&parameters[..carried], &parameters[carried + saved.len()..]].concat();
            (b, own, parameters)
        };
        let (mut b, own, _) = begin();
        let goes_on = b.inline(condition, &own);
        let condition = b.finish(goes_on).ok()?;

        let (mut b, own, parameters) = begin();
        let (turn, zero) = (self.counting.turn(&mut b, &own)?, b.scalar(DType::S32, 0.0));
        let at_turn = |tensors: &[Value], rank: usize| [tensors, &[turn], &vec![zero; rank]].concat();
        let mut renamed = SecondaryMap::<Value, Value>::new();
        for instruction in self.body.instructions() {
            b.set_source(&instruction.source);
            let is_this = |projection: &(Value, Value)| instruction.results().any(|x| x == projection.0);
            let results = match (&instruction.op, projected.iter().position(is_this)) {
                (Op::Parameter { index, .. }, _) => vec![own[*index]],
                (_, Some(index)) => {
                    let (all, dims) =
                        (own[self.operands.len() + index], &self.body.ty(instruction.result()).dims);
                    let row =
                        b.push(Op::DynamicSlice([&[1], &dims[..]].concat()), &at_turn(&[all], dims.len()));
                    vec![b.reshape(row, dims)]
                }
                (op, _) => {
                    b.push_many(op.clone(), &Vec::from_iter(instruction.operands.iter().map(|&x| renamed[x])))
                }
            };
            instruction.results().zip(results).for_each(|(old, new)| renamed[old] = new);
        }
        let mut results: Vec<_> = self.body.results().iter().map(|&result| renamed[result]).collect();
        for (&value, &stack) in saved.iter().zip(&parameters[carried..]) {
            let dims = &self.body.ty(value).dims;
            let row = b.reshape(renamed[value], &[&[1], &dims[..]].concat());
            results.push(b.push(Op::DynamicUpdateSlice, &at_turn(&[stack, row], dims.len())));
        }
        Some([condition.into(), b.finish(results).ok()?.into()])
    }

    fn final_stack(&self, b: &mut Builder, slot: usize, hoisted: &Hoisted) -> Option<Value> {
        let ((row, direction), dims) = (self.counting.stacked(slot)?, b.dims(self.operands[slot]));
        Some(match hoisted[row]? {
            Outside::Invariant(row) => {
                let row = b.reshape(row, &dims[1..]);
                self.stack(b, Outside::Invariant(row))
            }
            Outside::Stacked(rows) => {
                let rows = b.reshape(rows, &dims);
                in_direction(b, rows, direction)
            }
        })
    }

    fn final_sum(&self, b: &mut Builder, slot: usize, hoisted: &Hoisted) -> Option<Value> {
        let (initial, dims) = (self.operands[slot], b.dims(self.operands[slot]));
        let addend = self.addend(slot)?;
        let definition = self.body.definition(addend);
        b.set_source(&definition.source);
        let total = match (&definition.op, &definition.operands[..]) {
            (Op::Dot(axes), &[x, y]) => {
                let [x, y] = [hoisted[x]?, hoisted[y]?].map(|factor| self.stack(b, factor));
                b.dot(
                    x,
                    y,
                    &after_turns(&axes.batch),
                    &[vec![(0, 0)], after_turns(&axes.contracting)].concat(),
                )
            }
            _ => {
                let sums = self.stack(b, hoisted[addend]?);
                b.reduce(BinaryOp::Add, sums, &[0])
            }
        };
        let total = b.reshape(total, &dims);
        Some(b.binary(BinaryOp::Add, initial, total))
    }
}
