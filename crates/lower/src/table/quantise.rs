//! Fake quantisation and its gradients, with each step rounded as eager's kernels round it.

use xlarun_hlo::{BinaryOp, DType, Expr, UnaryOp};

use super::Entry::{self, *};
use crate::call::Call;
use crate::frame::{Result, invalid};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "FakeQuantWithMinMaxArgs" | "FakeQuantWithMinMaxVars" | "FakeQuantWithMinMaxVarsPerChannel" => {
            One(quantise)
        }
        "FakeQuantWithMinMaxArgsGradient"
        | "FakeQuantWithMinMaxVarsGradient"
        | "FakeQuantWithMinMaxVarsPerChannelGradient" => Many(gradients),
        _ => return None,
    })
}

/// Evenly spaced levels, moved so that zero is one of them.
struct Grid<'a> {
    low: Expr<'a>,
    high: Expr<'a>,
    step: Expr<'a>,
    inverse_step: Expr<'a>,
    /// Both ends of the range were zero.
    is_unset: Expr<'a>,
}

impl<'a> Grid<'a> {
    /// For the values in input `at`. Their range is in the inputs after that, or else in attributes.
    fn of(c: &mut Call<'a, '_>, at: usize) -> Result<Self> {
        let [min, max] = if c.inputs.len() == at + 1 {
            let [min, max] = ["min", "max"].map(|name| c.node.float(name));
            if min.partial_cmp(&max).is_none_or(|order| order.is_ge()) {
                return invalid(format!("min must be less than max, but they are {min} and {max}"));
            }
            [min, max].map(|end| c.scalar(DType::F32, end))
        } else {
            [c.input(at + 1)?, c.input(at + 2)?]
        };
        let (dims, rank) = (c.dims(at)?, usize::from(c.node.op().contains("PerChannel")));
        if min.rank() != rank || min.dims() != max.dims() || !dims.ends_with(&min.dims()) {
            return invalid(format!(
                "min and max of types {} and {} do not fit the input",
                min.ty(),
                max.ty()
            ));
        }
        let bits @ 2..=16 = c.node.int("num_bits") else { return invalid("num_bits must be from 2 to 16") };

        let (first, last) = (
            min.scalar(u8::from(c.node.flag("narrow_range")).into()),
            min.scalar(f64::from((1 << bits) - 1)),
        );
        let (step, inverse_step) = (quotient(max - min, last - first), quotient(last - first, max - min));
        let zero = first - quotient(min, step);
        let zero = zero.max(first).min(last).unary(UnaryOp::RoundAwayFromZero).except(zero.is_nan(), 0.0);
        let is_unset = min.eq(0.0) & max.eq(0.0);
        Ok(Self { low: (first - zero) * step, high: (last - zero) * step, step, inverse_step, is_unset })
    }
}

/// Rounds as `f32` division does, even on a plugin that multiplies by a reciprocal instead. In a symmetric range
/// zero is halfway between two levels, so the last bit decides where the whole grid lies.
fn quotient<'a>(x: Expr<'a>, y: Expr<'a>) -> Expr<'a> {
    (x.convert(DType::F64) / y.convert(DType::F64)).convert(DType::F32)
}

fn quantise<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let Grid { low, high, step, inverse_step, is_unset } = Grid::of(c, 0)?;
    let above_low = c.input(0)?.min(high).max(low) - low;
    let levels =
        if c.node.op() == "FakeQuantWithMinMaxVars" { above_low / step } else { above_low * inverse_step };
    let levels_below_zero = (-low * inverse_step + 0.5).floor();
    Ok(((levels - levels_below_zero + 0.5).floor() * step).except(is_unset, 0.0))
}

fn gradients<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (Grid { low, high, is_unset, .. }, dy, x) = (Grid::of(c, 1)?, c.input(0)?, c.input(1)?);
    if dy.dims() != x.dims() {
        return invalid("the gradient and the input must have the same shape");
    }
    let only_where = |holds: Expr<'a>| dy * holds.convert(DType::F32);
    let shared_axes = Vec::from_iter(0..x.rank() - low.rank());
    let for_ends = [x.lt(low), x.gt(high)]
        .map(|is_beyond| only_where(is_beyond).reduce(BinaryOp::Add, &shared_axes).except(is_unset, 0.0));
    let for_input = only_where(x.ge(low) & x.le(high)).except(is_unset, dy);
    Ok([for_input].into_iter().chain(for_ends).take(c.node.outputs.len()).collect())
}
