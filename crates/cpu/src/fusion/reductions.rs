//! Dots, convolutions and reductions as inner loops of a nest.

use cranelift_entity::SecondaryMap;
use xlarun_hlo::{
    BinaryOp, Computation, DType, DotAxes, Elementwise, Instruction, Op, Region, Value, WindowAxis,
};

use super::index_maps::{Fuser, Point};
use crate::Error;
use crate::nest::{Affine, Node, NodeId, Reduction};

impl Fuser<'_> {
    /// The results of `instruction` at `point`. Windows must be unpadded.
    pub(super) fn reduction(
        &mut self,
        instruction: &Instruction,
        point: &Point,
    ) -> Result<Vec<NodeId>, Error> {
        let operands = &instruction.operands[..];
        assert!(self.nest.reduction.is_none(), "fusion gives a kernel one reduction");
        self.nest.source = instruction.source.clone();
        self.product =
            matches!(instruction.op, Op::Dot(_) | Op::Convolution { .. }).then(|| instruction.result());
        match &instruction.op {
            Op::Dot(axes) => {
                let indices = self.dot_indices(axes, operands, &point.index);
                self.sum_of_products(operands, indices, point)
            }
            Op::Convolution { window, feature_groups, batch_groups } => {
                let indices = self.convolution_indices(
                    window,
                    [*feature_groups, *batch_groups],
                    operands,
                    &point.index,
                );
                self.sum_of_products(operands, indices, point)
            }
            Op::Reduce { axes, combine } => {
                let mut kept = point.index.iter().cloned();
                let dims = self.computation.ty(operands[0]).dims.iter().enumerate();
                let index = dims.filter_map(|(axis, &dim)| {
                    if axes.contains(&axis) { Some(self.nest.add_loop(dim)) } else { kept.next() }
                });
                let index = index.collect();
                self.fold(combine, operands, index, point)
            }
            Op::ReduceWindow { window, combine } => {
                let index =
                    window.iter().zip(&point.index).map(|(axis, index)| self.tap(axis, index).0).collect();
                self.fold(combine, operands, index, point)
            }
            op => Err(Error::Unsupported(format!("{op:?} inside a loop nest"))),
        }
    }

    /// Adds a loop over a window's taps. Returns the index into the operand, and the tap.
    fn tap(&mut self, axis: &WindowAxis, index: &Affine) -> (Affine, Affine) {
        let tap = self.nest.add_loop(axis.size);
        (index.clone() * axis.stride as i64 + &(tap.clone() * axis.dilation as i64), tap)
    }

    fn dot_indices(&mut self, axes: &DotAxes, operands: &[Value], result: &[Affine]) -> [Vec<Affine>; 2] {
        let types = [0, 1].map(|side| self.computation.ty(operands[side]));
        let mut indices = types.map(|ty| vec![Affine::default(); ty.rank()]);
        let mut result = result.iter();
        for (&(left, right), index) in axes.batch.iter().zip(&mut result) {
            (indices[0][left], indices[1][right]) = (index.clone(), index.clone());
        }
        for side in 0..2 {
            for (axis, index) in axes.free(side, types[side].rank()).into_iter().zip(&mut result) {
                indices[side][axis] = index.clone();
            }
        }
        for &(left, right) in itertools::sorted(&axes.contracting) {
            let index = self.nest.add_loop(types[0].dims[left]);
            (indices[0][left], indices[1][right]) = (index.clone(), index);
        }
        indices
    }

    fn convolution_indices(
        &mut self,
        window: &[WindowAxis],
        [feature_groups, batch_groups]: [usize; 2],
        operands: &[Value],
        result: &[Affine],
    ) -> [Vec<Affine>; 2] {
        let spatial = window.len();
        let (input, filter) = (self.computation.ty(operands[0]), self.computation.ty(operands[1]));
        let (inputs, outputs) = (filter.dims[spatial], filter.dims[spatial + 1]);
        let (batch, output) = (&result[0], &result[spatial + 1]);
        let (positions, taps): (Vec<_>, Vec<_>) =
            window.iter().zip(&result[1..]).map(|(axis, index)| self.tap(axis, index)).unzip();
        let feature = self.nest.add_loop(inputs);
        let mut group_start = |groups: usize, size: usize| match groups {
            1 => Affine::default(),
            _ => self.nest.quotient(output, (outputs / groups) as i64, &[]) * size as i64,
        };
        let batch = group_start(batch_groups, input.dims[0] / batch_groups) + batch;
        let input_feature = group_start(feature_groups, inputs) + &feature;
        [
            [vec![batch], positions, vec![input_feature]].concat(),
            [taps, vec![feature, output.clone()]].concat(),
        ]
    }

    fn sum_of_products(
        &mut self,
        operands: &[Value],
        indices: [Vec<Affine>; 2],
        point: &Point,
    ) -> Result<Vec<NodeId>, Error> {
        let dtype = self.computation.ty(operands[0]).dtype;
        if self.drop_empty_reduction() {
            return Ok(vec![self.nest.add(Node::Constant(dtype, 0))]);
        }
        let [left, right] = indices.map(|index| point.at(index));
        let factors = [self.element(operands[0], &left)?, self.element(operands[1], &right)?];
        let product = self.nest.apply(Elementwise::Binary(BinaryOp::Multiply), &factors);
        Ok(vec![self.accumulate(BinaryOp::Add, dtype, product)])
    }

    /// Removes the reduction's loops if they have no points, and says whether it did.
    fn drop_empty_reduction(&mut self) -> bool {
        let is_empty = self.nest.extents.contains(&0);
        if is_empty {
            self.nest.extents.truncate(self.nest.outer);
        }
        is_empty
    }

    fn accumulate(&mut self, op: BinaryOp, dtype: DType, term: NodeId) -> NodeId {
        if self.nest.reduction_vars().is_empty() {
            return term;
        }
        let initial = self.nest.add(Node::Constant(dtype, op.identity(dtype).bits(0)));
        let accumulator = self.nest.add(Node::Accumulator(dtype, 0));
        let next = self.nest.apply(Elementwise::Binary(op), &[accumulator, term]);
        self.nest.reduction =
            Some(Reduction { initial: vec![initial], next: vec![next], commutative: Some(op) });
        accumulator
    }

    fn fold(
        &mut self,
        combine: &Region,
        operands: &[Value],
        index: Vec<Affine>,
        point: &Point,
    ) -> Result<Vec<NodeId>, Error> {
        let (tensors, initial) = operands.split_at(operands.len() / 2);
        let initial = initial.iter().map(|&value| self.scalar(value)).collect::<Result<Vec<_>, _>>()?;
        if self.drop_empty_reduction() {
            return Ok(initial);
        }
        let point = point.at(index);
        let terms =
            tensors.iter().map(|&tensor| self.element(tensor, &point)).collect::<Result<Vec<_>, _>>()?;
        if let Some(op) = combine.as_commutative_op() {
            let dtype = self.nest.dtype(terms[0]);
            let total = self.accumulate(op, dtype, terms[0]);
            let starts_at_identity =
                *self.nest.node(initial[0]) == Node::Constant(dtype, op.identity(dtype).bits(0));
            return Ok(vec![if starts_at_identity {
                total
            } else {
                self.nest.apply(Elementwise::Binary(op), &[initial[0], total])
            }]);
        }
        let accumulator = |(slot, &term)| self.nest.add(Node::Accumulator(self.nest.dtype(term), slot));
        let accumulators: Vec<_> = terms.iter().enumerate().map(accumulator).collect();
        let next = self.call(combine, &[&accumulators[..], &terms].concat())?;
        self.nest.reduction = Some(Reduction { initial, next, commutative: None });
        Ok(accumulators)
    }

    /// Inlines a region that computes on scalars.
    pub(super) fn call(&mut self, region: &Computation, arguments: &[NodeId]) -> Result<Vec<NodeId>, Error> {
        let mut nodes = SecondaryMap::<Value, Option<NodeId>>::new();
        for instruction in region.instructions() {
            let operands: Vec<_> =
                instruction.operands.iter().filter_map(|&operand| nodes[operand]).collect();
            let is_scalar = instruction.results().all(|result| region.ty(result).elements() == 1);
            nodes[instruction.result()] = Some(match &instruction.op {
                Op::Parameter { index, .. } => arguments[*index],
                Op::Constant(literal) if is_scalar => {
                    self.nest.add(Node::Constant(literal.ty.dtype, literal.bits(0)))
                }
                Op::Elementwise(op) => self.nest.apply(*op, &operands),
                Op::Reshape(_) | Op::Broadcast { .. } if is_scalar => operands[0],
                op => {
                    return Err(Error::Unsupported(format!(
                        "{op:?} in the function of a reduction or scatter"
                    )));
                }
            });
        }
        Ok(region.results().iter().filter_map(|&result| nodes[result]).collect())
    }
}
