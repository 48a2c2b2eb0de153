//! Elementwise ops on complex numbers, in terms of their parts. Order is by real part, then imaginary part.

use super::{COMPLEX, parts};
use crate::BinaryOp::{Atan2, Maximum, Minimum};
use crate::Comparison::{self, *};
use crate::UnaryOp::{Cos, Exp, Expm1, Log, Log1p, Sin, Sqrt, Tan};
use crate::expr::{Expr, Lent};
use crate::{BinaryOp, Builder, DType, Elementwise, UnaryOp, Value};

#[derive(Clone, Copy)]
struct Complex<'a> {
    re: Expr<'a>,
    im: Expr<'a>,
}

pub(super) fn apply(b: &mut Builder, op: Elementwise, operands: &[Value]) -> Value {
    let is_real = !b.dtype(operands[0]).is_complex();
    let pairs = [operands[0], operands[operands.len() - 1]].map(|operand| parts(b, operand));
    let lent = Lent::new(b);
    let [z, w] = pairs.map(|pair| pair.map(|part| lent.expr(part))).map(|[re, im]| Complex { re, im });
    let result = match op {
        Elementwise::Compare(comparison) | Elementwise::CompareTotal(comparison) => {
            return z.compare(comparison, w).value;
        }
        Elementwise::Convert(DType::Pred) => return z.compare(Ne, z.full(0.0)).value,
        Elementwise::Convert(to) if !to.is_complex() => return z.re.convert(to).value,
        Elementwise::Convert(to) if is_real => Complex::real(z.re.convert(to.real())),
        Elementwise::Convert(to) => z.each(|part| part.convert(to.real())),
        Elementwise::Unary(UnaryOp::Abs) => return z.abs().value,
        Elementwise::Unary(UnaryOp::Real) => return z.re.value,
        Elementwise::Unary(UnaryOp::Imag) => return z.im.value,
        Elementwise::Unary(op) => z.unary(op),
        Elementwise::Binary(op) => z.binary(op, w),
        _ => unreachable!("{op:?} does not compute on complex numbers"),
    };
    result.re.apply(COMPLEX, &[result.im]).value
}

fn sinh<'a>(x: Expr<'a>) -> Expr<'a> {
    (x.unary(Expm1) - (-x).unary(Expm1)) * 0.5
}

fn cosh<'a>(x: Expr<'a>) -> Expr<'a> {
    (x.unary(Exp) + (-x).unary(Exp)) * 0.5
}

/// `scale * factor`, and zero where `factor` is even if `scale` has overflowed.
fn scaled<'a>(scale: Expr<'a>, factor: Expr<'a>) -> Expr<'a> {
    (scale * factor).except(factor.compare(Eq, 0.0), factor)
}

impl<'a> Complex<'a> {
    fn real(re: Expr<'a>) -> Self {
        Self { re, im: re.full(0.0) }
    }

    fn full(self, value: f64) -> Self {
        Self::real(self.re.full(value))
    }

    fn each(self, function: impl Fn(Expr<'a>) -> Expr<'a>) -> Self {
        Self { re: function(self.re), im: function(self.im) }
    }

    fn except(self, predicate: Expr<'a>, other: Self) -> Self {
        Self { re: self.re.except(predicate, other.re), im: self.im.except(predicate, other.im) }
    }

    fn compare(self, comparison: Comparison, other: Self) -> Expr<'a> {
        let (by_real, by_imaginary) =
            (self.re.compare(comparison, other.re), self.im.compare(comparison, other.im));
        by_real.except(self.re.compare(Eq, other.re), by_imaginary)
    }

