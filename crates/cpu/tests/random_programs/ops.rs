//! How to add each kind of op to a random program.

use xlarun_hlo::BinaryOp::{self, *};
use xlarun_hlo::{
    Builder, Comparison, DType, DotAxes, Elementwise, Indexing, Op, Padding, Region, SliceAxis, TensorType,
    UnaryOp, Value, WindowAxis,
};

use crate::generator::{CARRIED, Generator, SMALL};

/// Sums below this are exact in `f32`.
const EXACT: f64 = (1 << 24) as f64;

impl Generator {
    pub fn grow(&mut self) {
        let x = self.pick();
        let x = self.within(x, if self.b.dtype(x) == DType::F16 { CARRIED } else { 4000.0 });
        let ty = self.b.ty(x).clone();
        match self.rng.u8(0..38) {
            0..8 => self.elementwise(x, &ty),
            8..15 => self.view(x, &ty),
            15..18 => self.reduce(x, &ty),
            18..22 => self.dot(x, &ty),
            22 | 23 => self.convolution(x, &ty),
            24 => self.reduce_window(x, &ty),
            25 | 26 => self.dynamic_slice(x, &ty),
            27 => self.gather_or_scatter(x, &ty),
            28 if self.rng.u8(0..3) == 0 => self.stack(x, &ty),
            28 if self.depth < 2 => self.repeat(x),
            29 if self.depth < 2 => self.branch(x),
            30..34 => self.routine(x, &ty),
            34 | 35 => self.crop(x, &ty),
            36 if ty.rank() > 0 && ty.dtype != DType::Pred => self.related_pieces(x, &ty),
            37 if ty.dtype != DType::Pred => self.masked_padding(x, &ty),
            _ => {}
        }
    }

    fn elementwise(&mut self, x: Value, ty: &TensorType) {
        let y = self.of_type(ty);
        let y = self.within(y, CARRIED);
        let (larger, product) = (self.bound(x) + self.bound(y), self.bound(x) * self.bound(y));
        let (op, bound) = self.choose(&[
            (Add, larger),
            (Add, larger),
            (Subtract, larger),
            (Multiply, product),
            (Maximum, larger),
            (Minimum, larger),
            (Xor, larger),
        ]);
        match self.rng.u8(0..10) {
            0 => {
                let comparison = self.choose(&[Comparison::Lt, Comparison::Eq, Comparison::Ge]);
                let (holds, other) = (self.b.compare(comparison, x, y), self.b.full(ty, 3.0));
                self.emit(Op::Elementwise(Elementwise::Select), &[holds, other, x], larger);
            }
            1 => {
                let (to, small) = (self.dtype(), self.within(x, CARRIED));
                let source = if ty.dtype.is_float() {
                    self.b.unary(UnaryOp::Abs, small)
                } else {
                    self.b.compare(Comparison::Gt, x, y)
                };
                self.emit(Op::Elementwise(Elementwise::Convert(to)), &[source], CARRIED);
            }
            2 if ty.rank() > 0 && ty.dtype != DType::Pred && ty.dims.iter().all(|&dim| dim < 2000) => {
                let iota = self.b.iota(ty.dtype, &ty.dims, self.rng.usize(0..ty.rank()));
                self.emit(Op::Elementwise(Elementwise::Binary(Add)), &[x, iota], larger + 2000.0);
            }
            _ if Elementwise::Binary(op).result(&[ty.dtype; 2]).is_some() => {
                self.emit(Op::Elementwise(Elementwise::Binary(op)), &[x, y], bound)
            }
            _ => {}
        }
    }

    fn padding(&mut self, dim: usize) -> Padding {
        let padding = Padding {
            low: self.rng.i64(-1..4),
            high: self.rng.i64(-1..4),
            interior: self.choose(&[0, 0, 0, 0, 1, 2]),
        };
        if self.rng.bool() && padding.apply(dim) >= 0 { padding } else { Padding::default() }
    }

