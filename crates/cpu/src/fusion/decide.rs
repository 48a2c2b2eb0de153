//! Chooses the values that are stored. All others are computed inside the kernels that read them.

use std::hash::BuildHasher;

use cranelift_entity::{EntitySet, SecondaryMap};
use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use xlarun_hlo::{BinaryOp, Computation, DType, Elementwise, Instruction, Op, Value};

use super::stacks::{interleaved_pieces, stacked_pieces};
use crate::plan::Level;
use crate::schedule::op_cycles;

/// Bounds on one kernel, which keep its code small and every walk over it shallow.
const MAX_DEPTH: usize = 96;
const MAX_INSTRUCTIONS: usize = 256;
/// The most cycles a vector that a value may cost and still be computed by each kernel that reads it.
const MAX_REPEATED_CYCLES: f64 = 2.5;
/// A wider concatenation is stored, so that each of its pieces gets a loop of its own.
const MAX_FUSED_PIECES: usize = 4;

/// A depthwise convolution with more taps reads a padded copy, rather than test each tap.
const MAX_TESTED_TAPS: usize = 49;
/// So does one with so few features that its vectors run along the image.
const INTERLEAVED_FEATURES: std::ops::RangeInclusive<usize> = 2..=4;

/// What an instruction is to a kernel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Costs nothing and reads nothing.
    Free,
    /// Only changes the index of a read.
    View,
    Compute,
    /// Needs reduction loops, of which a kernel has one set.
    Reduction,
    /// Overwrites part of a copy of its first operands.
    Update,
    /// Not a nest: its operands and results are whole buffers.
    Opaque,
}

impl Role {
    pub fn of(op: &Op) -> Self {
        match op {
            Op::Constant(literal) if literal.ty.elements() == 1 && !literal.ty.dtype.is_complex() => {
                Self::Free
            }
            Op::Iota { .. } => Self::Free,
            Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast { .. } | Op::Slice(_) | Op::Reverse(_) => {
                Self::View
            }
            Op::Pad(_) | Op::DynamicSlice(_) => Self::View,
            Op::Elementwise(_) | Op::Concatenate(_) | Op::Gather { .. } => Self::Compute,
            Op::Dot(_) | Op::Convolution { .. } | Op::Reduce { .. } | Op::ReduceWindow { .. } => {
                Self::Reduction
            }
            Op::DynamicUpdateSlice | Op::Scatter { .. } => Self::Update,
            _ => Self::Opaque,
        }
    }
}

/// How often a kernel reads each element of a value, from least to most demanding.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reads {
    /// Exactly once, outside any reduction, and with the last axis still last.
    InStep,
    AtMostOnce,
    /// By windows that overlap a little.
    AFewTimes,
    Repeatedly,
    /// In the inner loop of a matrix product, which has no time for bounds checks.
    ByProduct,
}

/// One way in which one kernel reads a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Use {
    /// The position of the instruction that the kernel stores.
    kernel: usize,
    /// A hash of the views between that instruction and the value.
    path: u64,
    reads: Reads,
    depth: usize,
}

/// What computing a value again would take.
#[derive(Clone, Copy, Default)]
struct Recipe {
    cycles: f64,
    /// The one value of the same size that it is made from, if any.
    source: Option<Value>,
}

