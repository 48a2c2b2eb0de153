//! How the output is cut into tiles.

use std::ops::{Range, RangeInclusive};

use xlarun_hlo::{Builder, Padding, Value};

use super::algorithm::Algorithm;

/// The lengths that a row which is too long is cut into.
const RUNS: RangeInclusive<usize> = 10..=15;

/// An axis of the output, in tiles.
pub(super) struct Axis {
    pub algorithm: Algorithm,
    /// The tiles that are computed. All others meet only padding.
    pub start: usize,
    pub count: usize,
    /// They come in runs of this many.
    pub run: usize,
    /// All the tiles, which may reach past the output's end.
    pub length: usize,
    /// How many zeros come before the input, for the first computed pixel.
    pub lead: i64,
}

impl Axis {
    /// For an output of `length` pixels, of which only `live` meet more than padding.
    pub fn new(algorithm: Algorithm, length: usize, live: Range<i64>, lead: i64, longest_run: usize) -> Self {
        let pixels = algorithm.pixels();
        let (start, needed) =
            (live.start as usize / pixels, ((live.end - live.start).max(1) as usize).div_ceil(pixels));
        let runs = RUNS.rev().filter(|_| needed > longest_run.max(*RUNS.end()));
        let run = runs.min_by_key(|&run| needed.next_multiple_of(run)).unwrap_or(needed);
        let count = needed.next_multiple_of(run);
        Self {
            algorithm,
            start,
            count,
            run,
            length: length.div_ceil(pixels).max(start + count),
            lead: lead - live.start,
        }
    }
}

/// Pads the rows and the columns with zeros, given how many come first and the size to reach.
pub(super) fn pad_to(b: &mut Builder, images: Value, leads_and_sizes: [(i64, usize); 2]) -> Value {
    let (mut padding, zero) = ([Padding::default(); 4], b.scalar(b.dtype(images), 0.0));
    for (axis, (low, size)) in (1..).zip(leads_and_sizes) {
        padding[axis] = Padding { low, high: size as i64 - low - b.dims(images)[axis] as i64, interior: 0 };
    }
    b.pad(images, zero, &padding)
}
