//! The fast forms: transforms of both operands, a product for each place in a tile, and a transform back.

use itertools::{Itertools, iproduct};
use xlarun_hlo::{BinaryOp, Builder, Op, SliceAxis, Value};

use super::algorithm::{Matrix, transposed};
use super::tiles::{Axis, pad_to};

/// Places that are a multiple of this many bytes apart crowd into few sets of the cache.
const CROWDED_PITCH: usize = 2048;

/// The output, in whole tiles.
pub(super) fn convolve(b: &mut Builder, images: Value, filter: Value, axes: &[Axis; 2]) -> Value {
    let ([rows, columns], dims, batch) = (axes, b.dims(filter), b.dims(images)[0]);
    let taps = b.reshape(filter, &[dims[0] * dims[1], dims[2], dims[3]]);
    let taps = unstack(b, taps, 0);
    let filter = transform(b, [&rows.algorithm.taps, &columns.algorithm.taps], &taps);
    let filter = scaled(b, axes, &filter);
    let (filter, tiles) = (stack(b, &filter, 0), input_tiles(b, images, axes));

    let products = b.dot(tiles, filter, &[(2, 0)], &[(4, 1)]);
    let products = b.transpose(products, &[1, 2, 0, 3, 4]);
    let places = unstack(b, products, 2);
    let pixels =
        transform(b, axes.each_ref().map(|axis| transposed(&axis.algorithm.outputs)).each_ref(), &places);
    let pixels = pixels.into_iter().map(|pixel| {
        let pixel = b.reshape(pixel, &[batch, rows.count, columns.count, dims[3]]);
        let pixel = pad_to(b, pixel, [rows, columns].map(|axis| (axis.start as i64, axis.length)));
        b.reshape(pixel, &[batch, rows.length, 1, columns.length, 1, dims[3]])
    });
    let pixels = pixels.collect_vec();
    let lines =
        pixels.chunks(columns.algorithm.pixels()).map(|line| b.push(Op::Concatenate(4), line)).collect_vec();
    let whole = b.push(Op::Concatenate(2), &lines);
    let [height, width] = [rows, columns].map(|axis| axis.algorithm.pixels() * axis.length);
    b.reshape(whole, &[batch, height, width, dims[3]])
}

/// `gradient` is that for the pixels of the computed tiles alone.
pub(super) fn filter_gradient(b: &mut Builder, images: Value, gradient: Value, axes: &[Axis; 2]) -> Value {
    let inputs = input_tiles(b, images, axes);
    let gradients = tiles_of(b, gradient, axes, axes.each_ref().map(|axis| &axis.algorithm.outputs), [0; 2]);
    let products = b.dot(inputs, gradients, &[(2, 2)], &[(0, 0), (1, 1), (3, 3)]);
    let places = unstack(b, products, 0);
    let (places, to_taps) =
        (scaled(b, axes, &places), axes.each_ref().map(|axis| transposed(&axis.algorithm.taps)));
    let taps = transform(b, to_taps.each_ref(), &places);
    let taps = stack(b, &taps, 0);
    b.reshape(taps, &[to_taps[0].len(), to_taps[1].len(), b.dims(inputs)[4], b.dims(gradients)[4]])
}

fn input_tiles(b: &mut Builder, images: Value, axes: &[Axis; 2]) -> Value {
    tiles_of(
        b,
        images,
        axes,
        axes.each_ref().map(|axis| &axis.algorithm.inputs),
        axes.each_ref().map(|axis| axis.lead),
    )
}

/// The transform of the part of `images` for each tile, once `leads` zeros come before them. The axes are image, run,
/// place, tile and feature.
fn tiles_of(
    b: &mut Builder,
    images: Value,
    axes: &[Axis; 2],
    matrices: [&Matrix; 2],
    leads: [i64; 2],
) -> Value {
    let sides = matrices.map(|matrix| matrix[0].len());
    let reaches = axes.each_ref().map(|axis| axis.algorithm.pixels() * (axis.count - 1));
    let padded = pad_to(b, images, [0, 1].map(|at| (leads[at], reaches[at] + sides[at])));
    let (run, features) = (axes[1].run, b.dims(images)[3]);
    let runs = [b.dims(images)[0], axes[0].count * axes[1].count / run, run, features];
    let pixels = iproduct!(0..sides[0], 0..sides[1]).map(|(down, across)| {
        let mut slices = b.dims(padded).into_iter().map(|dim| SliceAxis::range(0, dim)).collect_vec();
        for (at, start) in [down, across].into_iter().enumerate() {
            slices[at + 1] =
                SliceAxis { start, limit: start + reaches[at] + 1, stride: axes[at].algorithm.pixels() };
        }
        let pixel = b.push(Op::Slice(slices), &[padded]);
        b.reshape(pixel, &runs)
    });
    let pixels = pixels.collect_vec();
    let places = transform(b, matrices, &pixels);
    let spare = usize::from((run * features * b.dtype(images).bytes()).is_multiple_of(CROWDED_PITCH));
    let places = places.into_iter().map(|x| pad_to(b, x, [(0, runs[1]), (0, run + spare)])).collect_vec();
    let spread = stack(b, &places, 2);
    b.slice_axis(spread, 3, 0, run)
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

fn scaled(b: &mut Builder, [rows, columns]: &[Axis; 2], places: &[Value]) -> Vec<Value> {
    let scales = iproduct!(&rows.algorithm.scales, &columns.algorithm.scales);
    let places = scales.zip(places).map(|((down, across), &place)| {
        let scale = b.full_like(place, down * across);
        b.binary(BinaryOp::Multiply, place, scale)
    });
    places.collect()
}

/// The first matrix, times a grid of values in row-major order, times the transpose of the second.
fn transform(b: &mut Builder, [left, right]: [&Matrix; 2], grid: &[Value]) -> Vec<Value> {
    let (width, mut transformed) = (right[0].len(), Vec::new());
    for down in left {
        let line =
            (0..width).map(|column| signed_sum(b, down, grid[column..].iter().step_by(width))).collect_vec();
        transformed.extend(right.iter().map(|across| signed_sum(b, across, line.iter())));
    }
    transformed
}

/// Some sign must be positive.
fn signed_sum<'a>(b: &mut Builder, signs: &[i8], values: impl Iterator<Item = &'a Value>) -> Value {
    let terms = signs.iter().zip(values).filter(|(sign, _)| **sign != 0).sorted_by_key(|(sign, _)| -**sign);
    let sum = terms.map(|(&sign, &value)| (sign, value)).reduce(|(first, sum), (sign, value)| {
        (first, b.binary(if sign < 0 { BinaryOp::Subtract } else { BinaryOp::Add }, sum, value))
    });
    sum.expect("every product has terms").1
}
