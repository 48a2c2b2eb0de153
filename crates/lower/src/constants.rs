//! Values that are needed at compile time. TensorFlow's CPU kernels compute them, on demand.

use std::rc::Rc;

use xlarun_graph::Node;
use xlarun_hlo::{Literal, TensorType, Value};
use xlarun_proto::tensorflow::TensorProto;

use crate::Parameter;
use crate::frame::{Lowering, Result, Stop, unsupported};
use crate::item::Symbol;

use crate::support::can_evaluate;
use crate::tensors::{to_literal, to_proto};

/// Constants with at most this many elements are computed as soon as they are met.
pub const SMALL: usize = 64;

/// What a tensor's value depends on, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Constancy {
    /// Constants and shapes.
    Static,
    /// Also small integer arguments, which are likely to be sizes.
    Sizes,
    /// Also arguments that are likely to differ on every call.
    Data,
    Runtime,
}

#[derive(Clone)]
pub enum Origin<'l> {
    Argument(usize),
    /// The value of a cell when the call begins.
    Initial(Parameter),
    /// A constant string tensor.
    Text(&'l TensorProto),
    Output(Rc<Application<'l>>, usize),
    Computed,
}

/// A stateless node, and the tensors that it was applied to.
pub struct Application<'l> {
    pub node: &'l Node,
    pub inputs: Vec<Symbol>,
}

pub struct Facts<'l> {
    pub ty: TensorType,
    /// The frame that computes it, and its value there.
    pub home: Option<(usize, Value)>,
    pub literal: Option<Literal>,
    pub origin: Origin<'l>,
    pub constancy: Constancy,
}

impl<'l> Facts<'l> {
    pub fn new(ty: TensorType, origin: Origin<'l>, constancy: Constancy) -> Self {
        Self { ty, home: None, literal: None, origin, constancy }
    }
}

impl<'l> Lowering<'l> {
    /// Notes that the new symbols among `outputs` are what `node` computes from `inputs`.
    pub fn record(&mut self, node: &'l Node, inputs: Vec<Symbol>, outputs: &[Symbol]) {
        let mut constancy =
            inputs.iter().map(|&input| self.symbols[input].constancy).max().unwrap_or(Constancy::Static);
        // The longest of some lengths repeats far more often than the lengths do.
        if constancy == Constancy::Sizes && matches!(node.op(), "Max" | "Min" | "Sum" | "ArgMax" | "ArgMin") {
            constancy = Constancy::Data;
        }
        if !can_evaluate(node) {
            constancy = Constancy::Runtime;
        }
        let application = Rc::new(Application { node, inputs });
        for (index, &output) in outputs.iter().enumerate() {
            let facts = &mut self.symbols[output];
            if facts.literal.is_none() {
                (facts.origin, facts.constancy) = (Origin::Output(application.clone(), index), constancy);
            }
        }
    }

    /// The value of a tensor that depends on no argument.
    pub fn known(&mut self, symbol: Symbol) -> Option<Literal> {
        (self.symbols[symbol].constancy == Constancy::Static).then(|| self.evaluate(symbol).ok()).flatten()
    }

    /// The value of a tensor that an op cannot be compiled without. The code is then specialised to the
    /// arguments that it comes from.
    pub fn demand(&mut self, symbol: Symbol) -> Result<Literal> {
        if let Some(only) = self.only_possible_value(symbol) {
            return Ok(only);
        }
        let facts = &self.symbols[symbol];
        let is_argument = matches!(facts.origin, Origin::Argument(_));
        match facts.constancy {
            Constancy::Runtime if is_argument => unsupported("it needs the values of a large argument"),
            Constancy::Runtime => Err(Stop::NeedsValue),
            Constancy::Data if self.options.fallback && !is_argument => Err(Stop::NeedsValue),
            _ => self.evaluate(symbol),
        }
    }

    /// The value of a scalar that is clamped from both sides to one integer.
    fn only_possible_value(&self, symbol: Symbol) -> Option<Literal> {
        let ty = Some(self.ty(symbol)).filter(|ty| ty.rank() == 0)?;
        let (low, high) = self.range(symbol)?;
        (low == high).then(|| Literal::from_bits(ty.dtype, low as u64))
    }

    pub fn evaluate(&mut self, wanted: Symbol) -> Result<Literal> {
        let mut pending = vec![wanted];
        while let Some(&symbol) = pending.last() {
            if self.symbols[symbol].literal.is_some() {
                pending.pop();
                continue;
            }
            let literal = match self.symbols[symbol].origin.clone() {
                Origin::Argument(index) => {
                    self.by_value.insert(index);
                    self.argument_values[index].clone()
                }
                Origin::Output(application, index) => {
                    let known: Option<Vec<_>> =
                        application.inputs.iter().map(|&x| self.symbols[x].literal.clone()).collect();
                    let Some(inputs) = known else {
                        pending.extend(&application.inputs);
                        continue;
                    };
                    self.fold(application.node, inputs)?.get(index).cloned()
                }
                Origin::Initial(_) | Origin::Text(_) | Origin::Computed => None,
            };
            self.symbols[symbol].literal = Some(literal.ok_or(Stop::NeedsValue)?);
        }
        self.symbols[wanted].literal.clone().ok_or(Stop::NeedsValue)
    }

    /// What the node's CPU kernel gives.
    pub fn fold(&mut self, node: &Node, inputs: Vec<Literal>) -> Result<Vec<Literal>> {
        let key = (node.detached(), inputs);
        if let Some(outputs) = self.memo.folded.get(&key) {
            return Ok(outputs.clone());
        }
        let outputs = self.kernels.evaluate(&key.0, &key.1.iter().map(to_proto).collect::<Vec<_>>())?;
        let Some(outputs) = outputs.iter().map(to_literal).collect::<Option<Vec<_>>>() else {
            return unsupported("compiled code lacks the type of its output");
        };
        self.memo.folded.insert(key, outputs.clone());
        Ok(outputs)
    }
}
