//! One node being lowered, as an entry of the table sees it.

use std::cell::RefCell;
use std::sync::Arc;

use xlarun_graph::Node;
use xlarun_hlo::{Builder, DType, Expr, Literal, Op, TensorType, Value};
use xlarun_proto::{Code, Status};

use crate::Argument;
use crate::constants::{Constancy, Origin};
use crate::frame::{Cell, Lowering, NO_FAILURE, Result, invalid, unsupported};
use crate::item::{Item, Symbol, Tree};
use crate::ranges::range_of;
use crate::report::{Action, Report};
use crate::tensors::{dtype, from_integers, integers};

pub struct Call<'a, 'l> {
    pub lowering: &'a mut Lowering<'l>,
    pub builder: &'a RefCell<Builder>,
    pub node: &'l Node,
    pub inputs: &'a [Item],
}

pub type Lower = for<'a> fn(&mut Call<'a, '_>) -> Result<Vec<Expr<'a>>>;

impl<'a> Call<'a, '_> {
    /// Lowers the same node on other inputs.
    pub fn with_inputs(&mut self, inputs: &[Item], lower: Lower) -> Result<Vec<Expr<'a>>> {
        let call = &mut Call { lowering: self.lowering, builder: self.builder, node: self.node, inputs };
        let values: Vec<_> = lower(call)?.iter().map(|output| output.value).collect();
        Ok(values.into_iter().map(|value| self.expr(value)).collect())
    }

    pub fn expr(&self, value: Value) -> Expr<'a> {
        Expr { builder: self.builder, value }
    }

    pub fn constant(&self, literal: Literal) -> Expr<'a> {
        self.expr(self.builder.borrow_mut().constant(literal))
    }

    pub fn scalar(&self, dtype: DType, value: f64) -> Expr<'a> {
        self.constant(Literal::scalar(dtype, value))
    }

    pub fn vector(&self, dtype: DType, values: impl IntoIterator<Item = i64>) -> Expr<'a> {
        let values: Vec<_> = values.into_iter().collect();
        self.constant(from_integers(TensorType::new(dtype, [values.len()]), values))
    }

    pub fn load(&mut self, symbol: Symbol) -> Expr<'a> {
        let value = self.lowering.value(symbol);
        self.expr(value)
    }

    pub fn item(&mut self, expr: Expr) -> Item {
        Tree::Tensor(self.lowering.define(expr.value))
    }

    pub fn symbol(&self, index: usize) -> Result<Symbol> {
        match self.inputs.get(index) {
            Some(&Tree::Tensor(symbol)) => Ok(symbol),
            Some(_) => unsupported(format!("input {index} is not a tensor of numbers")),
            None => invalid(format!("input {index} is missing")),
        }
    }

    pub fn input(&mut self, index: usize) -> Result<Expr<'a>> {
        Ok(self.load(self.symbol(index)?))
    }

    pub fn inputs(&mut self, indices: std::ops::Range<usize>) -> Result<Vec<Expr<'a>>> {
        indices.map(|index| self.input(index)).collect()
    }

    /// An input that must have `N` axes, and their sizes.
    pub fn ranked<const N: usize>(&mut self, index: usize) -> Result<(Expr<'a>, [usize; N])> {
        let x = self.input(index)?;
        x.dims()
            .try_into()
            .map(|dims| (x, dims))
            .or_else(|_| invalid(format!("input {index} must be {N}-dimensional")))
    }

    pub fn dims(&self, index: usize) -> Result<Vec<usize>> {
        Ok(self.lowering.ty(self.symbol(index)?).dims.clone())
    }

    pub fn output_dtype(&self, index: usize) -> Result<DType> {
        let known = self.node.outputs.get(index).copied().and_then(dtype);
        known.map_or_else(|| unsupported("compiled code lacks the type of its output"), Ok)
    }

    /// The values of an integer input, which the op cannot be compiled without.
    pub fn ints(&mut self, index: usize) -> Result<Vec<i64>> {
        self.ints_of(self.symbol(index)?)
    }

    pub fn ints_of(&mut self, symbol: Symbol) -> Result<Vec<i64>> {
        let literal = self.lowering.demand(symbol)?;
        if literal.ty.dtype.is_integer() {
            Ok(integers(&literal))
        } else {
            invalid("an input must hold integers")
        }
    }

    pub fn int(&mut self, index: usize) -> Result<i64> {
        if let [value] = self.ints(index)?[..] {
            Ok(value)
        } else {
            invalid(format!("input {index} must be a scalar"))
        }
    }

    pub fn sizes(&mut self, index: usize) -> Result<Vec<usize>> {
        self.ints(index)?.into_iter().map(size).collect()
    }

    /// Whether an input depends on no argument.
    pub fn is_static(&self, index: usize) -> bool {
        self.symbol(index).is_ok_and(|symbol| self.lowering.symbols[symbol].constancy == Constancy::Static)
    }

    /// The scalars that an input was stacked from, if it was.
    pub fn stacked(&self, index: usize) -> Option<Vec<Symbol>> {
        let facts = &self.lowering.symbols[self.symbol(index).ok()?];
        let Origin::Output(application, _) = &facts.origin else { return None };
        (application.node.op() == "Pack" && facts.ty.rank() == 1).then(|| application.inputs.clone())
    }

    pub fn variable(&self, index: usize) -> Result<Cell> {
        match self.inputs.get(index) {
            Some(&Tree::Variable(argument)) => Ok(Cell::Variable(argument)),
            Some(&Tree::Opaque(argument)) if self.lowering.arguments[argument] == Argument::Uninitialized => {
                let message = format!("the variable that is argument {argument} is uninitialised");
                Err(Status::new(xlarun_proto::Code::FAILED_PRECONDITION, message).into())
            }
            _ => unsupported("its resource is not a variable of numbers that the function was given"),
        }
    }

    pub fn read(&mut self, cell: Cell) -> Expr<'a> {
        let value = self.lowering.cell_value(cell);
        self.expr(value)
    }

    /// Whether no check has failed so far, or `None` if there have been none.
    pub fn is_sound(&mut self) -> Option<Expr<'a>> {
        self.lowering.read(Cell::Failure).map(|failure| self.load(failure).eq(NO_FAILURE))
    }

    /// Gives a cell a new value, unless a check has failed.
    pub fn assign(&mut self, cell: Cell, new: Expr<'a>) -> Result<()> {
        let Some(sound) = self.is_sound() else { return self.overwrite(cell, new) };
        let old = self.read(cell);
        if old.ty() != new.ty() {
            return unsupported("it changes a variable's shape after a check");
        }
        self.overwrite(cell, sound.select(new, old))
    }

    /// Gives a cell a new value, which must equal the old one if a check has failed.
    pub fn overwrite(&mut self, cell: Cell, new: Expr<'a>) -> Result<()> {
        if self.lowering.frames.len() > 1 && self.read(cell).ty() != new.ty() {
            return unsupported("it changes a variable's shape in a loop or a branch");
        }
        let symbol = self.lowering.define(new.value);
        self.lowering.write(cell, symbol);
        Ok(())
    }

    /// Which elements of `indices` are outside `low..high`, or `None` if none can be.
    pub fn outside(&self, indices: Expr<'a>, low: i64, high: i64) -> Option<Expr<'a>> {
        let range = self.lowering.frames.last().and_then(|frame| range_of(frame, indices.value))?;
        let bound = |value: i64| self.constant(Literal::from_bits(indices.dtype(), value as u64));
        let any = crate::ranges::full_range(indices.dtype());
        let below = (range.0 < low.into()).then(|| indices.lt(bound(low)));
        let above = (range.1 >= high.into()).then(|| indices.ge(bound(high.max(any.0 as i64))));
        below.into_iter().chain(above).reduce(|x, y| x | y).filter(|_| indices.elements() > 0)
    }

    /// Fails the call with `InvalidArgument` if any element of `bad` holds. `describe` gets `tensors`.
    pub fn check(
        &mut self,
        bad: Expr<'a>,
        summary: &str,
        tensors: &[Expr<'a>],
        describe: impl Fn(&[Literal]) -> String + Send + Sync + 'static,
    ) {
        self.fail_if(bad, summary, tensors, Action::Fail(Some(Arc::new(describe))));
    }

    /// A check whose message holds no values.
    pub fn require_none(&mut self, bad: Expr<'a>, message: &'static str) {
        self.check(bad, message, &[], move |_| message.into());
    }

    pub(crate) fn fail_if(&mut self, bad: Expr<'a>, summary: &str, tensors: &[Expr<'a>], action: Action) {
        let bad = bad.any();
        let index = self.report(bad, Status::new(self.failure_code(), summary), tensors, action);
        self.note_failure(bad, index);
    }

    /// The class of error that eager raises where a check of this node fails.
    fn failure_code(&self) -> Code {
        let is_in = |scope| self.node.def.name.contains(scope);
        match self.node.op() {
            "TruncateDiv" | "TruncateMod" => Code::INTERNAL,
            // An eager `TensorArray` is no TensorList, and has errors of its own.
            "TensorListGetItem" if is_in("TensorArrayV2Read") => Code::OUT_OF_RANGE,
            "TensorListSetItem" if is_in("TensorArrayV2Write") => Code::OUT_OF_RANGE,
            _ => Code::INVALID_ARGUMENT,
        }
    }

    /// Fails the call with the report at `index` if the scalar `bad` holds.
    fn note_failure(&mut self, bad: Expr<'a>, index: usize) {
        let mut failure = bad.select(self.scalar(DType::S32, index as f64), NO_FAILURE);
        if let Some(earlier) = self.lowering.read(Cell::Failure) {
            failure = failure.min(self.load(earlier));
        }
        let symbol = self.lowering.define(failure.value);
        self.lowering.write(Cell::Failure, symbol);
    }

    /// Hands `tensors` to the host when the scalar `when` holds, and returns the report's index.
    pub(crate) fn report(
        &mut self,
        when: Expr<'a>,
        summary: Status,
        tensors: &[Expr<'a>],
        action: Action,
    ) -> usize {
        let index = self.add_report(summary, action);
        if self.lowering.options.host_calls {
            when.apply_many(Op::Print(index.to_string()), tensors);
        }
        index
    }

    /// Has the host compute `results`, unless a check has failed. Its own failure counts as one.
    pub(crate) fn call_host(
        &mut self,
        action: Action,
        operands: &[Expr<'a>],
        results: Vec<TensorType>,
    ) -> Vec<Expr<'a>> {
        self.call_host_if(self.scalar(DType::Pred, 1.0), action, operands, results)
    }

    pub(crate) fn call_host_if(
        &mut self,
        when: Expr<'a>,
        action: Action,
        operands: &[Expr<'a>],
        results: Vec<TensorType>,
    ) -> Vec<Expr<'a>> {
        let sound = self.is_sound().map_or(when, |sound| sound & when);
        let index = self.add_report(Status::internal("the host failed"), action);
        let mut outputs = sound.apply_many(Op::Foreign { label: index.to_string(), results }, operands);
        self.note_failure(outputs.remove(0), index);
        outputs
    }

    fn add_report(&mut self, summary: Status, action: Action) -> usize {
        self.lowering.reports.push(Report { summary, action });
        self.lowering.reports.len() - 1
    }
}

pub fn size(value: i64) -> Result<usize> {
    usize::try_from(value).or_else(|_| invalid(format!("a size must not be negative, but is {value}")))
}

/// The axis that `axis` names, counting from the end if it is negative.
pub fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    let rank = rank as i64;
    if (-rank..rank).contains(&axis) {
        Ok(axis.rem_euclid(rank) as usize)
    } else {
        invalid(format!("axis {axis} is not in the range [{}, {rank})", -rank))
    }
}
