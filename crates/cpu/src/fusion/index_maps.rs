//! Turns a value at a symbolic index into nodes, by pushing the index through views down to buffers.

use std::rc::Rc;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use xlarun_hlo::{BinaryOp, Computation, DType, Elementwise, Indexing, Op, Padding, TensorType, Value};

use crate::Error;
use crate::nest::{Affine, Atom, BufferId, Element, Guard, Interval, Nest, Node, NodeId};

/// The buffer of each value that has been stored so far.
pub type Placed = SecondaryMap<Value, Option<BufferId>>;

/// An index into a tensor. It is in bounds wherever the guard holds.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Point {
    pub index: Vec<Affine>,
    pub guard: Guard,
}

impl Point {
    pub fn at(&self, index: Vec<Affine>) -> Rc<Self> {
        Rc::new(Self { index, guard: self.guard.clone() })
    }
}

/// Builds one nest.
pub struct Fuser<'a> {
    pub(super) computation: &'a Computation,
    placed: &'a Placed,
    pub(super) nest: Nest,
    known: FxHashMap<(Value, Rc<Point>), NodeId>,
    /// The result of the dot or convolution in the nest.
    pub(super) product: Option<Value>,
}

impl<'a> Fuser<'a> {
    pub fn new(computation: &'a Computation, placed: &'a Placed) -> Self {
        Self { computation, placed, nest: Nest::default(), known: FxHashMap::default(), product: None }
    }

    /// The element of `value` at `point`.
    pub(super) fn element(&mut self, value: Value, point: &Rc<Point>) -> Result<NodeId, Error> {
        let key = (value, point.clone());
        if let Some(&node) = self.known.get(&key) {
            return Ok(node);
        }
        let node = match self.placed[value] {
            Some(buffer) => self.load(buffer, self.computation.ty(value), point),
            None => self.compute(value, point)?,
        };
        self.known.insert(key, node);
        Ok(node)
    }

    /// Whether `value` has no buffer, and could be given one.
    pub(super) fn is_fused(&self, value: Value) -> bool {
        self.placed[value].is_none()
            && !matches!(self.computation.definition(value).op, Op::Broadcast { .. } | Op::Iota { .. })
    }

    pub(super) fn scalar(&mut self, value: Value) -> Result<NodeId, Error> {
        self.element(value, &Rc::default())
    }

    pub(super) fn load(&mut self, buffer: BufferId, ty: &TensorType, point: &Point) -> NodeId {
        let index = Affine::row_major(&point.index, &ty.dims);
        let (low, high) = self.nest.range(&index);
        let guard = if low >= 0 && high < ty.elements() as i64 { Vec::new() } else { point.guard.clone() };
        self.nest.add(Node::Load(Element { buffer, dtype: ty.dtype, index, guard }))
    }

