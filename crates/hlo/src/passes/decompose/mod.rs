//! The ops and the cases of ops that XLA lacks, in terms of those that it has.

mod philox;

use std::f64::consts::FRAC_2_SQRT_PI;

use crate::Comparison::{Eq, Gt, Lt, Ne};
use crate::expr::Lent;
use crate::{
    BinaryOp, Builder, Computation, DType, Elementwise, Op, Padding, TensorType, TypeError, UnaryOp, Value,
    WindowAxis,
};

/// A computation that does what `op` does to such operands, or `None` if XLA takes the op as it is.
///
/// The computation's own ops may need decomposing in turn.
pub fn decompose(op: &Op, types: &[TensorType]) -> Result<Option<Computation>, TypeError> {
    let Some(rule) = rule(op, types) else { return Ok(None) };
    let mut b = Builder::new();
    let operands: Vec<_> = types.iter().map(|ty| b.parameter(ty.clone())).collect();
    let results = rule(&mut b, &operands)?;
    b.finish(results).map(Some)
}

type Rule<'a> = Box<dyn FnOnce(&mut Builder, &[Value]) -> Result<Vec<Value>, TypeError> + 'a>;

fn single<'a>(rule: impl FnOnce(&mut Builder, &[Value]) -> Value + 'a) -> Option<Rule<'a>> {
    Some(Box::new(|b, operands| Ok(vec![rule(b, operands)])))
}

fn rule<'a>(op: &'a Op, types: &'a [TensorType]) -> Option<Rule<'a>> {
    let first = types.first()?;
    let is_plain = |dtype: DType| !dtype.is_complex() && dtype != DType::Pred;
    match op {
        &Op::Scan { op, axis, exclusive, reverse } => {
            single(move |b, x| scan(b, op, x[0], axis, exclusive, reverse))
        }
        &Op::TopK(k) => Some(Box::new(move |b, x| top_k(b, x[0], k))),
        Op::Philox { distribution, ty } => single(|b, x| philox::sample(b, *distribution, ty, x[0], x[1])),
        Op::Elementwise(Elementwise::Unary(UnaryOp::Erfc)) => single(|b, x| erfc(b, x[0])),
        Op::Elementwise(Elementwise::Unary(op))
            if !first.dtype.is_signed() && !first.dtype.real().is_float() =>
        {
            match op {
                UnaryOp::Abs | UnaryOp::Real => single(|_, x| x[0]),
                UnaryOp::Sign => single(|b, x| {
                    let one = b.full_like(x[0], 1.0);
                    b.binary(BinaryOp::Minimum, x[0], one)
                }),
                _ => None,
            }
        }
        &Op::Elementwise(Elementwise::Bitcast(to)) if !is_plain(to) || !is_plain(first.dtype) => {
            single(move |b, x| reinterpret(b, x[0], &TensorType::new(to, first.dims.clone())))
        }
        Op::Reinterpret(to)
            if !(is_plain(to.dtype) && is_plain(first.dtype) && splits_last_axis(first, to)) =>
        {
            single(|b, x| reinterpret(b, x[0], to))
        }
        Op::Broadcast { dims, axes }
            if !axes.is_sorted() || axes.iter().zip(&first.dims).any(|(&axis, &dim)| dims[axis] != dim) =>
        {
            single(|b, x| broadcast(b, x[0], dims, axes))
        }
        Op::DynamicSlice(_) | Op::DynamicUpdateSlice => {
            let tensors = types.len() - first.rank();
            types[tensors..].iter().find(|start| start.dtype != types[tensors].dtype)?;
            single(move |b, x| {
                let starts: Vec<_> = x[tensors..].iter().map(|&start| signed_start(b, start)).collect();
                b.push(op.clone(), &[&x[..tensors], &starts].concat())
            })
        }
        _ => None,
    }
}

fn signed_start(b: &mut Builder, start: Value) -> Value {
    let far = b.scalar(DType::U64, 2f64.powi(62));
    let start = if b.dtype(start) == DType::U64 { b.binary(BinaryOp::Minimum, start, far) } else { start };
    b.convert(start, DType::S64)
}

/// XLA's broadcast keeps the order and the lengths of the operand's axes.
fn broadcast(b: &mut Builder, x: Value, dims: &[usize], axes: &[usize]) -> Value {
    let own = b.dims(x);
    let mut order: Vec<_> = (0..axes.len()).collect();
    order.sort_by_key(|&axis| axes[axis]);
    let sorted = b.transpose(x, &order);
    let (kept_dims, kept_axes): (Vec<_>, Vec<_>) =
        order.iter().map(|&axis| (own[axis], axes[axis])).filter(|&(dim, axis)| dims[axis] == dim).unzip();
    let squeezed = b.reshape(sorted, &kept_dims);
    b.broadcast(squeezed, dims, &kept_axes)
}

