//! Turns an allocated function into machine code for the System V calling convention.

use iced_x86::{Code, MemoryOperand, OpKind, Register};

use super::allocate::{Allocation, Assignment, IN_MEMORY, Step};
use super::assembler::{self, Argument, Assembler};
use super::frame::Frame;
use super::machine::{
    CLASSES, Class, Function, Inst, Kind, MAX_OPERANDS, Operand, Origin, Reg, SCRATCH, View, hardware_number,
};
use super::opcodes;
use crate::{Isa, LaneFunction};

const PAGE_BYTES: usize = 4096;
const CALLEE_SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];
const STACK_POINTER: Argument = Argument::Register(Register::RSP);

struct Emitter<'a> {
    assembler: &'a mut Assembler,
    function: &'a Function,
    allocation: &'a Allocation,
    frame: Frame,
    /// For each enclosing loop and branch: where its body starts, and the end of the jump that skips it.
    open: Vec<(usize, Option<usize>)>,
}

pub(super) fn encode(assembler: &mut Assembler, function: &Function, allocation: &Allocation) {
    let frame = Frame::new(function, allocation);
    let frame_bytes = frame.bytes;
    let is_written =
        |register: &Register| allocation.general_registers >> hardware_number(*register) & 1 == 1;
    let saved = CALLEE_SAVED.into_iter().filter(is_written).map(Argument::Register);

    saved.clone().for_each(|register| assembler.emit(Code::Push_r64, &[register]));
    if frame_bytes > 0 {
        open_frame(assembler, frame_bytes);
    }
    let mut emitter = Emitter { assembler, function, allocation, frame, open: Vec::new() };
    allocation.steps.iter().for_each(|&step| emitter.step(step));
    if frame_bytes > 0 {
        assembler.emit(Code::Mov_r64_rm64, &[STACK_POINTER, Argument::stack(frame_bytes)]);
    }
    saved.rev().for_each(|register| assembler.emit(Code::Pop_r64, &[register]));
    assembler.emit(Code::VEX_Vzeroupper, &[]);
    assembler.emit(Code::Retnq, &[]);
}

/// Reserves `bytes` of aligned stack, and keeps the old stack pointer just above them.
fn open_frame(assembler: &mut Assembler, bytes: usize) {
    let scratch = Argument::Register(SCRATCH);
    assembler.emit(Code::Mov_r64_rm64, &[scratch, STACK_POINTER]);
    assembler.emit(Code::And_rm64_imm32, &[STACK_POINTER, Argument::dword(-64)]);
    let mut remaining = (bytes + 8).next_multiple_of(64);
    // Touch each page in turn, so that an overflow meets the guard page.
    while remaining >= PAGE_BYTES {
        assembler.emit(Code::Sub_rm64_imm32, &[STACK_POINTER, Argument::dword(PAGE_BYTES as i64)]);
        assembler.emit(Code::Mov_rm64_r64, &[Argument::stack(0), scratch]);
        remaining -= PAGE_BYTES;
    }
    assembler.emit(Code::Sub_rm64_imm32, &[STACK_POINTER, Argument::dword(remaining as i64)]);
    assembler.emit(Code::Mov_rm64_r64, &[Argument::stack(bytes), scratch]);
}

/// Replaces each of the first `lanes` words by the function of it and the word `lanes` further on.
///
/// # Safety
/// `words` must be valid for `2 * lanes` words.
unsafe extern "C" fn call_on_lanes(function: &LaneFunction, words: *mut u64, lanes: usize) {
    // SAFETY: the caller's contract.
    let (first, second) = unsafe { std::slice::from_raw_parts_mut(words, 2 * lanes) }.split_at_mut(lanes);
    first.iter_mut().zip(second).for_each(|(a, b)| *a = (function.apply)(*a, *b));
}

