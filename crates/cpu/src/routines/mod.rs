//! Ops that are not loop nests: each is a Rust function over dense tensors, cut into independent rows.

mod built;
mod copy;
mod fft;
mod kernel;
mod linear_algebra;
mod philox;
mod scan;
mod scratch;
mod sort;

use xlarun_hlo::{Op, TensorType};
use xlarun_jit::Isa;
pub use xlarun_linalg::Threads;

pub use self::built::Built;
pub use self::copy::BYTES_A_CYCLE;
pub use self::scratch::Scratch;
use crate::Error;

/// How a routine's work divides.
pub struct Footprint {
    /// The number of independent rows. Row `r` writes only the `r`th of that many equal parts of each result.
    pub rows: usize,
    /// For each operand, whether row `r` reads only its `r`th part.
    pub sliced_operands: Vec<bool>,
    /// A rough count of the cycles that all rows take.
    pub cycles: usize,
}

pub trait Routine: Send + Sync {
    fn footprint(&self) -> Footprint;

    /// The working memory that one call of `run` takes.
    fn scratch_bytes(&self) -> usize {
        0
    }

    /// Computes some rows. A routine of one row is alone on `threads`, and may spread over them.
    ///
    /// # Safety
    /// `tensors` holds the address of row 0 of each operand, then of each result, aligned for its type.
    /// Only the parts that belong to `rows` need be valid. Results overlap nothing.
    unsafe fn run(
        &self,
        tensors: &[*mut u8],
        rows: std::ops::Range<usize>,
        scratch: Scratch,
        threads: &dyn Threads,
    );
}

/// The routine that computes `op`. At least one result has elements.
fn build(
    op: &Op,
    operands: &[TensorType],
    results: &[TensorType],
    isa: Isa,
) -> Result<Box<dyn Routine>, Error> {
    Ok(match op {
        Op::Philox { distribution, ty } => Box::new(philox::Philox::new(*distribution, ty, isa)?),
        &Op::Scan { op, axis, exclusive, reverse } => {
            Box::new(scan::Scan::new(scan::Spec { op, exclusive, reverse }, &operands[0], axis, isa)?)
        }
        Op::Sort { axis, less } => Box::new(sort::Sort::new(operands, *axis, less, isa)?),
        Op::TopK(k) => Box::new(sort::Sort::top(&operands[0], *k, isa)?),
        Op::Fft { kind, lengths } if let &[length] = &lengths[..] => {
            fft::build(*kind, length, &results[0], isa)?
        }
        Op::Cholesky | Op::TriangularSolve { .. } => linear_algebra::build(op, &results[0])?,
        _ => return Err(Error::Unsupported(format!("{} of {operands:?}", op.name()))),
    })
}

/// A tensor seen as `[outer, length, inner]` around one axis.
#[derive(Clone, Copy)]
struct Around {
    outer: usize,
    length: usize,
    inner: usize,
}

impl Around {
    fn axis(dims: &[usize], axis: usize) -> Self {
        Self {
            outer: dims[..axis].iter().product(),
            length: dims[axis],
            inner: dims[axis + 1..].iter().product(),
        }
    }

    /// The elements in one step along `outer`.
    fn row(self) -> usize {
        self.length * self.inner
    }
}

/// Row `row` of a tensor whose rows have `length` elements.
///
/// # Safety
/// The row must be valid and aligned, and nothing may write it while the slice lives.
unsafe fn row<'a, T>(tensor: *mut u8, row: usize, length: usize) -> &'a [T] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts(tensor.cast::<T>().wrapping_add(row * length), length) }
}

/// # Safety
/// As for [`row`], and nothing else may read it either.
unsafe fn row_mut<'a, T>(tensor: *mut u8, row: usize, length: usize) -> &'a mut [T] {
    // SAFETY: the caller's contract.
    unsafe { std::slice::from_raw_parts_mut(tensor.cast::<T>().wrapping_add(row * length), length) }
}
