//! Reductions, running reductions and searches.

use xlarun_hlo::BinaryOp::{self, *};
use xlarun_hlo::{DType, Expr, Literal, Op, Padding, UnaryOp};

use super::Entry::{self, *};
use super::irregular::where_ordinary;
use crate::call::{Call, axis_of, size};
use crate::frame::{Result, invalid};

/// The least number that rounds to infinity in `f16`.
const F16_OVERFLOW: f64 = 65520.0;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Sum" => One(|c| reduce(c, |x, axes| x.widen().reduce(Add, axes))),
        "Prod" => One(|c| reduce(c, |x, axes| x.widen().reduce(Multiply, axes))),
        "Max" => One(|c| reduce(c, |x, axes| x.reduce(Maximum, axes))),
        "Min" => One(|c| reduce(c, |x, axes| x.reduce(Minimum, axes))),
        "All" => One(|c| reduce(c, |x, axes| x.reduce(And, axes))),
        "Any" => One(|c| reduce(c, |x, axes| x.reduce(Or, axes))),
        "Mean" => One(|c| reduce(c, mean)),
        "L2Loss" => Unary(|x| (x * x).reduce(Add, &Vec::from_iter(0..x.rank())) * 0.5),
        "BiasAddGrad" => One(|c| {
            let dy = c.input(0)?.widen();
            let channel = axis_of(if c.node.text("data_format") == "NCHW" { 1 } else { -1 }, dy.rank())?;
            Ok(dy.reduce(Add, &Vec::from_iter((0..dy.rank()).filter(|&axis| axis != channel))))
        }),
        "ArgMax" => One(|c| arg_extreme(c, Maximum)),
        "ArgMin" => One(|c| arg_extreme(c, Minimum)),
        "Cumsum" => One(|c| scan(c, Add)),
        "Cumprod" => One(|c| scan(c, Multiply)),
        "CumulativeLogsumexp" => {
            Many(|c| where_ordinary(c, |_, x| x.lt(f64::INFINITY), |c| Ok(vec![running_logsumexp(c)?])))
        }
        "TopKV2" => Many(|c| Ok(c.input(0)?.apply_many(Op::TopK(size(c.int(1)?)?), &[]))),
        "LowerBound" => One(|c| search(c, |edge, value| edge.lt(value))),
        "UpperBound" => One(|c| search(c, |edge, value| !value.lt(edge))),
        _ => return None,
    })
}

fn reduce<'a>(c: &mut Call<'a, '_>, apply: fn(Expr<'a>, &[usize]) -> Expr<'a>) -> Result<Expr<'a>> {
    let x = c.input(0)?;
    let mut axes = c.ints(1)?.into_iter().map(|axis| axis_of(axis, x.rank())).collect::<Result<Vec<_>>>()?;
    axes.sort();
    let reduced = apply(x, &axes);
    if !c.node.flag("keep_dims") {
        return Ok(reduced);
    }
    let mut dims = x.dims();
    axes.iter().for_each(|&axis| dims[axis] = 1);
    Ok(reduced.reshape(&dims))
}

/// `count` is a scalar of the widened type, as the result is.
pub fn mean_of_floats<'a>(x: Expr<'a>, axes: &[usize], count: Expr<'a>) -> Expr<'a> {
    let sum = x.widen().reduce(Add, axes);
    if x.dtype() != DType::F16 {
        return sum / count;
    }
    // Eager's sum overflows. So does a large count, and then its mean is of no use.
    (sum.abs().ge(F16_OVERFLOW) & count.lt(F16_OVERFLOW)).select(sum * f64::INFINITY, sum) / count
}

fn mean<'a>(x: Expr<'a>, axes: &[usize]) -> Expr<'a> {
    let (dims, dtype) = (x.dims(), x.dtype());
    let count = axes.iter().map(|&axis| dims[axis] as f64).product::<f64>();
    if !dtype.is_integer() {
        let count = if dtype.is_complex() { count.max(1.0) } else { count };
        return mean_of_floats(x, axes, x.widen().scalar(count));
    }
    x.convert(if dtype.is_signed() { DType::S64 } else { DType::U64 }).reduce(Add, axes) / count.max(1.0)
}

