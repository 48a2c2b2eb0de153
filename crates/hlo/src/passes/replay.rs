//! The walk that every pass shares.

use cranelift_entity::SecondaryMap;

use crate::{Builder, Computation, Op, TypeError, Value};

/// Has `emit` append to `builder` each instruction of `source` that `roots` or an effect needs, with
/// `arguments` in place of the parameters. Returns what became of `roots`.
pub fn replay(
    builder: &mut Builder,
    source: &Computation,
    arguments: &[Value],
    roots: &[Value],
    mut emit: impl FnMut(&mut Builder, &Op, &[Value]) -> Vec<Value>,
) -> Vec<Value> {
    let mut renamed = SecondaryMap::<Value, Value>::new();
    let live = source.live_instructions(roots);
    for (instruction, _) in source.instructions().iter().zip(live).filter(|(_, live)| *live) {
        let results = match instruction.op {
            Op::Parameter { index, .. } => vec![arguments[index]],
            _ => {
                let operands: Vec<_> = instruction.operands.iter().map(|&operand| renamed[operand]).collect();
                builder.set_source(&instruction.source);
                emit(builder, &instruction.op, &operands)
            }
        };
        for (old, new) in instruction.results().zip(results) {
            renamed[old] = new;
        }
    }
    roots.iter().map(|&root| renamed[root]).collect()
}

type Rule<'a> = dyn FnMut(&mut Builder, &Op, &[Value]) -> Option<Vec<Value>> + 'a;

/// A copy of `source` without dead code, in which `rule` may replace any instruction, in regions too.
///
/// `rule` sees an op whose regions are already rewritten, and returns its results or `None` to keep it.
pub fn rewrite(source: &Computation, rule: &mut Rule) -> Result<Computation, TypeError> {
    let mut builder = Builder::new();
    let parameters: Vec<_> =
        source.types(source.parameters()).into_iter().map(|ty| builder.parameter(ty)).collect();
    let mut outcome = Ok(());
    let results = replay(&mut builder, source, &parameters, source.results(), |builder, op, operands| {
        let mut op = op.clone();
        for region in op.regions_mut() {
            match rewrite(region, rule) {
                Ok(rewritten) => *region = rewritten.into(),
                Err(error) => outcome = Err(error),
            }
        }
        rule(builder, &op, operands).unwrap_or_else(|| builder.push_many(op, operands))
    });
    outcome.and(builder.finish(results))
}
