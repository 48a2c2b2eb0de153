//! Convolutions and their gradients by Winograd's tiles of 2x2 outputs. A 3x3 filter takes 16 multiplications for 36.
//!
//! Each output still depends on only its own inputs, and is as accurate as a direct sum. Larger
//! tiles are faster and have neither property. An infinity would turn into NaN, so operands that are not
//! safely finite take the direct form.

mod algorithm;
mod tiles;
mod transforms;

use std::ops::RangeInclusive;

use algorithm::Algorithm;
use tiles::{Axis, pad_to};
use transforms::{convolve, filter_gradient};
use xlarun_hlo::{
    BinaryOp, Builder, DType, Instruction, Op, Padding, Region, SliceAxis, UnaryOp, Value, WindowAxis,
};

use crate::fusion::MAX_PIECES;

/// With fewer features the vectors are not full, and with fewer tiles the larger filter costs more than it saves.
const MIN_FEATURES: usize = 32;
const MIN_TILES: usize = 32;
/// The taps along each axis. A filter's gradient transforms two large operands: one axis saves too little for that, and
/// a longer filter's transforms leave the cache.
const TAPS: RangeInclusive<usize> = 1..=7;
const GRADIENT_TAPS: RangeInclusive<usize> = 2..=3;
/// The most that the fast form may cost beside the direct one, which has no test and fuses better.
const MAX_COST: f64 = 0.85;
/// What one transformed element costs, in multiplications.
const TRANSFORM: f64 = 10.0;

/// A row of tiles whose transforms are larger than this is cut into runs, which stay in cache.
const MAX_ROW_BYTES: usize = 480 << 10;

