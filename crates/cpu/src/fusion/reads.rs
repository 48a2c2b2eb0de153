//! What each op is to a kernel, and how often it reads its operands.

use xlarun_hlo::{Computation, Instruction, Op};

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
pub(super) enum Reads {
    /// Exactly once, outside any reduction, and with the last axis still last.
    InStep,
    AtMostOnce,
    /// By windows that overlap a little.
    AFewTimes,
    Repeatedly,
    /// In the inner loop of a matrix product, which has no time for bounds checks.
    ByProduct,
}

/// How `instruction` reads one of its operands.
pub(super) fn operand_reads(computation: &Computation, instruction: &Instruction, slot: usize) -> Reads {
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
