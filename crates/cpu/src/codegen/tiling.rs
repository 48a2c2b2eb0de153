//! How a nest's points are cut into tiles, each of which is one call of its kernel.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::nest::{Nest, Var};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The loops that tile boundaries fall in, with their extents. All others run whole in every tile.
    pub(super) loops: Vec<(Var, usize)>,
    /// The points of those loops in each tile but the last.
    size: usize,
}

impl Tiling {
    /// Tiles of `size` points of the loops `cut`.
    pub fn new(nest: &Nest, cut: &[Var], mut size: usize) -> Self {
        let mut loops: Vec<_> = cut.iter().map(|&var| (var, nest.extents[var])).collect();
        if size >= nest.points(cut.iter().copied()) {
            return Self { loops: Vec::new(), size: 1 };
        }
        while let Some((_, extent)) = loops.pop_if(|(_, extent)| size.is_multiple_of(*extent)) {
            size /= extent;
        }
        Self { loops, size }
    }

    fn points(&self) -> usize {
        self.loops.iter().map(|&(_, extent)| extent).product()
    }

    pub fn ranges(&self) -> TileRanges {
        TileRanges { size: self.size, total: self.points() }
    }

    /// Every length that the part of the last cut loop between `low` and `high` has in some tile.
    pub(super) fn lengths(&self, low: usize, high: usize) -> BTreeSet<usize> {
        let (line, ranges) = (self.loops.last().map_or(1, |last| last.1), self.ranges());
        let mut lengths = BTreeSet::new();
        for Range { start: begin, end } in
            (0..ranges.total.div_ceil(ranges.size)).map(|tile| ranges.get(tile))
        {
            let (first_line, last_line) = (begin / line, (end - 1) / line);
            for start in [first_line, (first_line + 1).min(last_line), last_line].map(|index| index * line) {
                lengths.insert(end.min(start + high).saturating_sub(begin.max(start + low)));
            }
        }
        lengths
    }
}

/// Consecutive ranges of `size` that cover `total`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TileRanges {
    pub size: usize,
    pub total: usize,
}

impl TileRanges {
    pub fn get(self, tile: usize) -> Range<usize> {
        tile * self.size..self.total.min((tile + 1) * self.size)
    }
}