    fn view(&mut self, x: Value, ty: &TensorType) {
        let (rank, mut operands) = (ty.rank(), vec![x]);
        let op = match self.rng.u8(0..9) {
            0 | 1 => {
                let (mut dims, mut left) = (Vec::new(), ty.elements());
                for _ in 0..self.rng.usize(0..4) {
                    let wanted = self.dim(left).max(1);
                    dims.extend((1..=wanted).rfind(|&dim| left.is_multiple_of(dim)));
                    left /= dims[dims.len() - 1];
                }
                dims.insert(self.rng.usize(0..=dims.len()), left);
                Op::Reshape(dims)
            }
            2 | 3 => Op::Transpose(self.permutation(rank)),
            4 if rank < 5 => {
                let (axis, mut dims) = (self.rng.usize(0..=rank), ty.dims.clone());
                dims.insert(axis, self.dim(self.max_elements / ty.elements().max(1)));
                Op::Broadcast { dims, axes: (0..=rank).filter(|&other| other != axis).collect() }
            }
            5 => Op::Slice(Vec::from_iter(ty.dims.iter().map(|&dim| match self.rng.bool() {
                true => SliceAxis::range(0, dim),
                false => SliceAxis {
                    start: self.rng.usize(0..=dim / 2),
                    limit: self.rng.usize(dim.div_ceil(2)..=dim),
                    stride: self.choose(&[1, 1, 2, 3, 5]),
                },
            }))),
            6 => {
                operands.push(self.of_type(&TensorType::scalar(ty.dtype)));
                Op::Pad(ty.dims.iter().map(|&dim| self.padding(dim)).collect())
            }
            7 if rank > 0 => {
                let axis = self.rng.usize(0..rank);
                for _ in 0..self.choose(&[1, 1, 2, 6]) {
                    let mut piece = ty.clone();
                    piece.dims[axis] = self.dim(ty.dims[axis]);
                    operands.insert(self.rng.usize(0..=operands.len()), self.of_type(&piece));
                }
                Op::Concatenate(axis)
            }
            _ => Op::Reverse(self.axes(rank)),
        };
        self.emit(op, &operands, operands.iter().map(|&operand| self.bound(operand)).fold(0.0, f64::max));
    }

    /// Takes one place, every other or a run, along a few axes.
    fn crop(&mut self, x: Value, ty: &TensorType) {
        let axes = ty.dims.iter().map(|&dim| {
            let start = self.rng.usize(0..dim.max(1));
            match self.rng.u8(0..6) {
                0 => SliceAxis::range(start, dim.min(start + 1)),
                1 => SliceAxis { start: start % 2, limit: dim, stride: 2 },
                2 => SliceAxis::range(start / 2, dim.min(start + 1)),
                _ => SliceAxis::range(0, dim),
            }
        });
        let op = Op::Slice(axes.collect());
        self.emit(op, &[x], self.bound(x));
    }

    /// Concatenates values that are all made from `x`, along one axis or two.
    fn related_pieces(&mut self, x: Value, ty: &TensorType) {
        let (axes, counts) =
            ([(); 2].map(|()| self.rng.usize(0..ty.rank())), [1, 2].map(|least| self.rng.usize(least..5)));
        let (twice, mut lines) = (self.b.binary(Add, x, x), Vec::new());
        for _ in 0..counts[1] {
            let pieces = Vec::from_iter((0..counts[0]).map(|_| {
                let (common, own) = (self.choose(&[x, twice]), self.of_type(ty));
                let own = self.within(own, CARRIED);
                self.b.binary(Subtract, common, own)
            }));
            lines.push(self.b.push(Op::Concatenate(axes[0]), &pieces));
        }
        self.emit(Op::Concatenate(axes[1]), &lines, 2.0 * self.bound(x) + CARRIED);
    }

    fn masked_padding(&mut self, x: Value, ty: &TensorType) {
        let (filler, padding) =
            (self.choose(&[0.0, 0.0, 1.0]), Vec::from_iter(ty.dims.iter().map(|&dim| self.padding(dim))));
        let filler = self.b.scalar(ty.dtype, filler);
        let padded = self.b.pad(x, filler, &padding);
        let mask = self.of_type(&TensorType::new(DType::Pred, self.b.dims(padded)));
        let mask = self.b.convert(mask, ty.dtype);
        self.emit(Op::Elementwise(Elementwise::Binary(Multiply)), &[padded, mask], self.bound(x) + 1.0);
    }

    /// Whether a sum of so many terms of this size is exact, and in range.
    pub fn fits(&self, dtype: DType, terms: usize, bound: f64) -> bool {
        !dtype.real().is_float() || terms as f64 * bound < if dtype == DType::F16 { 60_000.0 } else { EXACT }
    }

    /// An op for a reduction of so many terms of `x`, and the bound of its result.
    fn combiner(&mut self, x: Value, terms: usize) -> (BinaryOp, f64) {
        let can_add = self.fits(self.b.dtype(x), terms + 1, self.bound(x));
        if can_add && self.rng.u8(0..3) > 0 {
            (Add, self.bound(x) * (terms + 1) as f64)
        } else {
            (self.choose(&[Maximum, Minimum]), self.bound(x))
        }
    }

