//! 3x3 convolutions and their gradients by Winograd's F(2x2, 3x3), which takes 16 multiplications for 36.
//!
//! Each output still depends on only its own nine inputs, and is as accurate as a direct sum. Larger
//! tiles are faster and have neither property. An infinity would turn into NaN, so operands that are not
//! safely finite take the direct form.

use std::ops::{Range, RangeInclusive};

use itertools::{Itertools, iproduct};
use xlarun_hlo::{
    BinaryOp, Builder, DType, Instruction, Literal, Op, Padding, Region, SliceAxis, UnaryOp, Value,
    WindowAxis,
};

const INPUT: &[&[f64]] =
    &[&[1.0, 0.0, -1.0, 0.0], &[0.0, 1.0, 1.0, 0.0], &[0.0, -1.0, 1.0, 0.0], &[0.0, 1.0, 0.0, -1.0]];
const FILTER: &[&[f64]] = &[&[1.0, 0.0, 0.0], &[0.5, 0.5, 0.5], &[0.5, -0.5, 0.5], &[0.0, 0.0, 1.0]];
const OUTPUT: &[&[f64]] = &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, -1.0]];

/// The gradient for the filter has these for the output's gradient, and for itself.
const OUTPUT_GRADIENT: &[&[f64]] = &[&[1.0, 0.0], &[0.5, 0.5], &[0.5, -0.5], &[0.0, 1.0]];
const FILTER_GRADIENT: &[&[f64]] = &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, 0.0], &[0.0, 1.0, 1.0, -1.0]];
/// With fewer features the transforms cost more than they save, and with fewer tiles the larger filter does.
const MIN_FEATURES: usize = 32;
const MIN_TILES: usize = 32;

/// A row of tiles whose transforms are larger than this is cut into runs, which stay in cache.
const MAX_ROW_BYTES: usize = 480 << 10;
const RUNS: RangeInclusive<usize> = 10..=15;
/// Places that are a multiple of this many bytes apart crowd into few sets of the cache.
const CROWDED_PITCH: usize = 2048;

/// An axis of the output, in tiles of two pixels.
#[derive(Clone, Copy)]
struct Axis {
    /// The tiles that are computed. All others meet only padding.
    start: usize,
    count: usize,
    /// They come in runs of this many.
    run: usize,
    /// All the tiles, which may reach past the output's end.
    length: usize,
    /// How many zeros come before the input, for the first computed pixel.
    lead: i64,
}

impl Axis {
    /// For an output of `length` pixels, of which only `live` meet more than padding.
    fn new(length: usize, live: Range<i64>, lead: i64, longest_run: usize) -> Self {
        let (start, needed) =
            (live.start as usize / 2, ((live.end - live.start).max(1) as usize).div_ceil(2));
        let runs = RUNS.rev().filter(|_| needed > longest_run.max(*RUNS.end()));
        let run = runs.min_by_key(|&run| needed.next_multiple_of(run)).unwrap_or(needed);
        let count = needed.next_multiple_of(run);
        Self { start, count, run, length: length.div_ceil(2).max(start + count), lead: lead - live.start }
    }
}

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
        let tiles = tiles_of(b, INPUT, input, axes);
        if is_gradient {
            let gradients = tiles_of(b, OUTPUT_GRADIENT, filter, axes.map(|axis| Axis { lead: 0, ..axis }));
            return filter_gradient(b, tiles, gradients);
        }
        convolve(b, tiles, filter, axes)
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

