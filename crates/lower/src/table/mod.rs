//! The ops that are lowered here and not by `XlaCompiler`: those that it lowers slowly, or to something
//! slow or unlike eager, and those so common that its cost for each node would show.

mod activations;
mod arithmetic;
mod checks;
mod factor;
mod gather;
mod irregular;
mod lists;
mod matrices;
mod normalise;
mod piles;
mod quantise;
mod random;
mod reductions;
mod resize;
mod scatter;
mod shapes;
mod slices;
mod special;
mod state;
mod validated;
mod windows;

pub use reductions::mean_of_floats;
use xlarun_hlo::{DType, Expr};

use crate::call::{Call, Lower};
use crate::frame::Result;
use crate::item::Item;

/// How to lower an op. Any but `Items` may give `Stop::Delegate`.
#[derive(Clone, Copy)]
pub enum Entry {
    /// An elementwise function, which gets half-precision operands as `f32`.
    Unary(for<'a> fn(Expr<'a>) -> Expr<'a>),
    Binary(for<'a> fn(Expr<'a>, Expr<'a>) -> Expr<'a>),
    One(for<'a> fn(&mut Call<'a, '_>) -> Result<Expr<'a>>),
    Many(Lower),
    /// An op whose inputs or outputs need not be tensors.
    Items(fn(&mut Call) -> Result<Vec<Item>>),
}

pub fn entry(op: &str) -> Option<Entry> {
    let sections = [
        state::entry,
        arithmetic::entry,
        shapes::entry,
        activations::entry,
        reductions::entry,
        matrices::entry,
        slices::entry,
        windows::entry,
        gather::entry,
        scatter::entry,
        lists::entry,
        checks::entry,
        random::entry,
        factor::entry,
        resize::entry,
        normalise::entry,
        quantise::entry,
        special::entry,
        validated::entry,
        irregular::entry,
    ];
    sections.iter().find_map(|section| section(op))
}

impl Entry {
    /// The outputs of an op on tensors, rounded to the node's output types.
    pub fn apply<'a>(self, call: &mut Call<'a, '_>) -> Result<Vec<Expr<'a>>> {
        let outputs = match self {
            Self::Unary(lower) => vec![lower(call.input(0)?.widen())],
            Self::Binary(lower) => vec![lower(call.input(0)?.widen(), call.input(1)?.widen())],
            Self::One(lower) => vec![lower(call)?],
            Self::Many(lower) => lower(call)?,
            Self::Items(_) => Vec::new(),
        };
        outputs.into_iter().enumerate().map(|(index, x)| Ok(x.convert(call.output_dtype(index)?))).collect()
    }
}

/// Whether TensorFlow takes a tensor to be true: a scalar if it is not zero, another if it is not empty.
pub fn truth(x: Expr) -> Expr {
    match x.dtype() {
        _ if x.rank() > 0 => x.build(|b| b.scalar(DType::Pred, b.ty(x.value).elements() as f64)),
        DType::Pred => x,
        _ => x.ne(0.0),
    }
}

/// `[1, 2, 3]` as TensorFlow's messages write it, with `separator` between the numbers.
fn listed<T: ToString>(values: impl IntoIterator<Item = T>, separator: &str) -> String {
    format!("[{}]", values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(separator))
}
