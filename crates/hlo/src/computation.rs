//! A list of instructions in execution order, and the values that they define.

use std::sync::Arc;

use cranelift_entity::{EntityRef, PrimaryMap, entity_impl};

use crate::{BinaryOp, Elementwise, Label, Literal, Op, Padding, TensorType};

/// One result of an instruction. Values are numbered in order of definition.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);
entity_impl!(Value, "%");

/// A computation nested in an op. It sees only its own parameters.
pub type Region = Arc<Computation>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Op,
    pub operands: Vec<Value>,
    pub source: Label,
    pub(crate) results: std::ops::Range<usize>,
}

impl Instruction {
    pub fn results(&self) -> impl ExactSizeIterator<Item = Value> + use<> {
        self.results.clone().map(Value::new)
    }

    /// The first result, for ops that have one.
    pub fn result(&self) -> Value {
        Value::new(self.results.start)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Definition {
    pub ty: TensorType,
    pub instruction: usize,
}

/// Made by a [`crate::Builder`], so it is well typed and defines each value before its uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Computation {
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) values: PrimaryMap<Value, Definition>,
    pub(crate) parameters: Vec<Value>,
    pub(crate) results: Vec<Value>,
    pub(crate) has_effect: bool,
}

impl Computation {
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    pub fn parameters(&self) -> &[Value] {
        &self.parameters
    }

    pub fn results(&self) -> &[Value] {
        &self.results
    }

    pub fn has_effect(&self) -> bool {
        self.has_effect
    }

    pub fn ty(&self, value: Value) -> &TensorType {
        &self.values[value].ty
    }

    pub fn types(&self, values: &[Value]) -> Vec<TensorType> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The index of the instruction that defines `value`.
    pub fn position(&self, value: Value) -> usize {
        self.values[value].instruction
    }

    pub fn definition(&self, value: Value) -> &Instruction {
        &self.instructions[self.position(value)]
    }

    /// The scalar that fills `value`, if it is a scalar constant or a broadcast of one.
    pub fn splat(&self, value: Value) -> Option<&Literal> {
        let mut definition = self.definition(value);
        if let Op::Broadcast { .. } = definition.op {
            definition = self.definition(definition.operands[0]);
        }
        match &definition.op {
            Op::Constant(literal) if literal.ty.elements() == 1 => Some(literal),
            _ => None,
        }
    }

    /// The tensor inside `value` and the border around it, if `value` only adds zeros at its ends.
    pub fn zero_border(&self, value: Value) -> Option<(Value, &[Padding])> {
        let Instruction { op: Op::Pad(border), operands, .. } = self.definition(value) else { return None };
        let is_border = border.iter().all(|axis| axis.low >= 0 && axis.high >= 0 && axis.interior == 0);
        (is_border && self.splat(operands[1])?.bytes.iter().all(|&byte| byte == 0))
            .then_some((operands[0], border))
    }

    /// The op that the computation is, if it applies one commutative op to its two parameters.
    pub fn as_commutative_op(&self) -> Option<BinaryOp> {
        use BinaryOp::*;
        let (&[left, right], &[result]) = (self.parameters(), self.results()) else { return None };
        let Instruction { op, operands, .. } = self.definition(result);
        match op {
            Op::Elementwise(Elementwise::Binary(
                op @ (Add | Multiply | Maximum | Minimum | And | Or | Xor),
            )) if *operands == [left, right] || *operands == [right, left] => Some(*op),
            _ => None,
        }
    }

    /// Whether each instruction has an effect or contributes to one or to `roots`.
    pub fn live_instructions(&self, roots: &[Value]) -> Vec<bool> {
        let mut live = vec![false; self.instructions.len()];
        for &root in roots {
            live[self.position(root)] = true;
        }
        for (position, instruction) in self.instructions.iter().enumerate().rev() {
            live[position] |= instruction.op.has_effect();
            if live[position] {
                for &operand in &instruction.operands {
                    live[self.position(operand)] = true;
                }
            }
        }
        live
    }
}
