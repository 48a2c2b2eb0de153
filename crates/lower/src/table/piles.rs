//! Lists with no bound, in which a loop saves values for its gradient. The host holds their elements, and
//! compiled code holds a number for the last one. Zero stands for the empty list.

use xlarun_hlo::{DType, TensorType};

use crate::call::Call;
use crate::constants::SMALL;
use crate::frame::{Result, unsupported};
use crate::item::{Item, Pile, Symbol, Tree};
use crate::report::{Action, PileOp};
use crate::tensors::dtype;

pub fn empty(c: &mut Call) -> Result<Vec<Item>> {
    // The host keeps every element until the call ends, which an outer loop might put off for ever.
    let is_possible = c.lowering.options.host_calls && !c.lowering.frames.iter().any(|frame| frame.is_loop);
    let Some(dtype) = dtype(c.node.dtype("element_dtype")).filter(|_| is_possible) else {
        return unsupported("the list has no bound: give its loop maximum_iterations");
    };
    let top = c.lowering.define(c.scalar(DType::S64, 0.0).value);
    Ok(vec![Tree::Pile(Box::new(Pile { dtype, top, element: Tree::Absent }))])
}

pub fn push(c: &mut Call, pile: &Pile<Symbol>) -> Result<Vec<Item>> {
    let (top, x, symbol) = (c.load(pile.top), c.input(1)?, c.symbol(1)?);
    // The gradient of a loop pushes shapes, and needs them as constants when it pops them.
    let constant = (x.elements() <= SMALL).then(|| c.lowering.known(symbol)).flatten();
    let (own, is_alike) = (constant.map_or(Tree::Tensor(x.ty()), Tree::Repeated), |ty| ty == x.ty());
    let Some(element) = pile.element.join(&own).filter(|_| pile.element_type().is_none_or(is_alike)) else {
        return unsupported("its list's elements have different shapes");
    };
    let top = c.call_host(Action::Pile(PileOp::Push), &[top, x], vec![top.ty()])[0];
    Ok(vec![Tree::Pile(Box::new(Pile { top: c.lowering.define(top.value), element, ..*pile }))])
}

pub fn pop(c: &mut Call, pile: &Pile<Symbol>) -> Result<Vec<Item>> {
    let Some(ty) = pile.element_type() else {
        return unsupported("the shape of its list's elements is not known");
    };
    let top = c.load(pile.top);
    let results = c.call_host(Action::Pile(PileOp::Pop), &[top], vec![TensorType::scalar(DType::S64), ty]);
    let element = match &pile.element {
        Tree::Repeated(literal) => Tree::Tensor(c.lowering.define_constant(literal.clone())),
        _ => c.item(results[1]),
    };
    Ok(vec![Tree::Pile(Box::new(Pile { top: c.lowering.define(results[0].value), ..pile.clone() })), element])
}
