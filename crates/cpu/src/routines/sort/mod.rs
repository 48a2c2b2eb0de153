//! Stable sorts and top-k: find the order of each line, then move the elements.

mod comparator;
mod order;

use std::ops::Range;

use xlarun_hlo::{Computation, TensorType};
use xlarun_jit::{Code, Isa};

use self::comparator::Key;
use self::order::Line;
use super::{Around, Footprint, Routine, Scratch, Threads};
use crate::Error;

/// How lines are ordered. Kernels take the address of a line in each operand, then two more words.
enum Order {
    /// The kernel writes each element's 32-bit key to the first word.
    NarrowKeys(Code),
    WideKeys(Code),
    /// The words point at two positions, and at the byte that tells whether the first comes before the second.
    Comparator(Code),
}

pub(super) struct Sort {
    order: Order,
    shape: Around,
    /// The element size of each operand.
    sizes: Vec<usize>,
    /// How many elements of each line are kept.
    kept: usize,
    /// Whether an extra result holds their positions.
    has_positions: bool,
}

impl Sort {
    pub fn new(operands: &[TensorType], axis: usize, less: &Computation, isa: Isa) -> Result<Self, Error> {
        let shape = Around::axis(&operands[0].dims, axis);
        let order = match Key::of(less) {
            Some(key) => key.compile(shape, isa)?,
            None => comparator::compile(less, shape, isa)?,
        };
        Self::with(order, operands, shape, shape.length, false)
    }

    pub fn top(operand: &TensorType, k: usize, isa: Isa) -> Result<Self, Error> {
        let shape = Around::axis(&operand.dims, operand.rank() - 1);
        let greater = comparator::greater(operand.dtype)?;
        let order = Key::of(&greater).expect("a plain comparison has a key").compile(shape, isa)?;
        Self::with(order, std::slice::from_ref(operand), shape, k, true)
    }

    fn with(
        order: Order,
        operands: &[TensorType],
        shape: Around,
        kept: usize,
        has_positions: bool,
    ) -> Result<Self, Error> {
        if i32::try_from(shape.length).is_err() {
            return Err(Error::Unsupported(format!("a sort of {} elements", shape.length)));
        }
        let sizes = operands.iter().map(|operand| operand.dtype.bytes()).collect();
        Ok(Self { order, shape, sizes, kept, has_positions })
    }
}

impl Routine for Sort {
    fn footprint(&self) -> Footprint {
        let each = 2 + 2 * (self.kept.ilog2() as usize + 1) * self.kept / self.shape.length;
        let cycles = self.shape.outer * self.shape.row() * each;
        Footprint { rows: self.shape.outer, sliced_operands: vec![true; self.sizes.len()], cycles }
    }

    fn scratch_bytes(&self) -> usize {
        let line = Line { length: self.shape.length, kept: self.kept };
        match self.order {
            Order::NarrowKeys(_) => line.scratch_for_narrow_keys(),
            Order::WideKeys(_) => line.scratch_for_wide_keys(),
            Order::Comparator(_) => line.scratch_for_comparator(),
        }
    }

    unsafe fn run(&self, tensors: &[*mut u8], rows: Range<usize>, scratch: Scratch, _: &dyn Threads) {
        let (Around { length, inner, .. }, count) = (self.shape, self.sizes.len());
        let line = Line { length, kept: self.kept };
        let mut lines = vec![0; count + 2];
        for (row, column) in rows.flat_map(|row| (0..inner).map(move |column| (row, column))) {
            for (operand, size) in self.sizes.iter().enumerate() {
                lines[operand] =
                    tensors[operand].wrapping_add((row * length * inner + column) * size) as usize;
            }
            let mut call = |code: &Code, words: [usize; 2]| {
                lines[count..].copy_from_slice(&words);
                // SAFETY: the lines are in the caller's rows, and the words are what `Order` asks for.
                unsafe { code.call(0, lines.as_ptr()) }
            };
            let scratch = Scratch(scratch.0);
            let positions = match &self.order {
                Order::NarrowKeys(code) => {
                    line.by_narrow_keys(scratch, |keys| call(code, [keys.as_mut_ptr() as usize, 0]))
                }
                Order::WideKeys(code) => {
                    line.by_wide_keys(scratch, |keys| call(code, [keys.as_mut_ptr() as usize, 0]))
                }
                Order::Comparator(code) => line.by_comparator(scratch, |left, right| {
                    let (pair, mut is_less) = ([left, right], 0u8);
                    call(code, [pair.as_ptr() as usize, (&raw mut is_less) as usize]);
                    is_less != 0
                }),
            };
            let start = row * self.kept * inner + column;
            for (operand, &size) in self.sizes.iter().enumerate() {
                let permute = match size {
                    1 => permute::<1>,
                    2 => permute::<2>,
                    4 => permute::<4>,
                    _ => permute::<8>,
                };
                let result = tensors[count + operand].wrapping_add(start * size);
                // SAFETY: positions are below the length of the line, and there are `kept` of them.
                unsafe { permute(lines[operand] as *const u8, result, positions, inner) };
            }
            if self.has_positions {
                // SAFETY: the last result has `kept` 32-bit elements in each row.
                unsafe { super::row_mut(tensors[2 * count], row, self.kept) }.copy_from_slice(positions);
            }
        }
    }
}

/// # Safety
/// Both lines must be valid at every position that they are accessed at.
unsafe fn permute<const SIZE: usize>(from: *const u8, to: *mut u8, positions: &[u32], stride: usize) {
    let (from, to) = (from.cast::<[u8; SIZE]>(), to.cast::<[u8; SIZE]>());
    for (index, &position) in positions.iter().enumerate() {
        // SAFETY: the caller's contract.
        unsafe { to.add(index * stride).write(from.add(position as usize * stride).read()) };
    }
}
