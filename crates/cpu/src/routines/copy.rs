//! A copy of one buffer to another.

use std::ops::Range;

use super::{Footprint, Routine, Scratch, Threads};

/// The bytes that one core moves in a cycle from beyond its own caches.
pub const BYTES_A_CYCLE: f64 = 16.0;

pub(super) struct CopyBytes(pub usize);

impl Routine for CopyBytes {
    fn footprint(&self) -> Footprint {
        Footprint {
            rows: self.0,
            sliced_operands: vec![true],
            cycles: (self.0 as f64 / BYTES_A_CYCLE) as usize,
        }
    }

    unsafe fn run(&self, tensors: &[*mut u8], rows: Range<usize>, _: Scratch, _: &dyn Threads) {
        let [from, to] = [0, 1].map(|tensor| tensors[tensor].wrapping_add(rows.start));
        // SAFETY: a row is a byte, and the caller vouches for these rows of two distinct buffers.
        unsafe { std::ptr::copy_nonoverlapping(from, to, rows.len()) }
    }
}
