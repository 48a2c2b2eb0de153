//! The state of a lowering: its symbols, and a frame for each region that is being built.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cranelift_entity::PrimaryMap;
use rustc_hash::FxHashMap;
use xlarun_graph::{Function, Library, Node};
use xlarun_hlo::{Builder, Computation, DType, Literal, Op, TensorType, Value};
use xlarun_proto::Status;

use crate::constants::{Constancy, Facts, Origin, SMALL};
use crate::delegate::Memo;
use crate::item::{Item, Layout, Symbol, Tree};
use crate::ranges::{Range, range_of};
use crate::{Argument, Kernels, Options, Refusal, Report, Stream};

/// Why a node was not lowered.
#[derive(Clone, Debug)]
pub enum Stop {
    Refused(Status),
    /// It needs the value of a tensor that is computed at run time.
    NeedsValue,
    /// A function that it calls has refusals of its own.
    Nested,
    /// The table leaves this case to `XlaCompiler`.
    Delegate,
}

pub type Result<T> = std::result::Result<T, Stop>;

impl<T: Into<Status>> From<T> for Stop {
    fn from(error: T) -> Self {
        Self::Refused(error.into())
    }
}

pub fn invalid<T>(message: impl ToString) -> Result<T> {
    Err(Status::invalid(message).into())
}

pub fn unsupported<T>(message: impl ToString) -> Result<T> {
    Err(Status::unimplemented(message).into())
}

/// State that ops change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Cell {
    Variable(usize),
    Stream(usize),
    /// The index of the first check that has failed, or `NO_FAILURE`.
    Failure,
}

pub const NO_FAILURE: f64 = i32::MAX as f64;

/// What a parameter of a region stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// A tensor from outside.
    Captured(Symbol),
    /// A cell's value when a loop's turn begins.
    Cell(Cell),
    /// A leaf of a loop's own values.
    Carried(usize),
}

#[derive(Default)]
pub struct Frame {
    pub id: usize,
    pub is_loop: bool,
    pub builder: Rc<RefCell<Builder>>,
    /// One for each parameter.
    pub inputs: Vec<Input>,
    pub parameters: FxHashMap<Input, Symbol>,
    pub written: BTreeMap<Cell, Symbol>,
    /// Bounds on integer parameters and results of loops.
    pub ranges: FxHashMap<Value, Range>,
}

/// A finished region, and what to pass it.
pub struct Closed {
    pub computation: Computation,
    pub inputs: Vec<Input>,
}

impl Closed {
    /// The region as one that takes `inputs`, which include its own.
    pub fn widened(&self, inputs: &[(Input, TensorType)], builder: &mut Builder) -> Vec<Value> {
        let parameters: FxHashMap<_, _> =
            inputs.iter().map(|(input, ty)| (*input, builder.parameter(ty.clone()))).collect();
        builder
            .inline(&self.computation, &self.inputs.iter().map(|input| parameters[input]).collect::<Vec<_>>())
    }
}

pub struct Lowering<'l> {
    pub library: &'l Library,
    pub kernels: &'l dyn Kernels,
    pub options: Options,
    pub arguments: &'l [Argument],
    pub argument_values: &'l [Option<Literal>],
    pub by_value: BTreeSet<usize>,
    pub symbols: PrimaryMap<Symbol, Facts<'l>>,
    /// From the function's own to the innermost.
    pub frames: Vec<Frame>,
    pub frames_made: usize,
    /// The value of each cell when the call begins.
    pub initial: FxHashMap<Cell, Symbol>,
    /// The nodes whose functions are being lowered, then the current one, each with the function that holds it.
    pub path: Vec<(&'l Function, &'l Node)>,
    pub nodes_lowered: usize,
    pub streams: Vec<Stream>,
    pub reports: Vec<Report>,
    pub refusals: Vec<Refusal>,
    /// The nodes whose kernels compiled code calls, and why.
    pub borrowed: Vec<Refusal>,
    /// Whether `Where` is lowered.
    pub allows_masks: bool,
    /// Each says which rows of some tensors are real.
    pub masks: Vec<Symbol>,
    /// The shapes that are known but for the count of a mask.
    pub counted_shapes: FxHashMap<Symbol, Literal>,
    pub memo: Memo,
}