    fn compute(&mut self, value: Value, point: &Rc<Point>) -> Result<NodeId, Error> {
        let computation = self.computation;
        let (instruction, ty, index) = (computation.definition(value), computation.ty(value), &point.index);
        let operands = &instruction.operands[..];
        let source_dims = operands.first().map_or(&[][..], |&source| &computation.ty(source).dims);
        if ty.dtype.is_complex() {
            return Err(Error::Unsupported(format!("a loop over {ty}")));
        }
        let source_index = match &instruction.op {
            Op::Constant(literal) => return Ok(self.nest.add(Node::Constant(ty.dtype, literal.bits(0)))),
            Op::Iota { axis, .. } => {
                let counter = if ty.dims[*axis] <= i32::MAX as usize { DType::S32 } else { DType::S64 };
                let position = self.nest.add(Node::Index(counter, index[*axis].clone()));
                return Ok(self.convert(position, ty.dtype));
            }
            Op::Elementwise(op) => {
                let nodes: Result<Vec<_>, _> =
                    operands.iter().map(|&operand| self.element(operand, point)).collect();
                return Ok(self.nest.apply(*op, &nodes?));
            }
            Op::Pad(padding) => return self.pad(operands[0], operands[1], padding, point),
            Op::Concatenate(axis) => {
                let pieces: Vec<_> =
                    operands.iter().copied().filter(|&x| computation.ty(x).dims[*axis] > 0).collect();
                return self.concatenate(&pieces, *axis, point);
            }
            Op::Reshape(dims) => {
                let position = self.bounded(Affine::row_major(index, dims), ty.elements());
                self.nest.unflatten(&position, source_dims, &point.guard)
            }
            Op::Transpose(permutation) => {
                let mut moved = index.clone();
                permutation.iter().zip(index).for_each(|(&axis, index)| moved[axis] = index.clone());
                moved
            }
            Op::Broadcast { axes, .. } => {
                let along = |(&axis, &dim): (&usize, &usize)| index[axis].clone() * i64::from(dim != 1);
                axes.iter().zip(source_dims).map(along).collect()
            }
            Op::Slice(axes) => axes
                .iter()
                .zip(index)
                .map(|(axis, index)| index.clone() * axis.stride as i64 + axis.start as i64)
                .collect(),
            Op::Reverse(axes) => {
                let mut flipped = index.clone();
                axes.iter()
                    .for_each(|&axis| flipped[axis] = Affine::from(ty.dims[axis] as i64 - 1) - &index[axis]);
                flipped
            }
            Op::DynamicSlice(sizes) => self.shift(index, &operands[1..], sizes, source_dims)?,
            Op::Gather { indexing, slice_sizes } => {
                let (mut source, starts) = self.window(indexing, operands[1], source_dims.len(), point)?;
                for (&axis, start) in indexing.indexed_axes.iter().zip(starts) {
                    let room = source_dims[axis] - slice_sizes[axis].max(1);
                    let is_in_range = |start: &Affine| matches!(self.nest.range_where(start, &point.guard), (0.., last) if last <= room as i64);
                    let linear = self.nest.as_sum(start).filter(is_in_range);
                    source[axis] =
                        linear.unwrap_or_else(|| self.clamp(start, (0, room as i64))) + &source[axis];
                }
                source
            }
            _ => return Ok(self.reduction(instruction, point)?[0]),
        };
        self.element(operands[0], &point.at(source_index))
    }

    fn convert(&mut self, node: NodeId, to: DType) -> NodeId {
        if self.nest.dtype(node) == to { node } else { self.nest.apply(Elementwise::Convert(to), &[node]) }
    }

    /// A position among `elements`, as one atom if quotients have blurred its range. Otherwise each reshape
    /// in a chain would multiply both the range and the work of evaluating it.
    fn bounded(&mut self, position: Affine, elements: usize) -> Affine {
        let ((low, high), last) = (self.nest.range(&position), elements as i64 - 1);
        if position.nodes().next().is_none() || (low >= -2 * last && high <= 3 * last) {
            return position;
        }
        let position = self.nest.add(Node::Index(DType::S64, position));
        self.clamp(position, (0, last))
    }

    /// An integer node as an index.
    pub(super) fn clamp(&mut self, mut node: NodeId, (low, high): Interval) -> Affine {
        let dtype = self.nest.dtype(node);
        match *self.nest.node(node) {
            _ if low == high => return low.into(),
            Node::Constant(_, bits) => {
                let constant = xlarun_hlo::Literal::from_bits(dtype, bits).integer(0);
                return (constant.clamp(low.into(), high.into()) as i64).into();
            }
            _ => {}
        }
        if dtype == DType::U64 {
            let limit = self.nest.add(Node::Constant(dtype, i64::MAX as u64));
            node = self.nest.apply(Elementwise::Binary(BinaryOp::Minimum), &[node, limit]);
        }
        let is_narrow = (dtype == DType::S32 || dtype.bytes() < 4) && high <= i32::MAX.into();
        node = self.convert(node, if is_narrow { DType::S32 } else { DType::S64 });
        Atom::Node(self.nest.add(Node::Clamp(node, (low, high)))).into()
    }

    /// Where an index into a window of `sizes` at clamped `starts` falls in a tensor of `dims`.
    pub(super) fn shift(
        &mut self,
        index: &[Affine],
        starts: &[Value],
        sizes: &[usize],
        dims: &[usize],
    ) -> Result<Vec<Affine>, Error> {
        let shifted = (0..dims.len()).map(|axis| {
            let start = self.scalar(starts[axis])?;
            Ok(self.clamp(start, (0, (dims[axis] - sizes[axis]) as i64)) + &index[axis])
        });
        shifted.collect()
    }

