//! The spectrum of a real signal of even length, from a complex transform of half that length.
//!
//! With `Z` the transform of the samples taken in pairs, and `c` the conjugate of `Z[half - k]`, bin `k` is
//! `c + (Z[k] - c) * weight[k]`. `realfft` does the same, but that last step takes it longer than the transform.

use std::f64::consts::PI;
use std::sync::Arc;

use rustfft::num_complex::Complex;
use rustfft::{Fft, FftNum, FftPlanner};
use xlarun_jit::{Builder, Code, Extent, Formula, IntOp, Isa, Lane, Memory};

use crate::Error;
use crate::routines::kernel::{advance, in_blocks, link};

pub(super) struct Packed<T> {
    plan: Arc<dyn Fft<T>>,
    /// What multiplies each part of a difference, and what multiplies its other part.
    weights: [Vec<T>; 2],
    /// Arguments: `Z` with its first element repeated at the end, both weights, the spectrum.
    code: Code,
}

impl<T: FftNum> Packed<T> {
    pub fn new(length: usize, isa: Isa) -> Result<Self, Error> {
        let half = length / 2;
        let mut weights = [Vec::new(), Vec::new()];
        for bin in 0..=half {
            let (sine, cosine) =
                if bin == half { (0.0, -1.0) } else { (PI * bin as f64 / half as f64).sin_cos() };
            weights[0].extend([0.5 - sine / 2.0; 2].into_iter().filter_map(T::from_f64));
            weights[1].extend([cosine / 2.0, -cosine / 2.0].into_iter().filter_map(T::from_f64));
        }
        let lane = if size_of::<T>() == 4 { Lane::F32 } else { Lane::F64 };
        Ok(Self {
            plan: FftPlanner::new().plan_fft_forward(half),
            weights,
            code: link(kernel(length + 2, lane, isa))?,
        })
    }

    pub fn scratch_length(&self) -> usize {
        self.plan.len() + 1 + self.plan.get_immutable_scratch_len()
    }

    pub fn process(&self, signal: &[T], spectrum: &mut [Complex<T>], scratch: &mut [Complex<T>]) {
        let half = self.plan.len();
        assert_eq!((signal.len(), spectrum.len()), (2 * half, half + 1));
        // SAFETY: a complex number is laid out and aligned as two of its parts.
        let pairs = unsafe { std::slice::from_raw_parts(signal.as_ptr().cast(), half) };
        let (transformed, rest) = scratch.split_at_mut(half + 1);
        self.plan.process_immutable_with_scratch(pairs, &mut transformed[..half], rest);
        transformed[half] = transformed[0];
        let [direct, crossed] = self.weights.each_ref().map(|weights| weights.as_ptr() as usize);
        // SAFETY: the kernel touches `half + 1` complex numbers of each of these.
        unsafe {
            self.code.call(
                0,
                [transformed.as_ptr() as usize, direct, crossed, spectrum.as_mut_ptr() as usize].as_ptr(),
            )
        };
    }
}

fn kernel(numbers: usize, lane: Lane, isa: Isa) -> Builder {
    let mut b = Builder::new(isa);
    in_blocks(&mut b, numbers, isa.lanes(), |b, start, width| {
        let (extent, end) = (Extent::First(width), b.int((numbers - width) as i64));
        let mirrored = b.int_op(IntOp::Sub, end, start);
        let addresses =
            [(0, start), (0, mirrored), (1, start), (2, start), (3, start)].map(|(argument, index)| {
                let base = b.argument(argument);
                advance(b, base, index, lane.bytes())
            });
        let loaded =
            [0, 1, 2, 3].map(|index| b.load(lane.storage(), addresses[index], extent, Memory::Constant));
        let (formula, lanes) = (Formula::new(b), isa.lanes());
        let [z, mirror, direct, crossed] = loaded.map(|vector| formula.term(vector));
        let negated = (-mirror).vector;
        // Pairs in reverse order, each with its second number negated.
        let source = |i: usize| if i < width { (width - 1 - i) ^ 1 } else { i } + i % 2 * lanes;
        let conjugate = mirror.map(|b, mirror| b.shuffle(mirror, negated, source));
        let difference = z - conjugate;
        let bins =
            difference.map(|b, x| b.swap_lanes(x, 1)).fma(crossed, difference.fma(direct, conjugate)).vector;
        b.store(lane.storage(), addresses[4], bins, extent);
    });
    b
}