impl Lowering<'_> {
    pub fn frame(&mut self) -> &mut Frame {
        let innermost = self.frames.len() - 1;
        &mut self.frames[innermost]
    }

    pub fn builder(&mut self) -> Rc<RefCell<Builder>> {
        self.frame().builder.clone()
    }

    pub fn open(&mut self, is_loop: bool) {
        self.frames_made += 1;
        self.frames.push(Frame { id: self.frames_made, is_loop, ..Frame::default() });
    }

    /// Ends the innermost frame.
    pub fn close(&mut self, results: Vec<Value>) -> Result<Closed> {
        let Frame { builder, inputs, .. } = self.frames.pop().unwrap_or_default();
        Ok(Closed { computation: builder.take().finish(results)?, inputs })
    }

    pub fn ty(&self, symbol: Symbol) -> &TensorType {
        &self.symbols[symbol].ty
    }

    pub fn layout(&self, item: &Item) -> Layout {
        item.map(&mut |&leaf| self.ty(leaf).clone())
    }

    /// A symbol for a value of the innermost frame.
    pub fn define(&mut self, value: Value) -> Symbol {
        let builder = self.builder();
        let builder = builder.borrow();
        let mut facts = Facts::new(builder.ty(value).clone(), Origin::Computed, Constancy::Runtime);
        facts.home = Some((self.frame().id, value));
        if let Op::Constant(literal) = &builder.definition(value).op {
            (facts.literal, facts.constancy) = (Some(literal.clone()), Constancy::Static);
        }
        self.symbols.push(facts)
    }

    pub fn define_constant(&mut self, literal: Literal) -> Symbol {
        let mut facts = Facts::new(literal.ty.clone(), Origin::Computed, Constancy::Static);
        facts.literal = Some(literal);
        self.symbols.push(facts)
    }

    /// The parameter of the frame at `depth` that stands for `input`.
    pub fn parameter(&mut self, depth: usize, input: Input, ty: TensorType) -> Symbol {
        let frame = &mut self.frames[depth];
        *frame.parameters.entry(input).or_insert_with(|| {
            let mut facts = Facts::new(ty.clone(), Origin::Computed, Constancy::Runtime);
            facts.home = Some((frame.id, frame.builder.borrow_mut().parameter(ty)));
            frame.inputs.push(input);
            self.symbols.push(facts)
        })
    }

    /// The symbol's value in the innermost frame, which captures it if it comes from outside.
    pub fn value(&mut self, symbol: Symbol) -> Value {
        let (depth, id) = (self.frames.len() - 1, self.frame().id);
        let facts = &self.symbols[symbol];
        let (home, ty) = (facts.home, facts.ty.clone());
        if let Some((_, value)) = home.filter(|home| home.0 == id) {
            return value;
        }
        if facts.constancy == Constancy::Static
            && (ty.elements() <= SMALL || depth == 0)
            && let Ok(literal) = self.evaluate(symbol)
        {
            let value = self.frame().builder.borrow_mut().constant(literal);
            if depth == 0 {
                self.symbols[symbol].home = Some((id, value));
            }
            return value;
        }
        let parameter = self.parameter(depth, Input::Captured(symbol), ty);
        let value = self.value(parameter);
        if let Some(range) = self.range(symbol) {
            self.frame().ranges.insert(value, range);
        }
        value
    }

    /// Bounds on a tensor of integers that an open frame computes.
    pub fn range(&self, symbol: Symbol) -> Option<Range> {
        let (id, value) = self.symbols[symbol].home?;
        range_of(self.frames.iter().find(|frame| frame.id == id)?, value)
    }

    /// A cell's value at this point. Only `Cell::Failure` can have none.
    pub fn read(&mut self, cell: Cell) -> Option<Symbol> {
        for depth in (0..self.frames.len()).rev() {
            if let Some(&symbol) = self.frames[depth].written.get(&cell) {
                return Some(symbol);
            }
            // A loop stops when a check fails in it, so no turn sees a failure of an earlier one.
            if self.frames[depth].is_loop && cell != Cell::Failure {
                let outer = self.frames[..depth].iter().rev().find_map(|frame| frame.written.get(&cell));
                let ty = self.ty(*outer.or(self.initial.get(&cell))?).clone();
                return Some(self.parameter(depth, Input::Cell(cell), ty));
            }
        }
        self.initial.get(&cell).copied()
    }

    /// The value of a cell in the innermost frame.
    pub fn cell_value(&mut self, cell: Cell) -> Value {
        match self.read(cell) {
            Some(symbol) => self.value(symbol),
            None => self.frame().builder.borrow_mut().scalar(DType::S32, NO_FAILURE),
        }
    }

    pub fn write(&mut self, cell: Cell, symbol: Symbol) {
        self.frame().written.insert(cell, symbol);
    }

    /// The leaves of `item` as it would be with `layout`, which is a join of its own.
    pub fn flatten(&mut self, item: &Item, layout: &Layout, values: &mut Vec<Value>) {
        let builder = self.builder();
        match (item, layout) {
            (&Tree::Tensor(symbol), _) => values.push(self.value(symbol)),
            (Tree::Pile(pile), _) => values.push(self.value(pile.top)),
            (Tree::Absent, _) => {
                values.extend(layout.leaves().iter().map(|ty| builder.borrow_mut().full(ty, 0.0)))
            }
            (Tree::Repeated(literal), Tree::Tensor(ty)) => {
                let mut builder = builder.borrow_mut();
                let element = builder.constant(literal.clone());
                let axes: Vec<_> = (ty.rank() - literal.ty.rank()..ty.rank()).collect();
                values.push(builder.broadcast(element, &ty.dims, &axes));
            }
            (Tree::Optional(parts), Tree::Optional(layouts)) => {
                parts.iter().zip(layouts).for_each(|(part, layout)| self.flatten(part, layout, values));
            }
            (Tree::List(list), Tree::List(layout)) => {
                values.extend(layout.length.as_ref().map(|ty| match list.length {
                    Some(length) => self.value(length),
                    None => builder.borrow_mut().full(ty, list.capacity as f64),
                }));
                self.flatten(&list.elements, &layout.elements, values);
            }
            _ => {}
        }
    }

    /// The item with `layout` whose leaves are the next of `values`.
    pub fn unflatten(&mut self, layout: &Layout, values: &mut dyn Iterator<Item = Value>) -> Item {
        layout.map(&mut |_| self.define(values.next().unwrap_or_default()))
    }
}
