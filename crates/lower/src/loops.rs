//! `While`.

use rustc_hash::FxHashMap;
use xlarun_graph::{Function, Source};
use xlarun_hlo::{BinaryOp, Builder, Comparison, DType, Expr, Literal, Op, TensorType, Value};

use crate::call::Call;
use crate::counters::Counters;
use crate::frame::{Cell, Closed, Input, Lowering, NO_FAILURE, Result, invalid, unsupported};
use crate::item::{Item, Layout, Symbol, Tree};
use crate::ranges::{Range, range_of};
use crate::table::truth;

/// Loops nested more deeply than this are not lowered again just to remove checks.
const MAX_REFINED_DEPTH: usize = 3;

pub fn lower_while(call: &mut Call) -> Result<Vec<Item>> {
    let (condition, body) = (call.node.function("cond"), call.node.function("body"));
    let Some(function) =
        call.lowering.library.get(body).filter(|body| body.results.len() == call.inputs.len())
    else {
        return invalid("its body does not match its inputs");
    };
    let changes = |(index, item)| (!passes_through(function, index)).then(|| call.lowering.layout(item));
    let layouts = call.inputs.iter().enumerate().map(changes).collect();
    let mut plan = Loop {
        condition,
        body,
        initial: call.inputs.to_vec(),
        layouts,
        rotated: false,
        ranges: FxHashMap::default(),
    };
    let lowering = &mut *call.lowering;
    let mut refined = lowering.frames.len() > MAX_REFINED_DEPTH;
    loop {
        let reports = lowering.reports.len();
        let test = plan.test(lowering);
        if !plan.rotated && test.as_ref().is_ok_and(Option::is_none) {
            lowering.reports.truncate(reports);
            plan.rotate(lowering)?;
            continue;
        }
        let turn = plan.turn(lowering);
        if let (Some(test), Some(turn)) = (test?, turn?) {
            let initial = plan.initial_leaves(lowering);
            let counters = Counters::find(lowering, &initial, &test, &turn.region);
            if refined || lowering.reports.len() == reports || counters.most_turns.is_none() {
                return plan.emit(lowering, &initial, &test, &turn, &counters);
            }
            (plan.ranges, refined) = (counters.ranges(), true);
            let body = &turn.region.computation;
            let unchanged =
                (0..initial.len()).filter(|&leaf| body.results()[leaf] == body.parameters()[leaf]);
            plan.ranges.extend(unchanged.filter_map(|leaf| Some((leaf, lowering.range(initial[leaf])?))));
        }
        lowering.reports.truncate(reports);
    }
}

/// Whether the body returns its argument `index` unchanged.
fn passes_through(body: &Function, index: usize) -> bool {
    let mut source = body.results[index];
    while let Some(node) = source.node().map(|node| &body.nodes[node]).filter(|node| node.op() == "Identity")
    {
        let Some(&input) = node.inputs.first() else { break };
        source = input;
    }
    source == Source::Parameter(index)
}

struct Loop<'l> {
    condition: &'l str,
    body: &'l str,
    initial: Vec<Item>,
    /// `None` for the values that the body passes through.
    layouts: Vec<Option<Layout>>,
    /// Whether the condition, having effects, runs before the loop and at the end of each turn. Its
    /// result is then the last carried value.
    rotated: bool,
    /// Bounds on carried leaves.
    ranges: FxHashMap<usize, Range>,
}

/// The body, which returns the carried leaves and then the cells that it writes.
struct Turn {
    region: Closed,
    cells: Vec<Cell>,
    /// Bounds on what a turn writes to a carried leaf, if it only overwrites a part of it.
    written: FxHashMap<usize, Range>,
}

