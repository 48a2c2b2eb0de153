//! What each op reads of its operands to compute a part of its results.

use super::span::Span;
use super::{Part, whole};
use crate::{Computation, Instruction, Op, Padding, WindowAxis};

/// An op that takes parts of the operands, and gives a part of the results.
pub(super) struct Cropped {
    pub op: Op,
    pub operands: Vec<Part>,
    pub result: Part,
}

/// How `instruction`, whose tensors are not empty, can compute `wanted` or a little more.
pub(super) fn cropped(computation: &Computation, instruction: &Instruction, wanted: Part) -> Option<Cropped> {
    let dims = |slot: usize| &computation.ty(instruction.operands[slot]).dims[..];
    let all = whole(&computation.ty(instruction.result()).dims);
    let mut operands: Vec<_> = (0..instruction.operands.len()).map(|slot| whole(dims(slot))).collect();
    let (mut op, mut result, half) = (instruction.op.clone(), wanted, operands.len() / 2);
    let counts = |part: &Part| part.iter().map(|span| span.count).collect();
    match &mut op {
        Op::Elementwise(_) => operands.fill(result.clone()),
        Op::Slice(axes) => {
            for ((source, axis), span) in operands[0].iter_mut().zip(axes).zip(&result) {
                *source =
                    Span::new(axis.start + span.start * axis.stride, span.count, span.step * axis.stride);
            }
            op = Op::Reshape(counts(&result));
        }
        Op::Reshape(sizes) => {
            through_reshape(dims(0), sizes, &mut operands[0], &mut result);
            *sizes = counts(&result);
        }
        Op::Transpose(permutation) => {
            permutation.iter().zip(&result).for_each(|(&axis, &span)| operands[0][axis] = span);
        }
        Op::Broadcast { dims: sizes, axes } => {
            let varying = operands[0].iter_mut().zip(axes).filter(|(source, _)| source.count > 1);
            varying.for_each(|(source, axis)| *source = result[*axis]);
            *sizes = counts(&result);
        }
        Op::Pad(padding) => {
            for (axis, &padding) in padding.iter().enumerate() {
                match padding == Padding::default() {
                    true => operands[0][axis] = result[axis],
                    false => result[axis] = all[axis],
                }
            }
        }
        &mut Op::Concatenate(axis) => {
            result[axis] = all[axis];
            for piece in &mut operands {
                let length = std::mem::replace(piece, result.clone())[axis];
                piece[axis] = length;
            }
        }
        Op::Dot(axes) => {
            let mut spans = result.iter().copied();
            for (&(left, right), span) in axes.batch.iter().zip(&mut spans) {
                (operands[0][left], operands[1][right]) = (span, span);
            }
            for (side, operand) in operands.iter_mut().enumerate() {
                let free = axes.free(side, operand.len());
                free.into_iter().zip(&mut spans).for_each(|(axis, span)| operand[axis] = span);
            }
        }
        Op::Reduce { axes, .. } => {
            for tensor in &mut operands[..half] {
                let kept = (0..tensor.len()).filter(|axis| !axes.contains(axis));
                kept.zip(&result).for_each(|(axis, &span)| tensor[axis] = span);
            }
        }
        Op::ReduceWindow { window, .. } => {
            through_window(window, &all, &mut operands[0], &mut result);
            let read = operands[0].clone();
            operands[..half].fill(read);
        }
        Op::Convolution { window, feature_groups, batch_groups: 1 } => {
            let last = result.len() - 1;
            through_window(window, &all[1..], &mut operands[0][1..], &mut result[1..]);
            if *feature_groups > 1 {
                result[last] = all[last];
            }
            (operands[0][0], operands[1][last]) = (result[0], result[last]);
        }
        _ => return None,
    }
    Some(Cropped { op, operands, result })
}

/// Narrows `operand` to what a window reads for `result`, which grows to `all` along any axis where that fails.
fn through_window(window: &mut [WindowAxis], all: &[Span], operand: &mut [Span], result: &mut [Span]) {
    for (((axis, &all), operand), result) in window.iter_mut().zip(all).zip(operand).zip(result) {
        let position = |place: usize| place as i128 * axis.stride as i128 - i128::from(axis.padding.low);
        let first = position(result.start);
        let last = position(result.last()) + (axis.size as i128 - 1) * axis.dilation as i128;
        let (low, high) = (first.max(0), last.min(operand.count as i128 - 1));
        let stride = axis.stride * result.step;
        if axis.padding.interior > 0 || axis.size == 0 || low > high {
            *result = all;
        } else if axis.size == 1 && (low, high) == (first, last) {
            (*operand, *axis) = (Span::new(low as usize, result.count, stride), WindowAxis::new(1, 1));
        } else {
            let padding = Padding { low: (low - first) as i64, high: (last - high) as i64, interior: 0 };
            *operand = Span::new(low as usize, (high - low + 1) as usize, 1);
            *axis = WindowAxis { stride, padding, ..*axis };
        }
    }
}

/// As [`through_window`], for each shortest run of axes on both sides that hold the same elements.
fn through_reshape(from: &[usize], to: &[usize], operand: &mut [Span], result: &mut [Span]) {
    let (mut sources, mut first) = (0..0, 0);
    for last in 0..to.len() {
        let size: usize = to[first..=last].iter().product();
        while from[sources.clone()].iter().product::<usize>() < size {
            sources.end += 1;
        }
        if from[sources.clone()].iter().product::<usize>() > size {
            continue;
        }
        let mut axes = result[first..=last].iter().zip(&to[first..=last]);
        let merged = axes.try_fold(Span::all(1), |rows, (&columns, &width)| rows.merge(columns, width));
        let mut part = operand[sources.clone()].to_vec();
        let split = part.iter_mut().rev().fold(merged, |rest, span| {
            let rows;
            (rows, *span) = rest?.split(span.count)?;
            Some(rows)
        });
        match split {
            Some(_) => operand[sources.clone()].copy_from_slice(&part),
            None => result[first..=last].copy_from_slice(&whole(&to[first..=last])),
        }
        (sources.start, first) = (sources.end, last + 1);
    }
}