/// The first position of the extreme value. NaN never is it.
pub fn position_of_extreme(x: Expr, op: BinaryOp, axis: usize) -> Expr {
    let (length, mut x) = (x.dims()[axis], x.widen());
    if x.dtype().is_float() {
        let worst = if x.dtype() == DType::F64 { f64::MAX } else { f32::MAX.into() };
        x = if op == Maximum { x.gt(-worst).select(x, -worst) } else { x.lt(worst).select(x, worst) };
    } else if x.dtype() == DType::Pred {
        x = x.convert(DType::S32);
    }
    let positions = x.iota(if length <= i32::MAX as usize { DType::S32 } else { DType::S64 }, axis);
    x.eq(x.spread(op, axis)).select(positions, length as f64 - 1.0).reduce(Minimum, &[axis])
}

fn arg_extreme<'a>(c: &mut Call<'a, '_>, op: BinaryOp) -> Result<Expr<'a>> {
    let x = c.input(0)?;
    let axis = axis_of(c.int(1)?, x.rank())?;
    if x.dims()[axis] == 0 {
        return invalid(format!("Reduction axis {axis} is empty in shape {}", super::listed(x.dims(), ",")));
    }
    Ok(position_of_extreme(x, op, axis))
}

fn scan<'a>(c: &mut Call<'a, '_>, op: BinaryOp) -> Result<Expr<'a>> {
    let x = c.input(0)?;
    let axis = axis_of(c.int(1)?, x.rank())?;
    Ok(x.apply(
        Op::Scan { op, axis, exclusive: c.node.flag("exclusive"), reverse: c.node.flag("reverse") },
        &[],
    ))
}

/// Each step doubles the run of elements that a position has combined.
fn running_logsumexp<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let x = c.input(0)?.widen();
    let (axis, direction) = (axis_of(c.int(1)?, x.rank())?, if c.node.flag("reverse") { -1 } else { 1 });
    let earlier = |x: Expr<'a>, distance: usize| {
        let mut padding = vec![Padding::default(); x.rank()];
        padding[axis] =
            Padding { low: direction * distance as i64, high: -direction * distance as i64, interior: 0 };
        x.pad(f64::NEG_INFINITY, &padding)
    };
    let distances = (0..usize::BITS).map(|step| 1 << step).take_while(|&distance| distance < x.dims()[axis]);
    let start = if c.node.flag("exclusive") && x.elements() > 0 { earlier(x, 1) } else { x };
    Ok(distances.fold(start, |x, distance| {
        let (high, low) = (x.max(earlier(x, distance)), x.min(earlier(x, distance)));
        high.eq(f64::NEG_INFINITY).select(high, high + (low - high).exp().unary(UnaryOp::Log1p))
    }))
}

/// A binary search with the C++ library's probes, so that unsorted rows and NaNs give eager's answers.
fn search<'a>(c: &mut Call<'a, '_>, is_before: fn(Expr<'a>, Expr<'a>) -> Expr<'a>) -> Result<Expr<'a>> {
    let ((edges, [_, length]), (values, [rows, columns])) = (c.ranked(0)?, c.ranked(1)?);
    let start = |value: usize| {
        c.constant(Literal::from_bits(DType::S32, value as u64)).broadcast_to(&[rows, columns])
    };
    let (mut first, mut count) = (start(0), start(length));
    for _ in 0..usize::BITS - length.leading_zeros() {
        let half = count.binary(ShiftRightLogical, 1.0);
        let advances = count.gt(0.0) & is_before(super::gather::take(edges, first + half, 1, 1), values);
        (first, count) =
            (advances.select(first + half + 1.0, first), advances.select(count - half - 1.0, half));
    }
    Ok(first)
}