/// The values that are stored, given the outermost level at which each could be computed.
pub fn stored_values(computation: &Computation, levels: &SecondaryMap<Value, Level>) -> EntitySet<Value> {
    let instructions = computation.instructions();
    let (recipes, linear) = (cheap_recipes(computation), linear_values(computation));
    let mut stored = EntitySet::new();
    let mut uses = SecondaryMap::<Value, SmallVec<[Use; 1]>>::new();
    let mut sizes = vec![0; instructions.len()];
    let mut has_reduction = vec![false; instructions.len()];
    computation.results().iter().for_each(|&result| _ = stored.insert(result));

    for (position, instruction) in instructions.iter().enumerate().rev() {
        let role = Role::of(&instruction.op);
        if role == Role::Opaque {
            instruction.operands.iter().for_each(|&operand| _ = stored.insert(operand));
            continue;
        }
        let value = instruction.result();
        let mut readers = std::mem::take(&mut uses[value]);
        if readers.is_empty() && matches!(instruction.op, Op::Concatenate(_)) && !stored.contains(value) {
            // It is part of a stack, which reads its pieces directly.
            continue;
        }
        readers.sort_unstable_by(|a, b| b.cmp(a));
        readers.dedup_by_key(|reader| (reader.kernel, reader.path));

        let is_too_large = |reader: &Use| {
            let allowance = MAX_INSTRUCTIONS + 8 * instructions[reader.kernel].operands.len();
            reader.depth > MAX_DEPTH || sizes[reader.kernel] > allowance
        };
        let is_invariant = |reader: &Use| levels[value] < levels[instructions[reader.kernel].result()];
        let most_reads = readers.iter().map(|reader| reader.reads).max().unwrap_or(Reads::InStep);
        let stacked = stacked_pieces(computation, instruction);
        let pieces = stacked
            .map(|pieces| pieces.iter().map(|piece| piece.value).collect())
            .or_else(|| interleaved_pieces(computation, instruction));
        let fuses = match (role, &readers[..]) {
            (Role::Free, _) => true,
            (Role::Compute, _) if linear.contains(value) && !readers.iter().any(is_too_large) => true,
            _ if matches!(instruction.op, Op::Broadcast { .. }) => {
                !readers.iter().any(|reader| reader.depth > 2 * MAX_DEPTH)
            }
            _ if readers.iter().any(is_too_large) => false,
            // A dot that is stored anyway may as well be stored in the order that its readers see.
            (Role::View, [_, _, ..]) if is_transposed_dot(computation, instruction) => false,
            (Role::View, _) => !(matches!(instruction.op, Op::Pad(_)) && most_reads == Reads::ByProduct),
            (Role::Compute, _) if instruction.operands.len() > MAX_FUSED_PIECES => false,
            // A stack that is only reshaped is stored in the reshape's place.
            (Role::Compute, [only])
                if pieces.is_some()
                    && only.depth == 1
                    && matches!(instructions[only.kernel].op, Op::Reshape(_)) =>
            {
                false
            }
            (Role::Compute, [only]) if most_reads <= Reads::AtMostOnce && !is_invariant(only) => true,
            (Role::Compute, _) => recipes[value].is_some_and(|recipe| {
                let is_hoistable = recipe.source.is_some() && readers.iter().any(is_invariant);
                computation.ty(value).elements() == 1 || (most_reads <= Reads::AFewTimes && !is_hoistable)
            }),
            (Role::Reduction, [only]) => {
                let is_alone = instruction.results().len() == 1 && !has_reduction[only.kernel];
                only.reads == Reads::InStep && is_alone && !is_invariant(only)
            }
            _ => false,
        };
        if !fuses {
            instruction.results().for_each(|result| _ = stored.insert(result));
        }
        if stored.contains(value) {
            // A broadcast is written out only for those who need a buffer. Kernels still see through it.
            if !(fuses && matches!(instruction.op, Op::Broadcast { .. })) {
                readers.clear();
            }
            readers.push(Use { kernel: position, path: 0, reads: Reads::InStep, depth: 0 });
        }
        for reader in &readers {
            sizes[reader.kernel] += 1;
            has_reduction[reader.kernel] |= role == Role::Reduction;
        }
        if let Some(pieces) = pieces.filter(|_| stored.contains(value)) {
            let together = Use { kernel: position, path: 0, reads: Reads::AtMostOnce, depth: 1 };
            pieces.iter().for_each(|&piece| uses[piece].push(together));
            continue;
        }
        for (slot, &operand) in instruction.operands.iter().enumerate() {
            if role == Role::Update && slot < instruction.results().len() {
                stored.insert(operand);
                continue;
            }
            let reads = operand_reads(computation, instruction, slot);
            uses[operand].extend(readers.iter().map(|reader| Use {
                kernel: reader.kernel,
                path: match &instruction.op {
                    Op::Elementwise(_) => reader.path,
                    op if role == Role::View && slot == 0 && instruction.operands.len() == 1 => {
                        FxBuildHasher.hash_one((reader.path, op))
                    }
                    _ => FxBuildHasher.hash_one((reader.path, position, slot)),
                },
                reads: reads.max(reader.reads),
                depth: reader.depth + 1,
            }));
        }
    }
    stored
}

