//! Builds computations, checking types and sharing equal instructions.

use std::hash::BuildHasher;
use std::ops::Deref;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::computation::Definition;
use crate::{
    BinaryOp, Comparison, Computation, DType, DotAxes, Elementwise, Instruction, Label, Literal, Op, Padding,
    Region, SliceAxis, TensorType, TypeError, UnaryOp, Value, infer,
};

/// Appends instructions to a computation, which it dereferences to.
///
/// An ill-typed instruction yields a stand-in value, and makes [`Builder::finish`] fail.
#[derive(Default)]
pub struct Builder {
    computation: Computation,
    by_hash: FxHashMap<u64, usize>,
    source: Label,
    error: Option<TypeError>,
}

impl Deref for Builder {
    type Target = Computation;

    fn deref(&self) -> &Computation {
        &self.computation
    }
}

impl Builder {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn finish(mut self, results: Vec<Value>) -> Result<Computation, TypeError> {
        self.computation.results = results;
        self.error.map_or(Ok(self.computation), Err)
    }

    /// Says what the next instructions are made for. An empty label leaves that as it is.
    pub fn set_source(&mut self, source: &Label) {
        self.source = source.or(&self.source);
    }

    /// Why an instruction was ill-typed, if one was. The builder then forgets it.
    pub fn take_error(&mut self) -> Option<TypeError> {
        self.error.take()
    }

