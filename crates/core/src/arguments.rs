//! The arguments of one call, and the signature that decides which code runs it.

use std::fmt;

use rustc_hash::FxHashMap;
use xlarun_hlo::{Literal, TensorType};
use xlarun_lower::{Argument, MAX_CONSTANT_ELEMENTS};

use crate::buffer::Placed;
use crate::{Framework, Resource, Runtime, Tensor, Variable};

pub struct Arguments<'a, F: Framework> {
    pub(crate) tensors: &'a [&'a F::Tensor],
    pub(crate) resources: Vec<Resource<F::Variable>>,
    /// By position, as far as there are any: the buffers that take the place of their tensors.
    pub(crate) placed: Vec<Option<Placed>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature {
    pub arguments: Vec<Argument>,
    /// The arguments whose values the code is specialised to.
    pub values: Vec<(usize, Literal)>,
}

/// All that a compile needs of a call's arguments.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub arguments: Vec<Argument>,
    pub values: Vec<Option<Literal>>,
    /// Whether holding an argument's buffer keeps its contents from changing.
    pub can_freeze: Vec<bool>,
}

impl Snapshot {
    pub fn signature(&self, by_value: impl IntoIterator<Item = usize>) -> Signature {
        let values = by_value.into_iter().filter_map(|index| Some((index, self.values.get(index)?.clone()?)));
        Signature { arguments: self.arguments.clone(), values: values.collect() }
    }
}

/// The bytes of a tensor that is known to have type `ty`.
pub(crate) fn contents<'a>(tensor: &'a impl Tensor, ty: &TensorType) -> &'a [u8] {
    // SAFETY: `Tensor` promises that much data, for as long as the reference lives.
    if ty.bytes() == 0 { &[] } else { unsafe { std::slice::from_raw_parts(tensor.data(), ty.bytes()) } }
}

fn small_value(tensor: &impl Tensor) -> Option<Literal> {
    let ty = tensor.ty().filter(|ty| ty.elements() <= MAX_CONSTANT_ELEMENTS)?;
    Some(Literal::new(ty.clone(), contents(tensor, &ty)))
}

fn with_value<V: Variable, T>(variable: &V, look: impl FnOnce(Option<&V::Tensor>) -> T) -> T {
    variable.lock(false);
    // SAFETY: the lock is held from the line above until the value is no longer looked at.
    unsafe {
        let seen = look(variable.value().as_ref());
        variable.unlock(false);
        seen
    }
}

impl<'a, F: Framework> Arguments<'a, F> {
    pub fn new(runtime: &impl Runtime<F>, tensors: &'a [&'a F::Tensor]) -> Self {
        let resources = tensors.iter().map(|tensor| runtime.resource(tensor)).collect();
        Self { tensors, resources, placed: Vec::new() }
    }

    pub(crate) fn placed(&self, index: usize) -> Option<&Placed> {
        self.placed.get(index)?.as_ref()
    }

    pub(crate) fn variable(&self, index: usize) -> Option<&F::Variable> {
        if let Resource::Variable(variable) = &self.resources[index] { Some(variable) } else { None }
    }

    /// An argument that is not a variable. A list is opaque unless `lists` is set.
    pub(crate) fn describe_tensor(&self, index: usize, lists: bool) -> Argument {
        let tensor = self.tensors[index];
        if let Some(ty) = self.placed(index).map(|placed| placed.ty.clone()).or_else(|| tensor.ty()) {
            return Argument::Tensor(ty);
        }
        let Some((dtype, elements)) = tensor.as_list().filter(|_| lists) else { return Argument::Opaque };
        let mut types = elements.iter().filter_map(Tensor::ty);
        let first = types.next();
        if first.as_ref().is_some_and(|first| first.dtype != dtype || types.any(|ty| ty != *first)) {
            return Argument::Opaque;
        }
        Argument::List { dtype, length: elements.len(), element: first.map(|ty| ty.dims) }
    }

    pub(crate) fn describe(&self, lists: bool) -> Vec<Argument> {
        let mut first_seen = FxHashMap::default();
        let describe = |(index, resource): (usize, &Resource<F::Variable>)| match resource {
            Resource::None => self.describe_tensor(index, lists),
            Resource::Missing => Argument::Uninitialized,
            Resource::Variable(variable) => match with_value(variable, |value| value.map(Tensor::ty)) {
                None => Argument::Uninitialized,
                Some(None) => Argument::Opaque,
                Some(Some(ty)) => match *first_seen.entry(variable.address()).or_insert(index) {
                    first if first == index => Argument::Variable(ty),
                    first => Argument::Alias(first),
                },
            },
        };
        self.resources.iter().enumerate().map(describe).collect()
    }

    pub(crate) fn values(&self, by_value: &[usize]) -> Vec<(usize, Literal)> {
        by_value.iter().filter_map(|&index| Some((index, small_value(*self.tensors.get(index)?)?))).collect()
    }

    /// A copy of a tensor argument, or of a variable's value.
    pub(crate) fn literal(&self, index: usize) -> Option<Literal> {
        let copy = |tensor: &F::Tensor| tensor.ty().map(|ty| Literal::new(ty.clone(), contents(tensor, &ty)));
        match self.variable(index) {
            Some(variable) => with_value(variable, |value| value.and_then(copy)),
            None => copy(self.tensors[index]),
        }
    }

    pub(crate) fn snapshot(&self, arguments: Vec<Argument>) -> Snapshot {
        let can_freeze = (0..self.tensors.len()).map(|index| match self.variable(index) {
            Some(variable) => with_value(variable, |value| {
                value.is_some_and(Tensor::owns_memory) && !variable.copies_on_read()
            }),
            None => self.tensors[index].owns_memory(),
        });
        let values = self.tensors.iter().map(|&tensor| small_value(tensor)).collect();
        Snapshot { arguments, values, can_freeze: can_freeze.collect() }
    }
}

/// An argument as messages name it.
pub(crate) fn name_of(argument: &Argument) -> String {
    match argument {
        Argument::Tensor(ty) => ty.to_string(),
        Argument::Variable(ty) => format!("variable {ty}"),
        Argument::Alias(first) => format!("the variable of argument {first}"),
        Argument::Uninitialized => "uninitialised variable".into(),
        Argument::List { dtype, length, .. } => format!("list of {length} {dtype} tensors"),
        Argument::Opaque => "opaque".into(),
    }
}

impl Signature {
    /// Each argument, with its value if the code is specialised to that.
    pub fn names(&self) -> Vec<String> {
        let mut names: Vec<_> = self.arguments.iter().map(name_of).collect();
        self.values.iter().for_each(|(index, value)| names[*index] = value.to_string());
        names
    }

    /// The first way in which `other` differs from this. `label` names an argument, given its position.
    pub fn difference<T: std::fmt::Display>(
        &self,
        other: &Self,
        label: impl Fn(usize) -> T,
    ) -> Option<String> {
        let (expected, found) = (self.names(), other.names());
        if expected.len() != found.len() {
            return Some(format!("there are {} arguments, not {}", found.len(), expected.len()));
        }
        let index = (0..found.len()).find(|&index| expected[index] != found[index])?;
        Some(format!("argument {} is {}, not {}", label(index), found[index], expected[index]))
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({})", self.names().join(", "))
    }
}
