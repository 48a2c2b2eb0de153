//! Elementwise arithmetic, comparisons and casts.

use xlarun_hlo::BinaryOp::*;
use xlarun_hlo::UnaryOp::*;
use xlarun_hlo::{BinaryOp, DType, Expr, broadcast_dims};

use super::Entry::{self, *};
use crate::call::Call;
use crate::frame::{Result, Stop, invalid};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Add" | "AddV2" => Binary(|x, y| x + y),
        "Sub" => Binary(|x, y| x - y),
        "Mul" => Binary(|x, y| x * y),
        "RealDiv" | "Div" => One(|c| divide(c, |x, y| x / y)),
        "TruncateDiv" => {
            One(|c| divide(c, |x, y| if x.dtype().is_float() { truncate(x / y) } else { x / y }))
        }
        "Mod" | "TruncateMod" => One(|c| divide(c, |x, y| x % y)),
        "FloorDiv" => One(|c| divide(c, floor_divide)),
        "FloorMod" => One(|c| divide(c, floor_remainder)),
        "DivNoNan" => Binary(|x, y| y.eq(0.0).select(x.scalar(0.0), x / y)),
        "MulNoNan" => Binary(|x, y| y.eq(0.0).select(x.scalar(0.0), x * y)),
        "Xdivy" => Binary(|x, y| x.eq(0.0).select(x, x / y)),
        "Xlogy" => Binary(|x, y| x.eq(0.0).select(x, x * y.log())),
        "Xlog1py" => Binary(|x, y| x.eq(0.0).select(x, x * y.unary(Log1p))),
        "Pow" => One(power),
        "SquaredDifference" => Binary(|x, y| (x - y).conj() * (x - y)),
        "Maximum" => Binary(|x, y| x.max(y)),
        "Minimum" => Binary(|x, y| x.min(y)),
        "Atan2" => Binary(|y, x| y.binary(Atan2, x)),
        "Complex" => Binary(|x, y| x.binary(Complex, y)),
        "ClipByValue" => One(|c| Ok(c.input(0)?.min(c.input(2)?).max(c.input(1)?))),
        "BiasAdd" | "BiasAddV1" => One(add_bias),

        "LogicalAnd" | "BitwiseAnd" => Binary(|x, y| x & y),
        "LogicalOr" | "BitwiseOr" => Binary(|x, y| x | y),
        "BitwiseXor" => Binary(|x, y| x.binary(Xor, y)),
        "LogicalNot" | "Invert" => Unary(|x| !x),
        "LeftShift" => Binary(|x, y| shift(ShiftLeft, x, y)),
        "RightShift" => Binary(|x, y| {
            shift(if x.dtype().is_signed() { ShiftRightArithmetic } else { ShiftRightLogical }, x, y)
        }),
        "PopulationCount" => Unary(|x| x.unary(PopulationCount)),

        "Equal" => One(|c| equate(c, 0.0, |x, y| x.eq(y))),
        "NotEqual" => One(|c| equate(c, 1.0, |x, y| x.ne(y))),
        "Less" => Binary(|x, y| x.lt(y)),
        "LessEqual" => Binary(|x, y| x.le(y)),
        "Greater" => Binary(|x, y| x.gt(y)),
        "GreaterEqual" => Binary(|x, y| x.ge(y)),
        "IsNan" => Unary(|x| x.is_nan()),
        "IsInf" => Unary(|x| x.abs().eq(f64::INFINITY)),
        "IsFinite" => Unary(|x| x.is_finite()),
        "SelectV2" => One(|c| Ok(c.input(0)?.select(c.input(1)?, c.input(2)?))),
        "Select" => One(|c| {
            let (flag, x) = (c.input(0)?, c.input(1)?);
            Ok(flag.broadcast(&x.dims(), &Vec::from_iter(0..flag.rank())).select(x, c.input(2)?))
        }),
        "Cast" => One(cast),

        "Neg" => Unary(|x| -x),
        "Abs" | "ComplexAbs" => Unary(|x| x.abs()),
        "Sign" => Unary(|x| x.unary(Sign)),
        "Square" => Unary(|x| x * x),
        "Reciprocal" | "Inv" => Unary(|x| 1.0 / x),
        "Floor" => Unary(|x| x.floor()),
        "Ceil" => Unary(|x| x.unary(Ceil)),
        "Round" | "Rint" => Unary(|x| if x.dtype().is_float() { x.unary(RoundToEven) } else { x }),
        "Real" => Unary(|x| x.unary(Real)),
        "Imag" => Unary(|x| x.unary(Imag)),
        "Conj" => Unary(|x| x.conj()),
        "Angle" => Unary(|x| x.unary(Imag).binary(Atan2, x.unary(Real))),
        "Sqrt" => Unary(|x| x.sqrt()),
        "Rsqrt" => Unary(|x| x.rsqrt()),
        "Exp" => Unary(|x| x.exp()),
        "Expm1" => Unary(|x| x.unary(Expm1)),
        "Log" => Unary(|x| x.log()),
        "Log1p" => Unary(|x| x.unary(Log1p)),
        "Sin" => Unary(|x| x.unary(Sin)),
        "Cos" => Unary(|x| x.unary(Cos)),
        "Tan" => Unary(|x| x.unary(Tan)),
        "Erf" => Unary(|x| x.unary(Erf)),
        "Erfc" => Unary(|x| x.unary(Erfc)),
        "SqrtGrad" => Binary(|y, dy| unless_zero(dy, 0.5 * dy / y.conj())),
        "RsqrtGrad" => Binary(|y, dy| unless_zero(dy, (-0.5 * (dy * y.conj())) * (y.conj() * y.conj()))),
        "ReciprocalGrad" | "InvGrad" => Binary(|y, dy| unless_zero(dy, -dy * y.conj() * y.conj())),
        _ => return None,
    })
}

