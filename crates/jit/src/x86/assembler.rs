//! The bytes of machine code, and the constant pool that all kernels share.

use std::ops::Range;

use iced_x86::{Code, Encoder, Instruction, MemoryOperand, OpKind, Register};
use rustc_hash::FxHashMap;

use super::machine::Words;
use super::{allocate, encode, peephole, select};
use crate::{Error, Kernel};

/// The address that the code is encoded for. The pool grows down from it, and all references are relative.
const ORIGIN: u64 = 1 << 32;

/// An operand with its hardware register or its address.
#[derive(Clone, Copy)]
pub(super) enum Argument {
    Register(Register),
    Memory(MemoryOperand),
    Immediate(OpKind, i64),
}

impl Argument {
    pub fn stack(offset: usize) -> Self {
        Self::Memory(MemoryOperand::with_base_displ(Register::RSP, offset as i64))
    }

    pub fn dword(value: i64) -> Self {
        Self::Immediate(OpKind::Immediate32to64, value)
    }
}

pub(crate) struct Assembler {
    encoder: Encoder,
    position: usize,
    /// The end of each forward jump, and its target.
    jumps: Vec<(usize, usize)>,
    pool: FxHashMap<Words, usize>,
    /// Where the code holds an address in this process.
    pub addresses: Vec<usize>,
    error: Option<Error>,
}

impl Assembler {
    pub fn new() -> Self {
        Self {
            encoder: Encoder::new(64),
            position: 0,
            jumps: Vec::new(),
            pool: FxHashMap::default(),
            addresses: Vec::new(),
            error: None,
        }
    }

    /// Compiles a kernel, and returns its range in the code.
    pub fn add(&mut self, kernel: &Kernel) -> Result<Range<usize>, Error> {
        let mut function = select::select(kernel);
        peephole::optimize(&mut function);
        let allocation = allocate::allocate(&mut function);
        self.align(32);
        let start = self.position;
        encode::encode(self, &function, &allocation);
        self.error.take().map_or(Ok(start..self.position), Err)
    }

    /// The pool, and the code that must directly follow it.
    pub fn finish(mut self) -> (Vec<u8>, Vec<u8>) {
        let mut text = self.encoder.take_buffer();
        for (end, target) in self.jumps {
            text[end - 4..end].copy_from_slice(&((target - end) as u32).to_le_bytes());
        }
        let mut entries = vec![[0; 16]; self.pool.len()];
        self.pool.into_iter().for_each(|(words, index)| entries[index] = words);
        (entries.iter().rev().flatten().flat_map(|word| word.to_le_bytes()).collect(), text)
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    pub(super) fn constant(&mut self, words: Words) -> Argument {
        let next = self.pool.len();
        let index = *self.pool.entry(words).or_insert(next);
        let address = ORIGIN as usize - (index + 1) * size_of::<Words>();
        Argument::Memory(MemoryOperand::with_base_displ(Register::RIP, address as i64))
    }

    pub(super) fn emit(&mut self, code: Code, arguments: &[Argument]) {
        self.encode(&instruction(code, arguments));
    }

    pub(super) fn encode(&mut self, instruction: &Instruction) {
        match self.encoder.encode(instruction, ORIGIN + self.position as u64) {
            Ok(length) => self.position += length,
            Err(error) => self.error = Some(Error::Encoding(format!("{:?}: {error}", instruction.code()))),
        }
    }

    /// Loads the address of a function or a static. Stored code holds no address that comes another way.
    pub(super) fn load_address(&mut self, register: Register, address: usize) {
        let address = Argument::Immediate(OpKind::Immediate64, address as i64);
        self.emit(Code::Mov_r64_imm64, &[Argument::Register(register), address]);
        self.addresses.push(self.position - size_of::<u64>());
    }

    /// Emits a jump with a 32-bit distance.
    pub(super) fn jump(&mut self, code: Code, target: usize) {
        let mut jump = instruction(code, &[]);
        jump.set_op0_kind(OpKind::NearBranch64);
        jump.set_near_branch64(ORIGIN + target as u64);
        self.encode(&jump);
    }

    /// Points the jump that ends at `end` here.
    pub(super) fn land(&mut self, end: usize) {
        self.jumps.push((end, self.position));
    }

    /// Pads with as few no-ops as can be.
    pub(super) fn align(&mut self, alignment: usize) {
        const NO_OPS: [&[u8]; 8] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0f, 0x1f, 0],
            &[0x0f, 0x1f, 0x40, 0],
            &[0x0f, 0x1f, 0x44, 0, 0],
            &[0x66, 0x0f, 0x1f, 0x44, 0, 0],
            &[0x0f, 0x1f, 0x80, 0, 0, 0, 0],
            &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0],
        ];
        let aligned = self.position.next_multiple_of(alignment);
        while self.position < aligned {
            let no_op = NO_OPS[(aligned - self.position).min(NO_OPS.len()) - 1];
            no_op.iter().for_each(|&byte| self.encoder.write_u8(byte));
            self.position += no_op.len();
        }
    }
}

pub(super) fn instruction(code: Code, arguments: &[Argument]) -> Instruction {
    let mut instruction = Instruction::default();
    instruction.set_code(code);
    for (slot, &argument) in (0..).zip(arguments) {
        match argument {
            Argument::Register(register) => instruction.set_op_register(slot, register),
            Argument::Memory(memory) => {
                instruction.set_op_kind(slot, OpKind::Memory);
                instruction.set_memory_base(memory.base);
                instruction.set_memory_index(memory.index);
                instruction.set_memory_index_scale(memory.scale);
                instruction.set_memory_displacement64(memory.displacement as u64);
                instruction.set_memory_displ_size(u32::from(memory.displacement != 0));
            }
            Argument::Immediate(kind, value) => {
                instruction.set_op_kind(slot, kind);
                instruction.set_immediate_i64(slot, value);
            }
        }
    }
    instruction
}
