//! Logarithms and powers.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2};

use super::{by_precision, exponential, mantissa_bits};
use crate::BinaryOp::ShiftRightArithmetic;
use crate::Compare::{Eq, Lt, Ne};
use crate::{Lane, Term, UnaryOp, semantics};

/// `(ln(1 + f) - f) / f^2` for `1 + f` between the square roots of 1/2 and 2.
const TAIL_F32: [f64; 9] = [
    -0.49999988,
    0.33333325,
    -0.250016,
    0.20001999,
    -0.16608763,
    0.14181267,
    -0.13244738,
    0.12908135,
    -0.07622246,
];

/// `(2 atanh(s) - 2s) / s^3` in `s^2`, where `s = f / (2 + f)`.
const TAIL_F64: [f64; 7] = [
    0.6666666666666734,
    0.39999999999416624,
    0.28571428742039773,
    0.2222219860305189,
    0.18183563000268488,
    0.15314079815833262,
    0.14795696118138543,
];

/// `(2 atanh(s) - 2s - 2s^3 / 3) / s^5` in `s^2`, and what `2.0 / 3.0` lacks.
const PRECISE_TAIL: [f64; 8] = [
    0.4,
    0.28571428571429125,
    0.22222222221745766,
    0.1818181832095673,
    0.15384596145342785,
    0.133347529741059,
    0.11707385396638947,
    0.11712984034813467,
];
const REST_OF_TWO_THIRDS: f64 = 3.700743415417188e-17;

pub(super) fn log<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    with_special_cases(x, log_of_normal(x))
}

pub(super) fn log1p<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let sum = x + 1.0;
    let lost = (x - (sum - 1.0)) / sum;
    with_special_cases(sum, log_of_normal(sum) + lost).except(sum.is(Eq, 1.0), x)
}

/// `n` and `f` such that `x = 2^n * (1 + f)`, with `1 + f` between the square roots of 1/2 and 2.
fn reduce<'f, 'a>(x: Term<'f, 'a>) -> (Term<'f, 'a>, Term<'f, 'a>) {
    let (lane, shift) = (x.lane(), mantissa_bits(x));
    let lowest = x.constant(FRAC_1_SQRT_2).bits();
    let relative = x.bits() - lowest;
    let exponent = relative.binary(ShiftRightArithmetic, shift).convert(lane);
    (exponent, ((relative & ((1 << shift) - 1)) + lowest).bitcast(lane) - 1.0)
}

fn log_of_normal<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let (exponent, f) = reduce(x);
    if x.lane() == Lane::F32 {
        return exponent.fma(LN_2, f.polynomial(&TAIL_F32).fma(f * f, f));
    }
    let s = f / (f + 2.0);
    let square = s * s;
    // 2s = f - s * f, which leaves only a small correction to round.
    exponent.fma(LN_2, s.fma(square.polynomial(&TAIL_F64).fma(square, -f), f))
}

/// The rounded sum and its error, given that `large` is zero or no smaller than `small`.
fn exact_sum<'f, 'a>(large: Term<'f, 'a>, small: Term<'f, 'a>) -> (Term<'f, 'a>, Term<'f, 'a>) {
    let sum = large + small;
    (sum, small - (sum - large))
}

/// The rounded product and its error.
fn exact_product<'f, 'a>(x: Term<'f, 'a>, y: Term<'f, 'a>) -> (Term<'f, 'a>, Term<'f, 'a>) {
    let product = x * y;
    (product, x.fma(y, -product))
}

/// The logarithm of a normal `F64` as a sum of two, to some 64 bits.
fn precise_log<'f, 'a>(x: Term<'f, 'a>) -> (Term<'f, 'a>, Term<'f, 'a>) {
    let (exponent, f) = reduce(x);
    let (divisor, divisor_rest) = exact_sum(x.constant(2.0), f);
    let s = f / divisor;
    let s_rest = (-s).fma(divisor_rest, (-s).fma(divisor, f)) / divisor;

    let (square, square_rest) = exact_product(s, s);
    let (cube, cube_rest) = exact_product(square, s);
    let (factor, factor_rest) = exact_sum(x.constant(2.0 / 3.0), square.polynomial(&PRECISE_TAIL) * square);
    let (tail, tail_rest) = exact_product(cube, factor);
    let tail_rest =
        square_rest.fma(s, cube_rest).fma(factor, cube.fma(factor_rest + REST_OF_TWO_THIRDS, tail_rest));
    // The derivative of 2 atanh(s) is 2 / (1 - s^2).
    let rest = square.polynomial(&[2.0; 3]).fma(s_rest, tail_rest);

    let (high, low) = exponential::ln_2(x);
    let (head, head_rest) = exact_sum(exponent * high, s + s);
    let (total, total_rest) = exact_sum(head, tail);
    exact_sum(total, exponent.fma(low, rest) + (head_rest + total_rest))
}

/// `base^y`, for a base that is not negative.
fn magnitude_of_power<'f, 'a>(base: Term<'f, 'a>, y: Term<'f, 'a>) -> Term<'f, 'a> {
    if base.lane() == Lane::F32 {
        return exponential::exp(log(base.convert(Lane::F64)) * y.convert(Lane::F64)).convert(Lane::F32);
    }
    let (log, log_rest) = precise_log(base);
    let (product, rest) = exact_product(with_special_cases(base, log), y);
    exponential::exp_of_sum(product, Some(log_rest.fma(y, rest)))
}

fn with_special_cases<'f, 'a>(x: Term<'f, 'a>, result: Term<'f, 'a>) -> Term<'f, 'a> {
    let least_normal = by_precision(x, f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE);
    x.except(x.is(Lt, f64::INFINITY), result)
        .except(x.is(Lt, least_normal), f64::NEG_INFINITY)
        .except(x.is(Lt, 0.0), f64::NAN)
}

pub(super) fn pow<'f, 'a>(x: Term<'f, 'a>, y: Term<'f, 'a>) -> Term<'f, 'a> {
    let known = y.builder().known_bits(y.vector);
    match known.map(|bits| semantics::float(x.lane(), bits)) {
        Some(0.0) => return x.constant(1.0),
        Some(1.0) => return x,
        Some(2.0) => return x * x,
        Some(3.0) => return x * x * x,
        Some(-1.0) => return x.constant(1.0) / x,
        Some(0.5) => return x.unary(UnaryOp::Sqrt).abs().except(x.is(Eq, f64::NEG_INFINITY), f64::INFINITY),
        _ => {}
    }
    let (base, has_fraction) = (x.abs(), |y: Term| y.is(Ne, y.unary(UnaryOp::Truncate)));
    let magnitude = magnitude_of_power(base, y).except(base.is(Eq, 1.0), 1.0);
    let whole_power = magnitude.except(has_fraction(y * 0.5), magnitude | x.sign_bit());
    let root = magnitude.except(x.is(Lt, 0.0), f64::NAN).except(x.is(Eq, f64::NEG_INFINITY), magnitude);
    whole_power.except(has_fraction(y), root).except(y.is(Eq, 0.0), 1.0)
}
