//! Chooses the values that are stored. All others are computed inside the kernels that read them.

use std::hash::BuildHasher;

use cranelift_entity::{EntitySet, SecondaryMap};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;
use xlarun_hlo::{Computation, Instruction, Op, Value};

use super::cheap::{cheap_recipes, linear_values};
use super::reads::{Reads, Role, operand_reads};
use super::stacks::{interleaved_pieces, stacked_pieces};
use crate::plan::Level;

/// Bounds on one kernel, which keep its code small and every walk over it shallow.
const MAX_DEPTH: usize = 96;
const MAX_INSTRUCTIONS: usize = 256;
/// A wider concatenation is stored, so that each of its pieces gets a loop of its own.
const MAX_FUSED_PIECES: usize = 4;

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
