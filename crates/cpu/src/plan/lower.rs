//! Turns a computation into steps. Each goes to the outermost block in which its inputs exist, which is
//! all that hoisting out of loops, and out of the run itself, takes.

use cranelift_entity::SecondaryMap;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use xlarun_hlo::passes::Counting;
use xlarun_hlo::{Computation, Instruction, Label, Op, Region, Value};

use super::buffers::{Buffers, Home, Level};
use super::{Control, HostCall, Step, Work, in_place, order};
use crate::fusion::{Fused, Fuser, Placed, Role, stored_values};
use crate::machine::Machine;
use crate::nest::{BufferId, Nest};
use crate::schedule::{Surroundings, schedule};
use crate::{Error, Interface, routines};

/// The buffers, and the steps that prepare and that run.
pub(super) fn lower(
    computation: &Computation,
    interface: &Interface,
    machine: &Machine,
) -> Result<(Buffers, [Vec<Step>; 2]), Error> {
    let mut buffers = Buffers::default();
    let bytes = |value: &Value| computation.ty(*value).bytes();
    let argument = |(index, value)| {
        let is_updated = interface.aliases.iter().any(|alias| alias.0 == index);
        let is_frozen = interface.frozen.get(index) == Some(&true) && !is_updated;
        buffers.add(bytes(value), Home::Argument(index), Level::from(!is_frozen))
    };
    let arguments: Vec<_> = computation.parameters().iter().enumerate().map(argument).collect();
    let result = |(index, value)| buffers.add(bytes(value), Home::Result(index), 1);
    let mut results: Vec<_> = computation.results().iter().enumerate().map(result).collect();
    interface.aliases.iter().for_each(|&(parameter, result)| results[result] = arguments[parameter]);

    let effects = buffers.add(0, Home::Temporary, 0);
    let mut lowering = Lowering {
        machine,
        buffers,
        blocks: vec![Vec::new()],
        loops: Vec::new(),
        precomputed: Vec::new(),
        source: Label::default(),
        effects,
    };
    let run = lowering.block(computation, &arguments, &results)?;
    Ok((lowering.buffers, [lowering.blocks.remove(0), run]))
}

struct Lowering<'a> {
    machine: &'a Machine,
    buffers: Buffers,
    /// The open block at each level.
    blocks: Vec<Vec<Step>>,
    /// The levels of the open blocks that repeat.
    loops: Vec<Level>,
    /// The nests that schedules have asked for, and their buffers, by the level of their open block.
    precomputed: Vec<FxHashMap<Nest, BufferId>>,
    /// What the steps that are being made are for.
    source: Label,
    /// An empty buffer that every effect writes, which keeps them in order.
    effects: BufferId,
}

/// A computation that is being lowered.
struct Scope<'a> {
    computation: &'a Computation,
    placed: Placed,
    /// Buffers of constants and broadcasts, which kernels do better not to read.
    expanded: Placed,
}

fn is_made_on_demand(op: &Op) -> bool {
    Role::of(op) == Role::Free || matches!(op, Op::Broadcast { .. })
}

