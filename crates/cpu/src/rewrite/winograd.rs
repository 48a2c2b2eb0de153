//! 3x3 convolutions and their gradients by Winograd's F(2x2, 3x3), which takes 16 multiplications for 36.
//!
//! Each output still depends on only its own nine inputs, and is as accurate as a direct sum. Larger
//! tiles are faster and have neither property. An infinity would turn into NaN, so operands that are not
//! safely finite take the direct form.

use xlarun_hlo::{BinaryOp, Builder, DType, Op, Padding, Region, SliceAxis, UnaryOp, Value, WindowAxis};

const INPUT: &[&[f64]] =
    &[&[1.0, 0.0, -1.0, 0.0], &[0.0, 1.0, 1.0, 0.0], &[0.0, -1.0, 1.0, 0.0], &[0.0, 1.0, 0.0, -1.0]];
const FILTER: &[&[f64]] = &[&[1.0, 0.0, 0.0], &[0.5, 0.5, 0.5], &[0.5, -0.5, 0.5], &[0.0, 0.0, 1.0]];
const OUTPUT: &[&[f64]] = &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, -1.0]];

/// The gradient for the filter has these for the output's gradient, and for itself.
const OUTPUT_GRADIENT: &[&[f64]] = &[&[1.0, 0.0], &[0.5, 0.5], &[0.5, -0.5], &[0.0, 1.0]];
const FILTER_GRADIENT: &[&[f64]] = &[&[1.0, 1.0, 1.0, 0.0], &[0.0, 1.0, -1.0, 0.0], &[0.0, 1.0, 1.0, -1.0]];
/// With fewer features the transforms cost more than they save, and with fewer tiles the larger filter does.
const MIN_FEATURES: usize = 32;
const MIN_GRADIENT_FEATURES: usize = 64;
const MIN_TILES: usize = 32;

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
    let tiles = height.div_ceil(2) * width.div_ceil(2);
    let pays = inputs.min(outputs) >= if is_gradient { MIN_GRADIENT_FEATURES } else { MIN_FEATURES }
        && images * tiles >= MIN_TILES
        && 4 * tiles < height * width * 3 / 2;
    if !(pays && window.iter().all(is_plain) && matches!(result.dtype, DType::F32 | DType::F64)) {
        return None;
    }

    // The branches take images as they are stored.
    let [to_images, to_gradient] = if is_gradient { [[3, 1, 2, 0], [2, 0, 1, 3]] } else { [[0, 1, 2, 3]; 2] };
    let (input, filter) = (b.transpose(input, &to_images), b.transpose(filter, &to_gradient));
    let [input_energy, filter_energy] = [input, filter].map(|x| {
        let squares = b.binary(BinaryOp::Multiply, x, x);
        b.reduce(BinaryOp::Add, squares, &[0, 1, 2, 3])
    });
    let bound = b.binary(BinaryOp::Multiply, input_energy, filter_energy);
    let is_safe = b.unary(UnaryOp::IsFinite, bound);
    let operands = [input, filter, is_safe];
    let direct = region(b, &operands, |b, [input, filter, is_safe]| {
        // Tying the filter to the test keeps a packed copy of it from being prepared for this rare case.
        let zero = b.full_like(filter, 0.0);
        let filter = b.select(is_safe, zero, filter);
        let operands = match is_gradient {
            true => [b.transpose(input, &to_images), b.transpose(filter, &[1, 2, 0, 3])],
            false => [input, filter],
        };
        let direct = b.push(op.clone(), &operands);
        if is_gradient { b.transpose(direct, &[1, 2, 0, 3]) } else { direct }
    })?;
    let fast = region(b, &operands, |b, [input, filter, _]| {
        let tiles = tiles_of(b, INPUT, input, [window[0].padding, window[1].padding], [height, width]);
        if is_gradient { filter_gradient(b, tiles, filter) } else { convolve(b, tiles, filter, &result.dims) }
    })?;
    let branch = b.convert(is_safe, DType::S32);
    let result = b.push(Op::Conditional(vec![direct, fast]), &[&[branch], &operands[..]].concat());
    Some(vec![b.transpose(result, &to_gradient)])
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

