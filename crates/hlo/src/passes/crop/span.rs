//! Evenly spaced places along an axis.

use num_integer::gcd;

use crate::SliceAxis;

/// At least one place. The step of a single one is 1.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Span {
    pub start: usize,
    pub count: usize,
    pub step: usize,
}

impl Span {
    pub fn new(start: usize, count: usize, step: usize) -> Self {
        Self { start, count, step: if count == 1 { 1 } else { step } }
    }

    pub fn all(length: usize) -> Self {
        Self::new(0, length, 1)
    }

    pub fn last(self) -> usize {
        self.start + (self.count - 1) * self.step
    }

    /// The shortest span that has the places of both.
    pub fn union(self, other: Self) -> Self {
        let spacing = |span: Self| if span.count == 1 { 0 } else { span.step };
        let step = gcd(gcd(spacing(self), spacing(other)), self.start.abs_diff(other.start)).max(1);
        let start = self.start.min(other.start);
        Self::new(start, (self.last().max(other.last()) - start) / step + 1, step)
    }

    /// The slice that takes these places from a tensor that holds those of `outer`.
    pub fn within(self, outer: Self) -> SliceAxis {
        let [start, last] = [self.start, self.last()].map(|place| (place - outer.start) / outer.step);
        SliceAxis { start, limit: last + 1, stride: (self.step / outer.step).max(1) }
    }

    /// These rows and those columns of rows of `width`, along the one axis that they make, if they are evenly spaced there.
    pub fn merge(self, columns: Self, width: usize) -> Option<Self> {
        let step = match (self.count, columns.count) {
            (1, _) => columns.step,
            (_, 1) => self.step * width,
            _ => (columns.count * columns.step == self.step * width).then_some(columns.step)?,
        };
        Some(Self::new(self.start * width + columns.start, self.count * columns.count, step))
    }

    /// The inverse of [`Self::merge`].
    pub fn split(self, width: usize) -> Option<(Self, Self)> {
        let (row, last_row) = (self.start / width, self.last() / width);
        let rows = match self.step.is_multiple_of(width) {
            true => Self::new(row, self.count, self.step / width),
            false => Self::new(row, last_row - row + 1, 1),
        };
        let columns = Self::new(self.start % width, self.count / rows.count, self.step);
        let is_exact =
            columns.count > 0 && columns.last() < width && rows.merge(columns, width) == Some(self);
        is_exact.then_some((rows, columns))
    }
}