/// Pads the rows and the columns with zeros, given how many come first and the size to reach.
fn pad_to(b: &mut Builder, images: Value, leads_and_sizes: [(i64, usize); 2]) -> Value {
    let (mut padding, zero) = ([Padding::default(); 4], b.scalar(b.dtype(images), 0.0));
    for (axis, (low, size)) in (1..).zip(leads_and_sizes) {
        padding[axis] = Padding { low, high: size as i64 - low - b.dims(images)[axis] as i64, interior: 0 };
    }
    b.pad(images, zero, &padding)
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

/// The transform of the part of `images` for each 2x2 tile of the output. The axes are image, run, place, tile and
/// feature.
fn tiles_of(b: &mut Builder, matrix: &[&[f64]], images: Value, axes: [Axis; 2]) -> Value {
    let side = matrix[0].len();
    let padded = pad_to(b, images, axes.map(|axis| (axis.lead, 2 * axis.count + side - 2)));
    let (run, features) = (axes[1].run, b.dims(images)[3]);
    let runs = [b.dims(images)[0], axes[0].count * axes[1].count / run, run, features];
    let pixels = iproduct!(0..side, 0..side).map(|(down, across)| {
        let mut slices = b.dims(padded).into_iter().map(|dim| SliceAxis::range(0, dim)).collect_vec();
        for (slice, start) in slices[1..].iter_mut().zip([down, across]) {
            *slice = SliceAxis { start, limit: slice.limit - (side - 1 - start), stride: 2 };
        }
        let pixel = b.push(Op::Slice(slices), &[padded]);
        b.reshape(pixel, &runs)
    });
    let pixels = pixels.collect_vec();
    let places = transform(b, matrix, &pixels);
    let spare = usize::from((run * features * b.dtype(images).bytes()).is_multiple_of(CROWDED_PITCH));
    let places = places.into_iter().map(|x| pad_to(b, x, [(0, runs[1]), (0, run + spare)])).collect_vec();
    let spread = stack(b, &places, 2);
    b.slice_axis(spread, 3, 0, run)
}

fn filter_gradient(b: &mut Builder, inputs: Value, gradients: Value) -> Value {
    let products = b.dot(inputs, gradients, &[(2, 2)], &[(0, 0), (1, 1), (3, 3)]);
    let places = unstack(b, products, 0);
    let taps = transform(b, FILTER_GRADIENT, &places);
    let taps = stack(b, &taps, 0);
    b.reshape(taps, &[3, 3, b.dims(inputs)[4], b.dims(gradients)[4]])
}

/// The output, in whole tiles.
fn convolve(b: &mut Builder, tiles: Value, filter: Value, axes: [Axis; 2]) -> Value {
    let (dims, outputs) = (b.dims(tiles), b.dims(filter)[3]);
    let taps = b.reshape(filter, &[9, dims[4], outputs]);
    let taps = unstack(b, taps, 0);
    let filter = transform(b, FILTER, &taps);
    let filter = stack(b, &filter, 0);

    let products = b.dot(tiles, filter, &[(2, 0)], &[(4, 1)]);
    let products = b.transpose(products, &[1, 2, 0, 3, 4]);
    let places = unstack(b, products, 2);
    let pixels = transform(b, OUTPUT, &places);
    let [rows, columns] = axes.map(|axis| (axis.start as i64, axis.length));
    let pixels = pixels.into_iter().map(|pixel| {
        let pixel = b.reshape(pixel, &[dims[0], axes[0].count, axes[1].count, outputs]);
        let pixel = pad_to(b, pixel, [rows, columns]);
        b.reshape(pixel, &[dims[0], rows.1, 1, columns.1, 1, outputs])
    });
    let pixels = pixels.collect_vec();
    let lines = pixels.chunks(2).map(|line| b.push(Op::Concatenate(4), line)).collect_vec();
    let whole = b.push(Op::Concatenate(2), &lines);
    b.reshape(whole, &[dims[0], 2 * rows.1, 2 * columns.1, outputs])
}

fn unstack(b: &mut Builder, x: Value, axis: usize) -> Vec<Value> {
    let mut dims = b.dims(x);
    let parts = (0..dims.remove(axis)).map(|part| {
        let part = b.slice_axis(x, axis, part, part + 1);
        b.reshape(part, &dims)
    });
    parts.collect()
}

fn stack(b: &mut Builder, parts: &[Value], axis: usize) -> Value {
    let mut dims = b.dims(parts[0]);
    dims.insert(axis, 1);
    let parts = parts.iter().map(|&part| b.reshape(part, &dims)).collect_vec();
    b.push(Op::Concatenate(axis), &parts)
}

/// `matrix` times a square of values, in row-major order, times the transpose of `matrix`.
fn transform(b: &mut Builder, matrix: &[&[f64]], square: &[Value]) -> Vec<Value> {
    let side = matrix[0].len();
    let mut transformed = Vec::new();
    for down in matrix {
        let line = (0..side).map(|column| weighted_sum(b, down, square[column..].iter().step_by(side)));
        let line = line.collect_vec();
        transformed.extend(matrix.iter().map(|across| weighted_sum(b, across, line.iter())));
    }
    transformed
}

/// The weights that are not zero must differ only in sign.
fn weighted_sum<'a>(b: &mut Builder, weights: &[f64], values: impl Iterator<Item = &'a Value>) -> Value {
    let mut terms = weights.iter().zip(values).filter(|(weight, _)| **weight != 0.0).collect_vec();
    terms.sort_by_key(|(weight, _)| **weight < 0.0);
    let signed = |weight: f64| if weight < 0.0 { BinaryOp::Subtract } else { BinaryOp::Add };
    let sum =
        terms[1..].iter().fold(*terms[0].1, |sum, (weight, value)| b.binary(signed(**weight), sum, **value));
    let scale = b.full_like(sum, *terms[0].0);
    b.binary(BinaryOp::Multiply, sum, scale)
}
