//! Has `XlaCompiler` lower a node that the table leaves to it.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use xlarun_hlo::import::import;
use xlarun_hlo::{Computation, Expr, Literal};

use crate::XlaInput;
use crate::call::Call;
use crate::constants::SMALL;
use crate::frame::{Result, Stop, unsupported};
use crate::item::Tree;

/// Work that equal nodes share.
#[derive(Default)]
pub struct Memo {
    pub folded: FxHashMap<(Vec<u8>, Vec<Literal>), Vec<Literal>>,
    lowered: FxHashMap<(Vec<u8>, Vec<XlaInput>), Rc<Snippet>>,
}

struct Snippet {
    computation: Computation,
    parameters: Vec<usize>,
    updated: Vec<usize>,
}

impl<'a> Call<'a, '_> {
    pub fn delegate(&mut self) -> Result<Vec<Expr<'a>>> {
        let node = self.node.detached();
        let Some(mut needed) = self.lowering.kernels.xla_constant_inputs(&node, self.inputs.len()) else {
            return unsupported("there is no lowering for this op on these types");
        };
        (0..self.node.outputs.len()).try_for_each(|index| self.output_dtype(index).map(drop))?;
        let snippet = match self.snippet(&node, &needed) {
            // Some kernels need constants that they do not declare, or else give dynamic shapes.
            Err(Stop::Refused(error))
                if error.message.contains("compile-time constant")
                    || error.message.contains("depends on data") =>
            {
                for (index, needed) in needed.iter_mut().enumerate() {
                    let ty = self.symbol(index).map(|symbol| self.lowering.ty(symbol));
                    *needed |= ty.is_ok_and(|ty| ty.dtype.is_integer() && ty.elements() <= SMALL);
                }
                self.snippet(&node, &needed)
            }
            other => other,
        }?;
        let mut arguments = Vec::new();
        for &index in &snippet.parameters {
            arguments
                .push(self.variable(index).map(|cell| self.read(cell)).or_else(|_| self.input(index))?.value);
        }
        let results = self.builder.borrow_mut().inline(&snippet.computation, &arguments);
        let mut results: Vec<_> = results.into_iter().map(|value| self.expr(value)).collect();
        if results.len() != self.node.outputs.len() + snippet.updated.len() {
            return unsupported("XlaCompiler did not lower every output");
        }
        for (&index, new) in snippet.updated.iter().zip(results.split_off(self.node.outputs.len())) {
            self.assign(self.variable(index)?, new)?;
        }
        Ok(results)
    }

    fn snippet(&mut self, node: &[u8], needed: &[bool]) -> Result<Rc<Snippet>> {
        let mut inputs = Vec::new();
        for (index, &needed) in needed.iter().enumerate() {
            if let Tree::Variable(_) | Tree::Opaque(_) = self.inputs[index] {
                inputs.push(XlaInput::Variable(self.read(self.variable(index)?).ty()));
                continue;
            }
            let symbol = self.symbol(index)?;
            let ty = self.lowering.ty(symbol).clone();
            inputs.push(
                if needed || (self.is_static(index) && ty.dtype.is_integer() && ty.elements() <= SMALL) {
                    XlaInput::Constant(self.lowering.demand(symbol)?)
                } else {
                    XlaInput::Tensor(ty)
                },
            );
        }
        let key = (node.to_vec(), inputs);
        if let Some(snippet) = self.lowering.memo.lowered.get(&key) {
            return Ok(snippet.clone());
        }
        let lowered = self.lowering.kernels.xla_lower(node, &key.1)?;
        let computation = import(&lowered.module)?;
        if computation.parameters().len() != lowered.parameters.len() {
            return unsupported("XlaCompiler gave it parameters of its own");
        }
        let snippet =
            Rc::new(Snippet { computation, parameters: lowered.parameters, updated: lowered.updated });
        self.lowering.memo.lowered.insert(key, snippet.clone());
        Ok(snippet)
    }
}
