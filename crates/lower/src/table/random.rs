//! Philox random numbers, bit for bit those of TensorFlow's CPU kernels.

use xlarun_hlo::{DType, Distribution, Expr, Op, TensorType};

use super::Entry::{self, *};
use crate::call::Call;
use crate::constants::{Constancy, Facts, Origin};
use crate::frame::{Cell, Result, invalid};
use crate::{Advance, Parameter, Stream};

const PHILOX: i64 = 1;
const AUTOMATIC: i64 = 3;
/// How far a kernel moves its counter for each element that it draws.
const RESERVED_PER_ELEMENT: u64 = 256;
/// The key with which TensorFlow turns a stateless op's seed into its key and counter.
const SCRAMBLING_KEY: i64 = 0x0246_1e29_3ec8_f720;

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "RandomUniform" | "RandomUniformInt" | "RandomStandardNormal" | "TruncatedNormal" => One(|c| {
            let count =
                c.sizes(0)?.iter().fold(RESERVED_PER_ELEMENT, |count, &dim| count.wrapping_mul(dim as u64));
            let state = reserve(c, count)?;
            draw(c, state.slice(0, 0, 1), state.slice(0, 1, 3), 1)
        }),
        "StatelessRandomUniform"
        | "StatelessRandomUniformInt"
        | "StatelessRandomUniformFullInt"
        | "StatelessRandomNormal"
        | "StatelessTruncatedNormal" => One(|c| {
            let [key, counter] = scramble(c, 1)?;
            draw(c, key, counter, 2)
        }),
        "StatelessRandomUniformV2"
        | "StatelessRandomUniformIntV2"
        | "StatelessRandomUniformFullIntV2"
        | "StatelessRandomNormalV2"
        | "StatelessTruncatedNormalV2" => One(|c| {
            require_philox(c, 3)?;
            let (key, counter) = (c.input(1)?, c.input(2)?);
            draw(c, key, counter.slice(0, 0, 2), 4)
        }),
        "StatelessRandomGetKeyCounter" => Many(|c| Ok(scramble(c, 0)?.into())),
        "StatelessRandomGetKeyCounterAlg" => {
            Many(|c| Ok([&scramble(c, 0)?[..], &[c.scalar(DType::S32, PHILOX as f64)]].concat()))
        }
        "StatelessRandomGetAlg" => One(|c| Ok(c.scalar(DType::S32, PHILOX as f64))),
        "RngReadAndSkip" => One(skip),
        "RngSkip" => Many(|c| skip(c).map(|_| Vec::new())),
        _ => return None,
    })
}

fn require_philox(c: &mut Call, input: usize) -> Result<()> {
    match c.int(input)? {
        PHILOX | AUTOMATIC => Ok(()),
        other => invalid(format!("Unsupported algorithm id: {other}")),
    }
}

/// The node's numbers. An op that draws integers in a range has its bounds from input `bounds` on.
fn draw<'a>(c: &mut Call<'a, '_>, key: Expr<'a>, counter: Expr<'a>, bounds: usize) -> Result<Expr<'a>> {
    let (dtype, dims, op) = (c.output_dtype(0)?, c.sizes(0)?, c.node.op());
    let philox = |distribution, dtype| {
        key.apply(Op::Philox { distribution, ty: TensorType::new(dtype, &dims[..]) }, &[counter])
    };
    if op.contains("Normal") {
        return Ok(philox(
            if op.contains("Truncated") { Distribution::TruncatedNormal } else { Distribution::Normal },
            dtype,
        ));
    } else if !op.contains("UniformInt") {
        return Ok(philox(Distribution::Uniform, dtype));
    }
    let (low, high) = (c.ranked::<0>(bounds)?.0, c.ranked::<0>(bounds + 1)?.0);
    let known = c.lowering.known(c.symbol(bounds)?).zip(c.lowering.known(c.symbol(bounds + 1)?));
    if !dims.contains(&0) && known.is_none_or(|(low, high)| low.integer(0) >= high.integer(0)) {
        c.check(low.ge(high), "Need minval < maxval", &[low, high], |tensors| {
            format!("Need minval < maxval, got {} >= {}", tensors[0].integer(0), tensors[1].integer(0))
        });
    }
    let unsigned = if dtype.bytes() == 8 { DType::U64 } else { DType::U32 };
    Ok(low + (philox(Distribution::Uniform, unsigned) % (high - low).convert(unsigned)).convert(dtype))
}

fn scramble<'a>(c: &mut Call<'a, '_>, input: usize) -> Result<[Expr<'a>; 2]> {
    let (seed, [2]) = c.ranked(input)? else { return invalid("the seed must have shape [2]") };
    let op = Op::Philox { distribution: Distribution::Uniform, ty: TensorType::new(DType::U64, [2]) };
    let mixed =
        c.vector(DType::U64, [SCRAMBLING_KEY]).apply(op, &[seed.convert(DType::S64).convert(DType::U64)]);
    Ok([mixed.slice(0, 0, 1), c.vector(DType::U64, [0]).concatenate(&[mixed.slice(0, 1, 2)], 0)])
}

/// The state of the node's own stream, which then moves on by `count`.
fn reserve<'a>(c: &mut Call<'a, '_>, count: u64) -> Result<Expr<'a>> {
    let callees = c.lowering.path.iter().skip(1).map(|(function, _)| Some(function.name())).chain([None]);
    let path: Vec<_> =
        c.lowering.path.iter().zip(callees).map(|((_, node), callee)| node.step(callee)).collect();
    let known = c.lowering.streams.len();
    let index = c.lowering.streams.iter().position(|stream| stream.path == path).unwrap_or_else(|| {
        let (index, seeds) =
            (c.lowering.streams.len(), ["seed", "seed2"].map(|name| c.node.int(name) as u64));
        let facts = Facts::new(
            TensorType::new(DType::U64, [3]),
            Origin::Initial(Parameter::Stream(index)),
            Constancy::Runtime,
        );
        c.lowering.initial.insert(Cell::Stream(index), c.lowering.symbols.push(facts));
        c.lowering.streams.push(Stream { path, seeds, advance: Advance::By(0) });
        index
    });
    let state = c.read(Cell::Stream(index));
    // A loop's condition can run both before the loop and in it, so only a first sight counts.
    if c.lowering.frames.len() == 1 && index == known {
        c.lowering.streams[index].advance = Advance::By(count);
    } else {
        c.overwrite(Cell::Stream(index), state + c.vector(DType::U64, [0, count as i64, 0]))?;
    }
    Ok(state)
}

/// Returns a generator's state, which is a 128-bit counter and a key, and moves the counter on.
fn skip<'a>(c: &mut Call<'a, '_>) -> Result<Expr<'a>> {
    require_philox(c, 1)?;
    let (cell, count) = (c.variable(0)?, c.ranked::<0>(2)?.0.convert(DType::U64));
    let state = c.read(cell);
    let ([length @ (3..)], DType::S64) = (&state.dims()[..], state.dtype()) else {
        return invalid("the state must be three int64s");
    };
    let [low, high] = [0, 1].map(|word| state.slice(0, word, word + 1).convert(DType::U64));
    let moved = low + count * RESERVED_PER_ELEMENT as f64;
    let counter = moved.concatenate(&[high + moved.lt(low).convert(DType::U64)], 0).convert(DType::S64);
    c.assign(cell, counter.concatenate(&[state.slice(0, 2, *length)], 0))?;
    Ok(state.slice(0, 0, 3))
}
