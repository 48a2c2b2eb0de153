//! 3x3 convolutions and their gradients by Winograd's F(2x2, 3x3), which takes 16 multiplications for 36.
//!
//! Each output still depends on only its own nine inputs, and is as accurate as a direct sum. Larger
//! tiles are faster and have neither property. An infinity would turn into NaN, so operands that are not
//! safely finite take the direct form.

mod tiles;
mod transforms;

use tiles::{Axis, pad_to};
use transforms::{convolve, filter_gradient};
use xlarun_hlo::{
    BinaryOp, Builder, DType, Instruction, Literal, Op, Padding, Region, SliceAxis, UnaryOp, Value,
    WindowAxis,
};

/// With fewer features the transforms cost more than they save, and with fewer tiles the larger filter does.
const MIN_FEATURES: usize = 32;
const MIN_TILES: usize = 32;

/// A row of tiles whose transforms are larger than this is cut into runs, which stay in cache.
const MAX_ROW_BYTES: usize = 480 << 10;

pub fn use_fewer_products(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Convolution { window, feature_groups: 1, batch_groups: 1 }, &[input, filter]) = (op, operands)
    else {
        return None;
    };
    let result = xlarun_hlo::infer(op, &[b.ty(input), b.ty(filter)]).ok()?.pop()?;
    // In the gradient for a filter, the images' features are the batch, and the output's gradient is the filter.
    let (is_gradient, [images, height, width, inputs, outputs]) =
        match (&result.dims[..], &b.dims(filter)[..]) {
            (&[images, height, width, outputs], &[3, 3, inputs, _]) => {
                (false, [images, height, width, inputs, outputs])
            }
            (&[inputs, 3, 3, outputs], &[height, width, images, _]) => {
                (true, [images, height, width, inputs, outputs])
            }
            _ => return None,
        };
    let is_plain = |axis: &WindowAxis| (axis.stride, axis.dilation, axis.padding.interior) == (1, 1, 0);
    if inputs.min(outputs) < MIN_FEATURES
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
    let tile_bytes = 16 * (inputs + outputs) * result.dtype.bytes();
    let axes = [(1, height), (2, width)].map(|(axis, length)| {
        let lead = window[axis - 1].padding.low + input_border[axis].low;
        let live = match is_gradient {
            true => filter_border[axis].low..length as i64 - filter_border[axis].high,
            false => {
                (lead - 2).clamp(0, length as i64) / 2 * 2
                    ..(lead + b.dims(input)[axis] as i64).min(length as i64)
            }
        };
        Axis::new(length, live, lead, if axis == 2 { MAX_ROW_BYTES / tile_bytes } else { usize::MAX })
    });
    let tiles = images * axes[0].count * axes[1].count;
    if tiles < MIN_TILES || 4 * tiles >= images * height * width * 3 / 2 {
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
            return pad_to(b, direct, axes.map(|axis| (0, 2 * axis.length)));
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
    let Instruction { op, operands, .. } = b.definition(images);
    match op {
        Op::Pad(border)
            if [border[0], border[3]] == [Padding::default(); 2]
                && border.iter().all(|axis| axis.low >= 0 && axis.high >= 0 && axis.interior == 0)
                && b.splat(operands[1]) == Some(&Literal::scalar(b.dtype(x), 0.0)) =>
        {
            (operands[0], std::array::from_fn(|axis| border[axis]))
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
