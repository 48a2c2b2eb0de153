//! The exponential function, and those that are built on it.

use std::f64::consts::{LN_2, LOG2_E};

use super::{by_precision, exponent_bias, mantissa_bits, rounder};
use crate::BinaryOp::Scale;
use crate::{Compare, Term};

/// `(e^r - 1 - r) / r^2` for `|r| <= ln(2) / 2`.
const TAIL_F32: [f64; 5] = [0.49999997, 0.16666543, 0.041667502, 0.008366551, 0.001386461];
const TAIL_F64: [f64; 10] = [
    0.5000000000000011,
    0.16666666666666424,
    0.04166666666652656,
    0.008333333333486724,
    0.0013888888944517102,
    0.00019841269523847066,
    2.480149221767389e-05,
    2.755757049426042e-06,
    2.763055382196951e-07,
    2.5005231996425202e-08,
];

/// `ln(2)` as a sum. The first part times an exponent is exact.
pub(super) fn ln_2(x: Term) -> (f64, f64) {
    by_precision(x, (0.693145751953125, 1.4286068e-06), (0.6931471805592082, 7.371002565167799e-13))
}

/// The coefficients in `r` of `(e^(scale * r) - 1) / (scale * r)`.
fn series(x: Term, scale: f64) -> Vec<f64> {
    let tail = by_precision::<&[f64]>(x, &TAIL_F32, &TAIL_F64);
    [1.0].iter().chain(tail).zip(0..).map(|(coefficient, power)| coefficient * scale.powi(power)).collect()
}

/// Splits `x` into `n * ln(2) + r` with `n` whole and `r` small.
fn reduce<'f, 'a>(x: Term<'f, 'a>) -> (Term<'f, 'a>, Term<'f, 'a>) {
    let (high, low) = ln_2(x);
    let n = x.fma(LOG2_E, rounder(x)) - rounder(x);
    (n, n.fma(-low, n.fma(-high, x)))
}

/// `2^n`, for a whole `n` in the range of normal exponents.
fn power_of_two<'f, 'a>(n: Term<'f, 'a>) -> Term<'f, 'a> {
    from_biased(n + (rounder(n) + exponent_bias(n) as f64))
}

/// The power of two whose biased exponent is in the low bits of `biased`.
fn from_biased<'f, 'a>(biased: Term<'f, 'a>) -> Term<'f, 'a> {
    (biased.bits() << mantissa_bits(biased)).bitcast(biased.lane())
}

pub(super) fn scale<'f, 'a>(x: Term<'f, 'a>, n: Term<'f, 'a>) -> Term<'f, 'a> {
    let offset = rounder(n) + exponent_bias(n) as f64;
    let half = n.fma(0.5, offset);
    x * from_biased(half) * power_of_two(n - (half - offset))
}

pub(super) fn exp<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    exp_of_sum(x, None)
}

/// `e^(x + rest)`, where `rest` is as small as a rounding error of `x`, or is anything if `x` saturates.
pub(super) fn exp_of_sum<'f, 'a>(x: Term<'f, 'a>, rest: Option<Term<'f, 'a>>) -> Term<'f, 'a> {
    let saturation = by_precision(x, 105.0, 750.0);
    let (n, r) = reduce(x.at_most(saturation).at_least(-saturation));
    let r = rest.map_or(r, |rest| r.except(x.abs().is(Compare::Lt, saturation), r + rest));
    r.polynomial(&series(x, 1.0)).fma(r, 1.0).binary(Scale, n)
}

pub(super) fn expm1<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let (n, r) = reduce(x.at_most(by_precision(x, 89.0, 710.0)).at_least(-40.0));
    let excess = r.polynomial(&series(x, 1.0)[1..]).fma(r * r, r);
    // Working with half of 2^n keeps the largest finite results finite.
    let half = power_of_two(n - 1.0);
    let result = half.fma(excess, half - 0.5) * 2.0;
    result.except(x.abs().is(Compare::Lt, 1e-30), x)
}

/// `m / (m + 1)`, where `m` is half of `e^(2x) - 1`. Both are negated, which keeps the sign of a zero.
pub(super) fn tanh<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let x = x.at_most(20.0).at_least(-20.0);
    let offset = rounder(x) + exponent_bias(x) as f64;
    let biased = x.fma(2.0 * LOG2_E, offset);
    let (n, power) = (biased - offset, from_biased(biased));
    // The error of one step grows with n, but the result's sensitivity to it falls much faster.
    let r = n.fma(-LN_2 / 2.0, x);
    let negated: Vec<_> = series(x, 2.0).iter().map(|coefficient| -coefficient).collect();
    let numerator = (r.polynomial(&negated) * r).fma(power, (power - 1.0) * -0.5);
    numerator / (numerator - 1.0)
}

/// `factor * e^(-x^2)`, without rounding the square. `x` must be moderate.
pub(super) fn times_gaussian<'f, 'a>(factor: Term<'f, 'a>, x: Term<'f, 'a>) -> Term<'f, 'a> {
    // x^2 = r - n * ln(2).
    let (high, low) = ln_2(x);
    let n = (x * x).fma(-LOG2_E, rounder(x)) - rounder(x);
    let r = n.fma(low, x.fma(x, n * high));
    let negated: Vec<_> = series(x, -1.0).iter().map(|coefficient| -coefficient).collect();
    (r.polynomial(&negated).fma(r, 1.0) * factor).binary(Scale, n)
}
