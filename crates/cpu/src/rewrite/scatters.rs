//! Many updates to a small tensor go to a copy for each chunk of them, and the copies are combined.

use xlarun_hlo::{Builder, Indexing, Op, Value};

use crate::schedule::Chunks;

/// The fewest updates to each element of a copy.
const MIN_UPDATES: usize = 8;
/// An update of one element costs as much as a whole vector of a copy.
const MIN_SCALAR_UPDATES: usize = 2;
const MAX_COPIES: usize = 64;

/// The chunks of `x` along its first axis, which becomes two.
fn head(b: &mut Builder, chunks: &Chunks, x: Value) -> Value {
    let (head, dims) = (b.slice_axis(x, 0, 0, chunks.tail.start), b.dims(x));
    b.reshape(head, &[&[chunks.count, chunks.size], &dims[1..]].concat())
}

pub fn share_out(b: &mut Builder, scatter: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Scatter { indexing, combine }, &[x, indices, updates]) = (scatter, operands) else {
        return None;
    };
    let op = combine
        .as_commutative_op()
        .filter(|_| indexing.batch_axes.is_empty() && !indexing.window_axes.contains(&0))?;
    let (ty, elements) = (b.ty(x).clone(), b.ty(updates).elements());
    let is_scalar = indexing.window_axes.iter().all(|&axis| b.ty(updates).dims[axis] == 1);
    let most = (elements / ty.elements().max(1) / if is_scalar { MIN_SCALAR_UPDATES } else { MIN_UPDATES })
        .min(MAX_COPIES);
    let chunks =
        Chunks::new(*b.dims(updates).first()?, 1, elements, most).filter(|_| ty.dtype.bytes() >= 4)?;

    let shifted = |axes: &[usize]| axes.iter().map(|axis| axis + 1).collect();
    let batched = Indexing {
        window_axes: shifted(&indexing.window_axes),
        collapsed_axes: shifted(&indexing.collapsed_axes),
        indexed_axes: shifted(&indexing.indexed_axes),
        batch_axes: vec![(0, 0)],
    };
    let identity = b.constant(op.identity(ty.dtype));
    let operands = [
        b.broadcast(identity, &[&[chunks.count], &ty.dims[..]].concat(), &[]),
        head(b, &chunks, indices),
        head(b, &chunks, updates),
    ];
    let copies = b.push(Op::Scatter { indexing: batched, combine: combine.clone() }, &operands);
    let gathered = b.reduce(op, copies, &[0]);
    let total = b.binary(op, x, gathered);
    if chunks.tail.is_empty() {
        return Some(vec![total]);
    }
    let [indices, updates] =
        [indices, updates].map(|x| b.slice_axis(x, 0, chunks.tail.start, chunks.tail.end));
    Some(b.push_many(scatter.clone(), &[total, indices, updates]))
}