    /// For a point of a gather's result or a scatter's updates: its index into the operand if the window
    /// started at zero, and the starts along the indexed axes.
    pub(super) fn window(
        &mut self,
        indexing: &Indexing,
        indices: Value,
        rank: usize,
        point: &Point,
    ) -> Result<(Vec<Affine>, Vec<NodeId>), Error> {
        let is_outer = |axis: &usize| !indexing.window_axes.contains(axis);
        let outer: Vec<_> =
            (0..point.index.len()).filter(is_outer).map(|axis| point.index[axis].clone()).collect();
        let mut index = vec![Affine::default(); rank];
        for (axis, &window_axis) in indexing.operand_window_axes(rank).into_iter().zip(&indexing.window_axes)
        {
            index[axis] = point.index[window_axis].clone();
        }
        for &(axis, index_axis) in &indexing.batch_axes {
            index[axis] = outer[index_axis].clone();
        }
        let start = |component: usize| {
            self.element(indices, &point.at([&outer[..], &[(component as i64).into()]].concat()))
        };
        Ok((index, (0..indexing.indexed_axes.len()).map(start).collect::<Result<_, _>>()?))
    }

    fn pad(
        &mut self,
        source: Value,
        filler: Value,
        padding: &[Padding],
        point: &Point,
    ) -> Result<NodeId, Error> {
        let (filler, ty) = (self.scalar(filler)?, self.computation.ty(source));
        if ty.elements() == 0 {
            return Ok(filler);
        }
        let (mut index, mut inside) = (Vec::new(), Vec::new());
        for ((padding, &dim), padded) in padding.iter().zip(&ty.dims).zip(&point.index) {
            let (spread, step) = (padded.clone() + -padding.low, padding.interior as i64 + 1);
            let position = self.nest.quotient(&spread, step, &point.guard);
            inside.extend((padding.low > 0).then(|| spread.clone()));
            inside.extend((padding.high > 0).then(|| Affine::from((dim as i64 - 1) * step) - &spread));
            inside.push(position.clone() * step - &spread);
            index.push(position * i64::from(dim != 1));
        }
        let inside = self.nest.simplify_guard(inside);
        let element =
            self.element(source, &Rc::new(Point { index, guard: [&point.guard[..], &inside].concat() }))?;
        let holds = self.nest.add(Node::Holds(inside));
        Ok(self.nest.apply(Elementwise::Select, &[holds, element, filler]))
    }

    /// Chooses among the pieces by halves, so that guards stay short.
    fn concatenate(&mut self, pieces: &[Value], axis: usize, point: &Rc<Point>) -> Result<NodeId, Error> {
        if let [only] = pieces {
            let mut point = Point::clone(point);
            if self.computation.ty(*only).dims[axis] == 1 {
                point.index[axis] = Affine::default();
            }
            return self.element(*only, &Rc::new(point));
        }
        let (front, back) = pieces.split_at(pieces.len() / 2);
        let boundary: i64 = front.iter().map(|&piece| self.computation.ty(piece).dims[axis] as i64).sum();
        let (mut in_front, mut in_back) = (Point::clone(point), Point::clone(point));
        let is_before = Affine::from(boundary - 1) - &point.index[axis];
        in_back.index[axis].constant -= boundary;
        let (least, greatest) = self.nest.range(&is_before);
        if least >= 0 {
            return self.concatenate(front, axis, point);
        } else if greatest < 0 {
            return self.concatenate(back, axis, &Rc::new(in_back));
        }
        in_front.guard.push(is_before.clone());
        in_back.guard.push(in_back.index[axis].clone());
        let front = self.concatenate(front, axis, &Rc::new(in_front))?;
        let back = self.concatenate(back, axis, &Rc::new(in_back))?;
        let holds = self.nest.add(Node::Holds(vec![is_before]));
        Ok(self.nest.apply(Elementwise::Select, &[holds, front, back]))
    }
}
