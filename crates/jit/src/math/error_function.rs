//! The error function and its complement, in `F32`.

use super::exponential::times_gaussian;
use crate::{Compare, Term};

/// `erf(x) / x` as a ratio of polynomials in `x^2`, for `|x| <= 4`.
const ERF_NUMERATOR: [f64; 6] =
    [1.12837923, 0.18321882, 0.051721938, 0.0034396762, 0.00027453408, 2.0634573e-06];
const ERF_DENOMINATOR: [f64; 6] = [1.0, 0.49570787, 0.11106968, 0.014314896, 0.0010781288, 3.769439e-05];

/// `erfc(x) * e^(x^2)` as a ratio of polynomials, for `0 <= x <= 9.3`.
const ERFC_NUMERATOR: [f64; 5] = [1.0, 1.2294999, 0.72217983, 0.22468777, 0.03182837];
const ERFC_DENOMINATOR: [f64; 6] = [1.0, 2.3578794, 2.3827555, 1.3077574, 0.39827916, 0.05641348];

pub(super) fn erf<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    // Past the clamp the ratio is constant and the product passes 1.
    let square = (x * x).at_most(16.0);
    let result = x * square.polynomial(&ERF_NUMERATOR) / square.polynomial(&ERF_DENOMINATOR);
    result.at_most(1.0).at_least(-1.0)
}

pub(super) fn erfc<'f, 'a>(x: Term<'f, 'a>) -> Term<'f, 'a> {
    let a = x.abs().at_most(11.0);
    let tail = times_gaussian(a.polynomial(&ERFC_NUMERATOR) / a.polynomial(&ERFC_DENOMINATOR), a);
    tail.except(x.is(Compare::Lt, 0.0), x.constant(2.0) - tail)
}
