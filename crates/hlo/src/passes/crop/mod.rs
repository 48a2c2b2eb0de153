//! Computes only the part of each tensor that is read: the last position of a sequence, the pixels that a strided
//! convolution visits, or the rows that fit a pooling window.

mod ops;
mod span;

use cranelift_entity::SecondaryMap;

use crate::{Builder, Computation, Instruction, Op, TypeError, Value};
use ops::{Cropped, cropped};
use span::Span;

/// A larger part is not worth the loops that it keeps from merging.
const MAX_SHARE: f64 = 0.875;

/// A span for each axis.
type Part = Vec<Span>;

fn whole(dims: &[usize]) -> Part {
    dims.iter().map(|&dim| Span::all(dim)).collect()
}

#[derive(Clone, Default)]
enum Read {
    #[default]
    Nothing,
    Part(Part),
    All,
}

impl Read {
    fn add(&mut self, other: Self) {
        *self = match (std::mem::take(self), other) {
            (Self::Nothing, only) | (only, Self::Nothing) => only,
            (Self::Part(a), Self::Part(b)) => {
                Self::Part(a.into_iter().zip(b).map(|(a, b)| a.union(b)).collect())
            }
            _ => Self::All,
        }
    }
}

pub fn crop_to_what_is_read(source: &Computation) -> Result<Computation, TypeError> {
    let mut b = Builder::new();
    let parameters: Vec<_> =
        source.types(source.parameters()).into_iter().map(|ty| b.parameter(ty)).collect();
    // What became of each value, and the part of it that this holds, unless that is all.
    let mut renamed = SecondaryMap::<Value, (Value, Option<Part>)>::new();
    let live = source.live_instructions(source.results());
    let plans = source.instructions().iter().zip(plans(source, &live)).zip(live);
    for (instruction, plan) in plans.filter_map(|(planned, is_live)| is_live.then_some(planned)) {
        b.set_source(&instruction.source);
        let mut operands: Vec<_> = instruction.operands.iter().map(|&operand| renamed[operand].0).collect();
        let held = plan.as_ref().map(|plan| plan.result.clone());
        let held = held.filter(|part| *part != whole(&source.ty(instruction.result()).dims));
        let is_changed = held.is_some() || instruction.operands.iter().any(|&x| renamed[x].1.is_some());
        let results = match (plan.filter(|_| is_changed), instruction.op.clone()) {
            (Some(plan), _) => {
                for ((new, &old), part) in operands.iter_mut().zip(&instruction.operands).zip(plan.operands) {
                    let held = renamed[old].1.clone().unwrap_or_else(|| whole(&source.ty(old).dims));
                    if part != held {
                        let axes = part.into_iter().zip(held).map(|(span, held)| span.within(held));
                        *new = b.push(Op::Slice(axes.collect()), &[*new]);
                    }
                }
                b.push_many(plan.op, &operands)
            }
            (_, Op::Parameter { index, .. }) => vec![parameters[index]],
            (_, mut op) => {
                if let Op::While { .. } | Op::Conditional(_) = op {
                    for region in op.regions_mut() {
                        *region = crop_to_what_is_read(region)?.into();
                    }
                }
                b.push_many(op, &operands)
            }
        };
        instruction.results().zip(results).for_each(|(old, new)| renamed[old] = (new, held.clone()));
    }
    b.finish(source.results().iter().map(|&result| renamed[result].0).collect())
}

/// For each instruction, how it takes less than all of its operands, if it does.
fn plans(source: &Computation, live: &[bool]) -> Vec<Option<Cropped>> {
    let mut reads = SecondaryMap::<Value, Read>::new();
    source.results().iter().for_each(|&result| reads[result] = Read::All);
    let mut plans: Vec<_> = live.iter().map(|_| None).collect();
    for (at, instruction) in source.instructions().iter().enumerate().rev().filter(|(at, _)| live[*at]) {
        let mut read = Read::Nothing;
        instruction.results().for_each(|result| read.add(std::mem::take(&mut reads[result])));
        plans[at] = plan(source, instruction, read);
        for (slot, &operand) in instruction.operands.iter().enumerate() {
            reads[operand]
                .add(plans[at].as_ref().map_or(Read::All, |plan| Read::Part(plan.operands[slot].clone())));
        }
    }
    plans
}

fn plan(source: &Computation, instruction: &Instruction, read: Read) -> Option<Cropped> {
    let ty = source.ty(instruction.results().next()?);
    let is_small = |part: &Part| {
        part.iter().map(|span| span.count as f64).product::<f64>() <= MAX_SHARE * ty.elements() as f64
    };
    let wanted = match (read, &instruction.op) {
        (Read::Part(part), _) if is_small(&part) => part,
        (_, Op::Slice(_) | Op::Convolution { .. } | Op::ReduceWindow { .. }) => whole(&ty.dims),
        _ => return None,
    };
    let is_empty = ty.elements() == 0 || instruction.operands.iter().any(|&x| source.ty(x).elements() == 0);
    if is_empty { None } else { cropped(source, instruction, wanted) }
}
