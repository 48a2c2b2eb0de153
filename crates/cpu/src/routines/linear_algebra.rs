//! Cholesky factors and triangular solves, one matrix a row.

use std::ops::Range;

use xlarun_hlo::{DType, Op, TensorType};
use xlarun_linalg::{Alone, Field, Triangle, cholesky_scratch};

use super::{Footprint, Routine, Scratch, Threads, row, row_mut};
use crate::Error;

struct Matrices {
    field: &'static Field,
    /// The triangle to solve with, or none to factor.
    triangle: Option<Triangle>,
    count: usize,
    order: usize,
    /// The columns of the result.
    columns: usize,
    element_bytes: usize,
}

pub(super) fn build(op: &Op, result: &TensorType) -> Result<Box<dyn Routine>, Error> {
    let field = match result.dtype {
        DType::F32 => &xlarun_linalg::F32,
        DType::F64 => &xlarun_linalg::F64,
        DType::C64 => &xlarun_linalg::C64,
        DType::C128 => &xlarun_linalg::C128,
        _ => return Err(Error::Unsupported(format!("{} of {result}", op.name()))),
    };
    let triangle = match *op {
        Op::TriangularSolve { lower, unit_diagonal } => Some(Triangle { lower, unit_diagonal }),
        _ => None,
    };
    let (batch, &[order, columns]) = result.dims.split_last_chunk().expect("a matrix has two axes");
    let (count, element_bytes) = (batch.iter().product(), result.dtype.bytes());
    Ok(Box::new(Matrices { field, triangle, count, order, columns, element_bytes }))
}

impl Routine for Matrices {
    fn footprint(&self) -> Footprint {
        let each = 200 + self.order * self.order * (1 + self.columns * self.element_bytes / 256);
        let sliced_operands = vec![true; 1 + usize::from(self.triangle.is_some())];
        Footprint { rows: self.count, sliced_operands, cycles: self.count.saturating_mul(each) }
    }

    fn scratch_bytes(&self) -> usize {
        let elements = if self.triangle.is_some() { 0 } else { cholesky_scratch(self.order) };
        elements * self.element_bytes
    }

    unsafe fn run(&self, tensors: &[*mut u8], rows: Range<usize>, scratch: Scratch, threads: &dyn Threads) {
        let threads = if self.count == 1 { threads } else { &Alone };
        let [square_bytes, result_bytes] =
            [self.order, self.columns].map(|columns| self.order * columns * self.element_bytes);
        for index in rows {
            // SAFETY: the caller vouches for this row of every tensor.
            let (matrix, result) = unsafe {
                (
                    row(tensors[0], index, square_bytes),
                    row_mut(tensors[tensors.len() - 1], index, result_bytes),
                )
            };
            match self.triangle {
                None => (self.field.cholesky)(self.order, matrix, result, scratch.0, threads),
                Some(triangle) => {
                    // SAFETY: as above.
                    result.copy_from_slice(unsafe { row(tensors[1], index, result_bytes) });
                    (self.field.solve_triangular)(self.order, triangle, matrix, result, threads);
                }
            }
        }
    }
}
