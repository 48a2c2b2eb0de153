//! Fused batch normalisation and its gradient, and local response normalisation.

use xlarun_hlo::{BinaryOp, DType, Expr, Op, Padding, WindowAxis};

use super::Entry::{self, *};
use super::irregular::where_ordinary;
use crate::call::{Call, axis_of, size};
use crate::frame::Result;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "FusedBatchNorm" | "FusedBatchNormV2" | "FusedBatchNormV3" => Many(normalise),
        "FusedBatchNormGrad" | "FusedBatchNormGradV2" | "FusedBatchNormGradV3" => Many(gradient),
        "LRN" => Many(|c| where_ordinary(c, |_, x| x.is_finite(), |c| Ok(vec![local_response(c)?]))),
        _ => return None,
    })
}

fn local_response<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (x, [.., channels]) = c.ranked::<4>(0)?;
    let (x, radius, unit) =
        (x.widen(), size(c.node.int("depth_radius"))?.min(channels), WindowAxis::new(1, 1));
    let padding = Padding { low: radius as i64, high: radius as i64, interior: 0 };
    let window = vec![unit, unit, unit, WindowAxis { padding, ..WindowAxis::new(2 * radius + 1, 1) }];
    let combine = c.builder.borrow_mut().combiner(BinaryOp::Add, DType::F32);
    let energy = (x * x).apply(Op::ReduceWindow { window, combine }, &[x.scalar(0.0)]);
    let norm = energy * c.node.float("alpha") + c.node.float("bias");
    Ok(x * match c.node.float("beta") {
        0.5 => norm.rsqrt(),
        1.0 => 1.0 / norm,
        beta => (norm.log() * -beta).exp(),
    })
}

/// A batch, and which of its axes holds the channels.
struct Channels {
    dims: Vec<usize>,
    axis: usize,
}

impl Channels {
    fn of(c: &Call) -> Result<Self> {
        let dims = c.dims(0)?;
        Ok(Self {
            axis: axis_of(if c.node.text("data_format").starts_with("NC") { 1 } else { -1 }, dims.len())?,
            dims,
        })
    }

    fn others(&self) -> Vec<usize> {
        (0..self.dims.len()).filter(|&axis| axis != self.axis).collect()
    }

    fn count(&self) -> f64 {
        self.others().iter().map(|&axis| self.dims[axis] as f64).product()
    }

    fn sum<'a>(&self, x: Expr<'a>) -> Expr<'a> {
        x.reduce(BinaryOp::Add, &self.others())
    }

    fn repeat<'a>(&self, per_channel: Expr<'a>) -> Expr<'a> {
        per_channel.broadcast(&self.dims, &[self.axis])
    }
}

fn normalise<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (channels, x, scale, offset) = (Channels::of(c)?, c.input(0)?.widen(), c.input(1)?, c.input(2)?);
    let (mut running, count) = ([c.input(3)?, c.input(4)?], channels.count());
    let [mut mean, mut variance] = running;
    if c.node.flag("is_training") {
        mean = channels.sum(x) / count;
        variance = channels.sum((x - channels.repeat(mean)) * (x - channels.repeat(mean))) / count;
        let (unbiased, weight) =
            (variance * (count / (count - 1.0).max(1.0)), c.node.float("exponential_avg_factor"));
        let average = |old: Expr<'a>, new: Expr<'a>| {
            if weight == 1.0 { new } else { (1.0 - weight) * old + weight * new }
        };
        running = [average(running[0], mean), average(running[1], unbiased)];
    }
    let gain = (variance + c.node.float("epsilon")).rsqrt() * scale;
    let y = (x - channels.repeat(mean)) * channels.repeat(gain) + channels.repeat(offset);
    Ok([y, running[0], running[1], mean, variance, x.scalar(0.0)]
        .into_iter()
        .take(c.node.outputs.len())
        .collect())
}

fn gradient<'a>(c: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
    let (channels, dy, x) = (Channels::of(c)?, c.input(0)?.widen(), c.input(1)?.widen());
    let (scale, centred) = (c.input(2)?, x - channels.repeat(c.input(3)?));
    let inverse_deviation = (c.input(4)? + c.node.float("epsilon")).rsqrt();
    let (total, covariance) = (channels.sum(dy), channels.sum(dy * centred));
    let mut through = dy;
    if c.node.flag("is_training") {
        let slope = covariance * inverse_deviation * inverse_deviation / channels.count();
        through = dy - channels.repeat(total / channels.count()) - centred * channels.repeat(slope);
    }
    let (dx, unused) =
        (through * channels.repeat(scale * inverse_deviation), x.scalar(0.0).broadcast_to(&[0]));
    Ok(vec![dx, covariance * inverse_deviation, total, unused, unused])
}
