//! Assertions and printing. TensorFlow's own kernels write the messages, on the host.

use xlarun_hlo::{DType, Expr, TensorType};
use xlarun_proto::Status;

use super::Entry::{self, *};
use crate::call::Call;
use crate::constants::{Constancy, Facts, Origin};
use crate::frame::{Result, unsupported};
use crate::item::{Item, Tree};
use crate::report::Action;

pub fn entry(op: &str) -> Option<Entry> {
    Some(Items(match op {
        "Assert" => |c| {
            let holds = c.ranked::<0>(0)?.0;
            if !holds.is_always(1.0) {
                c.fail_as_kernel_does(!holds, &format!("assertion failed: {}", c.node.def.name))?;
            }
            Ok(Vec::new())
        },
        "CheckNumerics" | "CheckNumericsV2" => |c| {
            let (x, message) = (c.input(0)?, c.node.text("message"));
            c.fail_as_kernel_does(!x.is_finite(), &format!("{message} : Tensor had Inf or NaN values"))?;
            Ok(c.inputs.to_vec())
        },
        "PrintV2" => |c| {
            if !c.lowering.options.host_calls {
                return unsupported("this platform cannot print");
            }
            let (action, tensors) = on_host(c)?;
            c.report(c.scalar(DType::Pred, 1.0), Status::internal("tf.print failed"), &tensors, action);
            Ok(Vec::new())
        },
        "StringFormat" | "AsString" | "StringJoin" => text,
        _ => return None,
    }))
}

impl<'a> Call<'a, '_> {
    /// Fails the call if any element of `bad` holds, with the error of the node's own CPU kernel.
    pub fn fail_as_kernel_does(&mut self, bad: Expr<'a>, summary: &str) -> Result<()> {
        let (action, tensors) = on_host(self)?;
        self.fail_if(bad, summary, &tensors, action);
        Ok(())
    }
}

fn on_host<'a>(c: &mut Call<'a, '_>) -> Result<(Action, Vec<Expr<'a>>)> {
    let mut reported = Vec::new();
    let value = c.lowering.on_host(c.node, c.inputs, &mut reported, 0)?;
    Ok((Action::Run(value), reported.into_iter().map(|symbol| c.load(symbol)).collect()))
}

/// A string that is only computed if a message needs it.
fn text(c: &mut Call) -> Result<Vec<Item>> {
    let inputs = c.inputs.iter().map(|item| match item {
        &Tree::Tensor(symbol) | &Tree::Text(symbol) => Ok(symbol),
        _ => unsupported("it works on strings that are not constants"),
    });
    let inputs = inputs.collect::<Result<_>>()?;
    let symbol = c.lowering.symbols.push(Facts::new(
        TensorType::scalar(DType::U8),
        Origin::Computed,
        Constancy::Runtime,
    ));
    c.lowering.record(c.node, inputs, &[symbol]);
    Ok(vec![Tree::Text(symbol)])
}
