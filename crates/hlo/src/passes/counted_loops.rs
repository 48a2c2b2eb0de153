//! Loops that count. TensorFlow's gradients give a loop a counter and a stack for every value that the
//! backward pass reads, even one that never changes.

use cranelift_entity::SecondaryMap;

use super::across_turns::stacks_without_loop;
use crate::{
    BinaryOp, Builder, Comparison, Computation, DType, Elementwise, Instruction, Op, Region, TensorType,
    Value,
};

/// An integer that is `start + step * turn`.
#[derive(Clone, Copy, PartialEq)]
struct Counter {
    start: i64,
    step: i64,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Up,
    Down,
}

/// What is known of a loop from its constant operands.
pub struct Counting<'a> {
    body: &'a Computation,
    counters: Vec<Option<Counter>>,
    turns: Option<i64>,
    users: SecondaryMap<Value, usize>,
    is_tested: Vec<bool>,
}

fn integer(computation: &Computation, value: Value) -> Option<i64> {
    let literal =
        computation.splat(value).filter(|_| *computation.ty(value) == TensorType::scalar(DType::S32))?;
    Some(literal.integer(0) as i64)
}

/// `value` as a parameter plus a constant.
fn offset_parameter(region: &Computation, mut value: Value) -> Option<(usize, i64)> {
    let mut offset = 0;
    loop {
        let definition = region.definition(value);
        let (source, added) = match (&definition.op, &definition.operands[..]) {
            (Op::Parameter { index, .. }, _) => return Some((*index, offset)),
            (Op::Elementwise(Elementwise::Binary(BinaryOp::Subtract)), &[x, y]) => (x, -integer(region, y)?),
            (Op::Elementwise(Elementwise::Binary(BinaryOp::Add)), &[x, y]) => {
                integer(region, y).map(|y| (x, y)).or_else(|| Some((y, integer(region, x)?)))?
            }
            _ => return None,
        };
        (value, offset) = (source, offset + added);
    }
}

impl<'a> Counting<'a> {
    /// For the `While` of these regions on `operands`, which belong to `outer`.
    pub fn new(
        outer: &Computation,
        condition: &Computation,
        body: &'a Computation,
        operands: &[Value],
    ) -> Self {
        let counter = |(slot, &next): (usize, &Value)| {
            let (_, step) = offset_parameter(body, next).filter(|&(source, _)| source == slot)?;
            Some(Counter { start: integer(outer, operands[slot])?, step })
        };
        let mut users = SecondaryMap::new();
        body.instructions()
            .iter()
            .flat_map(|user| &user.operands)
            .chain(body.results())
            .for_each(|&used| users[used] += 1);
        let in_condition = condition.live_instructions(condition.results());
        let is_tested = condition
            .parameters()
            .iter()
            .map(|&parameter| in_condition[condition.position(parameter)])
            .collect();
        let counters = body.results().iter().enumerate().map(counter).collect();
        let mut counting = Self { body, counters, turns: None, users, is_tested };
        counting.turns = counting.turns_allowed(condition, condition.results()[0], 0);
        counting
    }

    fn counter(&self, region: &Computation, value: Value) -> Option<Counter> {
        let (slot, offset) = offset_parameter(region, value)?;
        self.counters.get(slot)?.map(|counter| Counter { start: counter.start + offset, ..counter })
    }

    fn turns_allowed(&self, condition: &Computation, test: Value, depth: usize) -> Option<i64> {
        let definition = condition.definition(test);
        match (&definition.op, &definition.operands[..]) {
            (Op::Elementwise(Elementwise::Binary(BinaryOp::And)), &[x, y]) if depth < 4 => {
                Some(self.turns_allowed(condition, x, depth + 1)?.min(self.turns_allowed(
                    condition,
                    y,
                    depth + 1,
                )?))
            }
            (Op::Elementwise(Elementwise::Compare(Comparison::Lt)), &[x, limit]) => {
                let counter = self
                    .counter(condition, x)
                    .filter(|counter| counter.step == 1 && i32::try_from(counter.start).is_ok())?;
                Some((integer(condition, limit)? - counter.start).max(0))
            }
            _ => None,
        }
    }

    pub(super) fn turns(&self) -> Option<usize> {
        self.turns.map(|turns| turns as usize)
    }

    /// The number of the turn, from the body's parameters.
    pub(super) fn turn(&self, b: &mut Builder, parameters: &[Value]) -> Option<Value> {
        let mut counters = self.counters.iter().zip(parameters);
        let (start, &value) =
            counters.find_map(|(x, value)| x.filter(|x| x.step == 1).map(|x| (x.start, value)))?;
        let start = b.scalar(DType::S32, start as f64);
        Some(b.binary(BinaryOp::Subtract, value, start))
    }

