//! Tensors whose first dimension depends on data, as the output of `Where` does.
//!
//! Such a tensor keeps a row for every element of its mask, and only the rows where the mask holds are
//! real. Ops that treat rows alike run on all of them, and those that combine rows leave out the others.
//! So a masked mean and its gradient compile once, whatever the count. Any other use is refused, and the
//! function is then lowered again with `Where` left to TensorFlow.

use xlarun_graph::Node;
use xlarun_hlo::{BinaryOp, DType, Expr, Literal};

use crate::call::{Call, axis_of};
use crate::constants::{Constancy, SMALL};
use crate::frame::{Lowering, Result, unsupported};
use crate::item::{Item, Symbol, Tree};
use crate::table::{self, Entry};
use crate::tensors::{from_integers, integers};

/// An index into `Lowering::masks`.
pub type Mask = usize;

/// What stands for a mask's count in a shape that is otherwise known.
fn stand_in(mask: Mask) -> i64 {
    i64::from(i32::MAX) - mask as i64
}

fn refuse<T>() -> Result<T> {
    unsupported("the shape of an input depends on data")
}

/// The inputs of an op that only moves their elements, and so can be run on shapes that hold stand-ins.
fn moved_inputs(op: &str, count: usize) -> std::ops::Range<usize> {
    match op {
        "StridedSlice" | "Slice" | "Reshape" | "ExpandDims" | "GatherV2" => 0..1,
        "Pack" | "BroadcastGradientArgs" => 0..count,
        "ConcatV2" => 0..count - 1,
        "DynamicStitch" => count / 2..count,
        _ => 0..0,
    }
}

/// The input that gives the shape of an op's output.
fn shape_input(op: &str) -> Option<usize> {
    match op {
        "Fill" => Some(0),
        "Reshape" | "Tile" | "BroadcastTo" => Some(1),
        _ => None,
    }
}

fn passes_on(op: &str) -> bool {
    matches!(op, "Identity" | "IdentityN" | "StopGradient" | "PreventGradient" | "XlaCompile" | "XlaRun")
        || op.ends_with("PartitionedCall")
}

fn is_elementwise(node: &Node) -> bool {
    match node.op() {
        "L2Loss" => false,
        "Cast" | "SelectV2" | "Equal" | "NotEqual" | "ClipByValue" | "LeakyRelu" | "AddN" | "ZerosLike"
        | "OnesLike" => true,
        "RealDiv" | "Pow" => crate::dtype(node.dtype("T")).is_some_and(|dtype| !dtype.is_integer()),
        op => matches!(table::entry(op), Some(Entry::Unary(_) | Entry::Binary(_))),
    }
}

/// The coordinates of every element of a tensor, of which those of the non-zero ones are real.
pub fn lower_where(c: &mut Call) -> Result<Vec<Item>> {
    let x = c.input(0)?;
    let (dims, count) = (x.dims(), x.elements());
    if dims.is_empty() || count < 2 {
        return refuse();
    }
    let holds = if x.dtype() == DType::Pred { x } else { x.ne(0.0) }.reshape(&[count]);
    let position = |axis| x.iota(DType::S64, axis).reshape(&[count, 1]);
    let rows = position(0).concatenate(&(1..dims.len()).map(position).collect::<Vec<_>>(), 1);

    let lowering = &mut *c.lowering;
    let home = lowering.frames.last().map(|frame| (frame.id, holds.value));
    let known = lowering.masks.iter().position(|&mask| lowering.symbols[mask].home == home);
    let mask = known.unwrap_or_else(|| {
        let symbol = lowering.define(holds.value);
        lowering.masks.push(symbol);
        lowering.masks.len() - 1
    });
    Ok(vec![Tree::Masked(lowering.define(rows.value), mask)])
}

impl<'l> Lowering<'l> {
    /// Lowers a node that may take masked tensors, or shapes that hold their counts.
    pub fn lower_among_masks(&mut self, node: &'l Node, inputs: &[Item]) -> Result<Vec<Item>> {
        let moved = self.move_stand_ins(node, inputs);
        if let Some(shapes) = moved.as_ref().filter(|shapes| !shapes.iter().any(|x| self.has_stand_in(x))) {
            return Ok(shapes.iter().map(|x| Tree::Tensor(self.define_constant(x.clone()))).collect());
        }
        let is_shaped = shape_input(node.op()).is_some_and(|at| self.counted_shape(inputs.get(at)).is_some());
        let has_rows = inputs.iter().any(|input| matches!(input, Tree::Masked(..)));
        if is_shaped || (has_rows && !passes_on(node.op())) {
            let builder = self.builder();
            return Rows::of(Call { lowering: self, builder: &builder, node, inputs }).lower();
        }
        let outputs = self.lower_op(node, inputs)?;
        let symbols = outputs.iter().flat_map(Tree::leaves);
        self.counted_shapes.extend(symbols.zip(moved.unwrap_or_default()));
        Ok(outputs)
    }

