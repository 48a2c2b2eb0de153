//! TensorFlow's random streams: Philox 4x32 with ten rounds, one counter a lane.
//!
//! Each counter yields a group of four elements, or of two 64-bit ones.

use std::f64::consts::TAU;
use std::ops::Range;

use xlarun_hlo::{DType, Distribution, TensorType};
use xlarun_jit::{
    BinaryOp, Builder, Code, Compare, Extent, Formula, Int, IntOp, Isa, Lane, Term, UnaryOp, Vector,
};

use super::kernel::{advance, link, repeat};
use super::{Footprint, Routine, Scratch, Threads};
use crate::Error;
use crate::codegen::elementwise::storage;

const ROUNDS: i64 = 10;
const MULTIPLIERS: [u64; 2] = [0xd251_1f53, 0xcd9e_8d57];
const KEY_STEPS: [i64; 2] = [0x9e37_79b9, 0xbb67_ae85];

/// The counters that a truncated normal reserves for each element, and the most that one group tries.
const RESERVED_DRAWS: usize = 64;
const TRIED_DRAWS: i64 = 24;

/// The most bytes that one turn of the kernel writes.
const MAX_BLOCK_BYTES: usize = 256;

pub(super) struct Philox {
    /// Arguments: result, blocks, key, low and high words of the counter. A block is a group for each lane.
    code: Code,
    ty: TensorType,
    distribution: Distribution,
    lanes: usize,
}

impl Philox {
    pub fn new(distribution: Distribution, ty: &TensorType, isa: Isa) -> Result<Self, Error> {
        let (dtype, lanes) = (ty.dtype, isa.lanes());
        let mut b = Builder::new(isa);
        let (result, blocks) = (b.argument(0), b.argument(1));
        repeat(&mut b, blocks, 1, |b, block| {
            let first = b.int_op_with(IntOp::Mul, block, (lanes * spacing(distribution, dtype)) as i64);
            let group = match distribution {
                Distribution::TruncatedNormal => truncated_group(b, dtype, first),
                _ => group(b, distribution, dtype, first, 1),
            };
            let address = advance(b, result, block, lanes * group.len() * dtype.bytes());
            for (index, vector) in interleave(b, group).into_iter().enumerate() {
                b.store(
                    storage(dtype),
                    address.plus((index * lanes * dtype.bytes()) as i64),
                    vector,
                    Extent::All,
                );
            }
        });
        Ok(Self { code: link(b)?, ty: ty.clone(), distribution, lanes })
    }
}

impl Routine for Philox {
    fn footprint(&self) -> Footprint {
        let cycles = if self.distribution == Distribution::TruncatedNormal { 6 } else { 2 };
        Footprint {
            rows: self.ty.elements(),
            sliced_operands: vec![false; 2],
            cycles: cycles * self.ty.bytes() / 4,
        }
    }

    unsafe fn run(&self, tensors: &[*mut u8], rows: Range<usize>, _: Scratch, _: &dyn Threads) {
        // SAFETY: the operands are a u64[1] and a u64[2].
        let (key, counter) =
            unsafe { (tensors[0].cast::<u64>().read(), tensors[1].cast::<u128>().read_unaligned()) };
        let (size, group) = (self.ty.dtype.bytes(), group_size(self.ty.dtype));
        let block = group * self.lanes;
        let mut spare = [0u8; MAX_BLOCK_BYTES];
        let mut next = rows.start;
        while next < rows.end {
            let (skipped, left) = (next % group, rows.end - next);
            let counter =
                counter.wrapping_add((next / group * spacing(self.distribution, self.ty.dtype)) as u128);
            let fill = |result: *mut u8, blocks: usize| {
                let arguments =
                    [result as usize, blocks, key as usize, counter as usize, (counter >> 64) as usize];
                // SAFETY: both calls below pass room for that many blocks.
                unsafe { self.code.call(0, arguments.as_ptr()) }
            };
            let result = tensors[2].wrapping_add(next * size);
            if skipped == 0 && left >= block {
                fill(result, left / block);
                next += left - left % block;
            } else {
                fill(spare.as_mut_ptr(), 1);
                let count = left.min(block - skipped);
                // SAFETY: these elements are within `rows`, and within the block.
                unsafe { result.copy_from_nonoverlapping(spare[skipped * size..].as_ptr(), count * size) };
                next += count;
            }
        }
    }
}

fn group_size(dtype: DType) -> usize {
    if dtype.bytes() == 8 { 2 } else { 4 }
}

/// The distance between the counters of neighbouring groups.
fn spacing(distribution: Distribution, dtype: DType) -> usize {
    if distribution == Distribution::TruncatedNormal { RESERVED_DRAWS * group_size(dtype) } else { 1 }
}

