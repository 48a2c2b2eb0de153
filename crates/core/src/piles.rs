//! The elements of the lists with no bound that one run makes. A list is the number of its last element.

use xlarun_hlo::{TensorType, View, ViewMut};
use xlarun_lower::PileOp;

use crate::arguments::contents;
use crate::run::filled;
use crate::{Result, Status, Tensor};

/// Each element, and the list that it was pushed on. Numbers start at one.
pub(crate) struct Piles<T>(Vec<(T, usize)>);

impl<T> Default for Piles<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Tensor> Piles<T> {
    fn last(&self, list: usize) -> Option<&(T, usize)> {
        self.0.get(list.checked_sub(1)?)
    }

    /// The first operand is a list, and the first result is what becomes of it.
    pub fn apply(&mut self, op: PileOp, operands: &[View], results: &mut [ViewMut]) -> Result<()> {
        let list = operands[0].1.first_chunk().copied().map_or(0, usize::from_ne_bytes);
        let next = match op {
            PileOp::Push => {
                let (ty, bytes) = operands[1];
                // A loop saves its weights on every turn.
                let same = self
                    .last(list)
                    .map(|last| &last.0)
                    .filter(|last| last.has_type(ty) && contents(*last, ty) == bytes);
                self.0.push((same.cloned().map_or_else(|| filled(ty, [bytes]), Ok)?, list));
                self.0.len()
            }
            PileOp::Pop => {
                let (ty, bytes) = &mut results[1];
                let Some((element, rest)) = self.last(list).filter(|last| last.0.has_type(ty)) else {
                    return Err(Status::invalid("Trying to pop from an empty list."));
                };
                bytes.copy_from_slice(contents(element, ty));
                *rest
            }
        };
        results[0].1.copy_from_slice(&next.to_ne_bytes());
        Ok(())
    }

    pub fn to_list(&self, list: usize, element: &TensorType) -> T {
        let from_last = std::iter::successors(self.last(list), |last| self.last(last.1));
        let mut elements: Vec<_> = from_last.map(|last| last.0.clone()).collect();
        elements.reverse();
        T::list(element, &elements)
    }
}