    fn counted_shape(&self, item: Option<&Item>) -> Option<&Literal> {
        if let Some(Tree::Tensor(symbol)) = item { self.counted_shapes.get(symbol) } else { None }
    }

    fn mask_counted_by(&self, size: i64) -> Option<Mask> {
        (0..self.masks.len()).find(|&mask| stand_in(mask) == size)
    }

    fn has_stand_in(&self, shape: &Literal) -> bool {
        shape.ty.dtype.is_integer() && integers(shape).into_iter().any(|x| self.mask_counted_by(x).is_some())
    }

    /// The outputs of a node that moves the elements of shapes with stand-ins.
    fn move_stand_ins(&mut self, node: &Node, inputs: &[Item]) -> Option<Vec<Literal>> {
        let moved = moved_inputs(node.op(), inputs.len());
        moved.clone().find_map(|at| self.counted_shape(inputs.get(at)))?;
        let mut literals = Vec::new();
        for (at, input) in inputs.iter().enumerate() {
            literals.push(match (self.counted_shape(Some(input)), input) {
                (Some(shape), _) if moved.contains(&at) => shape.clone(),
                (_, &Tree::Tensor(symbol)) if self.ty(symbol).elements() <= SMALL => {
                    self.known(symbol).filter(|literal| !self.has_stand_in(literal))?
                }
                _ => return None,
            });
        }
        self.fold(node, literals).ok()
    }
}

/// A node, and the inputs that it gets once masked tensors are taken whole.
struct Rows<'a, 'l> {
    call: Call<'a, 'l>,
    whole: Vec<Item>,
    masks: Vec<Option<Mask>>,
}

impl<'a, 'l> Rows<'a, 'l> {
    fn of(call: Call<'a, 'l>) -> Self {
        let split = |item: &Item| match *item {
            Tree::Masked(rows, mask) => (Tree::Tensor(rows), Some(mask)),
            _ => (item.clone(), None),
        };
        let (whole, masks) = call.inputs.iter().map(split).unzip();
        Self { call, whole, masks }
    }

    fn lower(mut self) -> Result<Vec<Item>> {
        let (node, op) = (self.call.node, self.call.node.op());
        if let Some(at) = shape_input(op) {
            return self.shaped_by(at);
        }
        let Some(mask) = self.masks.iter().flatten().copied().next() else { return refuse() };
        let masked: Vec<_> = (0..self.masks.len()).filter(|&at| self.masks[at].is_some()).collect();
        let rank = self.dims(masked[0])?.len();
        let keeps_rows = match (op, &masked[..]) {
            ("Shape" | "ShapeN" | "Size", _) => return self.shapes(),
            _ if masked.iter().any(|&at| self.masks[at] != Some(mask)) => false,
            ("Rank", _) => return self.outputs(None),
            ("Sum" | "Mean" | "Prod" | "Max" | "Min" | "All" | "Any", [0]) => return self.reduce(mask),
            ("UnsortedSegmentSum" | "UnsortedSegmentMax" | "UnsortedSegmentMin", [0, 1]) => {
                self.fill_unreal(1, mask, |dtype| Literal::scalar(dtype, -1.0))?;
                return self.outputs(None);
            }
            ("ScatterNd", [0, 1]) if rank > 1 && !self.call.sizes(2)?.contains(&0) => {
                (0..2).try_for_each(|at| self.fill_unreal(at, mask, |dtype| Literal::scalar(dtype, 0.0)))?;
                return self.outputs(None);
            }
            ("GatherV2" | "GatherNd" | "SparseSoftmaxCrossEntropyWithLogits", _) => {
                let is_plain = match op {
                    "GatherV2" => masked == [1] && node.int("batch_dims") == 0 && self.axis(2, 0)? == 0,
                    "GatherNd" => masked == [1] && rank > 1,
                    _ => masked == [0, 1],
                };
                self.make_indices_valid(mask)? && is_plain
            }
            ("Softmax" | "LogSoftmax", _) | ("SoftmaxCrossEntropyWithLogits", [0, 1]) => rank > 1,
            ("Select", [0, 1, 2]) => true,
            ("OneHot", [0]) => node.int("axis") != 0,
            ("ArgMax" | "ArgMin", [0]) => self.axis(1, 0)? != 0,
            ("ExpandDims", [0]) => axis_of(self.call.int(1)?, rank + 1)? != 0,
            ("Unpack", _) => axis_of(node.int("axis"), rank)? != 0,
            ("Squeeze", _) => !node.ints("squeeze_dims").is_empty(),
            ("StridedSlice", [0]) => {
                let first = |attribute: &str| node.int(attribute) & 1 == 1;
                let is_plain = !["ellipsis_mask", "new_axis_mask", "shrink_axis_mask"].into_iter().any(first);
                is_plain && first("begin_mask") && first("end_mask") && self.call.ints(3)?.first() == Some(&1)
            }
            _ => is_elementwise(node) && self.stretches_along_rows(rank)?,
        };
        if keeps_rows { self.outputs(Some(mask)) } else { refuse() }
    }

