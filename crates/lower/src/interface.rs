//! What lowering is given, what it needs of TensorFlow, and what it returns.

use serde::{Deserialize, Serialize};
use xlarun_graph::Placement;
use xlarun_hlo::{Computation, DType, Literal, TensorType, View, ViewMut};
use xlarun_proto::Status;
use xlarun_proto::tensorflow::TensorProto;
use xlarun_proto::xla::HloModuleProto;

use crate::Report;

/// TensorFlow's kernels. A node is a serialised `NodeDef`.
pub trait Kernels {
    /// Runs the node's CPU kernel.
    fn evaluate(&self, node: &[u8], inputs: &[TensorProto]) -> Result<Vec<TensorProto>, Status>;

    /// Which inputs `XlaCompiler` needs the values of, or `None` if it has no kernel for the node.
    fn xla_constant_inputs(&self, node: &[u8], inputs: usize) -> Option<Vec<bool>>;

    fn xla_lower(&self, node: &[u8], inputs: &[XlaInput]) -> Result<XlaLowering, Status>;

    /// The shapes of the node's outputs, if its inputs decide them and `compute` can run it.
    fn output_shapes(&self, node: &[u8], inputs: &[XlaInput]) -> Option<Vec<Vec<usize>>>;

    /// Runs the node's CPU kernel, from compiled code.
    fn compute(&self, node: &[u8], inputs: &[View], outputs: &mut [ViewMut]) -> Result<(), Status>;
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum XlaInput {
    Tensor(TensorType),
    Constant(Literal),
    Variable(TensorType),
}

/// A module that returns a node's outputs, then the new values of the variables in `updated`.
pub struct XlaLowering {
    pub module: HloModuleProto,
    /// The input that each parameter takes.
    pub parameters: Vec<usize>,
    pub updated: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// Whether a part of the function may be left to TensorFlow.
    pub fallback: bool,
    /// Whether the platform runs `Op::Print` and `Op::Foreign`.
    pub host_calls: bool,
}

/// What is known of an argument when its function is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Argument {
    Tensor(TensorType),
    Variable(TensorType),
    /// The same variable as an earlier argument.
    Alias(usize),
    Uninitialized,
    /// A TensorList, whose elements have one shape unless none is set.
    List {
        dtype: DType,
        length: usize,
        element: Option<Vec<usize>>,
    },
    /// Something that compiled code can only pass on.
    Opaque,
}

/// The most elements that an argument may have for code to be specialised to its value.
pub const MAX_CONSTANT_ELEMENTS: usize = 1024;

pub enum Outcome {
    Lowered(Box<Lowered>),
    Refused(Refused),
}

pub struct Lowered {
    pub computation: Computation,
    pub linkage: Linkage,
    /// The nodes that compiled code has TensorFlow's kernels compute, and why.
    pub borrowed: Vec<Refusal>,
}

/// How a function's arguments and outputs meet a computation's parameters and results.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Linkage {
    pub parameters: Vec<(Parameter, TensorType)>,
    pub results: Vec<TensorType>,
    /// One for each result of the function.
    pub outputs: Vec<Output>,
    /// Pairs of a variable argument and the result that is its new value.
    pub updates: Vec<(usize, usize)>,
    pub streams: Vec<Stream>,
    /// What each `Op::Print` and `Op::Foreign` means. Its label is an index into these.
    pub reports: Vec<Report>,
    /// An `s32` result: the index of the report of the first check that failed, or `i32::MAX`.
    pub status: Option<usize>,
    /// The arguments whose values are built in.
    pub by_value: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Parameter {
    /// A tensor, a variable's value, or a list's elements stacked.
    Argument(usize),
    /// A stream's state.
    Stream(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    Result(usize),
    Argument(usize),
    /// The value of a variable that the function does not write.
    Variable(usize),
    /// A list of the first `length` (an `s32` result) rows of the result `elements`.
    List {
        elements: usize,
        length: usize,
    },
    /// The list that the host holds under the number in the result `top`.
    Pile {
        top: usize,
        element: TensorType,
    },
}

/// The Philox stream of one seeded random op. Its state is `u64[3]`: seed, offset and second seed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stream {
    /// The steps through calls, loops and branches to its node, which are the same in every lowering.
    pub path: Vec<u64>,
    /// Both zero if the op is not seeded.
    pub seeds: [u64; 2],
    pub advance: Advance,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Advance {
    /// Each call adds this to the offset.
    By(u64),
    /// This result is the new state.
    To(usize),
}

/// A function that cannot be compiled whole.
pub struct Refused {
    /// One for each node of the function.
    pub placements: Vec<Placement>,
    pub refusals: Vec<Refusal>,
    /// The arguments whose values were looked at.
    pub by_value: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub function: String,
    pub node: String,
    pub op: String,
    pub reason: Status,
}
