//! The kernel IR and its just-in-time compiler.
//!
//! A [`Builder`] turns calls into a [`Kernel`]: structured loops over scalar integers, vectors and masks.
//! [`Code::link`] makes kernels callable, as machine code or through the portable interpreter.

mod builder;
mod code;
mod formula;
mod image;
mod interpreter;
mod ir;
mod isa;
mod math;
mod semantics;
mod types;
mod x86;

pub use builder::Builder;
pub use code::{Code, Error};
pub use formula::{Formula, Term};
pub use ir::Kernel;
pub use isa::Isa;
pub use types::{
    Address, BinaryOp, Compare, Extent, Int, IntOp, Lane, LaneFunction, Mask, Memory, Storage, UnaryOp,
    Variable, Vector,
};