/// Whether one type is the other with each element as a last axis of narrower ones.
fn splits_last_axis(from: &TensorType, to: &TensorType) -> bool {
    let (wide, narrow) = if from.dtype.bytes() > to.dtype.bytes() { (from, to) } else { (to, from) };
    let ratio = wide.dtype.bytes() / narrow.dtype.bytes();
    narrow.dims.iter().eq(wide.dims.iter().chain((ratio > 1).then_some(&ratio)))
}

fn reinterpret(b: &mut Builder, x: Value, to: &TensorType) -> Value {
    let plain = |dtype: DType| if dtype == DType::Pred { DType::U8 } else { dtype.real() };
    let column = b.reshape(x, &[b.ty(x).elements(), 1]);
    let numbers = if b.dtype(x).is_complex() {
        let parts = [UnaryOp::Real, UnaryOp::Imag].map(|part| b.unary(part, column));
        b.push(Op::Concatenate(1), &parts)
    } else {
        b.convert(column, plain(b.dtype(x)))
    };
    let widest = b.dtype(numbers).bytes().max(plain(to.dtype).bytes());
    let grouped = |dtype: DType| {
        let dims = [to.bytes() / widest, widest / dtype.bytes()];
        TensorType::new(dtype, &dims[..if dims[1] == 1 { 1 } else { 2 }])
    };
    let numbers = b.reshape(numbers, &grouped(b.dtype(numbers)).dims);
    let mut elements = b.push(Op::Reinterpret(grouped(plain(to.dtype))), &[numbers]);
    if to.dtype.is_complex() {
        let pairs = b.reshape(elements, &[to.elements(), 2]);
        let [real, imaginary] = [0, 1].map(|part| b.slice_axis(pairs, 1, part, part + 1));
        elements = b.binary(BinaryOp::Complex, real, imaginary);
    }
    let elements = b.convert(elements, to.dtype);
    b.reshape(elements, &to.dims)
}

/// A window as long as the axis, which XLA turns into a tree.
fn scan(b: &mut Builder, op: BinaryOp, x: Value, axis: usize, exclusive: bool, reverse: bool) -> Value {
    let (ty, shift) = (b.ty(x).clone(), i64::from(exclusive));
    if ty.elements() == 0 {
        return x;
    }
    let (identity, combine) = (b.constant(op.identity(ty.dtype)), b.combiner(op, ty.dtype));
    let ahead = |count: i64, behind: i64| {
        let (low, high) = if reverse { (behind, count) } else { (count, behind) };
        Padding { low, high, interior: 0 }
    };
    let (mut padding, mut window) =
        (vec![Padding::default(); ty.rank()], vec![WindowAxis::new(1, 1); ty.rank()]);
    padding[axis] = ahead(shift, -shift);
    window[axis] =
        WindowAxis { padding: ahead(ty.dims[axis] as i64 - 1, 0), ..WindowAxis::new(ty.dims[axis], 1) };
    let shifted = b.pad(x, identity, &padding);
    b.push(Op::ReduceWindow { window, combine }, &[shifted, identity])
}

fn top_k(b: &mut Builder, x: Value, k: usize) -> Result<Vec<Value>, TypeError> {
    let (ty, mut less) = (b.ty(x).clone(), Builder::new());
    let sides =
        [ty.dtype, ty.dtype, DType::S32, DType::S32].map(|dtype| less.parameter(TensorType::scalar(dtype)));
    let keys = [sides[0], sides[1]].map(|side| {
        let zero = less.full_like(side, 0.0);
        let is_nonzero = less.compare(Ne, side, zero);
        less.select(is_nonzero, side, zero)
    });
    let is_greater = less.elementwise(Elementwise::CompareTotal(Gt), &keys);
    let (axis, less) = (ty.rank() - 1, less.finish(vec![is_greater])?.into());
    let positions = b.iota(DType::S32, &ty.dims, axis);
    let sorted = b.push_many(Op::Sort { axis, less }, &[x, positions]);
    Ok(sorted.into_iter().map(|line| b.slice_axis(line, axis, 0, k)).collect())
}

/// `1 - erf(x)` until that cancels, and then a continued fraction.
fn erfc(b: &mut Builder, x: Value) -> Value {
    let dtype = b.dtype(x);
    let (wide, threshold, depth) = if dtype == DType::F64 { (dtype, 1.5, 48) } else { (DType::F32, 1.0, 20) };
    let lent = Lent::new(b);
    let x = lent.expr(x).convert(wide);
    let square = x * x;
    let fraction =
        (1..=depth).rev().map(f64::from).fold(square + (2.0 * f64::from(depth) + 0.5), |deeper, n| {
            square + (2.0 * n - 1.5) - x.full(n * (n - 0.5)) / deeper
        });
    let tail = (x * (-square).unary(UnaryOp::Exp) * (FRAC_2_SQRT_PI / 2.0) / fraction)
        .except(x.compare(Eq, f64::INFINITY), 0.0);
    tail.except(x.compare(Lt, threshold), x.full(1.0) - x.unary(UnaryOp::Erf)).convert(dtype).value
}
