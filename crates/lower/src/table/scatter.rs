//! Scatters into tensors and variables, segment reductions and sparse products.

use xlarun_hlo::BinaryOp::{self, *};
use xlarun_hlo::{Builder, DType, Expr, Indexing, Literal, Op, TensorType};

use super::Entry::{self, *};
use super::gather::{check_indices, index_vectors, take};
use crate::call::{Call, size};
use crate::frame::{Result, Stop, invalid};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "ScatterNd" => One(|c| {
            let (indices, updates) = (c.input(0)?, c.input(1)?);
            let zeros = updates.scalar(0.0).broadcast_to(&c.sizes(2)?);
            let (indexing, indices) = vectors(c, indices, zeros)?;
            scatter(
                zeros,
                indexing,
                indices,
                updates,
                Some(if updates.dtype() == DType::Pred { Or } else { Add }),
            )
        }),
        "TensorScatterUpdate"
        | "TensorScatterAdd"
        | "TensorScatterSub"
        | "TensorScatterMin"
        | "TensorScatterMax" => One(|c| {
            let (x, indices) = (c.input(0)?, c.input(1)?);
            let (indexing, indices) = vectors(c, indices, x)?;
            let updates = updates_of(c)?;
            scatter(x, indexing, indices, updates, combiner(c))
        }),
        "ResourceScatterNdUpdate"
        | "ResourceScatterNdAdd"
        | "ResourceScatterNdSub"
        | "ResourceScatterNdMin"
        | "ResourceScatterNdMax"
        | "ResourceScatterUpdate"
        | "ResourceScatterAdd"
        | "ResourceScatterSub"
        | "ResourceScatterMul"
        | "ResourceScatterDiv"
        | "ResourceScatterMin"
        | "ResourceScatterMax" => Many(into_variable),
        "UnsortedSegmentSum" | "UnsortedSegmentProd" | "UnsortedSegmentMin" | "UnsortedSegmentMax" => {
            One(segments)
        }
        "SparseTensorDenseMatMul" => One(sparse_product),
        _ => return None,
    })
}

/// How the op's name says to combine an element with its update. `None` replaces it.
fn combiner(c: &Call) -> Option<BinaryOp> {
    let by_suffix = [
        ("Add", Add),
        ("Sum", Add),
        ("Sub", Subtract),
        ("Mul", Multiply),
        ("Prod", Multiply),
        ("Div", Divide),
        ("Min", Minimum),
        ("Max", Maximum),
    ];
    by_suffix.into_iter().find(|(suffix, _)| c.node.op().ends_with(suffix)).map(|(_, op)| op)
}

/// Eager's maximum by index vectors passes over an update that is NaN.
fn updates_of<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let updates = c.input(2)?;
    let skips_nan =
        matches!(c.node.op(), "TensorScatterMax" | "ResourceScatterNdMax") && updates.dtype().is_float();
    Ok(if skips_nan { updates.eq(updates).select(updates, f64::NEG_INFINITY) } else { updates })
}

fn scatter<'a>(
    x: Expr<'a>,
    indexing: Indexing,
    indices: Expr<'a>,
    updates: Expr<'a>,
    op: Option<BinaryOp>,
) -> Result<Expr<'a>> {
    let mut region = Builder::new();
    let [old, new] = [(); 2].map(|()| region.parameter(TensorType::scalar(x.dtype())));
    let result = op.map_or(new, |op| region.binary(op, old, new));
    Ok(x.apply(Op::Scatter { indexing, combine: region.finish(vec![result])?.into() }, &[indices, updates]))
}

/// Adds `updates` to the slices of `x` at `indices` along `axis`.
pub fn add_along<'a>(x: Expr<'a>, indices: Expr<'a>, updates: Expr<'a>, axis: usize) -> Result<Expr<'a>> {
    scatter(x, along(x, indices, axis), indices.expand(indices.rank()), updates, Some(Add))
}

fn along(x: Expr, indices: Expr, axis: usize) -> Indexing {
    let window_axes = (0..axis).chain(axis + indices.rank()..x.rank() - 1 + indices.rank()).collect();
    Indexing { window_axes, collapsed_axes: vec![axis], indexed_axes: vec![axis], batch_axes: vec![] }
}

