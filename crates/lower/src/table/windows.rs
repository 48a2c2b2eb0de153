//! Convolutions, their gradients and max pooling, with channels last.

use xlarun_graph::Node;
use xlarun_hlo::{BinaryOp, Expr, Literal, Op, Padding, SliceAxis, WindowAxis};

use super::Entry::{self, *};
use super::irregular::where_ordinary;
use crate::call::{Call, size};
use crate::frame::{Result, Stop};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Conv2D" => One(|c| {
            let ((x, input), (filter, [.., inputs, _])) = (c.ranked::<4>(0)?, c.ranked::<4>(1)?);
            convolve(x, filter, window(c.node, input, &filter.dims())?, input[3] / inputs.max(1))
        }),
        "DepthwiseConv2dNative" => One(|c| {
            let ((x, input), (filter, [rows, columns, channels, multiplier])) =
                (c.ranked::<4>(0)?, c.ranked(1)?);
            let window = window(c.node, input, &[rows, columns])?;
            convolve(x, filter.reshape(&[rows, columns, 1, channels * multiplier]), window, channels)
        }),
        "Conv2DBackpropInput" => One(input_gradient),
        "Conv2DBackpropFilter" => One(filter_gradient),
        "MaxPool" | "MaxPoolV2" | "MaxPool3D" => Many(|c| {
            if matches!((c.node.ints("ksize"), c.node.text("data_format")), ([_, _, _, (2..)], "NHWC")) {
                // Across channels, whether a NaN is passed over depends on its place.
                return where_ordinary(c, |_, x| x.eq(x), |c| c.delegate());
            }
            // Eager starts from the least finite number, and passes over NaN.
            let (x, mut inputs) = (c.input(0)?, c.inputs.to_vec());
            let lowest = Literal::lowest(x.dtype()).bits(0);
            let least = c.constant(Literal::from_bits(x.dtype(), lowest - u64::from(x.dtype().is_float())));
            inputs[0] = c.item(x.gt(least).select(x, least));
            c.with_inputs(&inputs, |c| max_pool(c).map_or_else(|_| c.delegate(), |pooled| Ok(vec![pooled])))
        }),
        "ExtractImagePatches" => One(patches),
        _ => return None,
    })
}

/// How a window of `sizes` slides over the two spatial axes of `input`.
fn window(node: &Node, input: [usize; 4], sizes: &[usize]) -> Result<[WindowAxis; 2]> {
    let dilations = ["dilations", "rates"]
        .map(|name| node.ints(name))
        .into_iter()
        .find(|steps| !steps.is_empty())
        .unwrap_or(&[1; 4]);
    let (strides @ &[1, (1..), (1..), 1], &[1, (1..), (1..), 1], "NHWC" | "") =
        (node.ints("strides"), dilations, node.text("data_format"))
    else {
        return Err(Stop::Delegate);
    };
    let along = |axis: usize| {
        let (size, stride, dilation) = (sizes[axis - 1], strides[axis] as usize, dilations[axis] as usize);
        let span = size.checked_sub(1).ok_or(Stop::Delegate)?.saturating_mul(dilation).saturating_add(1);
        let (low, high) =
            match (node.text("padding"), node.ints("explicit_paddings").get(2 * axis..2 * axis + 2)) {
                ("VALID", _) if span <= input[axis] => (0, 0),
                ("SAME", _) => {
                    let needed =
                        (input[axis].div_ceil(stride).saturating_sub(1) * stride).saturating_add(span);
                    let total = needed.saturating_sub(input[axis]) as i64;
                    (total / 2, total - total / 2)
                }
                ("EXPLICIT", Some(&[low, high])) => (low, high),
                _ => return Err(Stop::Delegate),
            };
        Ok(WindowAxis { size, stride, dilation, padding: Padding { low, high, interior: 0 } })
    };
    Ok([along(1)?, along(2)?])
}

fn max_pool<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, input) = c.ranked(0)?;
    let &[1, rows, columns, 1] = c.node.ints("ksize") else { return Err(Stop::Delegate) };
    let ([rows, columns], unit) =
        (window(c.node, input, &[size(rows)?, size(columns)?])?, WindowAxis::new(1, 1));
    let (dtype, window) = (x.dtype(), vec![unit, rows, columns, unit]);
    let combine = c.builder.borrow_mut().combiner(BinaryOp::Maximum, dtype);
    Ok(x.apply(Op::ReduceWindow { window, combine }, &[c.constant(Literal::lowest(dtype))]))
}

