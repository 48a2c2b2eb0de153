//! The gradient of indexing inside a loop adds, on every turn, a tensor that is zero but for a part.

use super::Counting;
use crate::{BinaryOp, Builder, Computation, Op, Value};

fn is_zero(computation: &Computation, value: Value) -> bool {
    computation.splat(value).is_some_and(|literal| literal.bytes.iter().all(|&byte| byte == 0))
}

/// A rule for [`rewrite`](super::rewrite) that adds only to that part. A sum that starts at zero is never
/// minus zero, so adding the rest would change nothing.
pub fn add_only_parts(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let Op::While { condition, body } = op else { return None };
    let counting = Counting::new(b, condition, body, operands);
    let mut inner = Builder::new();
    let parameters: Vec<_> = b.types(operands).into_iter().map(|ty| inner.parameter(ty)).collect();
    let mut results = inner.inline(body, &parameters);
    for slot in
        (0..results.len()).filter(|&slot| is_zero(b, operands[slot]) && counting.accumulated(slot).is_some())
    {
        let (total, sum) = (parameters[slot], inner.definition(results[slot]));
        let addend = inner.definition(*sum.operands.iter().find(|&&operand| operand != total)?).clone();
        if !addend.operands.first().is_some_and(|&rest| is_zero(&inner, rest)) {
            continue;
        }
        match (&addend.op, &addend.operands[1..]) {
            (Op::DynamicUpdateSlice, [part, starts @ ..]) => {
                let old = inner.push(Op::DynamicSlice(inner.dims(*part)), &[&[total], starts].concat());
                let new = inner.binary(BinaryOp::Add, old, *part);
                results[slot] = inner.push(Op::DynamicUpdateSlice, &[&[total, new], starts].concat());
            }
            (Op::Scatter { combine, .. }, &[indices, updates])
                if combine.as_commutative_op() == Some(BinaryOp::Add) =>
            {
                results[slot] = inner.push(addend.op.clone(), &[total, indices, updates]);
            }
            _ => {}
        }
    }
    let body = inner.finish(results).ok()?.into();
    Some(b.push_many(Op::While { condition: condition.clone(), body }, operands))
}
