//! A sum over the batch axes of a dot is part of the dot. The gradient for weights that a batch shares has this form.

use xlarun_hlo::{BinaryOp, Builder, DotAxes, Op, Value};

pub fn contract_batch(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Reduce { axes, combine }, &[x, initial]) = (op, operands) else { return None };
    let (product, dtype) = (b.definition(x).clone(), b.dtype(x));
    let Op::Dot(DotAxes { batch, contracting }) = &product.op else { return None };
    let is_sum = combine.as_commutative_op() == Some(BinaryOp::Add)
        && b.splat(initial) == Some(&BinaryOp::Add.identity(dtype));
    if !is_sum || dtype.is_float() && dtype.bytes() < 4 || axes.iter().any(|&axis| axis >= batch.len()) {
        return None;
    }
    let kept: Vec<_> = (0..batch.len()).filter(|axis| !axes.contains(axis)).map(|axis| batch[axis]).collect();
    let summed: Vec<_> = axes.iter().map(|&axis| batch[axis]).chain(contracting.iter().copied()).collect();
    b.set_source(&product.source);
    Some(vec![b.dot(product.operands[0], product.operands[1], &kept, &summed)])
}