/// A gradient of zero stays zero, even where the derivative is not finite.
fn unless_zero<'a>(dy: Expr<'a>, gradient: Expr<'a>) -> Expr<'a> {
    dy.eq(0.0).select(dy.scalar(0.0), gradient)
}

fn divide<'a>(c: &mut Call<'a, '_>, quotient: fn(Expr<'a>, Expr<'a>) -> Expr<'a>) -> Result<Expr<'a>> {
    let (x, y) = (c.input(0)?, c.input(1)?);
    let result = quotient(x, y);
    let may_be_zero = c.outside(y, 1, i64::MAX).is_some() && c.outside(y, i64::MIN, 0).is_some();
    if may_be_zero && result.elements() > 0 {
        c.require_none(y.eq(0.0), "Integer division by zero");
    }
    Ok(result)
}

fn signs_differ<'a>(remainder: Expr<'a>, divisor: Expr<'a>) -> Expr<'a> {
    remainder.ne(0.0) & remainder.lt(0.0).ne(divisor.lt(0.0))
}

/// The exponent of an integer that is always one power of two.
fn known_exponent(x: Expr) -> Option<f64> {
    let value = x
        .builder
        .borrow()
        .splat(x.value)
        .filter(|x| x.ty.dtype.is_integer() && x.ty.dtype.is_signed())?
        .integer(0);
    (value > 0 && value.count_ones() == 1 && x.rank() == 0).then(|| value.ilog2().into())
}

fn floor_remainder<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    if known_exponent(y).is_some() { x & (y - 1.0) } else { signs_differ(x % y, y).select(x % y + y, x % y) }
}

fn floor_divide<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    if let Some(exponent) = known_exponent(y) {
        x.binary(ShiftRightArithmetic, exponent)
    } else if x.dtype().is_integer() {
        x / y - signs_differ(x % y, y).convert(x.dtype())
    } else {
        (x / y).floor()
    }
}

fn truncate(x: Expr) -> Expr {
    x.lt(0.0).select(x.unary(Ceil), x.floor())
}

fn power<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, y) = (c.input(0)?.widen(), c.input(1)?);
    let general = x.binary(Power, y.widen());
    if let Some(negative) =
        c.outside(y, 0, i64::MAX).filter(|_| y.dtype().is_signed() && general.elements() > 0)
    {
        c.require_none(negative & y.lt(0.0), "Integers to negative integer powers are not allowed");
    }
    // These round as the general power does, but for the cube, which is within one more rounding.
    let special =
        [(1.0, x), (2.0, x * x), (3.0, x * x * x)].into_iter().find(|(exponent, _)| y.is_always(*exponent));
    Ok(special.map_or(general, |(_, result)| result.broadcast_to(&general.dims())))
}

fn shift<'a>(op: BinaryOp, x: Expr<'a>, count: Expr<'a>) -> Expr<'a> {
    x.binary(op, count.max(0.0).min(x.dtype().bytes() as f64 * 8.0 - 1.0))
}

fn equate<'a>(
    c: &mut Call<'a, '_>,
    if_unlike: f64,
    compare: fn(Expr<'a>, Expr<'a>) -> Expr<'a>,
) -> Result<Expr<'a>> {
    let (x, y) = (c.input(0)?, c.input(1)?);
    let is_unlike =
        !c.node.flag("incompatible_shape_error") && broadcast_dims(&x.dims(), &y.dims()).is_none();
    Ok(if is_unlike { c.scalar(DType::Pred, if_unlike) } else { compare(x, y) })
}

fn add_bias<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, (bias, [channels])) = (c.input(0)?, c.ranked(1)?);
    let axis = if c.node.text("data_format") == "NCHW" { 1 } else { x.rank().saturating_sub(1) };
    if x.dims().get(axis) != Some(&channels) {
        return invalid(format!("a bias of type {} does not fit a {}", bias.ty(), x.ty()));
    }
    Ok(x + bias.broadcast(&x.dims(), &[axis]))
}

fn cast<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, to) = (c.input(0)?, c.output_dtype(0)?);
    if c.node.flag("Truncate") {
        return Err(Stop::Delegate);
    }
    let x = if x.dtype().is_complex() && !to.is_complex() { x.unary(Real) } else { x };
    Ok(match to {
        DType::Pred => x.ne(0.0),
        // Eager rounds to these by way of `f32`.
        DType::F16 | DType::BF16 if x.dtype() != to => x.convert(DType::F32),
        _ => x,
    })
}