    fn reduce(&mut self, x: Value, ty: &TensorType) {
        let axes = self.axes(ty.rank());
        let initial = self.numbers(&TensorType::scalar(ty.dtype), -2, 2);
        if self.rng.u8(0..8) == 0 && ty.elements() < 5000 {
            let other = self.input(&TensorType::new(DType::S32, ty.dims.clone()));
            let zero = self.b.scalar(DType::S32, 0.0);
            return self.emit(
                Op::Reduce { axes, combine: first_largest(ty.dtype) },
                &[x, other, initial, zero],
                self.bound(x),
            );
        }
        let (op, bound) = self.combiner(x, axes.iter().map(|&axis| ty.dims[axis]).product());
        let combine = self.b.combiner(op, ty.dtype);
        self.emit(Op::Reduce { axes: axes.clone(), combine }, &[x, initial], bound);
        if let (Some(&total), true) = (self.values.last(), self.rng.bool()) {
            let kept: Vec<_> = (0..ty.rank()).filter(|axis| !axes.contains(axis)).collect();
            let total = self.within(total, CARRIED);
            if self.b.dims(total) == kept.iter().map(|&axis| ty.dims[axis]).collect::<Vec<_>>() {
                let spread = self.b.broadcast(total, &ty.dims, &kept);
                self.emit(Op::Elementwise(Elementwise::Binary(Add)), &[x, spread], self.bound(x) + CARRIED);
            }
        }
    }

    fn dot(&mut self, x: Value, ty: &TensorType) {
        let (x, mut axes, mut dims) = (self.within(x, SMALL), DotAxes::default(), Vec::new());
        for axis in self.permutation(ty.rank()) {
            let pairs = match self.rng.u8(0..7) {
                0 => &mut axes.batch,
                1 => &mut axes.contracting,
                _ if axes.contracting.is_empty() => &mut axes.contracting,
                _ => continue,
            };
            pairs.push((axis, dims.len()));
            dims.push(ty.dims[axis]);
        }
        let terms: usize = axes.contracting.iter().map(|pair| ty.dims[pair.0]).product();
        let room = 2 * self.max_elements / (ty.elements() / terms.max(1)).max(dims.iter().product()).max(1);
        let width = self.dim(room.min(60 * self.max_elements / ty.elements().max(1)));
        let at = self.choose(&[0, dims.len(), dims.len()]);
        dims.insert(at, width);
        axes.batch.iter_mut().chain(&mut axes.contracting).for_each(|pair| pair.1 += usize::from(at == 0));
        let y = self.of_type(&TensorType::new(ty.dtype, dims));
        let mut operands = [x, self.within(y, SMALL)];
        if self.rng.u8(0..3) == 0 {
            operands.reverse();
            axes.batch.iter_mut().chain(&mut axes.contracting).for_each(|pair| *pair = (pair.1, pair.0));
        }
        if self.fits(ty.dtype, terms, SMALL * SMALL) {
            self.emit(Op::Dot(axes), &operands, terms as f64 * SMALL * SMALL);
        }
    }

    pub fn window(&mut self, dims: &[usize]) -> Vec<WindowAxis> {
        let axis = |&dim: &usize| WindowAxis {
            size: self.choose(&[1, 1, 2, 3, 3, 4]).min(dim + 1),
            stride: self.choose(&[1, 1, 2, 3]),
            dilation: self.choose(&[1, 1, 1, 2]),
            padding: self.padding(dim),
        };
        dims.iter().map(axis).collect()
    }

    fn convolution(&mut self, x: Value, ty: &TensorType) {
        let [batch, ref spatial @ .., features] = ty.dims[..] else { return };
        let (x, window) = (self.within(x, SMALL), self.window(spatial));
        let divisor = |g: &mut Self, dim: usize| {
            g.choose(&(1..=dim.max(1)).filter(|&groups| dim.is_multiple_of(groups)).collect::<Vec<_>>())
        };
        let (feature_groups, batch_groups) = match self.rng.u8(0..6) {
            0 => (features.max(1), 1),
            1 => (divisor(self, features), 1),
            2 => (1, divisor(self, batch)),
            _ => (1, 1),
        };
        let (taps, inputs): (usize, _) =
            (window.iter().map(|axis| axis.size).product(), features / feature_groups);
        let room =
            (self.max_elements * inputs.max(1)).min(30 * self.max_elements / taps) / ty.elements().max(1);
        let outputs = feature_groups
            * batch_groups
            * if self.rng.bool() && feature_groups > 1 { 1 } else { self.dim(room.min(200)) };
        let dims: Vec<_> = window.iter().map(|axis| axis.size).chain([inputs, outputs]).collect();
        if self.fits(ty.dtype, taps * inputs, SMALL * SMALL)
            && dims.iter().product::<usize>() <= 2 * self.max_elements
        {
            let filter = self.input(&TensorType::new(ty.dtype, dims));
            self.emit(
                Op::Convolution { window, feature_groups, batch_groups },
                &[x, filter],
                (taps * inputs) as f64 * SMALL * SMALL,
            );
        }
    }

