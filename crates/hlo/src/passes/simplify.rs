//! Local rewrites that change no bit of any result: views are merged, broadcasts are put off, and
//! arithmetic that does nothing is dropped.

use super::rewrite;
use crate::{
    BinaryOp, Builder, Computation, DType, Elementwise, Instruction, Literal, Op, SliceAxis, TensorType,
    TypeError, Value,
};

/// Keeps the work for many slices of one wide or deeply nested concatenation linear.
const MAX_SEARCHED_PIECES: usize = 32;

pub fn simplify(computation: &Computation) -> Result<Computation, TypeError> {
    rewrite(computation, &mut |b, op, operands| simplified(b, op, operands).map(|value| vec![value]))
}

/// Appends a one-result op, in its simplest form.
fn push(b: &mut Builder, op: Op, operands: &[Value]) -> Value {
    simplified(b, &op, operands).unwrap_or_else(|| b.push(op, operands))
}

fn simplified(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Value> {
    match (op, operands) {
        (Op::Elementwise(_), _) if let Some(folded) = of_integer_constants(b, op, operands) => Some(folded),
        (Op::Constant(literal), []) if literal.ty.rank() > 0 => {
            let Some(splat) = literal.splat() else { return progression(b, literal) };
            let scalar = b.constant(splat);
            Some(b.broadcast(scalar, &literal.ty.dims, &[]))
        }
        (Op::Elementwise(op), _) => arithmetic(b, *op, operands)
            .or_else(|| before_broadcasts(b, *op, operands))
            .or_else(|| before_transposes(b, *op, operands))
            .or_else(|| mask_before_padding(b, *op, operands)),
        (Op::Concatenate(axis), _) => {
            let pieces: Vec<_> =
                operands.iter().copied().filter(|&piece| b.ty(piece).dims[*axis] > 0).collect();
            if pieces.len() > 1 { Some(b.push(op.clone(), &pieces)) } else { pieces.first().copied() }
        }
        (Op::Pad(padding), &[x, filler]) => {
            let inner = b.definition(x).clone();
            let Op::Transpose(permutation) = &inner.op else { return Some(b.pad(x, filler, padding)) };
            let padding: Vec<_> = inverse(permutation).into_iter().map(|axis| padding[axis]).collect();
            let padded = b.pad(inner.operands[0], filler, &padding);
            Some(b.transpose(padded, permutation))
        }
        (Op::DynamicUpdateSlice, &[x, update, ..]) if b.ty(x) == b.ty(update) => Some(update),
        (Op::DynamicSlice(sizes), &[x, ..]) if *sizes == b.ty(x).dims => Some(x),
        (Op::DynamicSlice(sizes), &[x, ..]) => {
            let inner = b.definition(x).clone();
            let Op::Broadcast { dims, axes } = inner.op else { return None };
            let keeps_source = axes.iter().all(|&axis| sizes[axis] == dims[axis]);
            keeps_source.then(|| push(b, Op::Broadcast { dims: sizes.clone(), axes }, &inner.operands))
        }
        (Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast { .. } | Op::Slice(_) | Op::Reverse(_), &[x]) => {
            view(b, op, x)
        }
        _ => None,
    }
}

/// Computes an index now, so that what it indexes can be a plain view.
fn of_integer_constants(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Value> {
    let is_integer = |ty: &TensorType| ty.rank() == 0 && !ty.dtype.real().is_float();
    let constant =
        |&x: &Value| b.splat(x).filter(|literal| is_integer(&literal.ty) && is_integer(b.ty(x))).cloned();
    let literals: Vec<_> = operands.iter().map(constant).collect::<Option<_>>()?;
    let mut alone = Builder::new();
    let constants: Vec<_> = literals.into_iter().map(|literal| alone.constant(literal)).collect();
    let result = Some(alone.push(op.clone(), &constants)).filter(|&result| is_integer(alone.ty(result)))?;
    let folded = crate::evaluate(&alone.finish(vec![result]).ok()?, &[]).ok()?.pop()?;
    Some(b.constant(folded))
}

fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    permutation.iter().enumerate().for_each(|(to, &from)| inverse[from] = to);
    inverse
}

/// Evenly spaced integers as arithmetic on iotas, which a gather can turn into strides.
fn progression(b: &mut Builder, literal: &Literal) -> Option<Value> {
    let TensorType { dtype, dims } = &literal.ty;
    if !matches!(dtype, DType::S32 | DType::S64) || literal.ty.elements() < 2 {
        return None;
    }
    let (first, strides) = (literal.integer(0), crate::strides(dims));
    let steps: Vec<_> = (0..dims.len())
        .map(|axis| if dims[axis] > 1 { literal.integer(strides[axis]) - first } else { 0 })
        .collect();
    let expected = |at: usize| {
        first
            + (0..dims.len())
                .map(|axis| steps[axis] * (at / strides[axis] % dims[axis]) as i128)
                .sum::<i128>()
    };
    if (0..literal.ty.elements()).any(|at| literal.integer(at) != expected(at)) {
        return None;
    }
    let mut total = b.constant(Literal::from_bits(*dtype, first as u64));
    for (axis, &step) in steps.iter().enumerate().filter(|(_, step)| **step != 0) {
        let (iota, step) = (b.iota(*dtype, dims, axis), b.constant(Literal::from_bits(*dtype, step as u64)));
        let term = b.binary(BinaryOp::Multiply, iota, step);
        total = b.binary(BinaryOp::Add, total, term);
    }
    Some(total)
}

/// Computes an op of like transposes, and scalars, in the order of their sources.
fn before_transposes(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Option<Value> {
    let is_scalar = |x: Value| matches!(&b.definition(x).op, Op::Broadcast { axes, .. } if axes.is_empty());
    let mut others = operands.iter().filter(|&&x| !is_scalar(x)).map(|&x| &b.definition(x).op);
    let first @ Op::Transpose(permutation) = others.next()? else { return None };
    let permutation = others.all(|other| other == first).then(|| permutation.clone())?;
    let sources: Vec<_> =
        operands.iter().map(|&x| push(b, Op::Transpose(inverse(&permutation)), &[x])).collect();
    let result = push(b, Op::Elementwise(op), &sources);
    Some(push(b, Op::Transpose(permutation), &[result]))
}

/// Padding with zeros stays zero under a mask, so the mask is needed only inside it.
fn mask_before_padding(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Option<Value> {
    let (Elementwise::Binary(BinaryOp::Multiply), &[padded, mask]) = (op, operands) else { return None };
    let ((x, padding), conversion) = (b.zero_border(padded)?, b.definition(mask));
    let is_mask = matches!(conversion.op, Op::Elementwise(Elementwise::Convert(_)))
        && b.dtype(conversion.operands[0]) == DType::Pred;
    if !is_mask {
        return None;
    }
    let (padding, zero) = (padding.to_vec(), b.definition(padded).operands[1]);
    let inside = padding
        .iter()
        .zip(b.dims(x))
        .map(|(axis, dim)| SliceAxis::range(axis.low as usize, axis.low as usize + dim));
    let mask = b.push(Op::Slice(inside.collect()), &[mask]);
    let masked = b.binary(BinaryOp::Multiply, x, mask);
    Some(b.pad(masked, zero, &padding))
}

/// The piece of nested concatenations that holds all of a slice of `whole`, and the slice that takes it from there.
fn innermost_piece(b: &Builder, whole: Value, axes: &[SliceAxis]) -> Option<(Value, Vec<SliceAxis>)> {
    let (mut holder, mut axes, mut budget) = (whole, axes.to_vec(), MAX_SEARCHED_PIECES);
    while let Instruction { op: Op::Concatenate(axis), operands, .. } = b.definition(holder) {
        budget = budget.checked_sub(operands.len())?;
        let (SliceAxis { start, limit, stride }, mut end) = (axes[*axis], 0);
        let mut places = operands.iter().map(|&piece| {
            let first = end;
            end += b.ty(piece).dims[*axis];
            (piece, first, end)
        });
        let Some((piece, first, _)) = places.find(|&(_, first, end)| first <= start && limit <= end) else {
            break;
        };
        (holder, axes[*axis]) = (piece, SliceAxis { start: start - first, limit: limit - first, stride });
    }
    (holder != whole).then_some((holder, axes))
}

fn view(b: &mut Builder, op: &Op, x: Value) -> Option<Value> {
    let (source, inner) = (b.dims(x), b.definition(x).clone());
    let dims = crate::infer(op, &[b.ty(x)]).ok()?.remove(0).dims;
    let keeps_size = dims.iter().product::<usize>() == b.ty(x).elements();
    let keeps_order = match op {
        Op::Transpose(permutation) => permutation.iter().filter(|&&axis| source[axis] != 1).is_sorted(),
        Op::Broadcast { axes, .. } => {
            axes.iter().zip(&source).filter(|(_, dim)| **dim != 1).is_sorted_by_key(|(axis, _)| axis)
        }
        Op::Reverse(axes) => axes.iter().all(|&axis| source[axis] == 1),
        _ => true,
    };
    let without_ones = |dims: &[usize]| (0..dims.len()).filter(|&axis| dims[axis] != 1).collect::<Vec<_>>();
    match (op, &inner.op) {
        _ if keeps_size && keeps_order && dims == source => Some(x),
        (_, Op::Broadcast { .. }) if b.ty(inner.operands[0]).rank() == 0 => {
            Some(b.broadcast(inner.operands[0], &dims, &[]))
        }
        _ if source.is_empty() => Some(b.broadcast(x, &dims, &[])),
        (Op::Slice(axes), Op::Concatenate(_)) if let Some((piece, axes)) = innermost_piece(b, x, axes) => {
            Some(push(b, Op::Slice(axes), &[piece]))
        }
        (Op::Reshape(_), Op::Reshape(_)) => Some(push(b, Op::Reshape(dims), &inner.operands)),
        (Op::Reshape(_), Op::Broadcast { axes, .. }) => {
            let (before, after) = (without_ones(&source), without_ones(&dims));
            let only_ones_move =
                before.iter().map(|&axis| source[axis]).eq(after.iter().map(|&axis| dims[axis]));
            let moved =
                axes.iter().map(|axis| after.get(before.iter().position(|kept| kept == axis)?).copied());
            let axes = moved.collect::<Option<Vec<_>>>().filter(|_| only_ones_move)?;
            Some(b.broadcast(inner.operands[0], &dims, &axes))
        }
        (Op::Reshape(_), _) => None,
        _ if keeps_size && keeps_order => Some(push(b, Op::Reshape(dims), &[x])),
        (Op::Transpose(outer), Op::Transpose(first)) => {
            Some(push(b, Op::Transpose(outer.iter().map(|&axis| first[axis]).collect()), &inner.operands))
        }
        (Op::Broadcast { axes, .. }, _) if source.contains(&1) => {
            let kept = without_ones(&source);
            let squeezed = push(b, Op::Reshape(kept.iter().map(|&axis| source[axis]).collect()), &[x]);
            Some(push(
                b,
                Op::Broadcast { dims, axes: kept.iter().map(|&axis| axes[axis]).collect() },
                &[squeezed],
            ))
        }
        (Op::Broadcast { axes, .. }, Op::Broadcast { axes: first, .. }) => Some(b.broadcast(
            inner.operands[0],
            &dims,
            &first.iter().map(|&axis| axes[axis]).collect::<Vec<_>>(),
        )),
        _ => None,
    }
}

/// Computes an op of broadcasts over only the axes that one of them varies along.
fn before_broadcasts(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Option<Value> {
    let source = |&operand: &Value| match &b.definition(operand).op {
        Op::Broadcast { axes, .. } => Some((b.definition(operand).operands[0], axes.clone())),
        _ => None,
    };
    let (sources, dims) = (operands.iter().map(source).collect::<Option<Vec<_>>>()?, b.dims(operands[0]));
    let varying: Vec<_> =
        (0..dims.len()).filter(|axis| sources.iter().any(|(_, axes)| axes.contains(axis))).collect();
    if varying.len() == dims.len() {
        return None;
    }
    let small_dims: Vec<_> = varying.iter().map(|&axis| dims[axis]).collect();
    let shrink = |(source, axes): (Value, Vec<usize>)| {
        let axes = axes.iter().map(|axis| varying.partition_point(|other| other < axis)).collect();
        push(b, Op::Broadcast { dims: small_dims.clone(), axes }, &[source])
    };
    let small: Vec<_> = sources.into_iter().map(shrink).collect();
    let result = push(b, Op::Elementwise(op), &small);
    Some(push(b, Op::Broadcast { dims, axes: varying }, &[result]))
}

fn arithmetic(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Option<Value> {
    use BinaryOp::*;
    let dtype = b.dtype(*operands.last()?);
    let is = |x: Value, value: f64| {
        b.splat(x).is_some_and(|splat| splat.bytes == Literal::scalar(dtype, value).bytes)
    };
    match (op, operands) {
        (Elementwise::Convert(to) | Elementwise::Bitcast(to), &[x]) if to == dtype => Some(x),
        (Elementwise::Select | Elementwise::Binary(And | Or), &[.., x, y]) if x == y => Some(x),
        (Elementwise::Select, &[predicate, x, y]) => {
            Some(if b.splat(predicate)?.bits(0) != 0 { x } else { y })
        }
        _ if dtype.is_complex() => None,
        (Elementwise::Binary(Add), &[x, zero] | &[zero, x]) if is(zero, -0.0) => Some(x),
        (Elementwise::Binary(Subtract), &[x, zero]) if is(zero, 0.0) => Some(x),
        (Elementwise::Binary(Multiply | And), &[x, one] | &[one, x])
            if dtype == DType::Pred && is(one, 1.0) =>
        {
            Some(x)
        }
        (Elementwise::Binary(Multiply), &[x, one] | &[one, x]) if is(one, 1.0) => Some(x),
        (Elementwise::Binary(Divide | Power), &[x, one]) if is(one, 1.0) => Some(x),
        (Elementwise::Binary(Power), &[x, two]) if is(two, 2.0) => {
            Some(push(b, Op::Elementwise(Elementwise::Binary(Multiply)), &[x, x]))
        }
        (Elementwise::Binary(Divide), &[x, divisor]) => {
            let reciprocal = b.full_like(x, 1.0 / power_of_two(b.splat(divisor)?)?);
            Some(push(b, Op::Elementwise(Elementwise::Binary(Multiply)), &[x, reciprocal]))
        }
        _ => None,
    }
}

/// The value of a float whose reciprocal is exact.
fn power_of_two(literal: &Literal) -> Option<f64> {
    let value = match literal.ty.dtype {
        DType::F32 => f32::from_bits(literal.bits(0) as u32).into(),
        DType::F64 => f64::from_bits(literal.bits(0)),
        _ => return None,
    };
    (value.to_bits() << 12 == 0 && (1e-30..1e30).contains(&value.abs())).then_some(value)
}
