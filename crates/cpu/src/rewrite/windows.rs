//! Brings sliding windows into the forms that run well.

use xlarun_hlo::{BinaryOp, Builder, Op, Padding, Value, WindowAxis};

/// What storing an element between two passes costs, in taps.
const STORE_TAPS: usize = 6;

/// Reduces a window one axis at a time, if that reads fewer elements.
pub fn separate_axes(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::ReduceWindow { window, combine }, &[mut x, initial]) = (op, operands) else { return None };
    let (kind, mut window) = (combine.as_commutative_op()?, window.clone());
    let is_idempotent = matches!(kind, BinaryOp::Maximum | BinaryOp::Minimum);
    if !is_idempotent && b.splat(initial) != Some(&kind.identity(b.dtype(x))) {
        return None;
    }
    let result = xlarun_hlo::infer(op, &[b.ty(x), b.ty(initial)]).ok()?.pop()?;
    if let (Op::Pad(padding), &[unpadded, filler]) = (&b.definition(x).op, &b.definition(x).operands[..])
        && filler == initial
        && window.iter().all(|axis| axis.padding == Padding::default())
    {
        window.iter_mut().zip(padding).for_each(|(axis, &padding)| axis.padding = padding);
        x = unpadded;
    }
    let (unit, mut dims) = (WindowAxis::new(1, 1), b.dims(x));
    let mut axes: Vec<_> = (0..window.len()).filter(|&axis| window[axis] != unit).collect();
    axes.sort_by_key(|&axis| result.dims[axis] > dims[axis]);
    let passes = axes.iter().map(|&axis| {
        dims[axis] = result.dims[axis];
        dims.iter().fold(window[axis].size + STORE_TAPS, |taps, &dim| taps.saturating_mul(dim))
    });
    let at_once = window.iter().fold(result.elements(), |taps, axis| taps.saturating_mul(axis.size));
    if axes.len() < 2 || passes.fold(0, usize::saturating_add) >= at_once {
        return None;
    }
    let along = |x, axis: usize| {
        let window = (0..window.len()).map(|other| if other == axis { window[axis] } else { unit }).collect();
        b.push(Op::ReduceWindow { window, combine: combine.clone() }, &[x, initial])
    };
    Some(vec![axes.into_iter().fold(x, along)])
}

fn take_padding(window: &mut [WindowAxis]) -> Vec<Padding> {
    window.iter_mut().map(|axis| std::mem::take(&mut axis.padding)).collect()
}

/// Makes the padding of a window an op, which fusion may then store or test for.
pub fn expose_padding(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Convolution { window, .. } | Op::ReduceWindow { window, .. }) = op else { return None };
    window.iter().find(|axis| axis.padding != Padding::default())?;
    let (mut op, mut operands) = (op.clone(), operands.to_vec());
    let types =
        xlarun_hlo::infer(&op, &operands.iter().map(|&operand| b.ty(operand)).collect::<Vec<_>>()).ok()?;
    if types[0].elements() == 0 {
        return Some(types.iter().map(|ty| b.full(ty, 0.0)).collect());
    }
    match &mut op {
        Op::Convolution { window, .. } => {
            let (none, zero) = ([Padding::default()], b.scalar(b.dtype(operands[0]), 0.0));
            operands[0] = b.pad(operands[0], zero, &[&none[..], &take_padding(window), &none].concat());
        }
        Op::ReduceWindow { window, .. } => {
            let (padding, count) = (take_padding(window), operands.len() / 2);
            (0..count).for_each(|i| operands[i] = b.pad(operands[i], operands[count + i], &padding));
        }
        _ => {}
    }
    Some(b.push_many(op, &operands))
}
