//! Hyperbolic and inverse functions and the log-gamma function, composed from the IR's own.

use std::f64::consts::{LN_2, PI};

use xlarun_hlo::BinaryOp::Atan2;
use xlarun_hlo::UnaryOp::{Expm1, Imag, Log1p, Sin};
use xlarun_hlo::{DType, Expr};

use super::Entry::{self, *};
use super::irregular::{is_off_the_axes, where_ordinary};
use crate::call::Call;
use crate::frame::Result;

/// Above this, one added to a number's square is lost.
const HUGE: f64 = 1e9;

/// The coefficients of Lanczos's approximation, for `g` = 7.
const LANCZOS: [f64; 9] = [
    0.999_999_999_999_809_9,
    676.520_368_121_885_1,
    -1_259.139_216_722_402_8,
    771.323_428_777_653_1,
    -176.615_029_162_140_6,
    12.507_343_278_686_905,
    -0.138_571_095_265_720_12,
    9.984_369_578_019_572e-6,
    1.505_632_735_149_311_6e-7,
];

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Atan" => One(|c| real(c, |x| x.binary(Atan2, 1.0))),
        "Asin" => One(|c| real(c, |x| x.binary(Atan2, cosine_from_sine(x)))),
        "Acos" => One(|c| real(c, |x| cosine_from_sine(x).binary(Atan2, x))),
        "Sinh" => One(|c| real(c, sinh)),
        "Cosh" => One(|c| real(c, |x| half_exp(x.abs()) + 0.25 / half_exp(x.abs()))),
        "Asinh" => One(|c| real(c, asinh)),
        "Acosh" => One(|c| Ok(principal(c.input(0)?, real(c, acosh)?))),
        "Atanh" => One(|c| real(c, |x| 0.5 * (x.unary(Log1p) - (-x).unary(Log1p)))),
        "Lgamma" => Unary(|x| log_gamma(x.convert(DType::F64))),
        _ => return None,
    })
}

fn real<'a>(c: &mut Call<'a, '_>, function: fn(Expr<'a>) -> Expr<'a>) -> Result<Expr<'a>> {
    let x = c.input(0)?;
    if x.dtype().is_float() {
        Ok(function(x.widen()))
    } else {
        Ok(where_ordinary(c, |_, z| is_off_the_axes(z), |c| c.delegate())?[0])
    }
}

fn cosine_from_sine(x: Expr) -> Expr {
    ((1.0 - x) * (1.0 + x)).sqrt()
}

/// Half of `exp(x)`, which is finite for a little longer than `exp(x)` is.
fn half_exp(x: Expr) -> Expr {
    let root = (0.5 * x).exp();
    0.5 * root * root
}

/// An odd function of `x`, given its value at `|x|`.
fn odd<'a>(x: Expr<'a>, at_magnitude: Expr<'a>) -> Expr<'a> {
    x.gt(0.0).select(at_magnitude, x.lt(0.0).select(-at_magnitude, x))
}

fn sinh(x: Expr) -> Expr {
    let growth = x.abs().unary(Expm1);
    odd(x, x.abs().lt(40.0).select(0.5 * (growth + growth / (growth + 1.0)), half_exp(x.abs())))
}

fn asinh(x: Expr) -> Expr {
    let moderate = (x.abs() + x * x / (1.0 + (1.0 + x * x).sqrt())).unary(Log1p);
    odd(x, x.abs().lt(HUGE).select(moderate, x.abs().log() + LN_2))
}

fn acosh(x: Expr) -> Expr {
    let moderate = (x - 1.0 + (x - 1.0).sqrt() * (x + 1.0).sqrt()).unary(Log1p);
    x.lt(HUGE).select(moderate, x.log() + LN_2)
}

fn log_gamma(x: Expr) -> Expr {
    let is_reflected = x.lt(0.5);
    let z = is_reflected.select(-x, x - 1.0);
    let series = (1..LANCZOS.len()).fold(z.scalar(LANCZOS[0]), |sum, i| sum + LANCZOS[i] / (z + i as f64));
    let shifted = z + 7.5;
    let direct = (z + 0.5) * (shifted.log() - 1.0) + (0.5 * (2.0 * PI).ln() - 7.0) + series.log();
    let fraction = x.abs() - x.abs().floor();
    let reflected = PI.ln() - (PI * fraction.min(1.0 - fraction)).unary(Sin).log() - direct;
    let value = (x.eq(1.0) | x.eq(2.0)).select(x.scalar(0.0), is_reflected.select(reflected, direct));
    x.abs().eq(f64::INFINITY).select(x.abs(), value)
}

/// The inverse hyperbolic cosine of `z` that is on its side of the real axis, given either. TensorFlow 2.20's
/// XLA gives the other in the left half of the plane.
fn principal<'a>(z: Expr<'a>, either: Expr<'a>) -> Expr<'a> {
    if !z.dtype().is_complex() {
        return either;
    }
    let (wanted, found) = (z.unary(Imag), either.unary(Imag));
    ((wanted.lt(0.0) & found.gt(0.0)) | (wanted.gt(0.0) & found.lt(0.0))).select(-either, either)
}