/// Copies each tap. A convolution with ones and zeros would spread infinities as NaN.
fn patches<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, input) = c.ranked::<4>(0)?;
    let &[1, rows, columns, 1] = c.node.ints("ksizes") else { return Err(Stop::Delegate) };
    let [rows, columns] = window(c.node, input, &[size(rows)?, size(columns)?])?;
    let padded = x.pad(0.0, &[Padding::default(), rows.padding, columns.padding, Padding::default()]);
    if x.elements() == 0 {
        return Err(Stop::Delegate);
    }
    Ok([(2, columns), (1, rows)].into_iter().fold(padded, |x, (axis, window)| {
        let tap = |tap: usize| {
            let mut slices: Vec<_> = x.dims().into_iter().map(|dim| SliceAxis::range(0, dim)).collect();
            let limit = slices[axis].limit - (window.size - 1 - tap) * window.dilation;
            slices[axis] = SliceAxis { start: tap * window.dilation, limit, stride: window.stride };
            x.apply(Op::Slice(slices), &[])
        };
        tap(0).concatenate(&(1..window.size).map(tap).collect::<Vec<_>>(), 3)
    }))
}

fn convolve<'a>(
    x: Expr<'a>,
    filter: Expr<'a>,
    window: [WindowAxis; 2],
    feature_groups: usize,
) -> Result<Expr<'a>> {
    Ok(x.apply(Op::Convolution { window: window.into(), feature_groups, batch_groups: 1 }, &[filter]))
}

/// The window of the forward convolution, if it has one group, is not empty and gives `output`.
fn forward_window(
    node: &Node,
    input: [usize; 4],
    filter: [usize; 4],
    output: [usize; 4],
) -> Result<[WindowAxis; 2]> {
    let window = window(node, input, &filter)?;
    let steps = |at: usize| {
        let WindowAxis { size, stride, dilation, padding } = window[at];
        (padding.apply(input[at + 1]) - (size as i128 - 1) * dilation as i128 + stride as i128 - 1)
            / stride as i128
    };
    let expected = [input[0], steps(0) as usize, steps(1) as usize, filter[3]];
    if input[3] == filter[2] && output == expected && !output.contains(&0) {
        Ok(window)
    } else {
        Err(Stop::Delegate)
    }
}

fn input_gradient<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let input: [usize; 4] = c.sizes(0)?.try_into().map_err(|_| Stop::Delegate)?;
    let ((filter, filter_dims), (dy, output)) = (c.ranked(1)?, c.ranked(2)?);
    let forward = forward_window(c.node, input, filter_dims, output)?;
    let window = [0, 1].map(|at| {
        let WindowAxis { size, stride, dilation, padding } = forward[at];
        let low = ((size - 1) * dilation) as i64 - padding.low;
        let high = input[at + 1] as i64 - 1 - ((output[at + 1] - 1) * stride) as i64 + padding.low;
        WindowAxis { size, stride: 1, dilation, padding: Padding { low, high, interior: stride - 1 } }
    });
    convolve(dy, filter.apply(Op::Reverse(vec![0, 1]), &[]).transpose(&[0, 1, 3, 2]), window, 1)
}

fn filter_gradient<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let filter: [usize; 4] = c.sizes(1)?.try_into().map_err(|_| Stop::Delegate)?;
    let ((x, input), (dy, output)) = (c.ranked(0)?, c.ranked(2)?);
    let forward = forward_window(c.node, input, filter, output)?;
    let window = [0, 1].map(|at| {
        let WindowAxis { size, stride, dilation, padding } = forward[at];
        let high = ((size - 1) * dilation + (output[at + 1] - 1) * stride + 1) as i64
            - input[at + 1] as i64
            - padding.low;
        WindowAxis {
            size: output[at + 1],
            stride: dilation,
            dilation: stride,
            padding: Padding { high, ..padding },
        }
    });
    Ok(convolve(x.transpose(&[3, 1, 2, 0]), dy.transpose(&[1, 2, 0, 3]), window, 1)?.transpose(&[1, 2, 0, 3]))
}
