//! The tensor IR: statically shaped, dense row-major tensors in SSA form, with no tuples or calls.

#![forbid(unsafe_code)]

mod builder;
mod computation;
mod elementwise;
mod evaluate;
pub mod export;
mod expr;
pub mod import;
mod infer;
mod label;
mod op;
pub mod passes;
mod text;
mod types;
mod verify;

pub use builder::Builder;
pub use computation::{Computation, Instruction, Region, Value};
pub use elementwise::{BinaryOp, Comparison, Elementwise, UnaryOp};
pub use evaluate::evaluate;
pub use expr::{Expr, broadcast_dims};
pub use infer::{TypeError, infer};
pub use label::Label;
pub use op::*;
pub use text::ParseError;
pub use types::{DType, Literal, TensorType, View, ViewMut, strides};
pub use verify::verify;
