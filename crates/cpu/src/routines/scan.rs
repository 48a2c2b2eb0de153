//! Running sums, products and extrema.
//!
//! Each lane runs along one line in order, so results round exactly as a plain loop's do.

use std::ops::Range;

use xlarun_hlo::{BinaryOp, DType, Elementwise, TensorType};
use xlarun_jit::{Address, Builder, Code, Extent, Int, IntOp, Isa, Memory, Variable, Vector};

use super::kernel::{advance, in_blocks, link, repeat};
use super::{Around, Footprint, Routine, Scratch, Threads};
use crate::Error;
use crate::codegen::elementwise::{self, storage};

/// How many vectors of neighbouring lines advance together, to hide the latency of the op.
const VECTORS_ABREAST: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Spec {
    pub op: BinaryOp,
    pub exclusive: bool,
    pub reverse: bool,
}

pub(super) struct Scan {
    /// Arguments: operand, result, number of rows.
    code: Code,
    shape: Around,
    element_bytes: usize,
}

struct Emitter {
    spec: Spec,
    dtype: DType,
    shape: Around,
}

impl Scan {
    pub fn new(spec: Spec, ty: &TensorType, axis: usize, isa: Isa) -> Result<Self, Error> {
        let emitter = Emitter { spec, dtype: ty.dtype, shape: Around::axis(&ty.dims, axis) };
        let mut b = Builder::new(isa);
        if emitter.shape.inner == 1 {
            emitter.along_rows(&mut b)
        } else {
            emitter.down_columns(&mut b)
        }
        Ok(Self { code: link(b)?, shape: emitter.shape, element_bytes: ty.dtype.bytes() })
    }
}

impl Routine for Scan {
    fn footprint(&self) -> Footprint {
        Footprint {
            rows: self.shape.outer,
            sliced_operands: vec![true],
            cycles: self.shape.outer * self.shape.row() / 2,
        }
    }

    unsafe fn run(&self, tensors: &[*mut u8], rows: Range<usize>, _: Scratch, _: &dyn Threads) {
        let start = rows.start * self.shape.row() * self.element_bytes;
        let arguments =
            [tensors[0].wrapping_add(start) as usize, tensors[1].wrapping_add(start) as usize, rows.len()];
        // SAFETY: the kernel touches that many rows of each tensor, which the caller vouches for.
        unsafe { self.code.call(0, arguments.as_ptr()) }
    }
}

impl Emitter {
    /// Lanes take neighbouring elements of the inner axes.
    fn down_columns(&self, b: &mut Builder) {
        let (lanes, size, Around { length, inner, .. }) = (b.isa().lanes(), self.dtype.bytes(), self.shape);
        let (rows, steps) = (b.argument(2), b.int(length as i64));
        repeat(b, rows, 1, |b, row| {
            in_blocks(b, inner, VECTORS_ABREAST * lanes, |b, column, width| {
                let totals: Vec<_> = (0..width.div_ceil(lanes)).map(|_| self.start(b)).collect();
                repeat(b, steps, 1, |b, step| {
                    let position = self.position(b, step, 1);
                    let [from, to] =
                        self.addresses(b, &[(row, self.shape.row()), (column, 1), (position, inner)]);
                    for (index, &total) in totals.iter().enumerate() {
                        let (offset, extent) =
                            ((index * lanes * size) as i64, Extent::First(width - index * lanes));
                        let element =
                            b.load(storage(self.dtype), from.plus(offset), extent, Memory::Constant);
                        let result = self.step(b, total, element);
                        b.store(storage(self.dtype), to.plus(offset), result, extent);
                    }
                });
            });
        });
    }

    /// Lanes take different rows, through square tiles that are transposed in registers.
    fn along_rows(&self, b: &mut Builder) {
        let (lanes, length, rows) = (b.isa().lanes(), self.shape.length, b.argument(2));
        let last_row = b.int_op_with(IntOp::Sub, rows, 1);
        repeat(b, rows, lanes, |b, first_row| {
            let total = self.start(b);
            in_blocks(b, length, lanes, |b, step, width| {
                let (column, extent) = (self.position(b, step, width), Extent::First(width));
                // Lanes past the last row repeat it.
                let addresses = |lane: usize| {
                    let row = b.int_op_with(IntOp::Add, first_row, lane.min(self.shape.outer - 1) as i64);
                    let row = b.int_op(IntOp::Min, row, last_row);
                    self.addresses(b, &[(row, length), (column, 1)])
                };
                let lines: Vec<_> = (0..lanes).map(addresses).collect();
                let load =
                    |[from, _]: &[Address; 2]| b.load(storage(self.dtype), *from, extent, Memory::Constant);
                let mut tile: Vec<_> = lines.iter().map(load).collect();
                b.transpose(&mut tile);
                for index in (0..width).map(|index| if self.spec.reverse { width - 1 - index } else { index })
                {
                    tile[index] = self.step(b, total, tile[index]);
                }
                b.transpose(&mut tile);
                for ([_, to], vector) in lines.into_iter().zip(tile).take(self.shape.outer) {
                    b.store(storage(self.dtype), to, vector, extent);
                }
            });
        });
    }

    /// Where the `width` elements that come after `step` others start.
    fn position(&self, b: &mut Builder, step: Int, width: usize) -> Int {
        let last = b.int((self.shape.length - width) as i64);
        if self.spec.reverse { b.int_op(IntOp::Sub, last, step) } else { step }
    }

    /// The addresses in the operand and the result, from indices and their strides.
    fn addresses(&self, b: &mut Builder, terms: &[(Int, usize)]) -> [Address; 2] {
        [0, 1].map(|tensor| {
            let start = b.argument(tensor).into();
            terms.iter().fold(start, |at: Address, &(index, stride)| {
                advance(b, at.base, index, stride * self.dtype.bytes())
            })
        })
    }

    fn start(&self, b: &mut Builder) -> Variable {
        let identity = elementwise::constant(b, self.dtype, self.spec.op.identity(self.dtype).bits(0));
        let identity = elementwise::to_vector(b, identity);
        b.variable(identity)
    }

    /// Takes in one element, and returns the result at its place.
    fn step(&self, b: &mut Builder, total: Variable, element: Vector) -> Vector {
        let before = b.get(total);
        let operands =
            [before, element].map(|vector| (elementwise::from_vector(b, self.dtype, vector), self.dtype));
        let after = elementwise::apply(b, Elementwise::Binary(self.spec.op), &operands);
        let after = elementwise::to_vector(b, after);
        b.set(total, after);
        if self.spec.exclusive { before } else { after }
    }
}