impl Lowering<'_> {
    fn level(&self) -> Level {
        self.blocks.len() - 1
    }

    /// Where work goes whose inputs change at these levels. It leaves a branch only to leave a loop or the run.
    fn level_for(&self, inputs: impl Iterator<Item = Level>) -> Level {
        let outside_loops =
            |level| self.loops.iter().find(|&&inner| inner > level).map_or(self.level(), |inner| inner - 1);
        inputs.max().filter(|&level| level > 0).map_or(0, outside_loops)
    }

    fn push(&mut self, level: Level, work: Work, reads: Vec<BufferId>, writes: Vec<BufferId>) {
        self.blocks[level].push(Step { work, reads, writes, source: self.source.clone() });
    }

    fn temporaries(&mut self, scope: &Scope, instruction: &Instruction, level: Level) -> Vec<BufferId> {
        let buffers = instruction.results().map(|result| {
            let ty = scope.computation.ty(result);
            let buffer = self.buffers.add(ty.bytes(), Home::Temporary, level);
            self.buffers[buffer].rows = ty.dims.first().copied().unwrap_or(1);
            buffer
        });
        buffers.collect()
    }

    /// The finished steps of a computation that leaves its results in `targets`.
    fn block(
        &mut self,
        computation: &Computation,
        arguments: &[BufferId],
        targets: &[BufferId],
    ) -> Result<Vec<Step>, Error> {
        self.blocks.push(Vec::new());
        let level = self.level();
        self.precomputed.resize(level + 1, FxHashMap::default());
        let mut scope = Scope { computation, placed: Placed::new(), expanded: Placed::new() };
        let stored = stored_values(computation, &self.value_levels(computation, arguments));
        for instruction in computation.instructions() {
            let is_stored = instruction.results().all(|result| stored.contains(result))
                && !is_made_on_demand(&instruction.op);
            if let Op::Parameter { index, .. } = instruction.op {
                scope.placed[instruction.result()] = Some(arguments[index]);
            } else if is_stored || Role::of(&instruction.op) == Role::Opaque {
                self.store(&mut scope, instruction)?;
            }
        }

        let overwritten: FxHashSet<_> = targets.iter().collect();
        let mut exits = Vec::new();
        for (&result, &target) in computation.results().iter().zip(targets) {
            let mut source = self.source(&mut scope, result)?;
            if source != target && overwritten.contains(&source) {
                source = self.duplicate(source);
            }
            if source != target {
                exits.push((source, target));
            }
        }
        self.precomputed.truncate(level);
        let mut steps = order::order(self.blocks.remove(level), &exits);
        steps.extend(exits.into_iter().map(|(from, to)| Step::copy(from, to)));
        Ok(in_place::remove_copies(steps, level, &mut self.buffers))
    }

    fn value_levels(&self, computation: &Computation, arguments: &[BufferId]) -> SecondaryMap<Value, Level> {
        let mut levels = SecondaryMap::new();
        for instruction in computation.instructions() {
            let level = match instruction.op {
                Op::Parameter { index, .. } => self.buffers[arguments[index]].changes_at,
                Op::While { .. } | Op::Conditional(_) | Op::DynamicUpdateSlice | Op::Scatter { .. } => {
                    self.level()
                }
                _ => self.level_for(instruction.operands.iter().map(|&operand| levels[operand])),
            };
            instruction.results().for_each(|result| levels[result] = level);
        }
        levels
    }

    /// A buffer that holds `value` and that others may share.
    fn buffer(&mut self, scope: &mut Scope, value: Value) -> Result<BufferId, Error> {
        if let Some(buffer) = scope.placed[value].or(scope.expanded[value]) {
            return Ok(buffer);
        }
        let instruction = scope.computation.definition(value);
        let buffer = match &instruction.op {
            Op::Constant(literal) => self.buffers.add(literal.ty.bytes(), Home::Constant(literal.clone()), 0),
            _ => self.compute(scope, instruction, None)?[0],
        };
        let cache = if is_made_on_demand(&instruction.op) { &mut scope.expanded } else { &mut scope.placed };
        Ok(*cache[value].insert(buffer))
    }

    /// A buffer to copy `value` from. A broadcast gets one of its own, so that the copy can be removed.
    fn source(&mut self, scope: &mut Scope, value: Value) -> Result<BufferId, Error> {
        let instruction = scope.computation.definition(value);
        if is_made_on_demand(&instruction.op) && !matches!(instruction.op, Op::Constant(_)) {
            Ok(self.compute(scope, instruction, Some(self.level()))?[0])
        } else {
            self.buffer(scope, value)
        }
    }

    fn duplicate(&mut self, source: BufferId) -> BufferId {
        let level = self.level();
        let copy = self.buffers.add(self.buffers[source].bytes, Home::Temporary, level);
        self.blocks[level].push(Step::copy(source, copy));
        copy
    }

    /// Buffers that hold `values` and may be overwritten.
    fn copies(&mut self, scope: &mut Scope, values: &[Value]) -> Result<Vec<BufferId>, Error> {
        values.iter().map(|&value| self.source(scope, value).map(|source| self.duplicate(source))).collect()
    }

    fn shared(&mut self, scope: &mut Scope, values: &[Value]) -> Result<Vec<BufferId>, Error> {
        values.iter().map(|&value| self.buffer(scope, value)).collect()
    }

    fn store(&mut self, scope: &mut Scope, instruction: &Instruction) -> Result<(), Error> {
        let (computation, operands) = (scope.computation, &instruction.operands[..]);
        self.source = instruction.source.or(&self.source);
        let results = match &instruction.op {
            Op::Constant(_) => vec![self.buffer(scope, instruction.result())?],
            Op::Reinterpret(_) => self.shared(scope, operands)?,
            Op::Reshape(_) if scope.placed[operands[0]].is_some() => self.shared(scope, operands)?,
            Op::While { condition, body } => self.repeat(scope, condition, body, operands)?,
            Op::Conditional(branches) => self.branch(scope, branches, instruction)?,
            Op::Print(label) | Op::Foreign { label, .. } => self.call_host(scope, label, instruction)?,
            op if Role::of(op) == Role::Update => self.update(scope, instruction)?,
            op if Role::of(op) == Role::Opaque => {
                let reads = self.shared(scope, operands)?;
                let level = self.level_for(reads.iter().map(|&read| self.buffers[read].changes_at));
                let writes = self.temporaries(scope, instruction, level);
                let types = computation.types(&instruction.results().collect_vec());
                if types.iter().any(|ty| ty.elements() > 0) {
                    let routine = routines::Built::op(op, computation.types(operands), self.machine.isa)?;
                    self.push(level, Work::Routine(routine), reads, writes.clone());
                }
                writes
            }
            _ => self.compute(scope, instruction, None)?,
        };
        instruction.results().zip(results).for_each(|(result, buffer)| scope.placed[result] = Some(buffer));
        Ok(())
    }

    /// Adds the nest that computes an instruction's results into new buffers, by default as far out as it can go.
    fn compute(
        &mut self,
        scope: &mut Scope,
        instruction: &Instruction,
        level: Option<Level>,
    ) -> Result<Vec<BufferId>, Error> {
        let results = self.temporaries(scope, instruction, self.level());
        if self.buffers[results[0]].bytes > 0 {
            let nest = self.fuse(scope, instruction, &results)?;
            self.add_nest(nest, level);
        }
        Ok(results)
    }

    fn fuse(
        &mut self,
        scope: &mut Scope,
        instruction: &Instruction,
        results: &[BufferId],
    ) -> Result<Nest, Error> {
        loop {
            match Fuser::new(scope.computation, &scope.placed).fuse(instruction, results)? {
                Fused::Nest(nest) => return Ok(*nest),
                Fused::StoreFirst(value) => self.buffer(scope, value)?,
            };
        }
    }

    fn add_nest(&mut self, nest: Nest, level: Option<Level>) {
        self.source = nest.source.or(&self.source);
        let level = level
            .unwrap_or_else(|| self.level_for(nest.loads().map(|load| self.buffers[load.buffer].changes_at)));
        let scheduled = schedule(nest, self.machine, &mut AtLevel { lowering: self, level });
        let partial = scheduled.schedule.passes.as_ref().map(|passes| passes.partial.buffer);
        let reads = scheduled.nest.loads().map(|load| load.buffer).unique().collect();
        let writes: Vec<_> =
            scheduled.nest.stores.iter().map(|store| store.0.buffer).chain(partial).unique().collect();
        for &written in &writes {
            (self.buffers[written].level, self.buffers[written].changes_at) = (level, level);
        }
        self.push(level, Work::Nest(Box::new(scheduled)), reads, writes);
    }

    fn call_host(
        &mut self,
        scope: &mut Scope,
        label: &str,
        instruction: &Instruction,
    ) -> Result<Vec<BufferId>, Error> {
        let reads = self.shared(scope, &instruction.operands)?;
        let writes = self.temporaries(scope, instruction, self.level());
        let typed = |buffers: &[BufferId], values: &[Value]| {
            buffers.iter().copied().zip(scope.computation.types(values)).collect()
        };
        let (operands, results) =
            (typed(&reads, &instruction.operands), typed(&writes, &instruction.results().collect_vec()));
        let call = Control::Host(HostCall { label: label.into(), operands, results });
        self.push(self.level(), Work::Control(call), reads, [&writes[..], &[self.effects]].concat());
        Ok(writes)
    }

    fn update(&mut self, scope: &mut Scope, instruction: &Instruction) -> Result<Vec<BufferId>, Error> {
        let computation = scope.computation;
        let (tensors, rest) = instruction.operands.split_at(instruction.results().len());
        let results = self.copies(scope, tensors)?;
        let update = if let Op::Scatter { .. } = instruction.op { rest[1] } else { rest[0] };
        if [update, tensors[0]].iter().any(|&value| computation.ty(value).elements() == 0) {
            return Ok(results);
        }
        let mut nest = self.fuse(scope, instruction, &results)?;
        // Whatever comes from the old contents is read first, or they could not be overwritten in place.
        if nest.loads().any(|load| tensors.iter().any(|&tensor| scope.placed[tensor] == Some(load.buffer))) {
            self.shared(scope, rest)?;
            nest = self.fuse(scope, instruction, &results)?;
        }
        self.add_nest(nest, Some(self.level()));
        Ok(results)
    }

    fn repeat(
        &mut self,
        scope: &mut Scope,
        condition: &Region,
        body: &Region,
        operands: &[Value],
    ) -> Result<Vec<BufferId>, Error> {
        let (initial, invariant) = operands.split_at(body.results().len());
        let counting = Counting::new(scope.computation, condition, body, operands);
        let mut arguments = Vec::new();
        for (slot, &value) in initial.iter().enumerate() {
            arguments.extend(match counting.is_overwritten(slot) {
                true => {
                    vec![self.buffers.add(scope.computation.ty(value).bytes(), Home::Temporary, self.level())]
                }
                false => self.copies(scope, &[value])?,
            });
        }
        arguments.extend(self.shared(scope, invariant)?);
        let (carried, level) = (&arguments[..initial.len()], self.level());
        let flag = self.buffers.add(1, Home::Temporary, level);
        carried.iter().for_each(|&buffer| self.buffers[buffer].changes_at = level + 1);
        self.loops.push(level + 1);
        let condition = self.block(condition, &arguments, &[flag])?;
        let mut body = self.block(body, &arguments, carried)?;
        self.loops.pop();
        carried.iter().for_each(|&buffer| self.buffers[buffer].changes_at = level);
        let swaps = in_place::swaps_for_copies(&mut body, level + 1, &self.buffers);
        self.add_control(
            Control::Loop { condition, flag, body, carried: carried.to_vec(), swaps },
            carried.to_vec(),
            carried.to_vec(),
        );
        Ok(carried.to_vec())
    }

    fn branch(
        &mut self,
        scope: &mut Scope,
        branches: &[Region],
        instruction: &Instruction,
    ) -> Result<Vec<BufferId>, Error> {
        let operands = self.shared(scope, &instruction.operands)?;
        let results = self.temporaries(scope, instruction, self.level());
        let branches =
            branches.iter().map(|branch| self.block(branch, &operands[1..], &results)).try_collect()?;
        self.add_control(
            Control::Branch { index: operands[0], branches },
            vec![operands[0]],
            results.clone(),
        );
        Ok(results)
    }

    fn add_control(
        &mut self,
        control: Control<Vec<Step>>,
        mut reads: Vec<BufferId>,
        mut writes: Vec<BufferId>,
    ) {
        let level = self.level();
        for step in control.blocks().into_iter().flatten() {
            reads.extend(&step.reads);
            writes.extend(&step.writes);
        }
        let [reads, writes] = [reads, writes].map(|buffers| {
            let resolved = buffers.into_iter().map(|buffer| self.buffers.resolve(buffer));
            resolved.filter(|&buffer| self.buffers[buffer].level <= level).unique().collect()
        });
        self.push(level, Work::Control(control), reads, writes);
    }
}

