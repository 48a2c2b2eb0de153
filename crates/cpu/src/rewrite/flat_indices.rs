//! A gather by tuples of indices takes one index for each instead, which whole vectors can compute.

use xlarun_hlo::{BinaryOp, Builder, DType, Indexing, Op, Value};

/// With fewer tuples the extra step costs more than it saves.
const MIN_TUPLES: usize = 256;

pub fn flatten_tuples(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Gather { indexing, slice_sizes }, &[x, indices]) = (op, operands) else { return None };
    let (dims, count, dtype) = (b.dims(x), indexing.indexed_axes.len(), b.dtype(indices));
    let takes_leading_axes = indexing.indexed_axes.iter().copied().eq(0..count)
        && indexing.collapsed_axes == indexing.indexed_axes
        && indexing.batch_axes.is_empty();
    let is_worthwhile = count > 1 && b.ty(indices).elements() >= count * MIN_TUPLES;
    let is_countable = (1..=i32::MAX as usize).contains(&b.ty(x).elements());
    if !(takes_leading_axes && is_worthwhile && is_countable && matches!(dtype, DType::S32 | DType::S64)) {
        return None;
    }
    let mut position = b.scalar(dtype, 0.0);
    for (component, &dim) in dims[..count].iter().enumerate() {
        let index = b.slice_axis(indices, b.ty(indices).rank() - 1, component, component + 1);
        let [first, last, length] = [0, dim - 1, dim].map(|bound| b.scalar(dtype, bound as f64));
        let raised = b.binary(BinaryOp::Maximum, index, first);
        let (outer, clamped) =
            (b.binary(BinaryOp::Multiply, position, length), b.binary(BinaryOp::Minimum, raised, last));
        position = b.binary(BinaryOp::Add, outer, clamped);
    }
    let operands = [
        b.reshape(x, &[&[dims[..count].iter().product()], &dims[count..]].concat()),
        b.convert(position, DType::S32),
    ];
    let indexing = Indexing { collapsed_axes: vec![0], indexed_axes: vec![0], ..indexing.clone() };
    Some(vec![b.push(Op::Gather { indexing, slice_sizes: slice_sizes[count - 1..].to_vec() }, &operands)])
}
