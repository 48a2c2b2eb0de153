//! Image resizing and its gradients, one axis at a time, with the sample positions of eager's kernels.

use xlarun_graph::Node;
use xlarun_hlo::{BinaryOp, DType, Expr, Literal, TensorType};

use super::Entry::{self, *};
use super::gather::take;
use crate::call::Call;
use crate::frame::{Result, invalid};

/// Eager's bicubic kernel rounds a position between two pixels to this many steps.
const CUBIC_STEPS: f32 = 1024.0;
/// Fewer channels than this do not fill a vector.
const FEW_CHANNELS: usize = 16;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "ResizeNearestNeighbor" | "ResizeBilinear" | "ResizeBicubic" => One(resize),
        "ResizeNearestNeighborGrad" | "ResizeBilinearGrad" | "ResizeBicubicGrad" => One(gradient),
        _ => return None,
    })
}

/// For each output position along an axis, one input position and its weight.
struct Tap<'a> {
    positions: Expr<'a>,
    weights: Expr<'a>,
}

fn taps<'a>(c: &Call<'a, '_>, axis: usize, from: usize, to: usize) -> Vec<Tap<'a>> {
    let samples: Vec<_> = (0..to).map(|position| sample(c.node, from, to, position)).collect();
    let tap = |index: usize| {
        let weights: Vec<_> = samples.iter().flat_map(|taps| taps[index].1.to_le_bytes()).collect();
        let weights = c.constant(Literal::new(TensorType::new(DType::F32, &[to, 1, 1][..4 - axis]), weights));
        Tap {
            positions: c
                .vector(DType::S32, samples.iter().map(|taps| taps[index].0.clamp(0, from as i64 - 1))),
            weights,
        }
    };
    (0..samples.first().map_or(0, Vec::len)).map(tap).collect()
}

/// The input positions that one output position reads, which may be outside the image, and their weights.
fn sample(node: &Node, from: usize, to: usize, position: usize) -> Vec<(i64, f32)> {
    let (corners, centres) = (node.flag("align_corners"), node.flag("half_pixel_centers"));
    let scale = if corners && to > 1 { (from - 1) as f32 / (to - 1) as f32 } else { from as f32 / to as f32 };
    let shift = if centres { 0.5 } else { 0.0 };
    let scaled = (position as f32 + shift) * scale;
    if node.op().contains("Nearest") {
        return vec![(if corners { scaled.round() } else { scaled.floor() } as i64, 1.0)];
    }
    let exact = scaled - shift;
    let (below, fraction) = (exact.floor() as i64, exact - exact.floor());
    if node.op().contains("Bilinear") {
        return vec![(below, 1.0 - fraction), (exact.ceil() as i64, fraction)];
    }
    let (a, t) = (
        if centres { -0.5 } else { -0.75 },
        f64::from((fraction * CUBIC_STEPS).round_ties_even() / CUBIC_STEPS),
    );
    let near = |x: f64| ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0;
    let far = |x: f64| ((a * x - 5.0 * a) * x + 8.0 * a) * x - 4.0 * a;
    let weights = (below - 1..).zip([far(t + 1.0), near(t), near(1.0 - t), far(2.0 - t)]);
    let inside = weights.map(|(at, weight)| {
        (at, if centres && !(0..from as i64).contains(&at) { 0.0 } else { weight as f32 })
    });
    let total = if centres { inside.clone().map(|tap| tap.1).sum() } else { 1.0 };
    inside.map(|(at, weight)| (at, weight * (1.0 / total))).collect()
}

fn resize<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let (mut image, dims) = c.ranked::<4>(0)?;
    let (&[rows @ (1..), columns @ (1..)], [_, (1..), (1..), _]) = (&c.sizes(1)?[..], dims) else {
        return invalid("the input's and the output's dimensions must be positive");
    };
    let mut axes = [(2, columns), (1, rows)];
    // The axis that leaves less work goes first. Picking columns of few channels is the slow part.
    let rows_first = if dims[3] < FEW_CHANNELS {
        rows <= dims[1]
    } else {
        rows.saturating_mul(dims[2]) <= columns.saturating_mul(dims[1])
    };
    if rows_first {
        axes.reverse();
    }
    for (axis, to) in axes {
        let read = |tap: &Tap<'a>| take(image, tap.positions, axis, 0).convert(DType::F32);
        image = match &taps(c, axis, dims[axis], to)[..] {
            [only] => take(image, only.positions, axis, 0),
            [low, high] => read(low) + (read(high) - read(low)) * high.weights,
            many => many.iter().map(|tap| read(tap) * tap.weights).reduce(|x, y| x + y).unwrap_or(image),
        };
    }
    Ok(image)
}

fn gradient<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    let mut dy = c.ranked::<4>(0)?.0.widen();
    let original =
        if c.node.op().contains("Nearest") { c.sizes(1)? } else { c.ranked::<4>(1)?.1[1..3].to_vec() };
    let [rows @ (1..), columns @ (1..)] = original[..] else {
        return invalid("the image's dimensions must be positive");
    };
    for (axis, from) in [(1, rows), (2, columns)] {
        dy = gather_shares(c, dy, axis, from);
    }
    Ok(dy)
}

/// For each of `from` input positions along an axis, the weighted sum of the output positions that read it.
fn gather_shares<'a>(c: &Call<'a, '_>, dy: Expr<'a>, axis: usize, from: usize) -> Expr<'a> {
    let (to, mut readers) = (dy.dims()[axis], vec![Vec::new(); from]);
    for position in 0..to {
        for (read, weight) in sample(c.node, from, to, position) {
            readers[read.clamp(0, from as i64 - 1) as usize].push((position as i64, weight));
        }
    }
    let most = readers.iter().map(Vec::len).max().unwrap_or(0);
    let slots =
        || readers.iter().flat_map(|readers| (0..most).map(|slot| *readers.get(slot).unwrap_or(&(-1, 0.0))));
    let dims = &[from, most, 1, 1][..5 - axis];
    let positions = c.vector(DType::S32, slots().map(|slot| slot.0));
    let weights = Literal::new(
        TensorType::new(DType::F32, dims),
        slots().flat_map(|slot| slot.1.to_le_bytes()).collect::<Vec<_>>(),
    );
    let shares = take(dy, positions.reshape(&dims[..2]), axis, 0) * c.constant(weights).convert(dy.dtype());
    positions.reshape(dims).ge(0.0).select(shares, 0.0).reduce(BinaryOp::Add, &[axis + 1])
}
