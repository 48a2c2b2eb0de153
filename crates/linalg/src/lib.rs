//! Dense factorisations and solves on row-major matrices, from faer.
//!
//! This is a crate of its own, with nothing generic in its interface, because faer takes a minute to instantiate.

#![forbid(unsafe_code)]

use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place};
use faer::reborrow::{IntoConst, ReborrowMut};
use faer::traits::ComplexField;
use faer::traits::math_utils::{from_f64, nan, zero};
use faer::{Accum, MatMut, MatRef, Par, c32, c64};

/// A matrix up to this order is factored in one piece.
const WHOLE_ORDER: usize = 64;
/// The fewest rows or columns that are worth a thread.
const LEAST_SHARE: usize = 48;

pub trait Threads {
    fn count(&self) -> usize;

    /// Calls `task` once with each index below `tasks`, and returns when all have finished.
    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync));
}

/// The caller's thread alone.
pub struct Alone;

impl Threads for Alone {
    fn count(&self) -> usize {
        1
    }

    fn for_each(&self, tasks: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..tasks).for_each(task);
    }
}

/// Which part of a square matrix is read.
#[derive(Clone, Copy)]
pub struct Triangle {
    pub lower: bool,
    pub unit_diagonal: bool,
}

/// The operations on one element type. Matrices have `order` rows, and their bytes are aligned for the type.
pub struct Field {
    /// Writes the lower factor of the lower triangle, with zeros above. All NaN if it is not positive definite.
    pub cholesky: Factor,
    /// Replaces `sides` by the solution of `matrix * x = sides`.
    pub solve_triangular: Solve,
}

/// `scratch` has room for [`cholesky_scratch`] elements.
type Factor = fn(order: usize, matrix: &[u8], factor: &mut [u8], scratch: &mut [u8], &dyn Threads);
type Solve = fn(order: usize, Triangle, matrix: &[u8], sides: &mut [u8], &dyn Threads);

pub static F32: Field = field::<f32>();
pub static F64: Field = field::<f64>();
pub static C64: Field = field::<c32>();
pub static C128: Field = field::<c64>();

const fn field<T: ComplexField + Pod>() -> Field {
    Field { cholesky: cholesky::<T>, solve_triangular: solve_triangular::<T> }
}

/// Calls `work` on each thread's share of the matrices' rows, with the index of the share's first.
fn share_rows<T: ComplexField, const N: usize>(
    mut matrices: [MatMut<T>; N],
    threads: &dyn Threads,
    work: impl Fn(usize, [MatMut<T>; N]) + Sync,
) {
    let rows = matrices[0].nrows();
    let count = threads.count().min(rows / LEAST_SHARE);
    if count < 2 {
        return work(0, matrices);
    }
    let (start, mut shares) = (|share: usize| rows * share / count, Vec::with_capacity(count));
    for share in 0..count {
        let mut firsts = Vec::with_capacity(N);
        matrices = matrices.map(|matrix| {
            let (first, rest) = matrix.split_at_row_mut(start(share + 1) - start(share));
            firsts.push(first);
            rest
        });
        shares.push(Mutex::new(firsts));
    }
    threads.for_each(count, &|share| {
        let mut own = shares[share].lock().unwrap_or_else(PoisonError::into_inner);
        work(start(share), std::array::from_fn(|_| own.remove(0)))
    });
}

/// The columns that are factored together.
fn panel_width(order: usize) -> usize {
    if order <= WHOLE_ORDER { order } else { (order / 24).clamp(24, 128).next_multiple_of(8) }
}

/// The distance between the columns of a panel's copy: whole vectors, and no large power of two.
fn panel_stride(order: usize) -> usize {
    order.next_multiple_of(32) + 16
}

/// The elements of scratch memory that factoring a matrix takes.
pub fn cholesky_scratch(order: usize) -> usize {
    panel_stride(order) * panel_width(order)
}

fn cholesky<T: ComplexField + Pod>(
    order: usize,
    matrix: &[u8],
    factor: &mut [u8],
    scratch: &mut [u8],
    threads: &dyn Threads,
) {
    factor.copy_from_slice(matrix);
    let factor: &mut [T] = cast_slice_mut(factor);
    let copy =
        MatMut::from_column_major_slice_mut(cast_slice_mut(scratch), panel_stride(order), panel_width(order));
    match factor_by_panels(MatMut::from_row_major_slice_mut(factor, order, order), copy, threads) {
        Ok(()) => {
            factor.chunks_exact_mut(order).enumerate().for_each(|(index, row)| row[index + 1..].fill(zero()))
        }
        Err(_) => factor.fill(nan()),
    }
}

/// Finishes one panel of columns after another, in a column-major `copy`. Its rows below the diagonal are
/// independent.
///
/// faer's own factorisation takes no threads but rayon's, and its small kernels are slow on row-major data.
fn factor_by_panels<T: ComplexField>(
    mut matrix: MatMut<T>,
    mut copy: MatMut<T>,
    threads: &dyn Threads,
) -> Result<(), LltError> {
    let (order, step) = (matrix.nrows(), copy.ncols());
    let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<T>(step, Par::Seq, Default::default()));
    for start in (0..order).step_by(step) {
        let width = step.min(order - start);
        let (done, panel) = matrix.rb_mut().get_mut(start.., ..start + width).split_at_col_mut(start);
        let (done, (mut diagonal, below)) = (done.into_const(), panel.split_at_row_mut(width));
        let (mut pivot, solved) = copy.rb_mut().get_mut(..order - start, ..width).split_at_row_mut(width);
        // Copies some of the panel's rows, less what the finished columns contribute.
        let remainder = |first: usize, mut rows: MatMut<T>, mut to: MatMut<T>| {
            let (left, right) = (done.subrows(first, rows.nrows()), done.get(..width, ..).adjoint());
            matmul(rows.rb_mut(), Accum::Add, left, right, from_f64(-1.0), Par::Seq);
            to.copy_from(rows);
        };
        remainder(0, diagonal.rb_mut(), pivot.rb_mut());
        let stack = MemStack::new(&mut scratch);
        cholesky_in_place(pivot.rb_mut(), Default::default(), Par::Seq, stack, Default::default())?;
        let pivot = pivot.into_const();
        diagonal.copy_from(pivot);
        share_rows([below, solved], threads, |first, [mut rows, mut solved]| {
            remainder(width + first, rows.rb_mut(), solved.rb_mut());
            solve_lower_triangular_in_place(pivot.conjugate(), solved.rb_mut().transpose_mut(), Par::Seq);
            rows.copy_from(solved);
        });
    }
    Ok(())
}

fn solve_triangular<T: ComplexField + Pod>(
    order: usize,
    triangle: Triangle,
    matrix: &[u8],
    sides: &mut [u8],
    threads: &dyn Threads,
) {
    let sides: &mut [T] = cast_slice_mut(sides);
    let columns = sides.len() / order;
    let mut matrix = MatRef::<T>::from_row_major_slice(cast_slice(matrix), order, order);
    let mut sides = MatMut::from_row_major_slice_mut(sides, order, columns);
    if !triangle.lower {
        (matrix, sides) = (matrix.reverse_rows_and_cols(), sides.reverse_rows_mut());
    }
    share_rows([sides.transpose_mut()], threads, |_, [columns]| match triangle.unit_diagonal {
        true => solve_unit_lower_triangular_in_place(matrix, columns.transpose_mut(), Par::Seq),
        false => solve_lower_triangular_in_place(matrix, columns.transpose_mut(), Par::Seq),
    });
}
