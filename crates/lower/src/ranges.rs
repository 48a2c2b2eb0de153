//! Bounds on integers, which show that an index needs no check.

use xlarun_hlo::{BinaryOp, Computation, DType, Elementwise, Literal, Op, Value};

use crate::frame::Frame;

/// The least and greatest value.
pub type Range = (i128, i128);

/// How many instructions back a bound is looked for.
const DEPTH: usize = 7;

pub fn full_range(dtype: DType) -> Range {
    (Literal::lowest(dtype).integer(0), Literal::highest(dtype).integer(0))
}

/// Bounds on every element of an integer value.
pub fn range_of(frame: &Frame, value: Value) -> Option<Range> {
    let builder = frame.builder.borrow();
    builder.dtype(value).is_integer().then(|| bounds(frame, &builder, value, DEPTH))
}

fn bounds(frame: &Frame, computation: &Computation, value: Value, depth: usize) -> Range {
    let (ty, definition) = (computation.ty(value), computation.definition(value));
    let any = full_range(ty.dtype);
    if depth == 0 || ty.elements() == 0 {
        return any;
    }
    let of = |index: usize| bounds(frame, computation, definition.operands[index], depth - 1);
    let union = |x: Range, y: Range| (x.0.min(y.0), x.1.max(y.1));
    let (low, high) = match &definition.op {
        Op::Parameter { .. } | Op::While { .. } => frame.ranges.get(&value).copied().unwrap_or(any),
        Op::Constant(literal) => {
            (0..ty.elements()).map(|i| (literal.integer(i), literal.integer(i))).fold((any.1, any.0), union)
        }
        Op::Iota { axis, .. } => (0, ty.dims[*axis] as i128 - 1),
        Op::Reshape(_) | Op::Broadcast { .. } | Op::Transpose(_) | Op::Slice(_) | Op::Reverse(_) => of(0),
        Op::Gather { .. } | Op::DynamicSlice(_) => of(0),
        Op::Concatenate(_) if definition.operands.len() <= 4 => {
            (1..definition.operands.len()).map(of).fold(of(0), union)
        }
        Op::Reduce { combine, .. }
            if combine.as_commutative_op() == Some(BinaryOp::Minimum)
                && computation.ty(definition.operands[0]).elements() > 0 =>
        {
            (of(0).0.min(of(1).0), of(0).1)
        }
        Op::Elementwise(Elementwise::Select) => union(of(1), of(2)),
        Op::Elementwise(Elementwise::Convert(_))
            if computation.ty(definition.operands[0]).dtype.is_integer() =>
        {
            of(0)
        }
        Op::Elementwise(Elementwise::Binary(op)) => match (op, of(0), of(1)) {
            (BinaryOp::Add, x, y) => (x.0 + y.0, x.1 + y.1),
            (BinaryOp::Subtract, x, y) => (x.0 - y.1, x.1 - y.0),
            (BinaryOp::Multiply, x, y) if x.0 >= 0 && y.0 >= 0 => {
                (x.0.saturating_mul(y.0), x.1.saturating_mul(y.1))
            }
            (BinaryOp::Maximum, x, y) => (x.0.max(y.0), x.1.max(y.1)),
            (BinaryOp::Minimum, x, y) => (x.0.min(y.0), x.1.min(y.1)),
            _ => any,
        },
        _ => any,
    };
    // What may have wrapped around can be anything.
    if any.0 <= low && high <= any.1 { (low, high) } else { any }
}
