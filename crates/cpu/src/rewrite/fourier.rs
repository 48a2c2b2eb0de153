//! A Fourier transform over several axes is one along each, with transposes between them.

use xlarun_hlo::{Builder, FftKind, Op, Value};

pub fn one_axis_at_a_time(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let (Op::Fft { kind, lengths }, &[mut x]) = (op, operands) else { return None };
    let (&last, others) = lengths.split_last().filter(|(_, others)| !others.is_empty())?;
    let (rank, first) = (b.ty(x).rank(), b.ty(x).rank() - lengths.len());
    let rotation: Vec<_> = (0..first).chain(first + 1..rank).chain([first]).collect();
    let along_last = |b: &mut Builder, x, kind, length| b.push(Op::Fft { kind, lengths: vec![length] }, &[x]);

    let is_forward = matches!(kind, FftKind::Forward | FftKind::ForwardReal);
    if is_forward {
        x = along_last(b, x, *kind, last);
    }
    for &length in others {
        x = b.transpose(x, &rotation);
        x = along_last(b, x, if is_forward { FftKind::Forward } else { FftKind::Inverse }, length);
    }
    x = b.transpose(x, &rotation);
    Some(vec![if is_forward { x } else { along_last(b, x, *kind, last) }])
}
