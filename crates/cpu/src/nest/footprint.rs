//! Which part of a buffer a range of a nest's points touches.

use super::{Affine, Atom, BufferId, Element, Interval, Nest, Node, Var};

impl Nest {
    /// The most equal parts that both the points of the loops `vars` and a buffer of `bytes` can be cut
    /// into, such that each part of the points touches `element` only in its own part of the buffer.
    pub fn slabs(&self, element: &Element, bytes: usize, vars: &[Var]) -> usize {
        let mut rest = element.index.clone();
        let (mut size, mut parts, mut best) = (bytes / element.dtype.bytes(), 1, 1);
        for &var in vars {
            let extent = self.extents[var];
            if !size.is_multiple_of(extent) || rest.stride(var) != (size / extent) as i64 {
                break;
            }
            (size, parts) = (size / extent, parts * extent);
            rest = rest - &(Affine::var(var) * size as i64);
            let (least, greatest) = self.range_where(&without_block_starts(&rest), &element.guard);
            if least >= 0 && greatest < size as i64 {
                best = parts;
            }
        }
        best
    }

    /// Bounds on `sum` where `guard` holds.
    pub fn range_where(&self, sum: &Affine, guard: &[Affine]) -> Interval {
        let atom_range = |atom| match atom {
            Atom::Node(id)
                if let Node::Quotient(dividend, divisor) = self.node(id)
                    && dividend.nodes().next().is_none() =>
            {
                let plain: Vec<_> =
                    guard.iter().filter(|condition| condition.nodes().next().is_none()).cloned().collect();
                let (low, high) = self.range_where(dividend, &plain);
                (low.div_euclid(*divisor), high.div_euclid(*divisor))
            }
            _ => self.atom_range(atom),
        };
        let least = |mut sum: Affine| {
            for condition in guard {
                let Some(&(atom, coefficient)) = condition.terms().first() else { continue };
                let multiple = sum.coefficient(atom) / coefficient;
                if multiple > 0 {
                    let reduced = sum.clone() - &(condition.clone() * multiple);
                    sum = std::cmp::max_by_key(reduced, sum, |sum| self.range(sum).0);
                }
            }
            sum.range(atom_range).0
        };
        if guard.is_empty() { self.range(sum) } else { (least(sum.clone()), -least(sum.clone() * -1)) }
    }

    /// Whether neighbouring points of `var` store to neighbouring elements.
    pub fn stores_along(&self, var: Var) -> bool {
        self.stores.iter().all(|(stored, _)| self.constant_stride(&stored.index, var) == Some(1))
    }

    /// The outer loop, if any, whose turns add to one stored element. They must run in order.
    pub fn summed_var(&self) -> Option<Var> {
        let stored = &self.stores.first().filter(|_| !self.ordered)?.0;
        (0..self.outer).find(|&var| self.constant_stride(&stored.index, var) == Some(0))
    }

    /// Whether the nest is still right if it stores to the memory of the buffers that `is_shared` accepts.
    pub fn can_overwrite(&self, is_shared: impl Fn(BufferId) -> bool) -> bool {
        let [(stored, _)] = &self.stores[..] else { return false };
        let same_place =
            |load: &Element| load.index == stored.index && load.dtype.bytes() == stored.dtype.bytes();
        !self.ordered && self.loads().filter(|load| is_shared(load.buffer)).all(same_place)
    }
}

/// Block starts only move within a packed operand's own part.
fn without_block_starts(sum: &Affine) -> Affine {
    let starts = sum.terms().iter().filter(|term| matches!(term.0, Atom::BlockStart(_)));
    starts.fold(sum.clone(), |sum, &(atom, coefficient)| sum - &(Affine::from(atom) * coefficient))
}

/// The most elements that are sorted into separate vectors by shuffles.
const MAX_INTERLEAVED: i64 = 16;

impl Nest {
    /// The short loop that walks the gaps between the elements that `var` touches, if they form one dense run.
    pub fn interleaved_var(&self, element: &Element, var: Var) -> Option<Var> {
        let stride = self
            .constant_stride(&element.index, var)
            .filter(|stride| (2..=MAX_INTERLEAVED).contains(stride))?;
        let fills_gaps = |&other: &Var| {
            self.extents[other] as i64 == stride && self.constant_stride(&element.index, other) == Some(1)
        };
        (0..self.extents.len()).find(fills_gaps).filter(|_| element.guard.is_empty())
    }
}
