//! The fast forms: transforms of both operands, a product for each of 16 places, and a transform back.

use itertools::{Itertools, iproduct};
use xlarun_hlo::{BinaryOp, Builder, Op, SliceAxis, Value};

use super::tiles::{Axis, pad_to};

const INPUT: &[&[f64]] =
    &[&[1.0, 0.0, -1.0, 0.0], &[0.0, 1.0, 1.0, 0.0], &[0.0, -1.0, 1.0, 0.0], &[0.0, 1.0, 0.0, -1.0]];
const FILTER: &[&[f64]] = &[&[1.0, 0.0, 0.0], &[0.5, 0.5, 0.5], &[0.5, -0.5, 0.5], &[0.0, 0.0, 1.0]];
const OUTPUT: &[&[f64]] = &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, -1.0]];

/// The gradient for the filter has these for the output's gradient, and for itself.
const OUTPUT_GRADIENT: &[&[f64]] = &[&[1.0, 0.0], &[0.5, 0.5], &[0.5, -0.5], &[0.0, 1.0]];
const FILTER_GRADIENT: &[&[f64]] = &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, 0.0], &[0.0, 1.0, 1.0, -1.0]];
/// Places that are a multiple of this many bytes apart crowd into few sets of the cache.
const CROWDED_PITCH: usize = 2048;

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

/// `gradient` is that for the pixels of the computed tiles alone.
pub(super) fn filter_gradient(b: &mut Builder, images: Value, gradient: Value, axes: [Axis; 2]) -> Value {
    let inputs = tiles_of(b, INPUT, images, axes);
    let gradients = tiles_of(b, OUTPUT_GRADIENT, gradient, axes.map(|axis| Axis { lead: 0, ..axis }));
    let products = b.dot(inputs, gradients, &[(2, 2)], &[(0, 0), (1, 1), (3, 3)]);
    let places = unstack(b, products, 0);
    let taps = transform(b, FILTER_GRADIENT, &places);
    let taps = stack(b, &taps, 0);
    b.reshape(taps, &[3, 3, b.dims(inputs)[4], b.dims(gradients)[4]])
}

/// The output, in whole tiles.
pub(super) fn convolve(b: &mut Builder, images: Value, filter: Value, axes: [Axis; 2]) -> Value {
    let tiles = tiles_of(b, INPUT, images, axes);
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