    fn reduce_window(&mut self, x: Value, ty: &TensorType) {
        let window = self.window(&ty.dims);
        let (op, bound) = self.combiner(x, window.iter().map(|axis| axis.size).product());
        let (initial, combine) =
            (self.numbers(&TensorType::scalar(ty.dtype), -2, 2), self.b.combiner(op, ty.dtype));
        self.emit(Op::ReduceWindow { window, combine }, &[x, initial], bound);
    }

    /// Indices around the range of an axis, some of them outside it.
    fn indices(&mut self, dims: &[usize], length: usize) -> Value {
        let dtype = self.choose(&[DType::S32, DType::S32, DType::S64, DType::U8, DType::U32, DType::U64]);
        if self.rng.u8(0..4) == 0 && !dims.is_empty() {
            let (iota, step) = (
                self.b.iota(DType::S32, dims, self.rng.usize(0..dims.len())),
                self.b.scalar(DType::S32, self.rng.i8(0..3).into()),
            );
            return self.b.binary(Multiply, iota, step);
        }
        self.numbers(&TensorType::new(dtype, dims), -1, length as i64)
    }

    fn dynamic_slice(&mut self, x: Value, ty: &TensorType) {
        let sizes: Vec<_> =
            ty.dims.iter().map(|&dim| if self.rng.bool() { dim } else { self.dim(dim).min(dim) }).collect();
        let starts: Vec<_> = ty.dims.iter().map(|&dim| self.indices(&[], dim)).collect();
        if self.rng.bool() {
            self.emit(Op::DynamicSlice(sizes.clone()), &[&[x], &starts[..]].concat(), self.bound(x));
        }
        if self.rng.bool() {
            let update = self.of_type(&TensorType::new(ty.dtype, sizes));
            self.emit(
                Op::DynamicUpdateSlice,
                &[&[x, update], &starts[..]].concat(),
                self.bound(x).max(self.bound(update)),
            );
        }
    }

    fn gather_or_scatter(&mut self, x: Value, ty: &TensorType) {
        if ty.elements() == 0 {
            return;
        }
        let (mut indexing, mut outer, mut sizes) = (Indexing::default(), Vec::new(), vec![1; ty.rank()]);
        for axis in self.permutation(ty.rank()) {
            match self.rng.u8(0..8) {
                0 => {
                    indexing.batch_axes.push((axis, outer.len()));
                    outer.push(ty.dims[axis]);
                }
                1..4 => indexing.indexed_axes.push(axis),
                _ => sizes[axis] = ty.dims[axis],
            }
        }
        for axis in indexing.indexed_axes.clone() {
            if self.rng.u8(0..4) == 0 {
                sizes[axis] = self.rng.usize(1..=ty.dims[axis])
            } else {
                indexing.collapsed_axes.push(axis)
            }
        }
        let each: usize = sizes.iter().chain(&outer).product();
        outer.push(self.dim((self.max_elements / each).min(2000)));
        let window = indexing.operand_window_axes(ty.rank());
        indexing.window_axes = self.permutation(outer.len() + window.len())[..window.len()].to_vec();
        indexing.window_axes.sort();
        let length =
            indexing.indexed_axes.iter().map(|&axis| ty.dims[axis] - sizes[axis] + 1).min().unwrap_or(0);
        let indices = self.indices(&[&outer[..], &[indexing.indexed_axes.len()]].concat(), length);
        let gather = Op::Gather { indexing: indexing.clone(), slice_sizes: sizes };
        if self.rng.bool() {
            return self.emit(gather, &[x, indices], self.bound(x));
        }
        let updates = self.of_type(&xlarun_hlo::infer(&gather, &[ty, self.b.ty(indices)]).unwrap()[0]);
        let updates = self.within(updates, SMALL);
        let op = if ty.dtype == DType::F16 { Maximum } else { self.choose(&[Add, Add, Minimum]) };
        let combine = self.b.combiner(op, ty.dtype);
        self.emit(
            Op::Scatter { indexing, combine },
            &[x, indices, updates],
            self.bound(x) + SMALL * outer[outer.len() - 1] as f64,
        );
    }
}

/// Keeps the first largest key, and the `s32` that goes with it.
fn first_largest(dtype: DType) -> Region {
    let mut b = Builder::new();
    let [best, best_tag, key, tag] =
        [dtype, DType::S32, dtype, DType::S32].map(|dtype| b.parameter(TensorType::scalar(dtype)));
    let wins = b.compare(Comparison::Gt, key, best);
    let results = vec![b.select(wins, key, best), b.select(wins, tag, best_tag)];
    b.finish(results).unwrap().into()
}
