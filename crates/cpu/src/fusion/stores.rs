//! The loops and stores of a nest: over a whole value, or over the part that an update overwrites.

use std::rc::Rc;

use xlarun_hlo::{DType, Indexing, Instruction, Op, Region, TensorType, Value};

use super::index_maps::{Fuser, Point};
use super::stacks::stacked_pieces;
use crate::Error;
use crate::nest::{ALL_OF_S32, Affine, BufferId, Element, Nest};

fn element_of(buffer: BufferId, ty: &TensorType, index: &[Affine]) -> Element {
    Element { buffer, dtype: ty.dtype, index: Affine::row_major(index, &ty.dims), guard: Vec::new() }
}

pub enum Fused {
    Nest(Box<Nest>),
    /// The nest would be slow unless this value has a buffer.
    StoreFirst(Value),
}

impl Fuser<'_> {
    /// The nest that writes the results of `instruction`, which has work to do, to `buffers`. For an
    /// update they must already hold its first operands.
    pub fn fuse(mut self, instruction: &Instruction, buffers: &[BufferId]) -> Result<Fused, Error> {
        let computation = self.computation;
        let (operands, ty) = (&instruction.operands[..], computation.ty(instruction.result()));
        match &instruction.op {
            Op::Scatter { indexing, combine } => self.scatter(indexing, combine, operands, buffers)?,
            Op::DynamicUpdateSlice => {
                let sizes = &computation.ty(operands[1]).dims;
                let point = self.loops(sizes, 0..sizes.len());
                let value = self.element(operands[1], &point)?;
                let index = self.shift(&point.index, &operands[2..], sizes, &ty.dims)?;
                self.nest.stores.push((element_of(buffers[0], ty, &index), value));
            }
            _ if let Some(pieces) = stacked_pieces(computation, instruction) => {
                let point = self.loops(&computation.ty(pieces[0].value).dims, 0..ty.rank());
                for piece in pieces {
                    let value = self.element(piece.value, &point)?;
                    let shifted =
                        point.index.iter().zip(piece.start).map(|(at, start)| at.clone() + start as i64);
                    self.nest.stores.push((element_of(buffers[0], ty, &shifted.collect::<Vec<_>>()), value));
                }
            }
            _ => {
                let point = self.loops(&ty.dims, 0..ty.rank());
                let values = match buffers {
                    [_] => vec![self.element(instruction.result(), &point)?],
                    _ => self.reduction(instruction, &point)?,
                };
                for ((result, &buffer), value) in instruction.results().zip(buffers).zip(values) {
                    self.nest.stores.push((element_of(buffer, computation.ty(result), &point.index), value));
                }
            }
        }
        let nest = self.nest.normalized();
        let obstacle = self.product.and_then(|product| self.obstacle(&nest, product, instruction.result()));
        Ok(obstacle.map_or(Fused::Nest(Box::new(nest)), Fused::StoreFirst))
    }

    /// The value to store, if views around a product leave a division in the index of one of its factors.
    fn obstacle(&self, nest: &Nest, product: Value, root: Value) -> Option<Value> {
        let factors = nest.node(nest.term()?).operands();
        let operands = factors.zip(&self.computation.definition(product).operands);
        let mut divided =
            operands.filter(|&(factor, _)| nest.divides_for(factor)).map(|(_, &operand)| operand);
        match product == root {
            true => divided.find(|&operand| self.is_fused(operand)),
            false => divided.next().map(|_| product),
        }
    }

    /// Adds the outer loops, one for each axis in the order given.
    fn loops(&mut self, dims: &[usize], order: impl Iterator<Item = usize>) -> Rc<Point> {
        let mut point = Point { index: vec![Affine::default(); dims.len()], guard: Vec::new() };
        order.for_each(|axis| point.index[axis] = self.nest.add_loop(dims[axis]));
        self.nest.outer = self.nest.extents.len();
        Rc::new(point)
    }

    fn scatter(
        &mut self,
        indexing: &Indexing,
        combine: &Region,
        operands: &[Value],
        buffers: &[BufferId],
    ) -> Result<(), Error> {
        let computation = self.computation;
        let (tensors, rest) = operands.split_at(buffers.len());
        let (indices, updates) = (rest[0], &rest[1..]);
        let (dims, update_dims) = (&computation.ty(tensors[0]).dims, &computation.ty(updates[0]).dims);
        let outer_axes = (0..update_dims.len()).filter(|axis| !indexing.window_axes.contains(axis));
        let point = self.loops(update_dims, outer_axes.chain(indexing.window_axes.iter().copied()));

        let mut sizes = vec![1; dims.len()];
        for (axis, &window_axis) in
            indexing.operand_window_axes(dims.len()).into_iter().zip(&indexing.window_axes)
        {
            sizes[axis] = update_dims[window_axis];
        }
        let (mut index, starts) = self.window(indexing, indices, dims.len(), &point)?;
        let mut fits = Vec::new();
        for (&axis, start) in indexing.indexed_axes.iter().zip(starts) {
            let room = (dims[axis] - sizes[axis]) as i64;
            // Any index that is out of range is skipped, so a narrow one needs no clamp.
            let is_narrow = self.nest.dtype(start) == DType::S32 && room < i32::MAX.into();
            let start = self.clamp(start, if is_narrow { ALL_OF_S32 } else { (-1, room + 1) });
            index[axis] = start.clone() + &index[axis];
            fits.extend([Affine::from(room) - &start, start]);
        }

        let target = Point { index, guard: fits.clone() };
        let old = tensors
            .iter()
            .zip(buffers)
            .map(|(&tensor, &buffer)| self.load(buffer, computation.ty(tensor), &target));
        let mut arguments: Vec<_> = old.collect();
        for &update in updates {
            arguments.push(self.element(update, &point)?);
        }
        for ((&tensor, &buffer), value) in tensors.iter().zip(buffers).zip(self.call(combine, &arguments)?) {
            let element =
                Element { guard: fits.clone(), ..element_of(buffer, computation.ty(tensor), &target.index) };
            self.nest.stores.push((element, value));
        }
        self.nest.ordered = true;
        Ok(())
    }
}
