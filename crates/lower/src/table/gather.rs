//! Gathers, and the checks of indices that they share with scatters.

use xlarun_hlo::{Expr, Indexing, Op, strides};

use super::Entry::{self, *};
use super::listed;
use crate::call::{Call, axis_of};
use crate::frame::{Result, invalid};
use crate::tensors::integers;

const OUT_OF_RANGE: &str = "an index is out of range";

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Gather" => One(|c| c.input(0).and_then(|x| gather(c, x, 0))),
        "GatherV2" => One(|c| {
            let (x, axis) = (c.input(0)?, c.int(2)?);
            gather(c, x, axis)
        }),
        "ResourceGather" => One(|c| {
            let x = c.read(c.variable(0)?);
            gather(c, x, c.node.int("batch_dims"))
        }),
        "GatherNd" => One(|c| c.input(0).and_then(|x| gather_nd(c, x))),
        "ResourceGatherNd" => One(|c| {
            let x = c.read(c.variable(0)?);
            gather_nd(c, x)
        }),
        _ => return None,
    })
}

/// The slices of `x` at `indices` along `axis`. The first `batch` axes of both advance together.
pub fn take<'a>(x: Expr<'a>, indices: Expr<'a>, axis: usize, batch: usize) -> Expr<'a> {
    let (dims, added) = (x.dims(), indices.rank() - batch);
    if x.elements() == 0 {
        return x
            .scalar(0.0)
            .broadcast_to(&[&dims[..axis], &indices.dims()[batch..], &dims[axis + 1..]].concat());
    }
    let indexing = Indexing {
        window_axes: (batch..axis).chain(axis + added..dims.len() - 1 + added).collect(),
        collapsed_axes: vec![axis],
        indexed_axes: vec![axis],
        batch_axes: (0..batch).zip(0..batch).collect(),
    };
    let slice_sizes = (0..dims.len()).map(|at| if at < batch || at == axis { 1 } else { dims[at] }).collect();
    x.apply(Op::Gather { indexing, slice_sizes }, &[indices.expand(indices.rank())])
}

fn gather<'a>(c: &mut Call<'a, '_>, x: Expr<'a>, axis: i64) -> Result<Expr<'a>> {
    let (indices, batch) = (c.input(1)?, c.node.int("batch_dims"));
    let batch = if batch < 0 { axis_of(batch, indices.rank())? } else { batch as usize };
    let axis = axis_of(axis, x.rank())?;
    if batch > axis || batch > indices.rank() || x.dims()[..batch] != indices.dims()[..batch] {
        return invalid("the batch dimensions of the tensor and the indices do not match");
    }
    let result = take(x, indices, axis, batch);
    if x.dims().iter().enumerate().all(|(at, &dim)| at == axis || dim > 0) {
        check_indices(c, "indices", indices, 0, x.dims()[axis]);
    }
    Ok(result)
}

/// `[1,2]` for the element at that position of a tensor, and nothing for a scalar.
fn subscript(dims: &[usize], position: usize) -> String {
    let coordinates = strides(dims).into_iter().zip(dims).map(|(stride, dim)| position / stride % dim);
    if dims.is_empty() { String::new() } else { listed(coordinates, ",") }
}

/// Fails the call unless every index is in `low..limit`.
pub fn check_indices<'a>(
    c: &mut Call<'a, '_>,
    name: &'static str,
    indices: Expr<'a>,
    low: i64,
    limit: usize,
) {
    let Some(bad) = c.outside(indices, low, limit as i64) else { return };
    c.check(bad, OUT_OF_RANGE, &[indices], move |tensors| {
        let values = integers(&tensors[0]);
        let at = values.iter().position(|value| !(low..limit as i64).contains(value)).unwrap_or(0);
        format!("{name}{} = {} is not in [0, {limit})", subscript(&tensors[0].ty.dims, at), values[at])
    });
}

/// How index vectors pick slices of a tensor of `dims`. Fails the call if one is out of range, unless
/// the node ignores those. Also returns which vectors are out of range, if they are ignored.
pub fn index_vectors<'a>(
    c: &mut Call<'a, '_>,
    indices: Expr<'a>,
    dims: &[usize],
    noun: &'static str,
) -> Result<(Indexing, Option<Expr<'a>>)> {
    let Some(&depth) = indices.dims().last().filter(|&&depth| depth <= dims.len()) else {
        return invalid(format!(
            "indices of type {} do not index into shape {}",
            indices.ty(),
            listed(dims, ",")
        ));
    };
    let outer = indices.rank() - 1;
    let indexing = Indexing {
        window_axes: (outer..outer + dims.len() - depth).collect(),
        collapsed_axes: (0..depth).collect(),
        indexed_axes: (0..depth).collect(),
        batch_axes: vec![],
    };
    let columns = (0..depth).filter_map(|axis| c.outside(indices.at(outer, axis), 0, dims[axis] as i64));
    let bad = columns.reduce(|x, y| x | y);
    let Some(bad) = bad.filter(|_| c.node.text("bad_indices_policy") != "IGNORE") else {
        return Ok((indexing, bad));
    };
    let dims = dims.to_vec();
    c.check(bad, OUT_OF_RANGE, &[indices], move |tensors| {
        let values = integers(&tensors[0]);
        let is_bad =
            |vector: &[i64]| vector.iter().zip(&dims).any(|(index, &dim)| !(0..dim as i64).contains(index));
        let at = values.chunks(depth).position(is_bad).unwrap_or(0);
        let (subscript, vector) =
            (subscript(&tensors[0].ty.dims[..outer], at), listed(&values[at * depth..][..depth], ", "));
        format!("indices{subscript} = {vector} does not index into {noun} {}", listed(&dims, ","))
    });
    Ok((indexing, None))
}

fn gather_nd<'a>(c: &mut Call<'a, '_>, x: Expr<'a>) -> Result<Expr<'a>> {
    let (indices, dims) = (c.input(1)?, x.dims());
    let (indexing, ignored) = index_vectors(c, indices, &dims, "param shape")?;
    let depth = indexing.indexed_axes.len();
    let slice_sizes =
        (0..dims.len()).map(|axis| if axis < depth { dims[axis].min(1) } else { dims[axis] }).collect();
    let result = x.apply(Op::Gather { indexing, slice_sizes }, &[indices]);
    let zeroed =
        |bad: Expr<'a>| (!bad).broadcast(&result.dims(), &Vec::from_iter(0..bad.rank())).select(result, 0.0);
    Ok(ignored.map_or(result, zeroed))
}