/// The transform of the part of `images` for each 2x2 tile of an output of `sizes`. The axes are image, row,
/// place down, place across, column and feature.
fn tiles_of(
    b: &mut Builder,
    matrix: &[&[f64]],
    images: Value,
    padding: [Padding; 2],
    sizes: [usize; 2],
) -> Value {
    let [rows, columns] =
        [0, 1].map(|axis| Padding { high: padding[axis].high + (sizes[axis] % 2) as i64, ..padding[axis] });
    let zero = b.scalar(b.dtype(images), 0.0);
    let padded = b.pad(images, zero, &[Padding::default(), rows, columns, Padding::default()]);
    [(1, sizes[0], 2), (3, sizes[1], 3)].into_iter().fold(padded, |x, (axis, length, place)| {
        let lines = (0..matrix[0].len()).map(|start| {
            let mut slices: Vec<_> = b.dims(x).into_iter().map(|dim| SliceAxis::range(0, dim)).collect();
            slices[axis] = SliceAxis { start, limit: start + length.next_multiple_of(2) - 1, stride: 2 };
            b.push(Op::Slice(slices), &[x])
        });
        let lines: Vec<_> = lines.collect();
        combine(b, matrix, &lines, place)
    })
}

fn filter_gradient(b: &mut Builder, inputs: Value, gradient: Value) -> Value {
    let dims = b.dims(gradient);
    let gradients = tiles_of(b, OUTPUT_GRADIENT, gradient, Default::default(), [dims[1], dims[2]]);
    let products = b.dot(inputs, gradients, &[(2, 2), (3, 3)], &[(0, 0), (1, 1), (4, 4)]);
    [0, 1].into_iter().fold(products, |x, axis| transform(b, FILTER_GRADIENT, x, axis, axis))
}

fn convolve(b: &mut Builder, tiles: Value, filter: Value, dims: &[usize]) -> Value {
    let filter = [0, 1].into_iter().fold(filter, |filter, axis| transform(b, FILTER, filter, axis, axis));

    let products = b.dot(tiles, filter, &[(2, 0), (3, 1)], &[(5, 2)]);
    let products = b.transpose(products, &[2, 3, 0, 1, 4, 5]);
    let down = transform(b, OUTPUT, products, 2, 2);
    let pixels = transform(b, OUTPUT, down, 3, 4);
    let even =
        b.reshape(pixels, &[dims[0], dims[1].next_multiple_of(2), dims[2].next_multiple_of(2), dims[3]]);
    b.push(Op::Slice(dims.iter().map(|&dim| SliceAxis::range(0, dim)).collect()), &[even])
}

/// Multiplies axis `from` of `x` by `matrix`, and moves it to `to`.
fn transform(b: &mut Builder, matrix: &[&[f64]], x: Value, from: usize, to: usize) -> Value {
    let mut dims = b.dims(x);
    let lines = (0..dims.remove(from)).map(|line| {
        let line = b.slice_axis(x, from, line, line + 1);
        b.reshape(line, &dims)
    });
    let lines: Vec<_> = lines.collect();
    combine(b, matrix, &lines, to)
}

/// Stacks along a new `axis` the sums of `lines` that the rows of `matrix` give.
fn combine(b: &mut Builder, matrix: &[&[f64]], lines: &[Value], axis: usize) -> Value {
    let mut dims = b.dims(lines[0]);
    dims.insert(axis, 1);
    let sums = matrix.iter().map(|row| {
        let mut terms: Vec<_> = row.iter().zip(lines).filter(|(weight, _)| **weight != 0.0).collect();
        terms.sort_by_key(|(weight, _)| **weight < 0.0);
        let signed = |weight: f64| if weight < 0.0 { BinaryOp::Subtract } else { BinaryOp::Add };
        let sum = terms[1..]
            .iter()
            .fold(*terms[0].1, |sum, (weight, line)| b.binary(signed(**weight), sum, **line));
        // The weights of a row differ only in sign.
        let scale = b.full_like(sum, *terms[0].0);
        let scaled = b.binary(BinaryOp::Multiply, sum, scale);
        b.reshape(scaled, &dims)
    });
    let sums: Vec<_> = sums.collect();
    b.push(Op::Concatenate(axis), &sums)
}
