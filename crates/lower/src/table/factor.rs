//! Determinants, inverses and solves of small matrices, by elimination with partial pivoting.

use std::cell::RefCell;

use xlarun_hlo::{BinaryOp, Builder, DType, Expr, Op, Region, TensorType};

use super::Entry::{self, *};
use super::gather::take;
use super::reductions::position_of_extreme;
use crate::call::Call;
use crate::frame::{Result, invalid, unsupported};

/// TensorFlow's blocked kernel is faster on matrices with more rows than this.
const LARGE: usize = 48;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "MatrixDeterminant" => One(|c| {
            let (sign, pivots) = sign_and_pivots(c)?;
            let last = pivots.rank() - 1;
            Ok(sign * pivots.reduce(BinaryOp::Multiply, &[last]))
        }),
        "LogMatrixDeterminant" => Many(|c| {
            let (sign, pivots) = sign_and_pivots(c)?;
            let (last, sizes) = (pivots.rank() - 1, pivots.abs());
            let logarithm = sizes.log().reduce(BinaryOp::Add, &[last]);
            let sign = sign * (pivots / sizes.convert(pivots.dtype())).reduce(BinaryOp::Multiply, &[last]);
            Ok(vec![logarithm.abs().ne(f64::INFINITY).select(sign, 0.0), logarithm])
        }),
        "MatrixInverse" => One(|c| {
            let a = square(c)?;
            let identity =
                a.iota(DType::S32, a.rank() - 1).eq(a.iota(DType::S32, a.rank() - 2)).convert(a.dtype());
            solve(c, a, identity, "Input is not invertible.")
        }),
        "MatrixSolve" => One(|c| {
            let (a, b) = (square(c)?, c.input(1)?.widen());
            solve(c, a, b, "Input matrix is not invertible.")
        }),
        _ => return None,
    })
}

fn square<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let a = c.input(0)?.widen();
    match a.dims()[..] {
        [.., rows, _] if rows > LARGE && c.lowering.options.fallback => {
            unsupported("TensorFlow's kernel is faster at this size")
        }
        [.., rows, columns] if rows == columns => {
            Ok(if c.node.flag("adjoint") { a.flip().conj() } else { a })
        }
        _ => invalid("Input matrix must be square."),
    }
}

fn sign_and_pivots<'a>(c: &mut Call<'a, '_>) -> Result<(Expr<'a>, Expr<'a>)> {
    let (upper, sign) = eliminate(square(c)?)?;
    Ok((sign, diagonal(upper)))
}

fn diagonal(x: Expr) -> Expr {
    let last = x.rank() - 1;
    x.iota(DType::S32, last).eq(x.iota(DType::S32, last - 1)).select(x, 0.0).reduce(BinaryOp::Add, &[last])
}

fn solve<'a>(c: &mut Call<'a, '_>, a: Expr<'a>, b: Expr<'a>, if_singular: &'static str) -> Result<Expr<'a>> {
    let (last, rows) = (a.rank() - 1, a.dims()[a.rank() - 1]);
    if b.dims().split_last().map(|(_, leading)| leading) != Some(&a.dims()[..last]) {
        return invalid("Input matrix and right-hand side must have the same number of rows");
    } else if b.elements() == 0 {
        return Ok(b);
    }
    let (both, _) = eliminate(a.concatenate(&[b], last))?;
    let (upper, b) = (both.slice(last, 0, rows), both.slice(last, rows, both.dims()[last]));
    // Eager tests the least pivot, in a search that keeps a NaN only if it comes first.
    let sizes = diagonal(upper).abs();
    c.require_none(sizes.eq(0.0) | (sizes.is_nan() & sizes.iota(DType::S32, last - 1).eq(0.0)), if_singular);
    Ok(upper.apply(Op::TriangularSolve { lower: false, unit_diagonal: false }, &[b]))
}

/// Brings each matrix to upper triangular form, but for what stays below the diagonal. Also returns the
/// sign of the permutation of its rows.
fn eliminate(x: Expr) -> Result<(Expr, Expr)> {
    let (dims, batch) = (x.dims(), x.rank() - 2);
    let (start, sign) = (x.build(|b| b.scalar(DType::S32, 0.0)), x.scalar(1.0).broadcast_to(&dims[..batch]));
    if dims[batch] < 2 {
        return Ok((x, sign));
    }
    let types = [start.ty(), x.ty(), sign.ty()];
    let condition = region(&types, |[step, ..]| vec![step.lt(dims[batch] as f64 - 1.0)])?;
    let body = region(&types, |[step, x, sign]| {
        let (column, rows) = (take(x, step, batch + 1, 0), x.iota(DType::S32, batch));
        let candidates = column.iota(DType::S32, batch).ge(step).select(column.abs(), -1.0);
        let best = position_of_extreme(candidates, BinaryOp::Maximum, batch).max(step);
        let (pivot_row, own_row) = (take(x, best, batch, batch), take(x, step, batch, 0));
        let is_best = rows.eq(best.broadcast(&dims, &Vec::from_iter(0..batch)));
        let swapped = rows.eq(step).select(pivot_row.expand(batch), is_best.select(own_row.expand(batch), x));
        let pivot = take(pivot_row, step, batch, 0).expand(batch);
        let factors = pivot.eq(0.0).select(pivot, take(swapped, step, batch + 1, 0) / pivot);
        let reduced =
            rows.gt(step).select(swapped - factors.expand(batch + 1) * pivot_row.expand(batch), swapped);
        vec![step + 1.0, reduced, best.eq(step).select(sign, -sign)]
    })?;
    let results = start.apply_many(Op::While { condition, body }, &[x, sign]);
    Ok((results[1], results[2]))
}

fn region<const N: usize>(
    types: &[TensorType; N],
    results: impl Fn([Expr; N]) -> Vec<Expr>,
) -> Result<Region> {
    let builder = RefCell::new(Builder::new());
    let parameters =
        types.clone().map(|ty| Expr { builder: &builder, value: builder.borrow_mut().parameter(ty) });
    let results = results(parameters).iter().map(|result| result.value).collect();
    Ok(builder.take().finish(results)?.into())
}