impl Loop<'_> {
    /// Opens a frame, and returns the loop's values in it.
    fn enter(&self, lowering: &mut Lowering) -> Vec<Item> {
        lowering.open(true);
        let (depth, mut leaf) = (lowering.frames.len() - 1, 0);
        let mut parameter = |ty: &TensorType| {
            let symbol = lowering.parameter(depth, Input::Carried(leaf), ty.clone());
            let value = lowering.value(symbol);
            lowering.frames[depth].ranges.extend(self.ranges.get(&leaf).map(|&range| (value, range)));
            leaf += 1;
            symbol
        };
        let items = self.layouts.iter().zip(&self.initial);
        items
            .map(|(layout, item)| layout.as_ref().map_or(item.clone(), |layout| layout.map(&mut parameter)))
            .collect()
    }

    fn decide(&self, lowering: &mut Lowering, items: &[Item]) -> Result<Item> {
        let [Tree::Tensor(flag)] = lowering.call(self.condition, items)?[..] else {
            return invalid("its condition must give one tensor");
        };
        let flag = truth(Expr { value: lowering.value(flag), builder: &lowering.builder() }).value;
        Ok(Tree::Tensor(lowering.define(flag)))
    }

    fn rotate(&mut self, lowering: &mut Lowering) -> Result<()> {
        let flag = self.decide(lowering, &self.initial)?;
        self.layouts.push(Some(lowering.layout(&flag)));
        self.initial.push(flag);
        self.rotated = true;
        Ok(())
    }

    /// The condition's region, or `None` if it has effects.
    fn test(&self, lowering: &mut Lowering) -> Result<Option<Closed>> {
        let (depth, reports) = (lowering.frames.len(), lowering.reports.len());
        let items = self.enter(lowering);
        let flag =
            if self.rotated { Ok(items[items.len() - 1].clone()) } else { self.decide(lowering, &items) };
        let is_pure = lowering.frames[depth].written.is_empty() && lowering.reports.len() == reports;
        let values = flag.iter().flat_map(Tree::leaves).map(|flag| lowering.value(flag)).collect();
        let closed = lowering.close(values);
        flag.and(closed).map(|closed| is_pure.then_some(closed))
    }

    /// The body's region, or `None` if it showed that a layout must be wider.
    fn turn(&mut self, lowering: &mut Lowering) -> Result<Option<Turn>> {
        let depth = lowering.frames.len();
        let items = self.enter(lowering);
        let mut results = lowering.call(self.body, &items[..items.len() - usize::from(self.rotated)])?;
        if self.rotated {
            results.push(self.decide(lowering, &results)?);
        }
        let (mut values, mut settled) = (Vec::new(), true);
        for (layout, result) in self.layouts.iter_mut().zip(&results) {
            let Some(layout) = layout else { continue };
            let Some(joined) = layout.join(&lowering.layout(result)) else {
                return unsupported("a value changes its shape or resource from turn to turn");
            };
            lowering.flatten(result, &joined, &mut values);
            settled &= std::mem::replace(layout, joined) == *layout;
        }
        let written = |(leaf, &value): (usize, &Value)| {
            let (frame, builder) = (&lowering.frames[depth], lowering.frames[depth].builder.borrow());
            let update = builder.definition(value);
            let is_own = update.op == Op::DynamicUpdateSlice
                && builder.parameters().get(leaf) == Some(&update.operands[0]);
            Some((leaf, range_of(frame, *update.operands.get(1).filter(|_| is_own)?)?))
        };
        let written = values.iter().enumerate().filter_map(written).collect();
        let cells: Vec<_> = lowering.frames[depth].written.keys().copied().collect();
        values.extend(cells.iter().map(|&cell| lowering.cell_value(cell)));
        let region = lowering.close(values)?;
        Ok(settled.then_some(Turn { region, cells, written }))
    }

    fn initial_leaves(&self, lowering: &mut Lowering) -> Vec<Symbol> {
        let mut leaves = Vec::new();
        for (item, layout) in self.initial.iter().zip(&self.layouts) {
            match layout {
                Some(layout) if *layout == lowering.layout(item) => leaves.extend(item.leaves()),
                Some(layout) => {
                    let mut values = Vec::new();
                    lowering.flatten(item, layout, &mut values);
                    leaves.extend(values.into_iter().map(|value| lowering.define(value)));
                }
                None => {}
            }
        }
        leaves
    }

    fn emit(
        &self,
        lowering: &mut Lowering,
        initial: &[Symbol],
        test: &Closed,
        turn: &Turn,
        counters: &Counters,
    ) -> Result<Vec<Item>> {
        let body = &turn.region.computation;
        let state = (0..initial.len()).map(Input::Carried).chain(turn.cells.iter().copied().map(Input::Cell));
        let (changing, constant): (Vec<_>, Vec<_>) = state.enumerate().partition(|&(position, _)| {
            position >= initial.len() || body.results()[position] != body.parameters()[position]
        });
        let fails = turn.cells.contains(&Cell::Failure);
        // After a failure the values are arbitrary, and might never end the loop.
        let stops = fails || (counters.most_turns.is_none() && lowering.read(Cell::Failure).is_some());

        let (mut inputs, mut operands, mut seen) = (Vec::new(), Vec::new(), rustc_hash::FxHashSet::default());
        let state = changing.iter().chain(&constant).map(|&(_, input)| input);
        let used = test.inputs.iter().chain(&turn.region.inputs).copied();
        for input in state
            .chain(used)
            .chain(stops.then_some(Input::Cell(Cell::Failure)))
            .filter(|&input| seen.insert(input))
        {
            let value = match input {
                Input::Carried(leaf) => lowering.value(initial[leaf]),
                Input::Captured(symbol) => lowering.value(symbol),
                Input::Cell(cell) => lowering.cell_value(cell),
            };
            inputs.push((input, lowering.builder().borrow().ty(value).clone()));
            operands.push(value);
        }

        let mut condition = Builder::new();
        let mut flag = test.widened(&inputs, &mut condition)[0];
        if let Some(position) = inputs.iter().position(|input| stops && input.0 == Input::Cell(Cell::Failure))
        {
            let (failure, none) =
                (condition.parameters()[position], condition.scalar(DType::S32, NO_FAILURE));
            let sound = condition.compare(Comparison::Eq, failure, none);
            flag = condition.binary(BinaryOp::And, flag, sound);
        }
        let mut body = Builder::new();
        let results = turn.region.widened(&inputs, &mut body);
        let body = body.finish(changing.iter().map(|&(position, _)| results[position]).collect())?;
        let op = Op::While { condition: condition.finish(vec![flag])?.into(), body: body.into() };
        let results = lowering.builder().borrow_mut().try_push(op, &operands)?;

        let mut leaves = initial.to_vec();
        for ((_, input), value) in changing.into_iter().zip(results) {
            let symbol = lowering.define(value);
            match input {
                Input::Carried(leaf) => {
                    // A gradient's loop indexes by the counters that this one has saved.
                    if let Some((new, old)) = turn.written.get(&leaf).zip(lowering.range(initial[leaf])) {
                        lowering.frame().ranges.insert(value, (old.0.min(new.0), old.1.max(new.1)));
                    }
                    let last = counters
                        .last(leaf)
                        .map(|last| Literal::from_bits(lowering.ty(symbol).dtype, last as u64));
                    leaves[leaf] = last.map_or(symbol, |last| lowering.define_constant(last));
                }
                Input::Cell(cell) => lowering.write(cell, symbol),
                Input::Captured(_) => {}
            }
        }
        let mut next = 0..;
        let mut leaf = |_: &TensorType| leaves[next.next().unwrap_or_default()];
        let items =
            self.layouts.iter().zip(&self.initial).take(self.initial.len() - usize::from(self.rotated));
        Ok(items
            .map(|(layout, item)| layout.as_ref().map_or(item.clone(), |layout| layout.map(&mut leaf)))
            .collect())
    }
}