fn vectors<'a>(c: &mut Call<'a, '_>, indices: Expr<'a>, x: Expr<'a>) -> Result<(Indexing, Expr<'a>)> {
    let indices = if indices.rank() == 1 { indices.expand(1) } else { indices };
    Ok((index_vectors(c, indices, &x.dims(), "shape")?.0, indices))
}

fn into_variable<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (cell, indices, mut updates) = (c.variable(0)?, c.input(1)?, updates_of(c)?);
    let x = c.read(cell);
    let (indexing, indices) = if c.node.op().contains("Nd") {
        vectors(c, indices, x)?
    } else {
        let [rows, ref rest @ ..] = x.dims()[..] else {
            return invalid("the variable must be at least 1-dimensional");
        };
        if updates.rank() == 0 {
            updates = updates.broadcast_to(&[&indices.dims(), rest].concat());
        }
        check_indices(c, "indices", indices, 0, rows);
        (along(x, indices, 0), indices.expand(indices.rank()))
    };
    if combiner(c) == Some(Divide) && x.dtype().is_integer() {
        c.require_none(updates.eq(0.0), "updates must not contain 0");
    }
    let new = match c.is_sound() {
        Some(_) if indexing.indexed_axes.is_empty() => return Err(Stop::Delegate),
        // A scatter skips what is out of range.
        Some(sound) => scatter(x, indexing, sound.select(indices, -1.0), updates, combiner(c))?,
        None => scatter(x, indexing, indices, updates, combiner(c))?,
    };
    c.overwrite(cell, new).map(|()| Vec::new())
}

fn segments<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (data, ids, count, op) = (c.input(0)?, c.input(1)?, size(c.int(2)?)?, combiner(c).unwrap_or(Add));
    let Some(rest) = data.dims().strip_prefix(&ids.dims()[..]).map(<[_]>::to_vec) else {
        return invalid("the shape of the data must start with that of the segment ids");
    };
    if data.elements() > 0 {
        check_indices(c, "segment_ids", ids, i64::MIN, count);
    }
    // An empty segment gets the most extreme finite value, whose bits are next to infinity's.
    let (dtype, identity) = (data.dtype(), op.identity(data.dtype()));
    let is_infinite = dtype.is_float() && matches!(op, Minimum | Maximum);
    let initial =
        c.constant(if is_infinite { Literal::from_bits(dtype, identity.bits(0) - 1) } else { identity });
    let initial = initial.broadcast_to(&[&[count], &rest[..]].concat());
    scatter(initial, along(initial, ids, 0), ids.expand(ids.rank()), data, Some(op))
}

fn sparse_product<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let ((indices, index_dims), (mut values, [count])) = (c.ranked(0)?, c.ranked(1)?);
    let (mut dims, (mut dense, [_, _])) = (c.sizes(2)?, c.ranked(3)?);
    let row_axis = usize::from(c.node.flag("adjoint_a"));
    if row_axis == 1 {
        dims.reverse();
        values = values.conj();
    }
    if c.node.flag("adjoint_b") {
        dense = dense.flip().conj();
    }
    let (&[rows, inner], &[dense_rows, columns]) = (&dims[..], &dense.dims()[..]) else {
        return invalid("the sparse operand must be a matrix");
    };
    if index_dims != [count, 2] || inner != dense_rows {
        return invalid(format!(
            "{count} values at {} of a [{rows}, {inner}] matrix cannot multiply {}",
            indices.ty(),
            dense.ty()
        ));
    }
    let zeros = values.widen().scalar(0.0).broadcast_to(&[rows, columns]);
    if [count, rows, inner, columns].contains(&0) {
        return Ok(zeros);
    }
    let [targets, sources] = [row_axis, 1 - row_axis].map(|axis| indices.at(1, axis));
    check_indices(c, "the sparse operand's column", sources, 0, inner);
    check_indices(c, "the sparse operand's row", targets, 0, rows);
    add_along(zeros, targets, values.widen().expand(1) * take(dense, sources, 0, 0).widen(), 0)
}