    fn is_zero(self) -> Expr<'a> {
        self.re.compare(Eq, 0.0) & self.im.compare(Eq, 0.0)
    }

    fn times_i(self) -> Self {
        Self { re: -self.im, im: self.re }
    }

    fn over_i(self) -> Self {
        Self { re: self.im, im: -self.re }
    }

    /// The magnitudes of the larger and the smaller part.
    fn sides(self) -> (Expr<'a>, Expr<'a>) {
        let Self { re, im } = self.each(Expr::abs);
        (re.binary(Maximum, im), re.binary(Minimum, im))
    }

    fn abs(self) -> Expr<'a> {
        let (long, short) = self.sides();
        let ratio = short / long;
        let is_infinite = self.re.abs().compare(Eq, f64::INFINITY) | self.im.abs().compare(Eq, f64::INFINITY);
        (long * (ratio * ratio + 1.0).unary(Sqrt))
            .except(long.compare(Eq, 0.0), 0.0)
            .except(is_infinite, f64::INFINITY)
    }

    fn unary(self, op: UnaryOp) -> Self {
        let Self { re, im } = self;
        match op {
            UnaryOp::Negate => self.each(|part| -part),
            UnaryOp::Sign => self.each(|part| part / self.abs()).except(self.is_zero(), self),
            Sqrt => {
                let long = (re.abs() * 0.5 + self.abs() * 0.5).unary(Sqrt);
                let short = (im.abs() / (long * 2.0)).except(long.compare(Eq, 0.0), 0.0);
                let root =
                    Self { re: long, im: short }.except(re.compare(Lt, 0.0), Self { re: short, im: long });
                let root =
                    root.except(im.abs().compare(Eq, f64::INFINITY), Self { re: im.abs(), im: im.abs() });
                Self { re: root.re, im: root.im.with_sign_of(im) }
            }
            UnaryOp::Rsqrt => self.full(1.0).divide(self.unary(Sqrt)),
            UnaryOp::Cbrt => self.binary(BinaryOp::Power, self.full(1.0 / 3.0)),
            Exp => Self { re: re.unary(Exp) * im.unary(Cos), im: scaled(re.unary(Exp), im.unary(Sin)) },
            Expm1 => {
                let half_sine = (im * 0.5).unary(Sin);
                Self {
                    re: re.unary(Expm1) * im.unary(Cos) - half_sine * half_sine * 2.0,
                    im: self.unary(Exp).im,
                }
            }
            Log => {
                let (long, short) = self.sides();
                let near_one = ((long - 1.0) * (long + 1.0) + short * short).unary(Log1p) * 0.5;
                let magnitude =
                    self.abs().unary(Log).except(long.compare(Gt, 0.5) & long.compare(Lt, 2.0), near_one);
                Self { re: magnitude, im: im.binary(Atan2, re) }
            }
            Log1p => {
                let far = Self { re: re + 1.0, im }.unary(Log);
                let near_zero = (re * (re + 2.0) + im * im).unary(Log1p) * 0.5;
                Self { re: far.re.except(self.sides().0.compare(Lt, 0.5), near_zero), im: far.im }
            }
            UnaryOp::Logistic => {
                // The exponential is taken of whichever sign keeps it small.
                let is_negative = re.compare(Lt, 0.0);
                let small = self.each(|part| -part).except(is_negative, self).unary(Exp);
                self.full(1.0).except(is_negative, small).divide(Self { re: small.re + 1.0, im: small.im })
            }
            UnaryOp::Tanh => {
                let (tangent, sinh) = (im.unary(Tan), sinh(re));
                let secant_squared = tangent * tangent + 1.0;
                let denominator = secant_squared * sinh * sinh + 1.0;
                let usual =
                    Self { re: secant_squared * cosh(re) * sinh / denominator, im: tangent / denominator };
                let fading = tangent / secant_squared * 4.0 * (re.abs() * -2.0).unary(Exp);
                usual.except(re.abs().compare(Gt, 20.0), Self { re: re.unary(UnaryOp::Sign), im: fading })
            }
            Tan => self.times_i().unary(UnaryOp::Tanh).over_i(),
            Sin => Self { re: scaled(cosh(im), re.unary(Sin)), im: re.unary(Cos) * sinh(im) },
            Cos => Self { re: re.unary(Cos) * cosh(im), im: -scaled(sinh(im), re.unary(Sin)) },
            _ => unreachable!("{op:?} does not map complex numbers to complex numbers"),
        }
    }

    fn binary(self, op: BinaryOp, other: Self) -> Self {
        use BinaryOp::*;
        match op {
            Add | Subtract => Self { re: self.re.binary(op, other.re), im: self.im.binary(op, other.im) },
            Multiply => Self {
                re: self.re * other.re - self.im * other.im,
                im: self.re * other.im + self.im * other.re,
            },
            Divide => self.divide(other),
            Maximum => other.except(self.compare(Gt, other) | self.compare(Ne, self), self),
            Minimum => other.except(self.compare(Lt, other) | self.compare(Ne, self), self),
            Power => {
                let power = self.unary(Log).binary(Multiply, other).unary(Exp);
                power
                    .except(self.is_zero() & other.re.compare(Gt, 0.0), self.full(0.0))
                    .except(other.is_zero(), self.full(1.0))
            }
            Atan2 => {
                let length =
                    self.binary(Multiply, self).binary(Add, other.binary(Multiply, other)).unary(Sqrt);
                other.binary(Add, self.times_i()).divide(length).unary(Log).over_i()
            }
            _ => unreachable!("{op:?} does not apply to complex numbers"),
        }
    }

    /// Smith's method: dividing through by the divisor's larger part keeps squares from overflowing.
    fn divide(self, divisor: Self) -> Self {
        let is_steep = divisor.im.abs().compare(Gt, divisor.re.abs());
        let (top, bottom) =
            (self.except(is_steep, self.over_i()), divisor.except(is_steep, divisor.over_i()));
        let ratio = (bottom.im / bottom.re).except(bottom.im.compare(Eq, 0.0), 0.0);
        let denominator = bottom.re + bottom.im * ratio;
        Self {
            re: (top.re + scaled(top.im, ratio)) / denominator,
            im: (top.im - scaled(top.re, ratio)) / denominator,
        }
    }
}
