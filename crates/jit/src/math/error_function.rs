//! The error function and its complement.

use super::by_precision;
use super::exponential::times_gaussian;
use crate::{Compare, Lane, Term};

/// `erf(x) / x` as a ratio of polynomials in `x^2`, for `|x| <= 4`.
const ERF_F32: [&[f64]; 2] = [
    &[1.12837923, 0.18321882, 0.051721938, 0.0034396762, 0.00027453408, 2.0634573e-06],
    &[1.0, 0.49570787, 0.11106968, 0.014314896, 0.0010781288, 3.769439e-05],
];
/// `erf(x) / x - 1` in `x^2`, for `|x| <= SMALL`.
const ERF_F64: [f64; 11] = [
    0.1283791670955126,
    -0.37612638903183726,
    0.11283791670952961,
    -0.02686617064448779,
    0.0052239776159506745,
    -0.0008548326217329242,
    0.00012055290535778923,
    -1.4924217093686601e-05,
    1.6430958672965402e-06,
    -1.5942101211733603e-07,
    1.1478978421152404e-08,
];
const SMALL: f64 = 0.75;

/// `erfc(x) * e^(x^2)` as a ratio of polynomials, from zero until `erfc` underflows.
const ERFC_F32: [&[f64]; 2] = [
    &[1.0, 1.2294999, 0.72217983, 0.22468777, 0.03182837],
    &[1.0, 2.3578794, 2.3827555, 1.3077574, 0.39827916, 0.05641348],
];
const ERFC_F64: [&[f64]; 2] = [
    &[
        1.0,
        2.190219135058885,
        2.3731765635572932,
        1.6336487924851995,
        0.7796337895957209,
        0.2664022642698194,
        0.0651695851326157,
        0.01104319041880485,
        0.0011851373619390347,
        6.22605426466162e-05,
    ],
    &[
        1.0,
        3.318598302154388,
        5.11781375166735,
        4.842137686841232,
        3.122012120134017,
        1.4385695851165992,
        0.4819173184225293,
        0.11656038263979518,
        0.019628722356695542,
        0.002100601280970347,
        0.00011035393857380898,
    ],
];

pub(super) fn erf<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    if x.lane() == Lane::F64 {
        let large = (x.constant(1.0) - upper_tail(x.abs())) | x.sign_bit();
        return large.except(x.abs().is(Compare::Lt, SMALL), (x * x).polynomial(&ERF_F64).fma(x, x));
    }
    // Past the clamp the ratio is constant and the product passes 1.
    let square = (x * x).at_most(16.0);
    let result = x * square.polynomial(ERF_F32[0]) / square.polynomial(ERF_F32[1]);
    result.at_most(1.0).at_least(-1.0)
}

pub(super) fn erfc<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let tail = upper_tail(x.abs());
    tail.except(x.is(Compare::Lt, 0.0), x.constant(2.0) - tail)
}

/// `erfc` of a number that is not negative.
fn upper_tail<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let (limit, [numerator, denominator]) = by_precision(x, (11.0, ERFC_F32), (28.0, ERFC_F64));
    let x = x.at_most(limit);
    times_gaussian(x.polynomial(numerator) / x.polynomial(denominator), x)
}
