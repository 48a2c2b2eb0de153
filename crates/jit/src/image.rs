//! Machine code as bytes that another process with the same build can load, wherever that build is mapped.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Error;

/// Addresses in the program are stored as their distance from this.
static ANCHOR: u8 = 0;

#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// Where each kernel is in the bytes.
    pub kernels: Vec<Range<usize>>,
    /// Where the bytes hold the 64-bit address of one of the program's functions or statics.
    pub addresses: Vec<usize>,
}

impl Image {
    /// Makes the addresses independent of this process.
    pub fn detach(self) -> Result<Self, Error> {
        self.shift(u64::wrapping_sub)
    }

    /// Undoes `detach`.
    pub fn attach(self) -> Result<Self, Error> {
        self.shift(u64::wrapping_add)
    }

    fn shift(mut self, shift: fn(u64, u64) -> u64) -> Result<Self, Error> {
        let anchor = (&raw const ANCHOR).addr() as u64;
        for &at in &self.addresses {
            let word = self.bytes.get_mut(at..).and_then(<[u8]>::first_chunk_mut).ok_or(Error::BadImage)?;
            *word = shift(u64::from_le_bytes(*word), anchor).to_le_bytes();
        }
        let is_inside = |kernel: &Range<usize>| self.bytes.get(kernel.clone()).is_some();
        if self.kernels.iter().all(is_inside) { Ok(self) } else { Err(Error::BadImage) }
    }
}
