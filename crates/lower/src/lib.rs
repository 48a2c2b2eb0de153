//! Lowers a TensorFlow function, for one set of argument types, to the tensor IR.
//!
//! One walk over the nodes builds the IR. Control flow, variables, lists and checks are handled here, the
//! common ops come from a table, and TensorFlow's `XlaCompiler` lowers each remaining node on its own.

#![forbid(unsafe_code)]

mod borrow;
mod branches;
mod call;
mod constants;
mod counters;
mod delegate;
mod entry;
mod frame;
mod interface;
mod item;
mod loops;
mod masked;
mod ranges;
mod report;
mod support;
mod table;
mod tensors;
mod walk;

pub use entry::lower;
pub use interface::*;
pub use report::{PileOp, Report};
pub use support::is_ordered;
pub use tensors::{data_type, dtype, known_dims, to_proto};