/// The surroundings of a nest that runs at `level`.
struct AtLevel<'a, 'b> {
    lowering: &'a mut Lowering<'b>,
    level: Level,
}

impl Surroundings for AtLevel<'_, '_> {
    fn bytes(&self, buffer: BufferId) -> usize {
        self.lowering.buffers[buffer].bytes
    }

    fn rows(&self, buffer: BufferId) -> usize {
        self.lowering.buffers[buffer].rows
    }

    fn is_invariant(&self, buffer: BufferId) -> bool {
        self.lowering.level_for([self.lowering.buffers[buffer].changes_at].into_iter()) < self.level
    }

    fn scratch(&mut self, bytes: usize) -> BufferId {
        self.lowering.buffers.add(bytes, Home::Temporary, self.level)
    }

    fn precompute(&mut self, mut nest: Nest, bytes: usize) -> BufferId {
        if let Some(&buffer) = self.lowering.precomputed.iter().find_map(|known| known.get(&nest)) {
            return buffer;
        }
        let (buffer, request) = (self.scratch(bytes), nest.clone());
        nest.stores[0].0.buffer = buffer;
        self.lowering.add_nest(nest, None);
        self.lowering.precomputed[self.lowering.buffers[buffer].level].insert(request, buffer);
        buffer
    }
}