    /// The order in which the turns visit every row of `rows`, if `row` at `position` is one of them.
    fn visits(&self, rows: Value, row: Value, position: Value) -> Option<Direction> {
        let (dims, row_dims, turns) = (&self.body.ty(rows).dims, &self.body.ty(row).dims, self.turns?);
        let direction = match self.counter(self.body, position)? {
            Counter { start: 0, step: 1 } => Direction::Up,
            Counter { start, step: -1 } if start == turns - 1 => Direction::Down,
            _ => return None,
        };
        (dims[0] as i64 == turns && row_dims[0] == 1 && dims[1..] == row_dims[1..]).then_some(direction)
    }

    /// The tensor of which the body's `value` is each row in turn, if it is.
    pub(super) fn row_read(&self, value: Value) -> Option<(Value, Direction)> {
        let definition = self.body.definition(value);
        let (Op::DynamicSlice(_), &[rows, position, ..]) = (&definition.op, &definition.operands[..]) else {
            return None;
        };
        Some((rows, self.visits(rows, value, position)?))
    }

    /// The instruction that gives a carried value its next one, if nothing else reads either.
    fn only_update(&self, slot: usize) -> Option<&Instruction> {
        let (old, new) = (self.body.parameters()[slot], self.body.results()[slot]);
        (self.users[old] == 1 && self.users[new] == 1 && !self.is_tested[slot])
            .then(|| self.body.definition(new))
    }

    /// The row that each turn writes, if the loop writes every row of a carried value once and never reads it.
    pub(super) fn stacked(&self, slot: usize) -> Option<(Value, Direction)> {
        let update = self.only_update(slot)?;
        match (&update.op, &update.operands[..]) {
            (Op::DynamicUpdateSlice, &[rows, row, position, ..]) if rows == self.body.parameters()[slot] => {
                Some((row, self.visits(rows, row, position)?))
            }
            _ => None,
        }
    }

    /// What each turn adds to a carried value that the loop does not otherwise read.
    pub(super) fn accumulated(&self, slot: usize) -> Option<Value> {
        let update = self.only_update(slot)?;
        match (&update.op, &update.operands[..]) {
            (Op::Elementwise(Elementwise::Binary(BinaryOp::Add)), &[total, addend] | &[addend, total])
                if total == self.body.parameters()[slot] =>
            {
                Some(addend)
            }
            _ => None,
        }
    }

    /// Whether a carried value's initial contents never matter.
    pub fn is_overwritten(&self, slot: usize) -> bool {
        self.stacked(slot).is_some()
    }

    /// The final value of a counter.
    fn outcome(&self, b: &mut Builder, slot: usize) -> Option<Value> {
        let Counter { start, step } = self.counters[slot]?;
        Some(b.scalar(DType::S32, (start.wrapping_add(step.wrapping_mul(self.turns?)) as i32).into()))
    }
}

/// A rule for [`rewrite`](super::rewrite) that leaves such counters and stacks unused, for
/// [`trim_loops`](super::trim_loops) to remove, and moves broadcasts into the loops that take them.
pub fn simplify_counted_loop(b: &mut Builder, op: &Op, operands: &[Value]) -> Option<Vec<Value>> {
    let Op::While { condition, body } = op else { return None };
    let counting = Counting::new(b, condition, body, operands);
    let stacks = stacks_without_loop(b, &counting, body, operands);
    let (mut operands, mut broadcasts) = (operands.to_vec(), Vec::new());
    for slot in body.results().len()..body.parameters().len() {
        let definition = b.definition(operands[slot]);
        if let Op::Broadcast { .. } = definition.op {
            broadcasts.push((slot, definition.op.clone(), operands.len()));
            operands.push(definition.operands[0]);
        }
    }
    let rebuild = |region: &Region| {
        let mut inner = Builder::new();
        let parameters: Vec<_> = b.types(&operands).into_iter().map(|ty| inner.parameter(ty)).collect();
        let mut arguments = parameters.clone();
        for (slot, counter) in counting.counters.iter().enumerate() {
            let Some(counter) = counter else { continue };
            let leaders =
                counting.counters.iter().enumerate().filter_map(|(leader, other)| Some((leader, (*other)?)));
            if let Some((leader, other)) =
                leaders.take_while(|&(leader, _)| leader < slot).find(|(_, other)| other.step == counter.step)
            {
                let lead = inner.scalar(DType::S32, (counter.start - other.start) as f64);
                arguments[slot] = inner.binary(BinaryOp::Add, parameters[leader], lead);
            }
        }
        broadcasts
            .iter()
            .for_each(|(slot, op, source)| arguments[*slot] = inner.push(op.clone(), &[parameters[*source]]));
        let results = inner.inline(region, &arguments);
        inner.finish(results).ok().map(Region::from)
    };
    let op = Op::While { condition: rebuild(condition)?, body: rebuild(body)? };
    let results = b.push_many(op, &operands).into_iter().enumerate();
    Some(
        results
            .map(|(slot, result)| counting.outcome(b, slot).or_else(|| *stacks.get(slot)?).unwrap_or(result))
            .collect(),
    )
}
