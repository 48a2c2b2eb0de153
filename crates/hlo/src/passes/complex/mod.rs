//! Splits every complex value into two real ones.
//!
//! While the pass runs, a split value is a `Complex` instruction whose operands are its parts. Afterwards
//! complex types remain only on the outermost parameters and results, and around the ops that need their
//! elements side by side, and cross there through `Reinterpret`.

mod arithmetic;

use crate::passes::{replay, rewrite};
use crate::{
    BinaryOp, Builder, Computation, DType, Elementwise, Literal, Op, Padding, Region, TensorType, TypeError,
    Value,
};

const COMPLEX: Op = Op::Elementwise(Elementwise::Binary(BinaryOp::Complex));

/// `SelectAndScatter` must have been expanded.
pub fn expand_complex(source: &Computation) -> Result<Computation, TypeError> {
    if !has_complex(source) {
        return Ok(source.clone());
    }
    let mut b = Builder::new();
    let parameters: Vec<_> =
        source.types(source.parameters()).into_iter().map(|ty| b.parameter(ty)).collect();
    let results = expand(&mut b, source, &parameters)?;
    let results = results.into_iter().map(|result| interleaved(&mut b, result)).collect();
    rewrite(&b.finish(results)?, &mut |_, _, _| None)
}

fn has_complex(computation: &Computation) -> bool {
    computation.instructions().iter().any(|instruction| {
        instruction.results().any(|result| computation.ty(result).dtype.is_complex())
            || instruction.op.regions().any(|region| has_complex(region))
    })
}

fn expand(b: &mut Builder, source: &Computation, arguments: &[Value]) -> Result<Vec<Value>, TypeError> {
    let mut outcome = Ok(());
    let results = replay(b, source, arguments, source.results(), |b, op, operands| {
        instruction(b, op, operands).unwrap_or_else(|error| {
            outcome = Err(error);
            b.push_many(op.clone(), operands)
        })
    });
    outcome.map(|()| results)
}

fn instruction(b: &mut Builder, op: &Op, operands: &[Value]) -> Result<Vec<Value>, TypeError> {
    let types = crate::infer(op, &operands.iter().map(|&operand| b.ty(operand)).collect::<Vec<_>>())?;
    let is_complex =
        types.iter().any(|ty| ty.dtype.is_complex()) || operands.iter().any(|&x| b.dtype(x).is_complex());
    let is_sum = op.regions().next().is_some_and(|region| region.as_commutative_op() == Some(BinaryOp::Add));
    let result = match op {
        Op::Reduce { .. } | Op::ReduceWindow { .. } | Op::Scatter { .. } if is_complex && is_sum => {
            let mut op = op.clone();
            *op.regions_mut()[0] = b.combiner(BinaryOp::Add, types[0].dtype.real());
            on_each_part(b, &op, operands)
        }
        Op::SelectAndScatter { .. } => {
            return Err(TypeError("SelectAndScatter must be expanded first".into()));
        }
        _ if op.regions().next().is_some() => return with_regions(b, op, operands, &types),
        _ if !is_complex || *op == COMPLEX => return Ok(b.push_many(op.clone(), operands)),
        Op::Constant(literal) => {
            let ty = TensorType::new(literal.ty.dtype.real(), literal.ty.dims.clone());
            let numbers =
                |part| literal.bytes.chunks_exact(ty.dtype.bytes()).skip(part).step_by(2).flatten().copied();
            let parts =
                [0, 1].map(|part| b.constant(Literal::new(ty.clone(), numbers(part).collect::<Vec<_>>())));
            b.push(COMPLEX, &parts)
        }
        Op::Iota { ty, axis } => {
            let real = b.iota(ty.dtype.real(), &ty.dims, *axis);
            let imaginary = b.full_like(real, 0.0);
            b.push(COMPLEX, &[real, imaginary])
        }
        Op::Elementwise(Elementwise::Bitcast(_)) => {
            return instruction(b, &Op::Reinterpret(types[0].clone()), operands);
        }
        Op::Reinterpret(_)
        | Op::Fft { .. }
        | Op::Cholesky
        | Op::TriangularSolve { .. }
        | Op::Print(_)
        | Op::Foreign { .. } => {
            let operands: Vec<_> = operands.iter().map(|&operand| interleaved(b, operand)).collect();
            return Ok(b.push_many(op.clone(), &operands));
        }
        Op::Elementwise(Elementwise::Select) | Op::Scan { op: BinaryOp::Add, .. } => {
            on_each_part(b, op, operands)
        }
        // A number whose parts are side by side moves as one word.
        Op::Transpose(_) if types[0].dtype == DType::C64 && b.definition(operands[0]).op != COMPLEX => {
            let words = b.push(Op::Reinterpret(TensorType::new(DType::U64, b.dims(operands[0]))), operands);
            let moved = b.push(op.clone(), &[words]);
            b.push(Op::Reinterpret(types[0].clone()), &[moved])
        }
        Op::Elementwise(op) => arithmetic::apply(b, *op, operands),
        Op::Dot(_) | Op::Convolution { .. } => {
            let [[p, q], [r, s]] = [0, 1].map(|side| parts(b, operands[side]));
            let [pr, qs, ps, qr] = [[p, r], [q, s], [p, s], [q, r]].map(|pair| b.push(op.clone(), &pair));
            let parts = [b.binary(BinaryOp::Subtract, pr, qs), b.binary(BinaryOp::Add, ps, qr)];
            b.push(COMPLEX, &parts)
        }
        &Op::Scan { op, axis, exclusive, reverse } => scan(b, op, operands[0], axis, exclusive, reverse),
        _ => on_each_part(b, op, operands),
    };
    Ok(vec![result])
}

