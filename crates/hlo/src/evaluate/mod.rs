//! The reference evaluator: each op written as plainly as it can be, as an oracle for tests.

mod complex;
mod indexing;
mod linear;
mod lines;
mod random;
mod reductions;
mod scalar;
mod tensor;

use cranelift_entity::SecondaryMap;

use crate::{Computation, Elementwise, Literal, Op, TensorType, Value};
use scalar::Scalar;
use tensor::Tensor;

#[derive(Debug, thiserror::Error)]
#[error("the evaluator does not know {0}")]
pub struct Unknown(String);

pub fn evaluate(computation: &Computation, arguments: &[Literal]) -> Result<Vec<Literal>, Unknown> {
    Ok(call(computation, arguments.iter().map(Tensor::from).collect())?
        .iter()
        .map(Tensor::to_literal)
        .collect())
}

fn call(computation: &Computation, arguments: Vec<Tensor>) -> Result<Vec<Tensor>, Unknown> {
    let mut values = SecondaryMap::<Value, Option<Tensor>>::new();
    let get = |values: &SecondaryMap<_, Option<Tensor>>, list: &[Value]| {
        list.iter().filter_map(|&value| values[value].clone()).collect()
    };
    for instruction in computation.instructions() {
        let types = computation.types(&instruction.results().collect::<Vec<_>>());
        let results = match instruction.op {
            Op::Parameter { index, .. } => vec![arguments[index].clone()],
            _ => apply(&instruction.op, get(&values, &instruction.operands), &types)?,
        };
        instruction.results().zip(results).for_each(|(value, tensor)| values[value] = Some(tensor));
    }
    Ok(get(&values, computation.results()))
}

/// Calls a region that takes and returns scalars.
fn call_scalars(
    region: &Computation,
    arguments: impl IntoIterator<Item = Scalar>,
) -> Result<Vec<Scalar>, Unknown> {
    let tensors = region
        .parameters()
        .iter()
        .zip(arguments)
        .map(|(&parameter, x)| Tensor::generate(region.ty(parameter), |_| x));
    Ok(call(region, tensors.collect())?.iter().map(|result| result.at(&[])).collect())
}

fn apply(op: &Op, mut operands: Vec<Tensor>, types: &[TensorType]) -> Result<Vec<Tensor>, Unknown> {
    match op {
        Op::While { condition, body } => {
            while call(condition, operands.clone())?[0].at(&[]).is_true() {
                let next = call(body, operands.clone())?;
                operands.splice(..next.len(), next);
            }
            Ok(operands[..types.len()].to_vec())
        }
        Op::Conditional(branches) => {
            let branch = usize::try_from(operands.remove(0).at(&[]).integer()).unwrap_or(usize::MAX);
            call(&branches[branch.min(branches.len() - 1)], operands)
        }
        Op::Print(_) => Ok(Vec::new()),
        Op::Foreign { .. } => Err(Unknown("what the host computes".into())),
        Op::Constant(literal) => Ok(vec![literal.into()]),
        Op::Reinterpret(_) | Op::Elementwise(Elementwise::Bitcast(_)) => {
            Ok(vec![(&Literal::new(types[0].clone(), operands[0].to_literal().bytes)).into()])
        }
        &Op::Scan { op, axis, exclusive, reverse } => {
            Ok(vec![lines::scan(op, axis, exclusive, reverse, &operands[0])])
        }
        Op::Sort { axis, less } => lines::sort(*axis, less, &operands),
        Op::TopK(_) => Ok(lines::top(&operands[0], types)),
        Op::Fft { kind, lengths } => Ok(vec![linear::fourier(*kind, lengths, &operands[0], &types[0])]),
        Op::Cholesky => Ok(vec![linear::cholesky(&operands[0])]),
        &Op::TriangularSolve { lower, unit_diagonal } => {
            Ok(vec![linear::solve(lower, unit_diagonal, &operands)])
        }
        Op::Philox { distribution, ty } => Ok(vec![random::sample(*distribution, ty, &operands)]),
        Op::SelectAndScatter { window, select, scatter } => {
            Ok(vec![reductions::select_and_scatter(window, select, scatter, &operands)?])
        }
        Op::Elementwise(op) => Ok(vec![Tensor::generate(&types[0], |index| {
            let elements: Vec<_> = operands.iter().map(|operand| operand.at(index)).collect();
            scalar::apply(*op, &elements, operands[operands.len() - 1].ty.dtype)
        })]),
        Op::Scatter { indexing, combine } => indexing::scatter(indexing, combine, operands),
        Op::Reduce { axes, combine } => reductions::reduce(axes, combine, &operands, types),
        Op::ReduceWindow { window, combine } => reductions::reduce_window(window, combine, &operands, types),
        Op::Dot(axes) => Ok(vec![reductions::dot(axes, &operands, &types[0])]),
        Op::Convolution { window, feature_groups, batch_groups } => {
            Ok(vec![reductions::convolution(window, *feature_groups, *batch_groups, &operands, &types[0])])
        }
        _ => {
            Ok(vec![indexing::rearrange(op, &operands, &types[0]).ok_or_else(|| Unknown(format!("{op:?}")))?])
        }
    }
}
