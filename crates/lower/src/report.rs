//! What the host does with the tensors that a failed check or a `tf.print` hands it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xlarun_graph::Node;
use xlarun_hlo::{Literal, View, ViewMut};
use xlarun_proto::tensorflow::TensorProto;
use xlarun_proto::{Message, Status};

use crate::Kernels;
use crate::constants::Origin;
use crate::frame::{Lowering, Result, unsupported};
use crate::item::{Item, Symbol, Tree};
use crate::tensors::to_proto;

pub(crate) type Describe = Arc<dyn Fn(&[Literal]) -> String + Send + Sync>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Report {
    /// The error to raise on a platform that cannot hand over tensors.
    pub summary: Status,
    pub(crate) action: Action,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Action {
    /// What writes the message is code, so serialising loses it.
    Fail(#[serde(skip)] Option<Describe>),
    /// Runs TensorFlow's own kernel, which prints or fails.
    Run(HostValue),
    /// Has this node's kernel compute the results of an `Op::Foreign`.
    Compute(Vec<u8>),
    Pile(PileOp),
}

/// An `Op::Foreign` on a list with no bound.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum PileOp {
    Push,
    Pop,
}

/// A tensor that the host computes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum HostValue {
    /// A serialised `TensorProto`.
    Constant(Vec<u8>),
    Reported(usize),
    Node(Vec<u8>, Vec<HostValue>),
}

/// How deeply string ops may nest in a message.
const MAX_DEPTH: usize = 8;

impl Report {
    /// False if it was deserialised, and can now give only its summary.
    pub fn is_whole(&self) -> bool {
        !matches!(self.action, Action::Fail(None))
    }

    /// Prints, or returns the check's error.
    pub fn deliver(&self, tensors: &[Literal], kernels: &dyn Kernels) -> std::result::Result<(), Status> {
        match &self.action {
            Action::Fail(Some(describe)) => Err(Status::new(self.summary.code, describe(tensors))),
            Action::Run(value) => value.compute(tensors, kernels).map(drop),
            Action::Fail(None) | Action::Compute(_) | Action::Pile(_) => Err(self.summary.clone()),
        }
    }

    pub fn pile_op(&self) -> Option<PileOp> {
        if let Action::Pile(op) = self.action { Some(op) } else { None }
    }

    /// Fills the results of an `Op::Foreign`, or returns its kernel's error.
    pub fn compute(
        &self,
        inputs: &[View],
        outputs: &mut [ViewMut],
        kernels: &dyn Kernels,
    ) -> std::result::Result<(), Status> {
        let Action::Compute(node) = &self.action else { return Err(self.summary.clone()) };
        kernels.compute(node, inputs, outputs)
    }
}

impl HostValue {
    fn compute(
        &self,
        tensors: &[Literal],
        kernels: &dyn Kernels,
    ) -> std::result::Result<TensorProto, Status> {
        match self {
            Self::Constant(proto) => Ok(TensorProto::decode(&proto[..])?),
            Self::Reported(index) => Ok(to_proto(&tensors[*index])),
            Self::Node(node, inputs) => {
                let inputs: std::result::Result<Vec<_>, _> =
                    inputs.iter().map(|x| x.compute(tensors, kernels)).collect();
                Ok(kernels.evaluate(node, &inputs?)?.into_iter().next().unwrap_or_default())
            }
        }
    }
}

impl Lowering<'_> {
    /// How the host runs `node`. Adds the tensors that it must be handed to `reported`.
    pub(crate) fn on_host(
        &self,
        node: &Node,
        inputs: &[Item],
        reported: &mut Vec<Symbol>,
        depth: usize,
    ) -> Result<HostValue> {
        let mut values = Vec::new();
        for input in inputs {
            values.push(match *input {
                Tree::Tensor(symbol) => {
                    reported.push(symbol);
                    HostValue::Reported(reported.len() - 1)
                }
                Tree::Text(symbol) => match &self.symbols[symbol].origin {
                    &Origin::Text(proto) => HostValue::Constant(proto.encode_to_vec()),
                    Origin::Output(application, _) if depth < MAX_DEPTH => {
                        let inputs: Vec<_> =
                            application.inputs.iter().map(|&input| self.item(input)).collect();
                        self.on_host(application.node, &inputs, reported, depth + 1)?
                    }
                    _ => return unsupported("its message is nested too deeply"),
                },
                _ => {
                    return unsupported(
                        "its message holds something other than numbers and constant strings",
                    );
                }
            });
        }
        Ok(HostValue::Node(node.detached(), values))
    }

    fn item(&self, symbol: Symbol) -> Item {
        let is_text = match &self.symbols[symbol].origin {
            Origin::Output(application, index) => crate::dtype(application.node.outputs[*index]).is_none(),
            origin => matches!(origin, Origin::Text(_)),
        };
        if is_text { Tree::Text(symbol) } else { Tree::Tensor(symbol) }
    }
}
