//! Ops whose lowerings agree with eager only on ordinary inputs. A call with any other runs TensorFlow's kernel.

use xlarun_hlo::Expr;
use xlarun_hlo::UnaryOp::{Imag, Real};

use super::Entry::{self, *};
use crate::call::{Call, Lower};
use crate::frame::{Result, unsupported};
use crate::report::Action;

/// Beyond these, XLA's series and continued fractions lose accuracy, or never end.
const MODERATE: (f64, f64) = (1e-30, 1e3);

/// A continued fraction over more elements than this spends too long waiting for its slowest one.
const MANY: usize = 1 << 13;

pub fn entry(op: &str) -> Option<Entry> {
    Some(Many(match op {
        "RGBToHSV" | "AdjustHue" | "AdjustSaturation" | "AdjustContrastv2" | "LinSpace" | "LRNGrad" => {
            |c| where_ordinary(c, |_, x| x.is_finite(), |c| c.delegate())
        }
        "Igamma" => |c| where_ordinary(c, |_, x| is_moderate(x), igamma),
        "Igammac" | "IgammaGradA" | "RandomGammaGrad" => {
            |c| where_ordinary(c, |_, x| is_moderate(x), |c| c.delegate())
        }
        "Betainc" => |c| {
            where_ordinary(c, |at, x| if at < 2 { is_moderate(x) } else { x.gt(0.0) & x.lt(1.0) }, betainc)
        },
        "Zeta" => {
            |c| where_ordinary(c, |at, x| is_moderate(if at == 0 { x - 1.0 } else { x }), |c| c.delegate())
        }
        "Polygamma" => |c| {
            where_ordinary(
                c,
                |at, x| if at == 0 { x.ge(0.0) & x.le(20.0) } else { is_moderate(x) },
                |c| c.delegate(),
            )
        },
        _ => return None,
    }))
}

fn igamma<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (a, x) = (c.input(0)?, c.input(1)?);
    let vanishes = a.eq(f64::INFINITY) & x.is_finite() & x.ge(0.0);
    Ok(c.delegate()?.into_iter().map(|share| (!vanishes).select(share, 0.0)).collect())
}

fn betainc<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (a, b, x) = (c.input(0)?, c.input(1)?, c.input(2)?);
    if c.lowering.options.fallback
        && c.lowering.options.host_calls
        && [a, b, x].iter().any(|x| x.elements() > MANY)
    {
        return unsupported("TensorFlow's kernel is faster at this size");
    }
    let is_complete = a.eq(0.0) & b.gt(0.0) & x.gt(0.0) & x.le(1.0);
    Ok(c.delegate()?.into_iter().map(|share| (!is_complete).select(share, 1.0)).collect())
}

fn is_moderate(x: Expr) -> Expr {
    x.widen().gt(MODERATE.0) & x.widen().lt(MODERATE.1)
}

/// Off the axes, where the sign of a zero picks the side of a branch cut.
pub fn is_off_the_axes(z: Expr) -> Expr {
    let [real, imaginary] = [Real, Imag].map(|part| z.unary(part).ne(0.0) & z.unary(part).is_finite());
    real & imaginary
}

/// What `lower` gives if `is_ordinary` holds for all elements of each input of floats, which it gets with its place.
pub fn where_ordinary<'a>(
    c: &mut Call<'a, '_>,
    is_ordinary: impl Fn(usize, Expr<'a>) -> Expr<'a>,
    lower: Lower,
) -> Result<Vec<Expr<'a>>> {
    let (inputs, options) = (c.inputs(0..c.inputs.len())?, c.lowering.options);
    let floats = || inputs.iter().copied().enumerate().filter(|(_, x)| x.dtype().real().is_float());
    let is_odd = floats().map(|(at, x)| (!is_ordinary(at, x)).any()).reduce(|x, y| x | y);
    let Some(is_odd) = is_odd.filter(|_| options.fallback && options.host_calls) else { return lower(c) };

    // A series is given inputs for which it ends.
    let mut tame = c.inputs.to_vec();
    if c.node.op().to_lowercase().contains("gamma") || c.node.op() == "Betainc" {
        floats().for_each(|(at, x)| tame[at] = c.item(is_odd.select(x.scalar(1.0), x)));
    }
    let compiled = c.with_inputs(&tame, lower)?;
    let compiled = (0..compiled.len()).map(|at| Ok(compiled[at].convert(c.output_dtype(at)?)));
    let compiled = compiled.collect::<Result<Vec<_>>>()?;
    let types = compiled.iter().map(|output| output.ty()).collect();
    let eager = c.call_host_if(is_odd, Action::Compute(c.node.detached()), &inputs, types);
    Ok(eager.into_iter().zip(compiled).map(|(eager, compiled)| is_odd.select(eager, compiled)).collect())
}
