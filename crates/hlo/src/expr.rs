//! Values of a computation under construction, with operators that broadcast as TensorFlow's do.

use std::cell::RefCell;

use crate::{
    BinaryOp, Builder, Comparison, DType, Elementwise, Literal, Op, Padding, TensorType, UnaryOp, Value,
};

/// An ill-typed operation yields a stand-in, and leaves an error in the builder.
#[derive(Clone, Copy)]
pub struct Expr<'a> {
    pub builder: &'a RefCell<Builder>,
    pub value: Value,
}

/// Lends a builder to expressions until it is dropped.
pub(crate) struct Lent<'b> {
    pub shared: RefCell<Builder>,
    owner: &'b mut Builder,
}

impl<'b> Lent<'b> {
    pub fn new(owner: &'b mut Builder) -> Self {
        Self { shared: RefCell::new(std::mem::take(owner)), owner }
    }

    pub fn expr(&self, value: Value) -> Expr<'_> {
        Expr { builder: &self.shared, value }
    }
}

impl Drop for Lent<'_> {
    fn drop(&mut self) {
        *self.owner = self.shared.take();
    }
}

/// An expression, or a number that takes the type of the expression beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Expr<'a>) -> Expr<'a>;
}

impl<'a> Operand<'a> for Expr<'a> {
    fn beside(self, _: Expr<'a>) -> Expr<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Expr<'a>) -> Expr<'a> {
        other.scalar(self)
    }
}

/// The dimensions that two shapes stretch to, if they are compatible.
pub fn broadcast_dims(left: &[usize], right: &[usize]) -> Option<Vec<usize>> {
    let rank = left.len().max(right.len());
    let dim = |dims: &[usize], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(1, |own| dims[own]);
    let stretch = |axis| match (dim(left, axis), dim(right, axis)) {
        (1, size) | (size, 1) => Some(size),
        (left, right) => (left == right).then_some(left),
    };
    (0..rank).map(stretch).collect()
}

macro_rules! methods {
    ($through:ident, $kind:ident: $($name:ident $op:ident),*) => {$(
        pub fn $name(self, other: impl Operand<'a>) -> Self {
            self.$through($kind::$op, other)
        }
    )*};
    ($($name:ident $op:ident),*) => {$(
        pub fn $name(self) -> Self {
            self.unary(UnaryOp::$op)
        }
    )*};
}

