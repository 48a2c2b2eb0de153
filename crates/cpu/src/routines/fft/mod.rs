//! Fourier transforms, one axis at a time.

mod packed;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner};
use xlarun_hlo::{DType, FftKind, TensorType};
use xlarun_jit::Isa;

use self::packed::Packed;
use super::{Around, Footprint, Routine, Scratch, Threads, row, row_mut};
use crate::Error;

/// How many lines of an inner axis are copied out together, to use whole cache lines.
const LINES_AT_ONCE: usize = 8;
/// A bound on the complex numbers that planning allocates for each point of an axis. A prime length takes most.
const PLAN_NUMBERS_A_POINT: usize = 16;

enum LastAxis<T> {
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
    /// The transforms of the other axes, and where their axes lie in the spectrum.
    axes: Vec<(Arc<dyn Fft<T>>, Around)>,
    last: LastAxis<T>,
    scale: Option<T>,
    scratch: usize,
}

pub(super) fn build(
    kind: FftKind,
    lengths: &[usize],
    result: &TensorType,
    isa: Isa,
) -> Result<Box<dyn Routine>, Error> {
    let rows = result.dims[..result.rank() - lengths.len()].iter().product();
    match result.dtype.real() {
        DType::F32 => Ok(Box::new(Transform::<f32>::new(kind, lengths, rows, isa)?)),
        _ => Ok(Box::new(Transform::<f64>::new(kind, lengths, rows, isa)?)),
    }
}

impl<T: FftNum> Transform<T> {
    fn new(kind: FftKind, lengths: &[usize], rows: usize, isa: Isa) -> Result<Self, Error> {
        let (signal, last_length) = (lengths.iter().product(), lengths[lengths.len() - 1]);
        // The planners abort if they cannot allocate.
        let planned = lengths.iter().sum::<usize>().saturating_mul(PLAN_NUMBERS_A_POINT);
        let mut room = Vec::<Complex<T>>::new();
        room.try_reserve_exact(planned)
            .map_err(|_| Error::OutOfMemory(planned.saturating_mul(size_of::<Complex<T>>())))?;
        drop(std::hint::black_box(room));

        let is_inverse = matches!(kind, FftKind::Inverse | FftKind::InverseReal);
        let direction = if is_inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let mut planner = FftPlanner::new();
        let (last, scratch) = match kind {
            FftKind::Forward | FftKind::Inverse => {
                let plan = planner.plan_fft(last_length, direction);
                (LastAxis::Complex(plan.clone()), plan.get_immutable_scratch_len())
            }
            FftKind::ForwardReal if last_length.is_multiple_of(2) => {
                let plan = Packed::new(last_length, isa)?;
                let scratch = plan.scratch_length();
                (LastAxis::FromEven(plan), scratch)
            }
            FftKind::ForwardReal => {
                let plan = RealFftPlanner::new().plan_fft_forward(last_length);
                (LastAxis::FromReal(plan.clone()), plan.get_scratch_len())
            }
            FftKind::InverseReal => {
                let plan = RealFftPlanner::new().plan_fft_inverse(last_length);
                (LastAxis::ToReal(plan.clone()), plan.get_scratch_len())
            }
        };
        let is_real = !matches!(last, LastAxis::Complex(_));
        let dims =
            [&lengths[..lengths.len() - 1], &[if is_real { last_length / 2 + 1 } else { last_length }]]
                .concat();
        let plan = |axis: usize| (planner.plan_fft(dims[axis], direction), Around::axis(&dims, axis));
        let axes: Vec<_> = (0..dims.len() - 1).map(plan).collect();
        let scratch = axes.iter().map(|(plan, _)| plan.get_inplace_scratch_len()).fold(scratch, usize::max);
        let scale = T::from_f64(1.0 / signal as f64).filter(|_| is_inverse);
        Ok(Self { rows, signal, spectrum: dims.iter().product(), axes, last, scale, scratch })
    }

