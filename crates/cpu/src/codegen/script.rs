//! What one kernel does: a nest, or the small steps of a loop in turn, which saves a call for each.

use cranelift_entity::EntityRef;
use xlarun_jit::{Address, Builder, Compare, Extent, Int, IntOp, Isa, Kernel, Memory, Storage};

use super::{NestSpec, TILE_ARGUMENTS, emit_nest};
use crate::nest::BufferId;

/// The turns that a kernel gives its loop before it returns, so that the call can be cancelled.
const TURNS_A_CALL: i64 = 32;

/// All that decides a kernel's code. Buffers are numbered by their place among the arguments.
#[derive(PartialEq, Eq, Hash)]
pub enum Script {
    Nest(Box<NestSpec>),
    Copy {
        from: BufferId,
        to: BufferId,
        bytes: usize,
    },
    /// Its nests must be one tile each.
    Sequence(Vec<Script>),
    Branch {
        index: BufferId,
        branches: Vec<Script>,
    },
    /// Some turns of a loop. It leaves `flag` set unless it saw the loop end.
    Turns {
        condition: Box<Script>,
        flag: BufferId,
        body: Box<Script>,
    },
}

fn address(b: &mut Builder, buffer: BufferId) -> Address {
    b.argument(TILE_ARGUMENTS + buffer.index()).into()
}

fn read(b: &mut Builder, storage: Storage, buffer: BufferId) -> Int {
    let address = address(b, buffer);
    b.load_int(storage, address, Memory::Mutable)
}

impl Script {
    pub fn kernel(&self, isa: Isa) -> Kernel {
        match self {
            Self::Nest(spec) => emit_nest(Builder::new(isa), spec),
            _ => self.emit(Builder::new(isa)),
        }
        .finish()
    }

    fn emit_if(&self, mut b: Builder, condition: Int) -> Builder {
        b.begin_if(condition);
        b = if let Self::Nest(spec) = self { emit_nest(b, spec) } else { self.emit(b) };
        b.end_if();
        b
    }

    fn emit(&self, mut b: Builder) -> Builder {
        match self {
            // A nest takes its inputs to be constant. Its loads stay in a branch, and a tile's end is never zero.
            Self::Nest(_) => {
                let always = b.argument(1);
                b = self.emit_if(b, always);
            }
            &Self::Copy { from, to, bytes } => {
                let storage = if bytes.is_multiple_of(4) { Storage::I32 } else { Storage::U8 };
                let [from, to] = [from, to].map(|buffer| address(&mut b, buffer));
                for start in (0..bytes).step_by(b.isa().lanes() * storage.bytes()) {
                    let extent = Extent::First((bytes - start) / storage.bytes());
                    let part = b.load(storage, from.plus(start as i64), extent, Memory::Mutable);
                    b.store(storage, to.plus(start as i64), part, extent);
                }
            }
            Self::Sequence(parts) => b = parts.iter().fold(b, |b, part| part.emit(b)),
            Self::Branch { index, branches } => {
                let index = read(&mut b, Storage::I32, *index);
                let unsigned = b.int_op_with(IntOp::And, index, u32::MAX.into());
                let taken = b.int_op_with(IntOp::Min, unsigned, branches.len() as i64 - 1);
                for (number, branch) in (0..).zip(branches) {
                    let number = b.int(number);
                    let is_taken = b.int_compare(Compare::Eq, taken, number);
                    b = branch.emit_if(b, is_taken);
                }
            }
            // A condition has no effects, so it can be tested again after the loop has ended.
            Self::Turns { condition, flag, body } => {
                let [begin, end] = [0, TURNS_A_CALL].map(|bound| b.int(bound));
                b.begin_loop(begin, end, 1);
                b = condition.emit(b);
                let goes_on = read(&mut b, Storage::U8, *flag);
                b = body.emit_if(b, goes_on);
                b.end_loop();
            }
        }
        b
    }
}
