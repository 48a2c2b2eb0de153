//! Functions that no instruction computes, written in the kernel IR.
//!
//! Polynomials are minimax fits, weighted for the relative error of the final result. A denormal argument may
//! count as zero, and a denormal result may be flushed. `tests/math.rs` holds each function's error bound.

mod division;
mod error_function;
mod exponential;
mod logarithm;
mod scalar;
mod trigonometry;

use crate::{BinaryOp, Builder, Formula, Lane, Term, UnaryOp, Vector};

pub(crate) fn unary(b: &mut Builder, op: UnaryOp, x: Vector) -> Vector {
    let formula = Formula::new(b);
    let x = formula.term(x);
    let result = match op {
        UnaryOp::Rsqrt => x.constant(1.0) / x.unary(UnaryOp::Sqrt),
        UnaryOp::Exp => exponential::exp(x),
        UnaryOp::Expm1 => exponential::expm1(x),
        UnaryOp::Tanh => exponential::tanh(x),
        UnaryOp::Logistic => x.constant(1.0) / (exponential::exp(-x) + 1.0),
        UnaryOp::Erf if x.lane() == Lane::F64 => scalar::call(&scalar::ERF, x, x),
        UnaryOp::Erfc if x.lane() == Lane::F64 => scalar::call(&scalar::ERFC, x, x),
        UnaryOp::Erf => error_function::erf(x),
        UnaryOp::Erfc => error_function::erfc(x),
        UnaryOp::Cbrt => scalar::call(&scalar::CBRT, x, x),
        UnaryOp::Log => logarithm::log(x),
        UnaryOp::Log1p => logarithm::log1p(x),
        UnaryOp::Sin => trigonometry::sin(x),
        UnaryOp::Cos => trigonometry::cos(x),
        UnaryOp::Tan => trigonometry::tan(x),
        _ => unreachable!("{op:?} is a primitive"),
    };
    result.vector
}

pub(crate) fn binary(b: &mut Builder, op: BinaryOp, x: Vector, y: Vector) -> Vector {
    let formula = Formula::new(b);
    let (x, y) = (formula.term(x), formula.term(y));
    let result = match (op, x.lane().is_float()) {
        (BinaryOp::Div, false) => division::quotient(x, y),
        (BinaryOp::Remainder, false) => x - division::quotient(x, y) * y,
        (BinaryOp::Remainder, true) => division::float_remainder(x, y),
        (BinaryOp::Scale, true) => exponential::scale(x, y),
        (BinaryOp::Pow, true) => logarithm::pow(x, y),
        (BinaryOp::Atan2, true) => trigonometry::atan2(x, y),
        _ => unreachable!("{op:?} is a primitive"),
    };
    result.vector
}

/// The first alternative for `F32`, the second for `F64`.
fn by_precision<T>(x: Term, single: T, double: T) -> T {
    if x.lane() == Lane::F32 { single } else { double }
}

fn mantissa_bits(x: Term) -> u64 {
    by_precision(x, 23, 52)
}

fn exponent_bias(x: Term) -> u64 {
    by_precision(x, 127, 1023)
}

/// Adding this to a small number rounds it to a whole one, which the low bits of the sum then hold.
fn rounder(x: Term) -> f64 {
    1.5 * (1u64 << mantissa_bits(x)) as f64
}
