//! The end of a reduction that runs along the lanes.

use xlarun_hlo::Elementwise;
use xlarun_jit::Vector;

use super::{Emitter, elementwise};

impl Emitter<'_> {
    /// The vector whose lane `i` combines all lanes of all vectors of `rows[i]`. A row's terms meet in the
    /// same order however many rows there are.
    pub(super) fn combine_lanes(&mut self, rows: &[Vec<Vector>]) -> Vector {
        let mut vectors: Vec<_> = rows.iter().map(|row| self.combine_all(row)).collect();
        let lanes = self.b.isa().lanes();
        let used = self.schedule.vector.map_or(1, |vector| self.nest.extents[vector.var]);
        // Each stage halves the lanes that a row takes, and so puts two vectors' rows in one.
        for half in (0..lanes.ilog2()).rev().map(|stage| 1 << stage) {
            let merged = vectors.chunks(2).map(|pair| {
                let (first, last) = (pair[0], pair[pair.len() - 1]);
                let [low, high] = match rows.len() {
                    1 => [first, self.b.swap_lanes(first, half)],
                    _ => [0, half]
                        .map(|start| self.b.shuffle(first, last, |i| i / half * 2 * half + i % half + start)),
                };
                if used > half { self.combine(low, high) } else { low }
            });
            vectors = merged.collect();
        }
        vectors[0]
    }

    fn combine_all(&mut self, vectors: &[Vector]) -> Vector {
        let (front, back) = vectors.split_at(vectors.len() / 2);
        if front.is_empty() {
            return back[0];
        }
        let (front, back) = (self.combine_all(front), self.combine_all(back));
        self.combine(front, back)
    }

    fn combine(&mut self, left: Vector, right: Vector) -> Vector {
        let reduction = self.nest.reduction.as_ref().expect("only reductions have lanes to combine");
        let op = reduction.commutative.expect("only commutative reductions run along lanes");
        let dtype = self.nest.dtype(reduction.next[0]);
        let operands =
            [left, right].map(|vector| (elementwise::from_vector(&mut self.b, dtype, vector), dtype));
        let combined = elementwise::apply(&mut self.b, Elementwise::Binary(op), &operands);
        elementwise::to_vector(&mut self.b, combined)
    }
}