impl<'a> Expr<'a> {
    methods!(abs Abs, exp Exp, log Log, floor Floor, sqrt Sqrt, rsqrt Rsqrt, is_finite IsFinite);
    methods!(binary, BinaryOp: max Maximum, min Minimum);
    methods!(compare, Comparison: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    pub fn build(self, make: impl FnOnce(&mut Builder) -> Value) -> Self {
        Self { value: make(&mut self.builder.borrow_mut()), ..self }
    }

    pub fn map(self, make: impl FnOnce(&mut Builder, Value) -> Value) -> Self {
        self.build(|b| make(b, self.value))
    }

    /// Applies `op` to this and `others`.
    pub fn apply(self, op: Op, others: &[Self]) -> Self {
        self.apply_many(op, others)[0]
    }

    pub fn apply_many(self, op: Op, others: &[Self]) -> Vec<Self> {
        let operands: Vec<_> = [self].iter().chain(others).map(|operand| operand.value).collect();
        self.builder
            .borrow_mut()
            .push_many(op, &operands)
            .into_iter()
            .map(|value| Self { value, ..self })
            .collect()
    }

    pub fn ty(self) -> TensorType {
        self.builder.borrow().ty(self.value).clone()
    }

    pub fn dtype(self) -> DType {
        self.builder.borrow().dtype(self.value)
    }

    pub fn dims(self) -> Vec<usize> {
        self.builder.borrow().dims(self.value)
    }

    pub fn rank(self) -> usize {
        self.builder.borrow().ty(self.value).rank()
    }

    pub fn elements(self) -> usize {
        self.builder.borrow().ty(self.value).elements()
    }

    /// Whether every element is known to be `value`.
    pub fn is_always(self, value: f64) -> bool {
        let wanted = Literal::scalar(self.dtype(), value);
        self.builder.borrow().splat(self.value).is_some_and(|literal| literal.bytes == wanted.bytes)
    }

    pub fn constant(self, literal: Literal) -> Self {
        self.build(|b| b.constant(literal))
    }

    /// A scalar of this expression's type.
    pub fn scalar(self, value: f64) -> Self {
        self.constant(Literal::scalar(self.dtype(), value))
    }

    pub fn full(self, value: f64) -> Self {
        self.build(|b| b.full_like(self.value, value))
    }

    /// Each element's position along `axis`.
    pub fn iota(self, dtype: DType, axis: usize) -> Self {
        self.build(|b| b.iota(dtype, &b.dims(self.value), axis))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.build(|b| b.unary(op, self.value))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'a>) -> Self {
        let [x, y] = Self::aligned([self, other.beside(self)]);
        self.build(|b| b.binary(op, x, y))
    }

    pub fn compare(self, comparison: Comparison, other: impl Operand<'a>) -> Self {
        let [x, y] = Self::aligned([self, other.beside(self)]);
        self.build(|b| b.compare(comparison, x, y))
    }

    /// `if_true` where this predicate holds, and `if_false` elsewhere.
    pub fn select(self, if_true: Self, if_false: impl Operand<'a>) -> Self {
        let [flag, x, y] = Self::aligned([self, if_true, if_false.beside(if_true)]);
        self.build(|b| b.select(flag, x, y))
    }

    /// This expression, but `other` where the predicate holds.
    pub fn except(self, predicate: Self, other: impl Operand<'a>) -> Self {
        predicate.select(other.beside(self), self)
    }

    /// This magnitude with the sign of `other`, which may be a zero.
    pub fn with_sign_of(self, other: Self) -> Self {
        let is_negative =
            other.apply(Op::Elementwise(Elementwise::CompareTotal(Comparison::Lt)), &[other.full(0.0)]);
        self.except(is_negative, -self)
    }

    fn aligned<const N: usize>(operands: [Self; N]) -> [Value; N] {
        let dims =
            operands.iter().try_fold(Vec::new(), |dims, operand| broadcast_dims(&dims, &operand.dims()));
        operands.map(|operand| dims.as_ref().map_or(operand, |dims| operand.broadcast_to(dims)).value)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn conj(self) -> Self {
        self.build(|b| b.conjugate(self.value))
    }

    pub fn convert(self, to: DType) -> Self {
        self.build(|b| b.convert(self.value, to))
    }

    /// Half-precision floats as `f32`, in which TensorFlow's kernels compute them.
    pub fn widen(self) -> Self {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.convert(DType::F32) } else { self }
    }

    pub fn reshape(self, dims: &[usize]) -> Self {
        self.build(|b| b.reshape(self.value, dims))
    }

    pub fn transpose(self, permutation: &[usize]) -> Self {
        self.build(|b| b.transpose(self.value, permutation))
    }

    /// Swaps the last two axes.
    pub fn flip(self) -> Self {
        let batch = self.rank().saturating_sub(2);
        self.transpose(&(0..batch).chain([batch + 1, batch]).collect::<Vec<_>>())
    }

    pub fn broadcast(self, dims: &[usize], axes: &[usize]) -> Self {
        self.build(|b| b.broadcast(self.value, dims, axes))
    }

    /// Stretches to `dims`, matching axes from the last.
    pub fn broadcast_to(self, dims: &[usize]) -> Self {
        self.broadcast(dims, &(dims.len().saturating_sub(self.rank())..dims.len()).collect::<Vec<_>>())
    }

    /// Inserts an axis of size one.
    pub fn expand(self, axis: usize) -> Self {
        let mut dims = self.dims();
        dims.insert(axis.min(dims.len()), 1);
        self.reshape(&dims)
    }

    pub fn slice(self, axis: usize, start: usize, limit: usize) -> Self {
        let whole = start == 0 && self.dims().get(axis) == Some(&limit);
        if whole { self } else { self.build(|b| b.slice_axis(self.value, axis, start, limit)) }
    }

    /// The elements at one position of an axis, without that axis.
    pub fn at(self, axis: usize, index: usize) -> Self {
        let dims: Vec<_> =
            self.dims().into_iter().enumerate().filter(|dim| dim.0 != axis).map(|dim| dim.1).collect();
        self.slice(axis, index, index + 1).reshape(&dims)
    }

    pub fn concatenate(self, others: &[Self], axis: usize) -> Self {
        if others.is_empty() { self } else { self.apply(Op::Concatenate(axis), others) }
    }

    pub fn pad(self, filler: impl Operand<'a>, padding: &[Padding]) -> Self {
        let filler = filler.beside(self);
        self.build(|b| b.pad(self.value, filler.value, padding))
    }

    pub fn reduce(self, op: BinaryOp, axes: &[usize]) -> Self {
        if axes.is_empty() { self } else { self.build(|b| b.reduce(op, self.value, axes)) }
    }

    /// Reduces one axis, and repeats the result along it.
    pub fn spread(self, op: BinaryOp, axis: usize) -> Self {
        self.reduce(op, &[axis]).repeat(&self.dims(), axis)
    }

    /// Stretches to `dims` along the one axis that this lacks.
    pub fn repeat(self, dims: &[usize], axis: usize) -> Self {
        self.broadcast(dims, &(0..dims.len()).filter(|&other| other != axis).collect::<Vec<_>>())
    }

    /// Whether any element of a predicate holds.
    pub fn any(self) -> Self {
        if self.elements() == 1 {
            self.reshape(&[])
        } else {
            self.reduce(BinaryOp::Or, &Vec::from_iter(0..self.rank()))
        }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $op:ident),*) => {$(
        impl<'a, T: Operand<'a>> std::ops::$operator<T> for Expr<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        }

        impl<'a> std::ops::$operator<Expr<'a>> for f64 {
            type Output = Expr<'a>;

            fn $method(self, other: Expr<'a>) -> Expr<'a> {
                other.scalar(self).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide, Rem rem Remainder, BitAnd bitand And, BitOr bitor Or);
operators!(BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical);

impl std::ops::Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Negate)
    }
}

impl std::ops::Not for Expr<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