pub fn use_fewer_products(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Convolution { window, feature_groups: 1, batch_groups: 1 }, &[input, filter]) = (op, operands)
    else {
        return None;
    };
    let result = xlarun_hlo::infer(op, &[b.ty(input), b.ty(filter)]).ok()?.pop()?;
    // In the gradient for a filter, the images' features are the batch, and the output's gradient is the filter.
    let (&[batch, rows, columns, outputs], &[down, across, depth, _]) =
        (&result.dims[..], &b.dims(filter)[..])
    else {
        return None;
    };
    let is_small = |sizes: [usize; 2]| sizes.iter().all(|size| TAPS.contains(size));
    let is_gradient = !is_small([down, across]) || (is_small([rows, columns]) && is_batch_last(b, input));
    let (taps, [images, height, width, inputs]) = match is_gradient {
        true => ([rows, columns], [depth, down, across, batch]),
        false => ([down, across], [batch, rows, columns, depth]),
    };
    let suitable_taps = if is_gradient { GRADIENT_TAPS } else { TAPS };
    let is_plain = |axis: &WindowAxis| (axis.stride, axis.dilation, axis.padding.interior) == (1, 1, 0);
    if inputs.min(outputs) < MIN_FEATURES
        || !taps.iter().all(|taps| suitable_taps.contains(taps))
        || !window.iter().all(is_plain)
        || !matches!(result.dtype, DType::F32 | DType::F64)
    {
        return None;
    }

    // The branches take images as they are stored, and without any border of zeros.
    let [to_images, to_gradient] = if is_gradient { [[3, 1, 2, 0], [2, 0, 1, 3]] } else { [[0, 1, 2, 3]; 2] };
    let (input, input_border) = without_border(b, input, &to_images);
    let (filter, filter_border) =
        if is_gradient { without_border(b, filter, &to_gradient) } else { (filter, Default::default()) };
    let [along_height, along_width] = taps.map(Algorithm::new);
    let places = along_height.products() * along_width.products();
    let longest_run = MAX_ROW_BYTES / (places * (inputs + outputs) * result.dtype.bytes());
    let axes = [(1, along_height, height, usize::MAX), (2, along_width, width, longest_run)];
    let axes = &axes.map(|(axis, algorithm, length, longest_run)| {
        let (lead, pixels) =
            (window[axis - 1].padding.low + input_border[axis].low, algorithm.pixels() as i64);
        let live = match is_gradient {
            true => filter_border[axis].low..length as i64 - filter_border[axis].high,
            false => {
                (lead + 1 - taps[axis - 1] as i64).clamp(0, length as i64) / pixels * pixels
                    ..(lead + b.dims(input)[axis] as i64).min(length as i64)
            }
        };
        Axis::new(algorithm, length, live, lead, longest_run)
    });
    let tiles = axes[0].count * axes[1].count;
    let cost = (places * tiles) as f64 * (1.0 + TRANSFORM / inputs as f64 + TRANSFORM / outputs as f64);
    let direct_cost = (taps[0] * taps[1] * height * width) as f64;
    if places > MAX_PIECES || images * tiles < MIN_TILES || cost > MAX_COST * direct_cost {
        return None;
    }

    let [input_energy, filter_energy] = [input, filter].map(|x| {
        let squares = b.binary(BinaryOp::Multiply, x, x);
        b.reduce(BinaryOp::Add, squares, &[0, 1, 2, 3])
    });
    let bound = b.binary(BinaryOp::Multiply, input_energy, filter_energy);
    let is_safe = b.unary(UnaryOp::IsFinite, bound);
    let operands = [input, filter, is_safe];
    let direct = region(b, &operands, |b, [input, filter, is_safe]| {
        // Tying the filter to the test keeps a packed copy of it from being prepared for this rare case.
        let zero = b.scalar(result.dtype, 0.0);
        let filter = b.select(is_safe, zero, filter);
        let (input, filter) = (b.pad(input, zero, &input_border), b.pad(filter, zero, &filter_border));
        if !is_gradient {
            let direct = b.push(op.clone(), &[input, filter]);
            return pad_to(b, direct, axes.each_ref().map(|axis| (0, axis.algorithm.pixels() * axis.length)));
        }
        let operands = [b.transpose(input, &to_images), b.transpose(filter, &[1, 2, 0, 3])];
        let direct = b.push(op.clone(), &operands);
        b.transpose(direct, &[1, 2, 0, 3])
    })?;
    let fast = region(b, &operands, |b, [input, filter, _]| {
        if is_gradient { filter_gradient(b, input, filter, axes) } else { convolve(b, input, filter, axes) }
    })?;
    let branch = b.convert(is_safe, DType::S32);
    let chosen = b.push(Op::Conditional(vec![direct, fast]), &[&[branch], &operands[..]].concat());
    let chosen = b.transpose(chosen, &to_gradient);
    Some(vec![
        b.push(Op::Slice(result.dims.iter().map(|&dim| SliceAxis::range(0, dim)).collect()), &[chosen]),
    ])
}

/// Whether images have traded their batch for their features.
fn is_batch_last(b: &Builder, x: Value) -> bool {
    matches!(&b.definition(x).op, Op::Transpose(permutation) if permutation[0] == 3)
}

/// The transpose of `x`, as images and the zeros that an op has put around each.
fn without_border(b: &mut Builder, x: Value, permutation: &[usize; 4]) -> (Value, [Padding; 4]) {
    let images = match b.definition(x) {
        Instruction { op: Op::Transpose(first), operands, .. }
            if permutation.iter().map(|&axis| first[axis]).eq(0..4) =>
        {
            operands[0]
        }
        _ => b.transpose(x, permutation),
    };
    match b.zero_border(images) {
        Some((inside, border)) if [border[0], border[3]] == [Padding::default(); 2] => {
            (inside, std::array::from_fn(|axis| border[axis]))
        }
        _ => (images, Default::default()),
    }
}

fn region(
    outer: &Builder,
    operands: &[Value; 3],
    body: impl FnOnce(&mut Builder, [Value; 3]) -> Value,
) -> Option<Region> {
    let mut b = Builder::new();
    let parameters = operands.map(|operand| b.parameter(outer.ty(operand).clone()));
    let result = body(&mut b, parameters);
    b.finish(vec![result]).ok().map(Region::from)
}
