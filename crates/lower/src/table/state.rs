//! Constants, identities, calls, control flow, optionals and whole variables.

use xlarun_hlo::{DType, Expr, Literal, TensorType};
use xlarun_proto::tensorflow::DataType;

use super::Entry::{self, *};
use super::{listed, truth};
use crate::branches::{lower_case, lower_if};
use crate::call::Call;
use crate::constants::{Constancy, Facts, Origin, SMALL};
use crate::frame::{Result, invalid, unsupported};
use crate::item::{Item, Tree};
use crate::loops::lower_while;
use crate::tensors::{listed_bytes, to_literal, type_of};

pub fn entry(op: &str) -> Option<Entry> {
    Some(match op {
        "Const" => Items(constant),
        "Identity"
        | "IdentityN"
        | "StopGradient"
        | "PreventGradient"
        | "Snapshot"
        | "PlaceholderWithDefault"
        | "_EagerConst"
        | "DebugGradientIdentity"
        | "GuaranteeConst"
        | "DeepCopy"
        | "NoOp"
        | "XlaSharding"
        | "XlaOptimizationBarrier" => Items(|c| Ok(c.inputs.to_vec())),
        "EnsureShape" => Items(ensure_shape),
        "ToBool" => One(|c| Ok(truth(c.input(0)?))),

        "PartitionedCall" | "StatefulPartitionedCall" => {
            Items(|c| c.lowering.call(c.node.function("f"), c.inputs))
        }
        "XlaCompile" => Items(|c| {
            let successful = c.lowering.define_constant(Literal::scalar(DType::Pred, 1.0));
            Ok(vec![Tree::Key(c.node.function("function").into()), Tree::Tensor(successful)])
        }),
        "XlaRun" => Items(|c| match c.inputs.split_last() {
            Some((Tree::Key(function), arguments)) => c.lowering.call(function, arguments),
            _ => unsupported("its key is made outside the function"),
        }),
        "If" | "StatelessIf" => Items(lower_if),
        "Case" | "StatelessCase" => Items(lower_case),
        "While" | "StatelessWhile" => Items(lower_while),
        "FakeParam" | "OptionalNone" => Items(|_| Ok(vec![Tree::Absent])),
        "OptionalFromValue" => Items(|c| Ok(vec![Tree::Optional(c.inputs.to_vec())])),
        "OptionalGetValue" => Items(|c| match c.inputs {
            [Tree::Optional(parts)] => Ok(parts.clone()),
            _ => unsupported("its optional has no value, or is made outside the function"),
        }),

        "ReadVariableOp" => Items(read),
        "VarIsInitializedOp" => One(|c| c.variable(0).map(|_| c.scalar(DType::Pred, 1.0))),
        "VariableShape" => One(|c| {
            let dims = c.read(c.variable(0)?).dims();
            Ok(c.vector(c.output_dtype(0)?, dims.into_iter().map(|dim| dim as i64)))
        }),
        "AssignVariableOp" => Many(|c| update(c, c.node.flag("validate_shape"), |_, new| new)),
        "AssignAddVariableOp" => Many(|c| update(c, true, |old, step| old + step)),
        "AssignSubVariableOp" => Many(|c| update(c, true, |old, step| old - step)),
        _ => return None,
    })
}

fn constant(c: &mut Call) -> Result<Vec<Item>> {
    let Some(proto) = c.node.tensor("value") else { return invalid("it has no value") };
    if proto.dtype() == DataType::DtString {
        let facts = Facts::new(TensorType::scalar(DType::U8), Origin::Text(proto), Constancy::Runtime);
        return Ok(vec![Tree::Text(c.lowering.symbols.push(facts))]);
    }
    let Some(ty) = type_of(proto) else { return unsupported("compiled code lacks its type") };
    let listed = listed_bytes(proto, ty.dtype);
    let literal = if ty.elements() > SMALL
        && proto.tensor_content.is_empty()
        && listed.len() == ty.dtype.bytes()
    {
        Literal::new(TensorType::scalar(ty.dtype), listed)
    } else {
        let Some(literal) = to_literal(proto) else { return invalid("its value is malformed or too large") };
        literal
    };
    let Some(repeated) = literal.splat().filter(|_| ty.elements() > SMALL) else {
        return Ok(vec![Tree::Tensor(c.lowering.define_constant(literal))]);
    };
    let symbol = c.lowering.define(c.constant(repeated).broadcast_to(&ty.dims).value);
    c.lowering.record(c.node, Vec::new(), &[symbol]);
    Ok(vec![Tree::Tensor(symbol)])
}

fn ensure_shape(c: &mut Call) -> Result<Vec<Item>> {
    if let (Some(shape), Ok(dims)) = (c.node.shape("shape").filter(|shape| !shape.unknown_rank), c.dims(0)) {
        let fits =
            shape.dim.iter().zip(&dims).all(|(wanted, &dim)| wanted.size < 0 || wanted.size == dim as i64);
        if !fits || shape.dim.len() != dims.len() {
            let (found, wanted) = (listed(dims, ","), listed(shape.dim.iter().map(|dim| dim.size), ","));
            return invalid(format!(
                "Shape of tensor {found} is not compatible with expected shape {wanted}."
            ));
        }
    }
    Ok(c.inputs.to_vec())
}

fn read(c: &mut Call) -> Result<Vec<Item>> {
    let (cell, wanted) = (c.variable(0)?, c.output_dtype(0)?);
    match c.lowering.read(cell) {
        Some(symbol) if c.lowering.ty(symbol).dtype == wanted => Ok(vec![Tree::Tensor(symbol)]),
        _ => invalid(format!("the variable is not of type {wanted}")),
    }
}

fn update<'a>(
    c: &mut Call<'a, '_>,
    keeps_shape: bool,
    combine: fn(Expr<'a>, Expr<'a>) -> Expr<'a>,
) -> Result<Vec<Expr<'a>>> {
    let (cell, operand) = (c.variable(0)?, c.input(1)?);
    let old = c.read(cell);
    if old.dtype() != operand.dtype() || (keeps_shape && old.dims() != operand.dims()) {
        return invalid(format!("a variable of type {} cannot be updated with a {}", old.ty(), operand.ty()));
    }
    c.assign(cell, combine(old, operand)).map(|()| Vec::new())
}
