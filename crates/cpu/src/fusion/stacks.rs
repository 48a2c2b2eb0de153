//! Concatenations whose pieces have one shape and common parts. One nest computes a point of every piece, so that
//! they share those parts.

use rustc_hash::FxHashMap;
use xlarun_hlo::{Computation, Instruction, Op, Value};

use super::Role;
use crate::schedule::MAX_INTERLEAVED_ROWS;

/// The most pieces that one nest stores.
pub const MAX_PIECES: usize = 49;
/// Pieces that lie in shorter runs than this fill too few lanes.
const MIN_RUN: usize = 8;
/// How many values of each piece are searched for a common one.
const MAX_SEARCHED: usize = 32;

pub(super) struct Piece {
    pub value: Value,
    /// Its first index in the whole.
    pub start: Vec<usize>,
}

/// The pieces of `instruction`, through nested concatenations, if it is such a stack.
pub(super) fn stacked_pieces(computation: &Computation, instruction: &Instruction) -> Option<Vec<Piece>> {
    let Op::Concatenate(_) = instruction.op else { return None };
    let whole = computation.ty(instruction.result());
    let mut pieces = vec![Piece { value: instruction.result(), start: vec![0; whole.rank()] }];
    while let Some(finer) = divided(computation, &pieces) {
        pieces = finer;
    }
    (pieces.len() > 1 && have_common_part(computation, pieces.iter().map(|piece| piece.value)))
        .then_some(pieces)
}

/// The pieces of `instruction`, if they have common parts and are the few places along a last axis. A register block
/// spans such an axis, so they share those parts in a nest with one store.
pub(super) fn interleaved_pieces(computation: &Computation, instruction: &Instruction) -> Option<Vec<Value>> {
    let Instruction { op: Op::Concatenate(axis), operands, .. } = instruction else { return None };
    let is_one_place = |&piece: &Value| computation.ty(piece).dims[*axis..].iter().all(|&dim| dim == 1);
    let fits = operands.len() <= MAX_INTERLEAVED_ROWS && operands.iter().all(is_one_place);
    (fits && have_common_part(computation, operands.iter().copied())).then(|| operands.clone())
}

/// The operands of `pieces`, if those are all concatenations into few enough runs of one shape.
fn divided(computation: &Computation, pieces: &[Piece]) -> Option<Vec<Piece>> {
    let mut finer = Vec::<Piece>::new();
    for piece in pieces {
        let Instruction { op: Op::Concatenate(axis), operands, .. } = computation.definition(piece.value)
        else {
            return None;
        };
        let dims = &computation.ty(finer.first().map_or(operands[0], |first| first.value)).dims;
        let fits = finer.len() + operands.len() <= MAX_PIECES
            && dims[*axis..].iter().product::<usize>() >= MIN_RUN
            && operands.iter().all(|&operand| computation.ty(operand).dims == *dims);
        if !fits {
            return None;
        }
        finer.extend(operands.iter().enumerate().map(|(place, &value)| {
            let mut start = piece.start.clone();
            start[*axis] += place * dims[*axis];
            Piece { value, start }
        }));
    }
    Some(finer)
}

fn have_common_part(computation: &Computation, pieces: impl Iterator<Item = Value>) -> bool {
    let mut finders = FxHashMap::default();
    pieces.enumerate().any(|(finder, piece)| {
        let (mut queue, mut next) = (vec![piece], 0);
        while let Some(&value) = queue.get(next).filter(|_| next < MAX_SEARCHED) {
            let Instruction { op, operands, .. } = computation.definition(value);
            next += 1;
            match Role::of(op) {
                Role::Free => {}
                _ if matches!(op, Op::Broadcast { .. }) => {}
                _ if *finders.entry(value).or_insert(finder) != finder => return true,
                Role::View | Role::Compute => queue.extend(operands.iter().take(MAX_SEARCHED)),
                _ => {}
            }
        }
        false
    })
}