impl Emitter<'_> {
    fn step(&mut self, step: Step) {
        match step {
            Step::Move { class, to, from } => self.copy(class, to, self.register(class, from, View::Full)),
            Step::Load(reg, register) => self.load(reg, register),
            Step::Store(reg, register) => self.spill(reg, register),
            Step::Call(position, occupied) => self.call(&self.function.insts[position as usize], occupied),
            Step::Inst(position, assignment) => {
                let inst = &self.function.insts[position as usize];
                match inst.kind {
                    Kind::Move => self.move_inst(inst, assignment),
                    kind if kind.is_control() => self.control(position as usize, assignment),
                    _ => self.instruction(inst.code, inst, assignment),
                }
                for (operand, register) in inst.operands().iter().zip(assignment.operands) {
                    if let Some(reg) = operand.written()
                        && self.allocation.spilled[reg]
                        && !self.function.regs[reg].is_mutable()
                    {
                        self.spill(reg, register);
                    }
                }
            }
        }
    }

    fn move_inst(&mut self, inst: &Inst, assignment: Assignment) {
        let (source, [to, from, ..]) =
            (inst.operands()[1].read().expect("a move has a source"), assignment.operands);
        if from == IN_MEMORY {
            self.load(source, to);
        } else if from != to {
            self.step(Step::Move { class: self.function.regs[source].class, to, from });
        }
    }

    fn control(&mut self, position: usize, assignment: Assignment) {
        let inst = &self.function.insts[position];
        let compare = match inst.operands() {
            [_, Operand::Dword(_)] => Code::Cmp_rm64_imm32,
            _ => Code::Cmp_r64_rm64,
        };
        match inst.kind {
            Kind::LoopStart { guarded } => {
                let skip = guarded.then(|| {
                    self.instruction(compare, inst, assignment);
                    self.assembler.jump(Code::Jge_rel32_64, 0);
                    self.assembler.position()
                });
                let mut following = self.function.insts[position + 1..].iter().map(|inst| inst.kind);
                if following.find(|kind| matches!(kind, Kind::LoopStart { .. } | Kind::LoopEnd))
                    == Some(Kind::LoopEnd)
                {
                    self.assembler.align(32);
                }
                self.open.push((self.assembler.position(), skip));
            }
            Kind::IfStart => {
                self.assembler.jump(inst.code, 0);
                self.open.push((self.assembler.position(), Some(self.assembler.position())));
            }
            _ => {
                let (top, skip) = self.open.pop().expect("scopes are balanced");
                if inst.kind == Kind::LoopEnd {
                    self.instruction(compare, inst, assignment);
                    self.assembler.jump(Code::Jl_rel32_64, top);
                }
                if let Some(skip) = skip {
                    self.assembler.land(skip);
                }
            }
        }
    }

    fn instruction(&mut self, code: Code, inst: &Inst, assignment: Assignment) {
        let mut arguments = [STACK_POINTER; MAX_OPERANDS];
        let (mut count, mut write_mask) = (0, Register::None);
        for (&operand, number) in inst.operands().iter().zip(assignment.operands) {
            arguments[count] = match operand {
                Operand::Use(_, View::WriteMask) | Operand::Tied(.., View::WriteMask) => {
                    write_mask = Register::K0 + u32::from(number);
                    continue;
                }
                Operand::Any(reg, _) if number == IN_MEMORY => self.home(reg),
                Operand::Def(reg, view)
                | Operand::Use(reg, view)
                | Operand::Any(reg, view)
                | Operand::Tied(reg, _, view) => self.register(self.function.regs[reg].class, number, view),
                Operand::Place => self.place(inst, assignment),
                Operand::Fixed(register) => Argument::Register(register),
                Operand::Byte(value) => Argument::Immediate(OpKind::Immediate8, value.into()),
                Operand::Dword(value) => Argument::dword(value.into()),
            };
            count += 1;
        }
        let mut instruction = assembler::instruction(code, &arguments[..count]);
        instruction.set_op_mask(write_mask);
        instruction.set_zeroing_masking(inst.zeroing);
        instruction.set_is_broadcast(inst.broadcasts);
        self.assembler.encode(&instruction);
    }

    fn call(&mut self, inst: &Inst, occupied: [u32; 3]) {
        let Kind::Call(callee) = inst.kind else { unreachable!("a call step is a call") };
        let save_area = self.frame.save_area;
        let saved = CLASSES
            .into_iter()
            .flat_map(|class| (0..32).map(move |number| (class, number)))
            .filter(|&(class, number)| occupied[class as usize] >> number & 1 == 1)
            .zip((save_area..).step_by(64).map(Argument::stack));
        saved.clone().for_each(|((class, number), slot)| self.store(class, slot, number));
        let callee = std::ptr::from_ref(self.function.callees[usize::from(callee)]).expose_provenance();
        self.assembler.load_address(Register::RDI, callee);
        let words = Argument::stack(inst.place.offset as usize);
        self.assembler.emit(Code::Lea_r64_m, &[Argument::Register(Register::RSI), words]);
        self.load_immediate(Register::RDX, self.function.isa.lanes() as u64);
        self.assembler.load_address(Register::RAX, (call_on_lanes as *const ()).expose_provenance());
        self.assembler.emit(Code::VEX_Vzeroupper, &[]);
        self.assembler.emit(Code::Call_rm64, &[Argument::Register(Register::RAX)]);
        saved.for_each(|((class, number), slot)| self.copy(class, number, slot));
    }

    /// Leaves the flags alone, as all the allocator's steps must.
    fn load(&mut self, reg: Reg, number: u8) {
        let info = self.function.regs[reg];
        match (info.class, info.origin) {
            (Class::General, Origin::Repeated(bits)) => {
                self.load_immediate(Register::RAX + u32::from(number), bits)
            }
            (Class::Vector, Origin::Repeated(0)) => {
                let register = self.register(Class::Vector, number, View::Xmm);
                self.assembler.emit(opcodes::CLEAR.on(self.function.isa), &[register; 3]);
            }
            _ => {
                let home = self.home(reg);
                self.copy(info.class, number, home);
            }
        }
    }

    fn load_immediate(&mut self, register: Register, bits: u64) {
        let (code, kind) = match i32::try_from(bits as i64) {
            Ok(_) => (Code::Mov_rm64_imm32, OpKind::Immediate32to64),
            Err(_) => (Code::Mov_r64_imm64, OpKind::Immediate64),
        };
        self.assembler.emit(code, &[Argument::Register(register), Argument::Immediate(kind, bits as i64)]);
    }

    fn spill(&mut self, reg: Reg, number: u8) {
        let home = self.home(reg);
        self.store(self.function.regs[reg].class, home, number);
    }

    fn copy(&mut self, class: Class, to: u8, from: Argument) {
        let code = match class {
            Class::General => Code::Mov_r64_rm64,
            Class::Vector => opcodes::LOAD.on(self.function.isa),
            Class::Mask => Code::VEX_Kmovw_kr_km16,
        };
        self.assembler.emit(code, &[self.register(class, to, View::Full), from]);
    }

    fn store(&mut self, class: Class, to: Argument, from: u8) {
        let code = match class {
            Class::General => Code::Mov_rm64_r64,
            Class::Vector => opcodes::STORE.on(self.function.isa),
            Class::Mask => Code::VEX_Kmovw_m16_kr,
        };
        self.assembler.emit(code, &[to, self.register(class, from, View::Full)]);
    }

    /// Where a value is when it is not in a register.
    fn home(&mut self, reg: Reg) -> Argument {
        match self.function.regs[reg].origin {
            Origin::Repeated(bits) => {
                self.assembler.constant(std::array::from_fn(|i| (bits >> (i % 2 * 32)) as u32))
            }
            Origin::Table(index) => self.assembler.constant(self.function.tables[index as usize]),
            Origin::Once | Origin::Mutable => Argument::stack(self.frame.slots[reg] as usize),
        }
    }

    fn place(&self, inst: &Inst, assignment: Assignment) -> Argument {
        let place = inst.place;
        let base =
            if place.base.is_some() { Register::RAX + u32::from(assignment.base) } else { Register::RSP };
        let index = place.index.expand().map_or(Register::None, |index| {
            self.hardware(self.function.regs[index].class, assignment.index, place.index_view)
        });
        let mut memory = MemoryOperand::with_base_index_scale(base, index, place.scale.into());
        memory.displacement = place.offset.into();
        Argument::Memory(memory)
    }

    fn register(&self, class: Class, number: u8, view: View) -> Argument {
        Argument::Register(self.hardware(class, number, view))
    }

    fn hardware(&self, class: Class, number: u8, view: View) -> Register {
        let first = match (class, view, self.function.isa == Isa::Avx512) {
            // AH to BH come between BL and SPL.
            (Class::General, View::Byte, _) if number >= 4 => Register::AH,
            (Class::General, View::Byte, _) => Register::AL,
            (Class::General, View::Word, _) => Register::AX,
            (Class::General, View::Dword, _) => Register::EAX,
            (Class::General, ..) => Register::RAX,
            (Class::Vector, View::Full, true) => Register::ZMM0,
            (Class::Vector, View::Full, false) | (Class::Vector, View::Half, true) => Register::YMM0,
            (Class::Vector, ..) => Register::XMM0,
            (Class::Mask, ..) => Register::K0,
        };
        first + u32::from(number)
    }
}
