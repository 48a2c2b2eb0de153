//! A routine's working memory. It is part of a run's workspace, so a routine never allocates as it runs.

use bytemuck::Pod;

use crate::machine::CACHE_LINE;

/// Memory with arbitrary contents, which starts on a cache line.
pub struct Scratch<'a>(pub &'a mut [u8]);

impl<'a> Scratch<'a> {
    /// The bytes that `take` uses up.
    pub fn bytes<T>(count: usize) -> usize {
        (count * size_of::<T>()).next_multiple_of(CACHE_LINE)
    }

    pub fn take<T: Pod>(&mut self, count: usize) -> &'a mut [T] {
        let taken = self.0.split_off_mut(..Self::bytes::<T>(count)).expect("the routine asked for this much");
        if count == 0 { &mut [] } else { bytemuck::cast_slice_mut(&mut taken[..count * size_of::<T>()]) }
    }
}
