//! TensorFlow's random streams as elementwise ops on a matrix of counters: a row for each group of elements.

use std::f64::consts::TAU;

use crate::Comparison::{Eq, Lt};
use crate::DType::*;
use crate::expr::{Expr, Lent};
use crate::{BinaryOp, Builder, DType, Distribution, Elementwise, Op, TensorType, UnaryOp, Value};

/// The normal numbers that a group of truncated ones chooses from. Too few fit less than once in 10^14.
const CANDIDATES: usize = 16;
/// The counters that a truncated normal reserves for each element.
const RESERVED_DRAWS: usize = 64;

pub(super) fn sample(
    b: &mut Builder,
    distribution: Distribution,
    ty: &TensorType,
    key: Value,
    counter: Value,
) -> Value {
    let size = if ty.dtype.bytes() == 8 { 2 } else { 4 };
    let (groups, is_truncated) =
        (ty.elements().div_ceil(size), distribution == Distribution::TruncatedNormal);
    let (draws, spacing) = if is_truncated { (CANDIDATES / size, RESERVED_DRAWS * size) } else { (1, 1) };
    let dims = [groups, draws, 1];
    let inputs = [(key, 0), (counter, 0), (counter, 1)].map(|(words, index)| {
        let word = b.slice_axis(words, 0, index, index + 1);
        b.broadcast(word, &dims, &[2])
    });
    let indices = [0, 1].map(|axis| b.iota(U64, &dims, axis));

    let lent = Lent::new(b);
    let ([key, low, high], [group, draw]) = (inputs.map(|x| lent.expr(x)), indices.map(|x| lent.expr(x)));
    let sum = low + group * spacing as f64 + draw;
    let words = words(key, sum, high + sum.compare(Lt, low).convert(U64));
    let held = if distribution == Distribution::Uniform || ty.dtype == F64 { ty.dtype } else { F32 };
    let mut members: Vec<_> = words.chunks(4 / size).map(|words| uniform(held, words)).collect();
    if distribution != Distribution::Uniform {
        members = members.chunks(2).flat_map(|pair| box_muller(pair[0], pair[1], held)).collect();
    }
    let members: Vec<_> = members.iter().map(|member| member.value).collect();
    let mut rows = key.map(|b, _| b.push(Op::Concatenate(2), &members));
    if is_truncated {
        rows = first_within_two(rows.map(|b, x| b.reshape(x, &[groups, CANDIDATES])), groups, size);
    }
    let elements = rows.convert(ty.dtype).map(|b, rows| {
        let flat = b.reshape(rows, &[groups * size]);
        let wanted = b.slice_axis(flat, 0, 0, ty.elements());
        b.reshape(wanted, &ty.dims)
    });
    elements.value
}

/// Ten rounds of Philox 4x32.
fn words<'a>(key: Expr<'a>, low: Expr<'a>, high: Expr<'a>) -> [Expr<'a>; 4] {
    let halves = |wide: Expr<'a>| [wide, wide >> 32.0].map(|half| half.convert(U32));
    let ([first_key, second_key], [a, b], [c, d]) = (halves(key), halves(low), halves(high));
    (0..10u32).fold([a, b, c, d], |[a, b, c, d], round| {
        let stepped = |key: Expr<'a>, step: u32| key + f64::from(round.wrapping_mul(step));
        let [left_low, left_high] = halves(a.convert(U64) * f64::from(0xd251_1f53u32));
        let [right_low, right_high] = halves(c.convert(U64) * f64::from(0xcd9e_8d57u32));
        [
            right_high ^ b ^ stepped(first_key, 0x9e37_79b9),
            right_low,
            left_high ^ d ^ stepped(second_key, 0xbb67_ae85),
            left_low,
        ]
    })
}

fn uniform<'a>(dtype: DType, words: &[Expr<'a>]) -> Expr<'a> {
    let join = |high: usize, low: usize| (words[high].convert(U64) << 32.0) | words[low].convert(U64);
    let fraction = |bits: Expr<'a>, count: i32, wide: DType| {
        ((bits & (2f64.powi(count) - 1.0)).convert(wide) * 2f64.powi(-count)).convert(dtype)
    };
    let bits = match dtype {
        F16 => return fraction(words[0], 10, F32),
        BF16 => return fraction(words[0], 7, F32),
        F32 => return fraction(words[0], 23, F32),
        F64 => return fraction(join(0, 1), 52, F64),
        S64 | U64 => join(1, 0),
        _ => words[0],
    };
    bits.map(|b, bits| b.elementwise(Elementwise::Bitcast(dtype), &[bits]))
}

fn box_muller<'a>(first: Expr<'a>, second: Expr<'a>, dtype: DType) -> [Expr<'a>; 2] {
    let radius = (first.binary(BinaryOp::Maximum, 1e-7).unary(UnaryOp::Log) * -2.0).unary(UnaryOp::Sqrt);
    let angle = (second.convert(F64) * TAU).convert(dtype);
    [UnaryOp::Sin, UnaryOp::Cos].map(|op| angle.unary(op) * radius)
}

/// The first `size` numbers of each row whose magnitude is below 2.
fn first_within_two<'a>(candidates: Expr<'a>, groups: usize, size: usize) -> Expr<'a> {
    let dims = [groups, size, CANDIDATES];
    let spread = |rows: Expr<'a>| rows.map(|b, rows| b.broadcast(rows, &dims, &[0, 2]));
    let fits = candidates.abs().compare(Lt, 2.0);
    let count = Op::Scan { op: BinaryOp::Add, axis: 1, exclusive: true, reverse: false };
    let rank = spread(fits.convert(S32).map(|b, flags| b.push(count, &[flags])));
    let is_chosen = spread(fits) & rank.compare(Eq, rank.map(|b, _| b.iota(S32, &dims, 1)));
    let chosen = spread(candidates).full(0.0).except(is_chosen, spread(candidates));
    chosen.map(|b, chosen| b.reduce(BinaryOp::Add, chosen, &[2]))
}
