//! What flows along an edge of a function: a tensor, or a structure of them.

use cranelift_entity::entity_impl;
use xlarun_hlo::{DType, Literal, TensorType};

use crate::masked::Mask;

/// A tensor of the function, wherever its value is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Symbol(u32);
entity_impl!(Symbol);

pub type Item = Tree<Symbol>;
/// An item's structure and types.
pub type Layout = Tree<TensorType>;

#[derive(Clone, Debug, PartialEq)]
pub enum Tree<Leaf> {
    Tensor(Leaf),
    /// The rows of this tensor at which the mask holds.
    Masked(Symbol, Mask),
    /// A string tensor, which only the host can compute.
    Text(Symbol),
    /// The variable that is this argument.
    Variable(usize),
    /// This argument, which can only be passed on.
    Opaque(usize),
    /// The output of a nested `XlaCompile` of this function.
    Key(String),
    List(Box<List<Leaf>>),
    Pile(Box<Pile<Leaf>>),
    Optional(Vec<Self>),
    /// The elements of a list to which only this constant has been pushed.
    Repeated(Literal),
    /// A value that nothing will read, or the elements of a list that has none yet. It takes any layout.
    Absent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct List<Leaf> {
    /// `None` if its elements are not plain tensors.
    pub dtype: Option<DType>,
    pub capacity: usize,
    /// An `s32`, or `None` if the list is full.
    pub length: Option<Leaf>,
    /// Every leaf has a leading axis of size `capacity`.
    pub elements: Tree<Leaf>,
}

/// A list with no bound.
#[derive(Clone, Debug, PartialEq)]
pub struct Pile<Leaf> {
    pub dtype: DType,
    /// The host's number for its last element.
    pub top: Leaf,
    /// A tensor, a repeated constant, or absent.
    pub element: Layout,
}

impl<Leaf> Pile<Leaf> {
    pub fn element_type(&self) -> Option<TensorType> {
        match &self.element {
            Tree::Tensor(ty) | Tree::Repeated(Literal { ty, .. }) => Some(ty.clone()),
            _ => None,
        }
    }
}

impl<Leaf> Tree<Leaf> {
    pub fn map<New>(&self, change: &mut dyn FnMut(&Leaf) -> New) -> Tree<New> {
        match self {
            Self::Tensor(leaf) => Tree::Tensor(change(leaf)),
            Self::List(list) => Tree::List(Box::new(List {
                dtype: list.dtype,
                capacity: list.capacity,
                length: list.length.as_ref().map(&mut *change),
                elements: list.elements.map(change),
            })),
            Self::Pile(pile) => Tree::Pile(Box::new(Pile {
                dtype: pile.dtype,
                top: change(&pile.top),
                element: pile.element.clone(),
            })),
            Self::Optional(parts) => Tree::Optional(parts.iter().map(|part| part.map(change)).collect()),
            Self::Masked(rows, mask) => Tree::Masked(*rows, *mask),
            Self::Text(symbol) => Tree::Text(*symbol),
            Self::Variable(argument) => Tree::Variable(*argument),
            Self::Opaque(argument) => Tree::Opaque(*argument),
            Self::Key(function) => Tree::Key(function.clone()),
            Self::Repeated(literal) => Tree::Repeated(literal.clone()),
            Self::Absent => Tree::Absent,
        }
    }

    /// The leaves, in the order that `map` visits them.
    pub fn leaves(&self) -> Vec<Leaf>
    where
        Leaf: Clone,
    {
        let mut leaves = Vec::new();
        self.map(&mut |leaf| leaves.push(leaf.clone()));
        leaves
    }
}

impl Layout {
    /// A layout that can hold items of both, if there is one.
    pub fn join(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Masked(..), _) | (_, Self::Masked(..)) => None,
            _ if self == other => Some(self.clone()),
            (Self::Absent, layout) | (layout, Self::Absent) => Some(layout.clone()),
            (Self::Repeated(one), Self::Tensor(many)) | (Self::Tensor(many), Self::Repeated(one)) => {
                many.dims.ends_with(&one.ty.dims).then(|| Self::Tensor(many.clone()))
            }
            (Self::Optional(left), Self::Optional(right)) if left.len() == right.len() => left
                .iter()
                .zip(right)
                .map(|(left, right)| left.join(right))
                .collect::<Option<_>>()
                .map(Self::Optional),
            (Self::Pile(left), Self::Pile(right))
                if left.element_type().zip(right.element_type()).is_none_or(|(x, y)| x == y) =>
            {
                Some(Self::Pile(Box::new(Pile {
                    element: left.element.join(&right.element)?,
                    ..(**left).clone()
                })))
            }
            (Self::List(left), Self::List(right)) if left.capacity == right.capacity => {
                let length = left.length.clone().or(right.length.clone());
                let elements = left.elements.join(&right.elements)?;
                Some(Self::List(Box::new(List { length, elements, ..**left })))
            }
            _ => None,
        }
    }
}
