//! Fourier transforms along the last axis.

mod packed;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use xlarun_hlo::{DType, FftKind, TensorType};
use xlarun_jit::Isa;

use self::packed::Packed;
use super::{Footprint, Routine, Scratch, Threads, row, row_mut};
use crate::Error;

/// A bound on the complex numbers that planning allocates for each point of an axis. A prime length takes most.
const PLAN_NUMBERS_A_POINT: usize = 16;

enum Plan<T> {
    Complex(Arc<dyn Fft<T>>),
    FromEven(Packed<T>),
    FromReal(Arc<dyn RealToComplex<T>>),
    ToReal(Arc<dyn ComplexToReal<T>>),
}

struct Transform<T> {
    rows: usize,
    /// The elements in one row of the signal, and of the spectrum.
    signal: usize,
    spectrum: usize,
    plan: Plan<T>,
    scale: Option<T>,
    scratch: usize,
}

pub(super) fn build(
    kind: FftKind,
    length: usize,
    result: &TensorType,
    isa: Isa,
) -> Result<Box<dyn Routine>, Error> {
    let rows = result.dims[..result.rank() - 1].iter().product();
    match result.dtype.real() {
        DType::F32 => Ok(Box::new(Transform::<f32>::new(kind, length, rows, isa)?)),
        _ => Ok(Box::new(Transform::<f64>::new(kind, length, rows, isa)?)),
    }
}

impl<T: FftNum> Transform<T> {
    fn new(kind: FftKind, signal: usize, rows: usize, isa: Isa) -> Result<Self, Error> {
        // The planners abort if they cannot allocate.
        let planned = signal.saturating_mul(PLAN_NUMBERS_A_POINT);
        let mut room = Vec::<Complex<T>>::new();
        room.try_reserve_exact(planned)
            .map_err(|_| Error::OutOfMemory(planned.saturating_mul(size_of::<Complex<T>>())))?;
        drop(std::hint::black_box(room));

        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::InverseReal);
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let mut planner = FftPlanner::new();
        let (plan, scratch) = match kind {
            FftKind::Forward | FftKind::Inverse => {
                let plan = planner.plan_fft(signal, direction);
                (Plan::Complex(plan.clone()), plan.get_immutable_scratch_len())
            }
            FftKind::ForwardReal if signal.is_multiple_of(2) => {
                let plan = Packed::new(signal, isa)?;
                let scratch = plan.scratch_length();
                (Plan::FromEven(plan), scratch)
            }
            FftKind::ForwardReal => {
                let plan = RealFftPlanner::new().plan_fft_forward(signal);
                (Plan::FromReal(plan.clone()), plan.get_scratch_len())
            }
            FftKind::InverseReal => {
                let plan = RealFftPlanner::new().plan_fft_inverse(signal);
                (Plan::ToReal(plan.clone()), plan.get_scratch_len())
            }
        };
        let spectrum = if matches!(plan, Plan::Complex(_)) { signal } else { signal / 2 + 1 };
        let scale = T::from_f64(1.0 / signal as f64).filter(|_| is_inverse);
        Ok(Self { rows, signal, spectrum, plan, scale, scratch })
    }

    /// The complex numbers in the plan's scratch memory and in a copy of the input, which real transforms overwrite.
    fn scratch_lengths(&self) -> [usize; 2] {
        [
            self.scratch,
            if matches!(self.plan, Plan::FromReal(_) | Plan::ToReal(_)) { self.spectrum } else { 0 },
        ]
    }
}

impl<T: FftNum + Pod> Routine for Transform<T> {
    fn footprint(&self) -> Footprint {
        let cycles = self.rows * self.spectrum * (self.signal.ilog2() as usize + 2) * size_of::<T>() / 8;
        Footprint { rows: self.rows, sliced_operands: vec![true], cycles }
    }

    fn scratch_bytes(&self) -> usize {
        self.scratch_lengths().into_iter().map(Scratch::bytes::<Complex<T>>).sum()
    }

    unsafe fn run(&self, tensors: &[*mut u8], rows: Range<usize>, mut memory: Scratch, _: &dyn Threads) {
        const FITS: &str = "the buffers have the planned lengths";
        let [scratch, copy] = self.scratch_lengths().map(|length| memory.take::<Complex<T>>(length));
        let [spectrum, real_signal] = [2 * self.spectrum, self.signal];
        let (input, output) = match self.plan {
            Plan::Complex(_) => (spectrum, spectrum),
            Plan::FromEven(_) | Plan::FromReal(_) => (real_signal, spectrum),
            Plan::ToReal(_) => (spectrum, real_signal),
        };
        for index in rows {
            // SAFETY: the caller vouches for this row of both tensors.
            let (from, to) =
                unsafe { (row::<T>(tensors[0], index, input), row_mut::<T>(tensors[1], index, output)) };
            match &self.plan {
                Plan::Complex(plan) => {
                    plan.process_immutable_with_scratch(cast_slice(from), cast_slice_mut(to), scratch)
                }
                Plan::FromEven(plan) => plan.process(from, cast_slice_mut(to), scratch),
                Plan::FromReal(plan) => {
                    let copy = &mut cast_slice_mut(copy)[..input];
                    copy.copy_from_slice(from);
                    plan.process_with_scratch(copy, cast_slice_mut(to), scratch).expect(FITS);
                }
                Plan::ToReal(plan) => {
                    copy.copy_from_slice(cast_slice(from));
                    // A real signal has no imaginary part at these frequencies, so any is ignored.
                    copy[0].im = T::zero();
                    if self.signal.is_multiple_of(2) {
                        copy[self.signal / 2].im = T::zero();
                    }
                    plan.process_with_scratch(copy, to, scratch).expect(FITS);
                }
            }
            self.scale.inspect(|&scale| to.iter_mut().for_each(|value| *value = *value * scale));
        }
    }
}