/// The four words of the counters `first + spacing * lane` past the kernel's, in the low halves of 64-bit lanes.
fn words<'f, 'a>(formula: &'f Formula<'a>, first: Int, spacing: usize) -> [Term<'f, 'a>; 4] {
    let splat = |int: Int| formula.term(formula.builder().splat_int(Lane::I64, int));
    let [key, low, high] = [2, 3, 4].map(|index| formula.builder().argument(index));
    let (base, lane) = (splat(low), formula.term(formula.builder().lane_indices(Lane::I64)));
    let low = base + lane * spacing as u64 + splat(first);
    let wrapped = formula.builder().compare_unsigned(Compare::Lt, low.vector, base.vector);
    let high = splat(high).except(wrapped, splat(high) + 1);
    (0..ROUNDS).fold([low, low >> 32, high, high >> 32], |[a, b, c, d], round| {
        let [first_key, second_key] = [0, 1].map(|half| {
            let word = formula.builder().int_op_with(IntOp::ShiftRight, key, 32 * half as i64);
            let stepped = formula.builder().int_op_with(IntOp::Add, word, round * KEY_STEPS[half]);
            splat(stepped)
        });
        let (left, right) = (
            a.binary(BinaryOp::MulLowHalves, MULTIPLIERS[0]),
            c.binary(BinaryOp::MulLowHalves, MULTIPLIERS[1]),
        );
        [(right >> 32) ^ (b ^ first_key), right, (left >> 32) ^ (d ^ second_key), left]
    })
}

/// One vector for each element of a group.
fn group(
    b: &mut Builder,
    distribution: Distribution,
    dtype: DType,
    first: Int,
    spacing: usize,
) -> Vec<Vector> {
    let formula = Formula::new(b);
    let words = words(&formula, first, spacing);
    let held = if distribution == Distribution::Uniform || dtype == DType::F64 { dtype } else { DType::F32 };
    let uniform: Vec<_> = words.chunks(4 / group_size(dtype)).map(|words| uniform(held, words)).collect();
    let elements = match distribution {
        Distribution::Uniform => uniform,
        _ => uniform.chunks(2).flat_map(|pair| box_muller(pair[0], pair[1])).collect(),
    };
    elements.iter().map(|element| element.vector).collect()
}

/// Floats take random bits as the mantissa of a number in `[1, 2)`.
fn uniform<'f, 'a>(dtype: DType, words: &[Term<'f, 'a>]) -> Term<'f, 'a> {
    let join = |high: Term<'f, 'a>, low: Term<'f, 'a>| (high << 32) | (low & u64::from(u32::MAX));
    let fraction = |bits: Term<'f, 'a>, lane: Lane| (bits.bitcast(lane) | 1.0) - 1.0;
    let single =
        |bits: u64| fraction((words[0].convert(Lane::I32) & ((1 << bits) - 1)) << (23 - bits), Lane::F32);
    match dtype {
        DType::F16 => single(10),
        DType::BF16 => single(7),
        DType::F32 => single(23),
        DType::F64 => fraction(join(words[0] & 0xf_ffff, words[1]), Lane::F64),
        DType::S64 | DType::U64 => join(words[1], words[0]),
        _ => words[0].convert(Lane::I32),
    }
}

fn box_muller<'f, 'a>(first: Term<'f, 'a>, second: Term<'f, 'a>) -> [Term<'f, 'a>; 2] {
    let radius = (first.at_least(1e-7).unary(UnaryOp::Log) * -2.0).unary(UnaryOp::Sqrt);
    // TensorFlow takes this product in 64 bits.
    let angle = if second.lane() == Lane::F32 {
        second.fma(TAU, second * (TAU - f64::from(TAU as f32)))
    } else {
        second * TAU
    };
    [UnaryOp::Sin, UnaryOp::Cos].map(|op| angle.unary(op) * radius)
}

/// The first normal numbers from each group's own counters that lie within two deviations.
fn truncated_group(b: &mut Builder, dtype: DType, first: Int) -> Vec<Vector> {
    let size = group_size(dtype);
    let (blank, none) = (b.constant(storage(dtype).lane(), 0), b.constant(Lane::I32, 0));
    let (kept, count): (Vec<_>, _) = ((0..size).map(|_| b.variable(blank)).collect(), b.variable(none));
    let tries = b.int(TRIED_DRAWS);
    repeat(b, tries, 1, |b, draw| {
        let (so_far, full) = (b.get(count), b.constant(Lane::I32, size as u64));
        let unfinished = b.compare(Compare::Lt, so_far, full);
        let any = b.mask_bits(unfinished);
        b.begin_if(any);
        let counter = b.int_op(IntOp::Add, first, draw);
        let candidates =
            group(b, Distribution::Normal, dtype, counter, spacing(Distribution::TruncatedNormal, dtype));
        let formula = Formula::new(b);
        let mut so_far = formula.term(so_far);
        for candidate in candidates {
            // A rejected candidate is overwritten by the next one.
            for (slot, &variable) in kept.iter().enumerate() {
                let old = formula.term(formula.builder().get(variable));
                let new = old.except(so_far.is(Compare::Eq, slot as u64), formula.term(candidate));
                formula.builder().set(variable, new.vector);
            }
            so_far = so_far.except(formula.term(candidate).abs().is(Compare::Lt, 2.0), so_far + 1);
        }
        let so_far = so_far.vector;
        b.set(count, so_far);
        b.end_if();
    });
    kept.into_iter().map(|variable| b.get(variable)).collect()
}

/// The lanes of two or four vectors in turn, as that many vectors.
fn interleave(b: &mut Builder, mut vectors: Vec<Vector>) -> Vec<Vector> {
    let (lanes, half) = (b.isa().lanes(), vectors.len() / 2);
    for _ in 0..vectors.len().ilog2() {
        let zip = |index: usize| {
            let start = index % 2 * lanes / 2;
            b.shuffle(vectors[index / 2], vectors[index / 2 + half], |i| start + i / 2 + i % 2 * lanes)
        };
        vectors = (0..vectors.len()).map(zip).collect();
    }
    vectors
}