    /// Appends an instruction and returns its results, or says why it is ill-typed.
    pub fn try_push(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>, TypeError> {
        let position = self.instructions.len();
        let hash = is_shareable(&op).then(|| FxBuildHasher.hash_one((&op, operands)));
        if let Some(&earlier) = hash.and_then(|hash| self.by_hash.get(&hash)) {
            let earlier = &self.instructions[earlier];
            if earlier.op == op && earlier.operands == operands {
                return Ok(earlier.results().collect());
            }
        }
        let types = infer(&op, &operands.iter().map(|&operand| self.ty(operand)).collect::<Vec<_>>())?;
        if matches!(op, Op::Parameter { index, .. } if index != self.parameters.len()) {
            return Err(TypeError("parameters must be numbered in order".into()));
        }
        self.by_hash.extend(hash.map(|hash| (hash, position)));
        let computation = &mut self.computation;
        let range = computation.values.len()..computation.values.len() + types.len();
        let define = |ty| computation.values.push(Definition { ty, instruction: position });
        let results: Vec<_> = types.into_iter().map(define).collect();
        if let Op::Parameter { .. } = op {
            computation.parameters.push(results[0]);
        }
        computation.has_effect |= op.has_effect();
        computation.instructions.push(Instruction {
            op,
            operands: operands.to_vec(),
            source: self.source.clone(),
            results: range,
        });
        Ok(results)
    }

    /// Appends an instruction with any number of results. An ill-typed one yields its operands.
    pub fn push_many(&mut self, op: Op, operands: &[Value]) -> Vec<Value> {
        self.try_push(op, operands).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            [operands, &[self.scalar(DType::Pred, 0.0)]].concat()
        })
    }

    /// Appends an instruction that has one result.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Value {
        self.push_many(op, operands)[0]
    }

    /// Appends what `callee` computes from `arguments`, and returns its results.
    pub fn inline(&mut self, callee: &Computation, arguments: &[Value]) -> Vec<Value> {
        crate::passes::replay(self, callee, arguments, callee.results(), |b, op, operands| {
            b.push_many(op.clone(), operands)
        })
    }

    pub fn dtype(&self, value: Value) -> DType {
        self.ty(value).dtype
    }

    pub fn dims(&self, value: Value) -> Vec<usize> {
        self.ty(value).dims.clone()
    }

    pub fn parameter(&mut self, ty: TensorType) -> Value {
        self.push(Op::Parameter { index: self.parameters.len(), ty }, &[])
    }

    pub fn constant(&mut self, literal: Literal) -> Value {
        self.push(Op::Constant(literal), &[])
    }

    pub fn scalar(&mut self, dtype: DType, value: f64) -> Value {
        self.constant(Literal::scalar(dtype, value))
    }

    pub fn full(&mut self, ty: &TensorType, value: f64) -> Value {
        let scalar = self.scalar(ty.dtype, value);
        self.broadcast(scalar, &ty.dims, &[])
    }

    pub fn full_like(&mut self, like: Value, value: f64) -> Value {
        self.full(&self.ty(like).clone(), value)
    }

    pub fn iota(&mut self, dtype: DType, dims: &[usize], axis: usize) -> Value {
        self.push(Op::Iota { ty: TensorType::new(dtype, dims), axis }, &[])
    }

    /// Scalar operands are broadcast to the dimensions of the others.
    pub fn elementwise(&mut self, op: Elementwise, operands: &[Value]) -> Value {
        let dims = operands.iter().map(|&x| self.dims(x)).find(|dims| !dims.is_empty()).unwrap_or_default();
        let stretch = |&x: &Value| if self.ty(x).dims.is_empty() { self.broadcast(x, &dims, &[]) } else { x };
        let operands: Vec<_> = operands.iter().map(stretch).collect();
        self.push(Op::Elementwise(op), &operands)
    }

    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Value {
        self.elementwise(Elementwise::Unary(op), &[x])
    }

    pub fn binary(&mut self, op: BinaryOp, x: Value, y: Value) -> Value {
        self.elementwise(Elementwise::Binary(op), &[x, y])
    }

    pub fn compare(&mut self, comparison: Comparison, x: Value, y: Value) -> Value {
        self.elementwise(Elementwise::Compare(comparison), &[x, y])
    }

    pub fn select(&mut self, predicate: Value, if_true: Value, if_false: Value) -> Value {
        self.elementwise(Elementwise::Select, &[predicate, if_true, if_false])
    }

    pub fn convert(&mut self, x: Value, to: DType) -> Value {
        if self.dtype(x) == to { x } else { self.elementwise(Elementwise::Convert(to), &[x]) }
    }

    pub fn reshape(&mut self, x: Value, dims: &[usize]) -> Value {
        if self.ty(x).dims == dims { x } else { self.push(Op::Reshape(dims.into()), &[x]) }
    }

    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Value {
        let in_order = permutation.iter().copied().eq(0..self.ty(x).rank());
        if in_order { x } else { self.push(Op::Transpose(permutation.into()), &[x]) }
    }

    pub fn broadcast(&mut self, x: Value, dims: &[usize], axes: &[usize]) -> Value {
        let unchanged = self.ty(x).dims == dims && axes.iter().copied().eq(0..dims.len());
        if unchanged { x } else { self.push(Op::Broadcast { dims: dims.into(), axes: axes.into() }, &[x]) }
    }

    /// The elements from `start` up to `limit` along one axis.
    pub fn slice_axis(&mut self, x: Value, axis: usize, start: usize, limit: usize) -> Value {
        let range =
            |(i, &dim)| if i == axis { SliceAxis::range(start, limit) } else { SliceAxis::range(0, dim) };
        self.push(Op::Slice(self.ty(x).dims.iter().enumerate().map(range).collect()), &[x])
    }

    pub fn pad(&mut self, x: Value, filler: Value, padding: &[Padding]) -> Value {
        let unchanged = padding.iter().all(|&axis| axis == Padding::default());
        if unchanged { x } else { self.push(Op::Pad(padding.into()), &[x, filler]) }
    }

    pub fn dot(
        &mut self,
        x: Value,
        y: Value,
        batch: &[(usize, usize)],
        contracting: &[(usize, usize)],
    ) -> Value {
        self.push(Op::Dot(DotAxes { batch: batch.into(), contracting: contracting.into() }), &[x, y])
    }

    /// The region that applies `op` to two scalars.
    pub fn combiner(&mut self, op: BinaryOp, dtype: DType) -> Region {
        let mut region = Builder::new();
        let [x, y] = [(); 2].map(|()| region.parameter(TensorType::scalar(dtype)));
        region.computation.results = vec![region.binary(op, x, y)];
        self.error = self.error.take().or(region.error);
        region.computation.into()
    }

    /// Reduces `axes` with a commutative op, starting from its identity.
    pub fn reduce(&mut self, op: BinaryOp, x: Value, axes: &[usize]) -> Value {
        let dtype = self.dtype(x);
        let (initial, combine) = (self.constant(op.identity(dtype)), self.combiner(op, dtype));
        self.push(Op::Reduce { axes: axes.into(), combine }, &[x, initial])
    }
}

impl BinaryOp {
    /// The scalar that a commutative op leaves its other operand unchanged by.
    pub fn identity(self, dtype: DType) -> Literal {
        match self {
            Self::Maximum => Literal::lowest(dtype),
            Self::Minimum => Literal::highest(dtype),
            Self::Multiply => Literal::scalar(dtype, 1.0),
            Self::And => Literal::scalar(dtype, -1.0),
            _ => Literal::scalar(dtype, 0.0),
        }
    }
}

/// Whether two equal instructions give equal results, and are cheap to compare.
fn is_shareable(op: &Op) -> bool {
    match op {
        Op::Constant(literal) => literal.bytes.len() <= 4096,
        Op::Parameter { .. } | Op::While { .. } | Op::Conditional(_) => false,
        _ => !op.has_effect(),
    }
}
