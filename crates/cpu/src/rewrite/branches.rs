//! A choice between a few small elementwise ops computes both sides, which fuses and cannot be mispredicted.

use xlarun_hlo::{Builder, Comparison, Computation, DType, Op, Value};

use crate::schedule::op_cycles;

const MAX_ELEMENTS: usize = 16;
const MAX_CYCLES: f64 = 24.0;

fn is_cheap(branch: &Computation) -> bool {
    let cycles = branch.instructions().iter().map(|instruction| match instruction.op {
        _ if instruction.results().any(|result| branch.ty(result).elements() > MAX_ELEMENTS) => f64::INFINITY,
        Op::Elementwise(op) => op_cycles(op, branch.ty(instruction.operands[0]).dtype),
        Op::Parameter { .. } | Op::Constant(_) | Op::Reshape(_) | Op::Broadcast { .. } | Op::Slice(_) => 0.0,
        _ => f64::INFINITY,
    });
    cycles.sum::<f64>() <= MAX_CYCLES
}

pub fn select_instead(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Conditional(branches), &[index, ref arguments @ ..]) = (op, operands) else { return None };
    let [first, last] = &branches[..] else { return None };
    (is_cheap(first) && is_cheap(last)).then(|| {
        let zero = b.scalar(DType::S32, 0.0);
        let is_first = b.compare(Comparison::Eq, index, zero);
        let pairs = b.inline(first, arguments).into_iter().zip(b.inline(last, arguments));
        pairs.map(|(first, last)| b.select(is_first, first, last)).collect()
    })
}