    /// The complex numbers in the plans' scratch memory, in the lines of an inner axis and in a copy of the
    /// input, which real transforms overwrite.
    fn scratch_lengths(&self) -> [usize; 3] {
        let lines = self.axes.iter().map(|(_, shape)| LINES_AT_ONCE.min(shape.inner) * shape.length);
        let copy = match &self.last {
            LastAxis::Complex(_) | LastAxis::FromEven(_) => 0,
            LastAxis::FromReal(plan) => plan.complex_len(),
            LastAxis::ToReal(_) => self.spectrum,
        };
        [self.scratch, lines.max().unwrap_or(0), copy]
    }

    fn transform_axes(
        &self,
        spectrum: &mut [Complex<T>],
        lines: &mut [Complex<T>],
        scratch: &mut [Complex<T>],
    ) {
        for (plan, shape) in &self.axes {
            for slab in spectrum.chunks_exact_mut(shape.row()) {
                for first in (0..shape.inner).step_by(LINES_AT_ONCE) {
                    let lines = &mut lines[..LINES_AT_ONCE.min(shape.inner - first) * shape.length];
                    for (line, column) in lines.chunks_exact_mut(shape.length).zip(first..) {
                        line.iter_mut()
                            .zip(slab.chunks_exact(shape.inner))
                            .for_each(|(to, row)| *to = row[column]);
                    }
                    plan.process_with_scratch(lines, scratch);
                    for (line, column) in lines.chunks_exact(shape.length).zip(first..) {
                        line.iter()
                            .zip(slab.chunks_exact_mut(shape.inner))
                            .for_each(|(from, row)| row[column] = *from);
                    }
                }
            }
        }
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
        let [scratch, lines, copy] = self.scratch_lengths().map(|length| memory.take::<Complex<T>>(length));
        for index in rows {
            match &self.last {
                LastAxis::Complex(plan) => {
                    // SAFETY: the caller vouches for this row of both tensors.
                    let (from, to) = unsafe {
                        (row(tensors[0], index, self.signal), row_mut(tensors[1], index, self.signal))
                    };
                    plan.process_immutable_with_scratch(from, to, scratch);
                    self.transform_axes(to, lines, scratch);
                    self.scale.inspect(|&scale| to.iter_mut().for_each(|value| *value = value.scale(scale)));
                }
                LastAxis::FromEven(plan) => {
                    // SAFETY: as above.
                    let (from, to) = unsafe {
                        (row(tensors[0], index, self.signal), row_mut(tensors[1], index, self.spectrum))
                    };
                    let lines_of =
                        from.chunks_exact(plan.length()).zip(to.chunks_exact_mut(plan.length() / 2 + 1));
                    lines_of.for_each(|(signal, spectrum)| plan.process(signal, spectrum, scratch));
                    self.transform_axes(to, lines, scratch);
                }
                LastAxis::FromReal(plan) => {
                    // SAFETY: as above.
                    let (from, to) = unsafe {
                        (row(tensors[0], index, self.signal), row_mut(tensors[1], index, self.spectrum))
                    };
                    for (signal, spectrum) in
                        from.chunks_exact(plan.len()).zip(to.chunks_exact_mut(plan.complex_len()))
                    {
                        let copy = &mut bytemuck::cast_slice_mut(copy)[..signal.len()];
                        copy.copy_from_slice(signal);
                        plan.process_with_scratch(copy, spectrum, scratch).expect(FITS);
                    }
                    self.transform_axes(to, lines, scratch);
                }
                LastAxis::ToReal(plan) => {
                    // SAFETY: as above.
                    let (from, to) = unsafe {
                        (row(tensors[0], index, self.spectrum), row_mut(tensors[1], index, self.signal))
                    };
                    copy.copy_from_slice(from);
                    self.transform_axes(copy, lines, scratch);
                    for (spectrum, signal) in
                        copy.chunks_exact_mut(plan.complex_len()).zip(to.chunks_exact_mut(plan.len()))
                    {
                        // A real signal has no imaginary part at these frequencies, so any is ignored.
                        spectrum[0].im = T::zero();
                        if plan.len().is_multiple_of(2) {
                            spectrum[plan.len() / 2].im = T::zero();
                        }
                        plan.process_with_scratch(spectrum, signal, scratch).expect(FITS);
                    }
                    self.scale.inspect(|&scale| to.iter_mut().for_each(|value| *value = *value * scale));
                }
            }
        }
    }
}