    fn symbol(&self, at: usize) -> Result<Symbol> {
        if let Some(&Tree::Tensor(symbol)) = self.whole.get(at) { Ok(symbol) } else { refuse() }
    }

    fn dims(&self, at: usize) -> Result<Vec<usize>> {
        Ok(self.call.lowering.ty(self.symbol(at)?).dims.clone())
    }

    /// The axis of input `of` that input `at` names.
    fn axis(&mut self, at: usize, of: usize) -> Result<usize> {
        axis_of(self.call.int(at)?, self.dims(of)?.len())
    }

    fn holds(&mut self, mask: Mask) -> Expr<'a> {
        self.call.load(self.call.lowering.masks[mask])
    }

    fn count(&mut self, mask: Mask, dtype: DType) -> Expr<'a> {
        self.holds(mask).convert(dtype).reduce(BinaryOp::Add, &[0])
    }

    /// Whether broadcasting lines up the masked inputs' rows, and repeats the other inputs for each.
    fn stretches_along_rows(&self, rank: usize) -> Result<bool> {
        (0..self.whole.len()).try_fold(true, |all, at| {
            let dims = self.dims(at)?;
            let fits = match self.masks[at] {
                Some(_) => dims.len() == rank,
                None => dims.len() < rank || (dims.len() == rank && dims[0] == 1),
            };
            Ok(all && fits)
        })
    }

    fn fill_unreal(&mut self, at: usize, mask: Mask, filler: impl Fn(DType) -> Literal) -> Result<()> {
        let x = self.call.load(self.symbol(at)?);
        let filled = self.holds(mask).broadcast(&x.dims(), &[0]).select(x, x.constant(filler(x.dtype())));
        self.whole[at] = self.call.item(filled);
        Ok(())
    }

    /// Keeps the rows of input 1 that are not real from failing the check of indices into input 0.
    fn make_indices_valid(&mut self, mask: Mask) -> Result<bool> {
        let (dims, indices) = (self.dims(0)?, self.call.load(self.symbol(1)?));
        let limit = match self.call.node.op() {
            "GatherV2" => dims.first(),
            _ => dims.iter().min(),
        };
        if self.masks[1].is_some() && self.call.outside(indices, 0, *limit.unwrap_or(&0) as i64).is_some() {
            self.fill_unreal(1, mask, |dtype| Literal::scalar(dtype, 0.0))?;
        }
        Ok(!dims.contains(&0))
    }

    /// Lowers the node on whole tensors. With a mask, its outputs have that mask's rows.
    fn outputs(&mut self, mask: Option<Mask>) -> Result<Vec<Item>> {
        let lowering = &mut *self.call.lowering;
        let outputs = lowering.lower_op(self.call.node, &self.whole)?;
        let Some(mask) = mask else { return Ok(outputs) };
        let rows = lowering.ty(lowering.masks[mask]).dims[0];
        let masked = outputs.iter().map(|output| match *output {
            Tree::Tensor(x) if lowering.ty(x).dims.first() == Some(&rows) => Ok(Tree::Masked(x, mask)),
            _ => refuse(),
        });
        masked.collect()
    }

    fn shapes(&mut self) -> Result<Vec<Item>> {
        let mut outputs = self.outputs(None)?;
        for (at, output) in outputs.iter_mut().enumerate() {
            let Some(mask) = self.masks[at] else { continue };
            let (dims, dtype) = (self.dims(at)?, self.call.output_dtype(at)?);
            let (count, rest) = (self.count(mask, dtype), dims[1..].iter().map(|&dim| dim as i64));
            let (value, known) = match (self.call.node.op(), rest.clone().product::<i64>()) {
                ("Size", 1) => (count, vec![stand_in(mask)]),
                ("Size", each) => (count * each as f64, Vec::new()),
                _ => {
                    let value = count.expand(0).concatenate(&[self.call.vector(dtype, rest.clone())], 0);
                    (value, [stand_in(mask)].into_iter().chain(rest).collect())
                }
            };
            let symbol = self.call.lowering.define(value.value);
            let shape = (!known.is_empty()).then(|| from_integers(value.ty(), known));
            self.call.lowering.counted_shapes.extend(shape.map(|shape| (symbol, shape)));
            *output = Tree::Tensor(symbol);
        }
        Ok(outputs)
    }

    /// An op whose output has the shape in input `at`, which must start with a count or with -1.
    fn shaped_by(&mut self, at: usize) -> Result<Vec<Item>> {
        let (op, shape) = (self.call.node.op(), self.symbol(at)?);
        let (own, lowering) = (self.masks.first().copied().flatten(), &mut *self.call.lowering);
        let known = lowering.counted_shapes.get(&shape).cloned().or_else(|| lowering.known(shape));
        let Some((literal, None)) = known.map(|literal| (literal, self.masks[at])) else { return refuse() };
        let mut sizes = integers(&literal);
        let is_counted = lowering.symbols[shape].constancy != Constancy::Static;
        let counted = sizes.first().and_then(|&size| lowering.mask_counted_by(size)).filter(|_| is_counted);
        let is_rest_known = sizes.iter().skip(1).all(|&size| lowering.mask_counted_by(size).is_none());
        let source = if op == "Fill" { Vec::new() } else { self.dims(0)? };
        let mask = match (op, own, counted) {
            _ if !is_rest_known => return refuse(),
            ("Reshape", Some(own), None) if sizes.first() == Some(&-1) => own,
            ("Tile", Some(own), None) if sizes.first() == Some(&1) => own,
            ("Reshape", Some(own), Some(mask)) if own == mask => mask,
            ("BroadcastTo", Some(own), Some(mask)) if own == mask && source.len() == sizes.len() => mask,
            ("Fill" | "BroadcastTo", None, Some(mask)) if source.len() < sizes.len() => mask,
            ("Tile" | "BroadcastTo", None, Some(mask)) if source.first() == Some(&1) => mask,
            _ => return refuse(),
        };
        let lowering = &mut *self.call.lowering;
        if counted.is_some() {
            sizes[0] = lowering.ty(lowering.masks[mask]).dims[0] as i64;
        }
        self.whole[at] = Tree::Tensor(lowering.define_constant(from_integers(literal.ty, sizes)));
        self.outputs(Some(mask))
    }

    fn reduce(&mut self, mask: Mask) -> Result<Vec<Item>> {
        let (op, x) = (self.call.node.op(), self.call.load(self.symbol(0)?));
        let axes = self.call.ints(1)?.into_iter().map(|axis| axis_of(axis, x.rank()));
        let mut axes = axes.collect::<Result<Vec<_>>>()?;
        axes.sort();
        if !axes.contains(&0) {
            return self.outputs(Some(mask));
        }
        let combine = match op {
            "Prod" => BinaryOp::Multiply,
            "Max" => BinaryOp::Maximum,
            "Min" => BinaryOp::Minimum,
            "All" => BinaryOp::And,
            _ => BinaryOp::Add,
        };
        self.fill_unreal(0, mask, |dtype| combine.identity(dtype))?;
        let outputs = self.outputs(None)?;
        if op != "Mean" {
            return Ok(outputs);
        } else if !x.dtype().is_float() {
            return refuse();
        }
        let (filled, dims) = (self.call.load(self.symbol(0)?), x.dims());
        let each: usize = axes.iter().filter(|&&axis| axis > 0).map(|&axis| dims[axis]).product();
        let count = (self.count(mask, DType::S64) * each as f64).convert(filled.widen().dtype());
        let mean = table::mean_of_floats(filled, &axes, count).convert(x.dtype());
        let shape = self.call.lowering.ty(outputs[0].leaves()[0]).dims.clone();
        Ok(vec![self.call.item(mean.reshape(&shape))])
    }
}
