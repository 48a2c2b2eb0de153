//! Has compiled code call TensorFlow's own kernel, for a node that has no lowering but whose shapes are known.
//!
//! The function then stays whole, loops included, and the node's results are exactly eager's.

use xlarun_hlo::{Expr, TensorType};
use xlarun_proto::Status;

use crate::XlaInput;
use crate::call::Call;
use crate::constants::{Constancy, SMALL};
use crate::frame::{Result, Stop};
use crate::report::Action;
use crate::support::can_evaluate;

impl<'a> Call<'a, '_> {
    /// The node's outputs, or else `refusal`, which says why it has no lowering.
    pub fn borrow_kernel(&mut self, refusal: Status) -> Result<Vec<Expr<'a>>> {
        let options = self.lowering.options;
        let symbols: Result<Vec<_>> = (0..self.inputs.len()).map(|index| self.symbol(index)).collect();
        let is_possible = options.fallback
            && options.host_calls
            && can_evaluate(self.node)
            && !self.node.outputs.is_empty();
        let (Ok(symbols), true) = (symbols, is_possible) else { return Err(Stop::Refused(refusal)) };

        let (node, mut shapes) = (self.node.detached(), None);
        // The code is specialised to arguments only if the shapes depend on them.
        for most in [Constancy::Static, Constancy::Sizes] {
            let describe = |&symbol| {
                let (facts, ty) = (&self.lowering.symbols[symbol], self.lowering.ty(symbol).clone());
                let is_sizes = facts.constancy <= most && ty.dtype.is_integer() && ty.elements() <= SMALL;
                let literal = is_sizes.then(|| self.lowering.evaluate(symbol).ok()).flatten();
                literal.map_or(XlaInput::Tensor(ty), XlaInput::Constant)
            };
            if shapes.is_none() {
                let inputs: Vec<_> = symbols.iter().map(describe).collect();
                shapes = self.lowering.kernels.output_shapes(&node, &inputs);
            }
        }
        let Some(shapes) = shapes else { return Err(Stop::Refused(refusal)) };
        let typed = shapes.into_iter().enumerate();
        let results = typed.map(|(index, dims)| Ok(TensorType::new(self.output_dtype(index)?, dims)));
        let results = results.collect::<Result<_>>()?;

        let operands = self.inputs(0..symbols.len())?;
        self.lowering.note_borrowed(refusal);
        Ok(self.call_host(Action::Compute(node), &operands, results))
    }
}