/// The real and imaginary parts of a complex value, or a real value twice.
fn parts(b: &mut Builder, value: Value) -> [Value; 2] {
    let (ty, definition) = (b.ty(value).clone(), b.definition(value));
    if !ty.dtype.is_complex() {
        return [value; 2];
    }
    if definition.op == COMPLEX {
        return [definition.operands[0], definition.operands[1]];
    }
    let pairs =
        b.push(Op::Reinterpret(TensorType::new(ty.dtype.real(), [&ty.dims[..], &[2]].concat())), &[value]);
    [0, 1].map(|part| {
        let part = b.slice_axis(pairs, ty.rank(), part, part + 1);
        b.reshape(part, &ty.dims)
    })
}

/// A value that is not split.
fn interleaved(b: &mut Builder, value: Value) -> Value {
    if b.definition(value).op != COMPLEX {
        return value;
    }
    let ty = b.ty(value).clone();
    let columns = parts(b, value).map(|part| b.reshape(part, &[&ty.dims[..], &[1]].concat()));
    let pairs = b.push(Op::Concatenate(ty.rank()), &columns);
    b.push(Op::Reinterpret(ty), &[pairs])
}

fn on_each_part(b: &mut Builder, op: &Op, operands: &[Value]) -> Value {
    let operands: Vec<_> = operands.iter().map(|&operand| parts(b, operand)).collect();
    let parts =
        [0, 1].map(|part| b.push(op.clone(), &operands.iter().map(|parts| parts[part]).collect::<Vec<_>>()));
    b.push(COMPLEX, &parts)
}

fn flatten(b: &mut Builder, values: &[Value]) -> Vec<Value> {
    let parts =
        |&value: &Value| parts(b, value).into_iter().take(1 + usize::from(b.dtype(value).is_complex()));
    values.iter().flat_map(parts).collect()
}

/// Gives an op and its regions two real values for each complex one.
fn with_regions(
    b: &mut Builder,
    op: &Op,
    operands: &[Value],
    types: &[TensorType],
) -> Result<Vec<Value>, TypeError> {
    // A comparator takes each operand twice in a row.
    let run = if matches!(op, Op::Sort { .. }) { 2 } else { 1 };
    let mut op = op.clone();
    for region in op.regions_mut() {
        *region = split_region(region, run)?;
    }
    let operands = flatten(b, operands);
    let flat = b.try_push(op, &operands)?;
    let mut rest = &flat[..];
    let join = |ty: &TensorType| {
        let parts;
        (parts, rest) = rest.split_at(1 + usize::from(ty.dtype.is_complex()));
        if ty.dtype.is_complex() { b.push(COMPLEX, parts) } else { parts[0] }
    };
    Ok(types.iter().map(join).collect())
}

/// Each `run` of complex parameters becomes their real parts, then their imaginary parts.
fn split_region(source: &Computation, run: usize) -> Result<Region, TypeError> {
    let mut b = Builder::new();
    let mut arguments = Vec::new();
    for types in source.types(source.parameters()).chunks(run) {
        let real = |ty: &TensorType| TensorType::new(ty.dtype.real(), ty.dims.clone());
        let firsts: Vec<_> = types.iter().map(|ty| b.parameter(real(ty))).collect();
        for (ty, first) in types.iter().zip(firsts) {
            let second = ty.dtype.is_complex().then(|| b.parameter(real(ty)));
            arguments.push(second.map_or(first, |second| b.push(COMPLEX, &[first, second])));
        }
    }
    let results = expand(&mut b, source, &arguments)?;
    let results = flatten(&mut b, &results);
    Ok(b.finish(results)?.into())
}

/// Combines each element with the one 1, 2, 4 and so on places before it.
fn scan(b: &mut Builder, op: BinaryOp, x: Value, axis: usize, exclusive: bool, reverse: bool) -> Value {
    let ty = b.ty(x).clone();
    let identity = [b.constant(op.identity(ty.dtype.real())), b.scalar(ty.dtype.real(), 0.0)];
    let filler = b.push(COMPLEX, &identity);
    let shifted = |b: &mut Builder, x: Value, distance: i64| {
        let mut padding = vec![Padding::default(); ty.rank()];
        let low = if reverse { -distance } else { distance };
        padding[axis] = Padding { low, high: -low, interior: 0 };
        on_each_part(b, &Op::Pad(padding), &[x, filler])
    };
    let start = if exclusive { shifted(b, x, 1) } else { x };
    (0..).map(|level| 1 << level).take_while(|&distance| distance < ty.dims[axis] as i64).fold(
        start,
        |x, distance| {
            let earlier = shifted(b, x, distance);
            arithmetic::apply(b, Elementwise::Binary(op), &[earlier, x])
        },
    )
}