fn is_transposed_dot(computation: &Computation, instruction: &Instruction) -> bool {
    matches!(instruction.op, Op::Transpose(_))
        && matches!(computation.definition(instruction.operands[0]).op, Op::Dot(_))
        && operand_reads(computation, instruction, 0) == Reads::InStep
}

/// How `instruction` reads one of its operands.
fn operand_reads(computation: &Computation, instruction: &Instruction, slot: usize) -> Reads {
    let (operand, result) =
        (computation.ty(instruction.operands[slot]), computation.ty(instruction.result()));
    let last_dim = |dims: &[usize]| dims.iter().copied().rfind(|&dim| dim != 1).unwrap_or(1);
    let once_if = |condition| if condition { Reads::AtMostOnce } else { Reads::Repeatedly };
    match &instruction.op {
        Op::Elementwise(_) => Reads::InStep,
        Op::Reshape(_) if last_dim(&operand.dims) == last_dim(&result.dims) => Reads::InStep,
        Op::Reshape(_)
            if num_integer::gcd(last_dim(&operand.dims), last_dim(&result.dims)).is_multiple_of(32) =>
        {
            Reads::InStep
        }
        Op::Transpose(permutation)
            if permutation.last() == Some(&(operand.rank() - 1)) && operand.dims.last() > Some(&1) =>
        {
            Reads::InStep
        }
        Op::Broadcast { .. } if operand.elements() == result.elements() => Reads::AtMostOnce,
        Op::Broadcast { .. } => Reads::Repeatedly,
        Op::DynamicUpdateSlice if slot == 1 => Reads::InStep,
        Op::Pad(_) | Op::DynamicSlice(_) | Op::DynamicUpdateSlice => {
            once_if(slot == 0 || result.elements() == 1)
        }
        Op::Gather { .. } => once_if(slot == 1 || result.elements() <= operand.elements()),
        Op::Dot(axes) => {
            let other = computation.ty(instruction.operands[1 - slot]);
            let is_shared = axes.free(1 - slot, other.rank()).iter().any(|&axis| other.dims[axis] > 1);
            if is_shared { Reads::ByProduct } else { Reads::AtMostOnce }
        }
        Op::Convolution { feature_groups, batch_groups, window } => {
            let features = result.dims[result.rank() - 1];
            let is_depthwise =
                feature_groups * batch_groups == features && !INTERLEAVED_FEATURES.contains(&features);
            if is_depthwise && window.iter().map(|axis| axis.size).product::<usize>() <= MAX_TESTED_TAPS {
                Reads::Repeatedly
            } else {
                Reads::ByProduct
            }
        }
        Op::ReduceWindow { window, .. } => {
            match window.iter().map(|axis| axis.size.div_ceil(axis.stride)).fold(1, usize::saturating_mul) {
                0 | 1 => Reads::AtMostOnce,
                2..=4 => Reads::AFewTimes,
                _ => Reads::Repeatedly,
            }
        }
        _ => Reads::AtMostOnce,
    }
}

/// The integers that are sums of multiples of their own indices, and so cost a kernel nothing to compute.
fn linear_values(computation: &Computation) -> EntitySet<Value> {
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
fn cheap_recipes(computation: &Computation) -> SecondaryMap<Value, Option<Recipe>> {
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
