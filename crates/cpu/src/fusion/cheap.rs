//! The values that a kernel may as well compute again as load.

use cranelift_entity::{EntitySet, SecondaryMap};
use itertools::Itertools;
use xlarun_hlo::{BinaryOp, Computation, DType, Elementwise, Op, Value};

use super::Role;
use crate::schedule::op_cycles;

/// The most cycles a vector that a value may cost and still be computed by each kernel that reads it.
const MAX_REPEATED_CYCLES: f64 = 2.5;

/// What computing a value again would take.
#[derive(Clone, Copy, Default)]
pub(super) struct Recipe {
    cycles: f64,
    /// The one value of the same size that it is made from, if any.
    pub source: Option<Value>,
}

/// The integers that are sums of multiples of their own indices, and so cost a kernel nothing to compute.
pub(super) fn linear_values(computation: &Computation) -> EntitySet<Value> {
    let mut linear = EntitySet::new();
    for instruction in computation.instructions() {
        let keeps_linear = match instruction.op {
            Op::Elementwise(Elementwise::Binary(BinaryOp::Multiply)) => {
                instruction.operands.iter().any(|&x| computation.splat(x).is_some())
            }
            Op::Elementwise(
                Elementwise::Binary(BinaryOp::Add | BinaryOp::Subtract) | Elementwise::Convert(_),
            ) => true,
            Op::Reshape(_) | Op::Broadcast { .. } | Op::Transpose(_) | Op::Slice(_) => true,
            ref op => Role::of(op) == Role::Free,
        };
        let is_index = || matches!(computation.ty(instruction.result()).dtype, DType::S32 | DType::S64);
        if keeps_linear && is_index() && instruction.operands.iter().all(|&operand| linear.contains(operand))
        {
            linear.insert(instruction.result());
        }
    }
    linear
}

/// A recipe for each value that is no dearer to compute again than to store and load.
pub(super) fn cheap_recipes(computation: &Computation) -> SecondaryMap<Value, Option<Recipe>> {
    let mut users = SecondaryMap::<Value, usize>::new();
    computation
        .instructions()
        .iter()
        .flat_map(|user| &user.operands)
        .for_each(|&operand| users[operand] += 1);
    let mut recipes = SecondaryMap::<Value, Option<Recipe>>::new();
    for instruction in computation.instructions() {
        let of_operand = |operand: Value| {
            let is_stored_anyway =
                users[operand] > 1 || Role::of(&computation.definition(operand).op) == Role::Opaque;
            let loaded = Recipe { cycles: 0.0, source: Some(operand) };
            recipes[operand].or(is_stored_anyway.then_some(loaded))
        };
        recipes[instruction.result()] = match &instruction.op {
            op if Role::of(op) == Role::Free => Some(Recipe::default()),
            Op::Broadcast { .. } => Some(Recipe::default()),
            Op::Reshape(_) | Op::Slice(_) | Op::Reverse(_) => of_operand(instruction.operands[0]),
            // A roll or a mirror pad: pieces of one value, which are no dearer to read where they are.
            Op::Concatenate(_) => {
                let mut pieces = instruction
                    .operands
                    .iter()
                    .map(|&piece| of_operand(piece).filter(|part| part.cycles == 0.0)?.source);
                pieces
                    .all_equal_value()
                    .ok()
                    .flatten()
                    .map(|source| Recipe { cycles: 0.5, source: Some(source) })
            }
            Op::Elementwise(op) => {
                let own = op_cycles(*op, computation.ty(instruction.operands[0]).dtype);
                instruction.operands.iter().try_fold(
                    Recipe { cycles: own, source: None },
                    |total, &operand| {
                        let part = of_operand(operand)?;
                        let cycles = total.cycles + part.cycles;
                        let one_source = total.source.zip(part.source).is_none_or(|(a, b)| a == b);
                        (one_source && cycles <= MAX_REPEATED_CYCLES)
                            .then_some(Recipe { cycles, source: total.source.or(part.source) })
                    },
                )
            }
            _ => continue,
        };
    }
    recipes
}
