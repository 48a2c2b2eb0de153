//! Makes loops carry only what changes and is needed. Constants move into the regions that use them.

use cranelift_entity::{EntitySet, SecondaryMap};

use crate::{Builder, Computation, Instruction, Op, Region, TypeError, Value};

pub fn trim_loops(computation: &Computation) -> Result<Computation, TypeError> {
    trim(computation, &vec![Input::Parameter; computation.parameters().len()], computation.results())
}

/// What stands for a parameter in a trimmed region.
#[derive(Clone)]
enum Input {
    Parameter,
    /// A parameter that moves behind all those that stay in place.
    Invariant,
    /// A scalar constant, broadcast.
    Splat(crate::Literal),
    Unused,
}

/// The values that `roots` and effects need. A loop's result needs only the operands that reach it.
fn needed(computation: &Computation, roots: &[Value]) -> EntitySet<Value> {
    let mut needed = EntitySet::new();
    roots.iter().for_each(|&root| _ = needed.insert(root));
    for instruction in computation.instructions().iter().rev() {
        if instruction.op.has_effect() || instruction.results().any(|result| needed.contains(result)) {
            let live = live_operands(instruction, &needed);
            instruction
                .operands
                .iter()
                .zip(live)
                .filter(|(_, live)| *live)
                .for_each(|(&operand, _)| _ = needed.insert(operand));
        }
    }
    needed
}

fn live_operands(instruction: &Instruction, needed: &EntitySet<Value>) -> Vec<bool> {
    let Op::While { condition, body } = &instruction.op else {
        return vec![true; instruction.operands.len()];
    };
    let in_condition = condition.live_instructions(condition.results());
    let is_read = |(slot, &parameter): (usize, &Value)| {
        in_condition[condition.position(parameter)]
            || instruction.results().nth(slot).is_some_and(|result| needed.contains(result))
    };
    let read = condition.parameters().iter().enumerate().filter(|&entry| is_read(entry));
    let effects =
        body.instructions().iter().filter(|inner| inner.op.has_effect()).flat_map(|inner| &inner.operands);
    let mut pending: Vec<_> = read.map(|(slot, _)| body.parameters()[slot]).chain(effects.copied()).collect();
    let mut reached = vec![false; body.instructions().len()];
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut reached[body.position(value)], true) {
            match body.definition(value) {
                Instruction { op: Op::Parameter { index, .. }, .. } => {
                    pending.extend(body.results().get(*index))
                }
                inner => pending.extend(&inner.operands),
            }
        }
    }
    body.parameters().iter().map(|&parameter| reached[body.position(parameter)]).collect()
}

/// `source` with these inputs, returning `roots`.
fn trim(source: &Computation, inputs: &[Input], roots: &[Value]) -> Result<Computation, TypeError> {
    let mut b = Builder::new();
    let mut renamed = SecondaryMap::<Value, Value>::new();
    for slot in parameter_order(inputs) {
        renamed[source.parameters()[slot]] = b.parameter(source.ty(source.parameters()[slot]).clone());
    }
    let needed = needed(source, roots);
    for instruction in source.instructions() {
        if !instruction.op.has_effect() && !instruction.results().any(|result| needed.contains(result)) {
            continue;
        }
        let operands: Vec<_> = instruction.operands.iter().map(|&operand| renamed[operand]).collect();
        b.set_source(&instruction.source);
        let results = match &instruction.op {
            Op::Parameter { index, ty } => {
                let Input::Splat(literal) = &inputs[*index] else { continue };
                let scalar = b.constant(literal.clone());
                let scalar = b.reshape(scalar, &[]);
                vec![b.broadcast(scalar, &ty.dims, &[])]
            }
            Op::While { condition, body } => {
                trim_loop(&mut b, condition, body, &operands, &live_operands(instruction, &needed))?
            }
            Op::Conditional(branches) => {
                let inputs: Vec<_> = operands[1..]
                    .iter()
                    .map(|&operand| b.splat(operand).cloned().map_or(Input::Parameter, Input::Splat))
                    .collect();
                let branches =
                    branches.iter().map(|branch| trim(branch, &inputs, branch.results()).map(Region::from));
                let arguments = parameter_order(&inputs).map(|slot| operands[1 + slot]);
                b.push_many(
                    Op::Conditional(branches.collect::<Result<_, _>>()?),
                    &[operands[0]].into_iter().chain(arguments).collect::<Vec<_>>(),
                )
            }
            op => b.push_many(op.clone(), &operands),
        };
        instruction.results().zip(results).for_each(|(old, new)| renamed[old] = new);
    }
    b.finish(roots.iter().map(|&root| renamed[root]).collect())
}

fn parameter_order(inputs: &[Input]) -> impl Iterator<Item = usize> {
    let kept = (0..inputs.len()).filter(|&slot| matches!(inputs[slot], Input::Parameter));
    kept.chain((0..inputs.len()).filter(|&slot| matches!(inputs[slot], Input::Invariant)))
}

fn trim_loop(
    b: &mut Builder,
    condition: &Region,
    body: &Region,
    operands: &[Value],
    live: &[bool],
) -> Result<Vec<Value>, TypeError> {
    let input = |slot: usize| match body.results().get(slot) {
        _ if !live[slot] => Input::Unused,
        Some(&result) if result != body.parameters()[slot] => Input::Parameter,
        _ => b.splat(operands[slot]).cloned().map_or(Input::Invariant, Input::Splat),
    };
    let inputs: Vec<_> = (0..operands.len()).map(input).collect();
    let carried: Vec<_> =
        (0..inputs.len()).filter(|&slot| matches!(inputs[slot], Input::Parameter)).collect();
    let op = Op::While {
        condition: trim(condition, &inputs, condition.results())?.into(),
        body: trim(body, &inputs, &carried.iter().map(|&slot| body.results()[slot]).collect::<Vec<_>>())?
            .into(),
    };
    let finals = b.push_many(op, &parameter_order(&inputs).map(|slot| operands[slot]).collect::<Vec<_>>());
    let mut results = operands.to_vec();
    carried.into_iter().zip(finals).for_each(|(slot, value)| results[slot] = value);
    Ok(results)
}
