//! One run of compiled code on TensorFlow's own buffers.

use std::cell::{OnceCell, RefCell};
use std::hash::{BuildHasher, RandomState};

use xlarun_hlo::{Literal, TensorType, View, ViewMut};
use xlarun_lower::{Advance, Argument, Output, Parameter, Report};

use crate::arguments::contents;
use crate::cache::FunctionCache;
use crate::piles::Piles;
use crate::{
    Arguments, Compiled, Entry, Framework, Host, Result, Signature, Site, Status, Storage, Tensor, Timer,
    Variable,
};

/// A call's arguments, with its variables locked.
pub(crate) struct Locked<'a, F: Framework> {
    pub arguments: &'a Arguments<'a, F>,
    /// Each variable, and whether it is locked exclusively.
    locks: Vec<(&'a F::Variable, bool)>,
}

impl<'a, F: Framework> Locked<'a, F> {
    /// Locks in order of address, as TensorFlow's own kernels do. `None` unless the arguments fit.
    fn new(arguments: &'a Arguments<'a, F>, signature: &Signature, is_written: &[bool]) -> Option<Self> {
        if arguments.tensors.len() != signature.arguments.len() {
            return None;
        }
        let mut locks = Vec::new();
        for (index, expected) in signature.arguments.iter().enumerate() {
            let fits = match expected {
                Argument::Tensor(ty) if let Some(placed) = arguments.placed(index) => placed.ty == *ty,
                Argument::Tensor(ty) => arguments.tensors[index].has_type(ty),
                Argument::Variable(_) => {
                    locks.push((arguments.variable(index)?, is_written[index]));
                    true
                }
                &Argument::Alias(first) => {
                    arguments.variable(index)?.address() == arguments.variable(first)?.address()
                }
                Argument::List { .. } => arguments.describe_tensor(index, true) == *expected,
                // Compiled code only passes these on.
                Argument::Uninitialized | Argument::Opaque => arguments.tensors[index].ty().is_none(),
            };
            fits.then_some(())?;
        }
        locks.sort_unstable_by_key(|(variable, _)| variable.address());
        let has_value = |(index, value): &(usize, Literal)| {
            *contents(arguments.tensors[*index], &value.ty) == *value.bytes
        };
        if locks.windows(2).any(|pair| pair[0].0.address() == pair[1].0.address())
            || !signature.values.iter().all(has_value)
        {
            return None;
        }
        locks.iter().for_each(|&(variable, exclusive)| variable.lock(exclusive));
        let locked = Self { arguments, locks };
        let fits = |(index, expected): (usize, &Argument)| match expected {
            Argument::Variable(ty) => locked.tensor(index).has_type(ty),
            _ => true,
        };
        signature.arguments.iter().enumerate().all(fits).then_some(locked)
    }

    /// A tensor argument, or the value of a variable that the signature has as one.
    pub fn tensor(&self, index: usize) -> &F::Tensor {
        // SAFETY: such a variable is locked, and `set` needs a mutable borrow.
        let value = self.arguments.variable(index).and_then(|variable| unsafe { variable.value().as_ref() });
        value.unwrap_or(self.arguments.tensors[index])
    }

    /// Gives a new value to a variable that is written.
    fn set(&mut self, index: usize, tensor: F::Tensor) {
        let Some(variable) = self.arguments.variable(index) else { return };
        // SAFETY: such a variable is locked exclusively.
        if let Some(value) = unsafe { variable.value().as_mut() } {
            *value = tensor;
        }
    }
}

impl<F: Framework> Drop for Locked<'_, F> {
    fn drop(&mut self) {
        // SAFETY: `new` took exactly these locks.
        self.locks.iter().for_each(|&(variable, exclusive)| unsafe { variable.unlock(exclusive) });
    }
}

struct Caller<'a, F: Framework> {
    cache: &'a FunctionCache<F>,
    compiled: &'a Compiled<F>,
    arguments: &'a Arguments<'a, F>,
    is_cancelled: &'a dyn Fn() -> bool,
    timer: Option<&'a Timer<'a>>,
    failure: OnceCell<Status>,
    piles: RefCell<Piles<F::Tensor>>,
}

impl<F: Framework> Caller<'_, F> {
    /// Does what a report says, unless the call has failed. Returns whether the call is still sound.
    fn attempt(&self, label: &str, act: impl FnOnce(&Report) -> Result<()>) -> bool {
        let act = |index: usize| self.compiled.report(self.cache, index).map_or(Ok(()), act);
        if let Some(Err(failure)) = label.parse().ok().filter(|_| self.failure.get().is_none()).map(act) {
            self.failure.get_or_init(|| failure);
        }
        self.failure.get().is_none()
    }
}

impl<F: Framework> Host for Caller<'_, F> {
    fn is_cancelled(&self) -> bool {
        (self.is_cancelled)()
    }

    fn timer(&self) -> Option<&Timer<'_>> {
        self.timer
    }

    fn print(&self, label: &str, operands: &[Literal]) {
        self.attempt(label, |report| report.deliver(operands, &self.cache.functions));
    }

    fn compute(&self, label: &str, operands: &[View], results: &mut [ViewMut]) -> bool {
        self.attempt(label, |report| match report.pile_op() {
            Some(op) => self.piles.borrow_mut().apply(op, operands, results),
            None => report.compute(operands, results, &self.cache.functions),
        })
    }

    fn storage(&self, parameter: usize) -> Option<&dyn Storage> {
        let Parameter::Argument(index) = self.compiled.linkage.parameters[parameter].0 else { return None };
        self.arguments.placed(index).map(|placed| &*placed.storage)
    }
}

/// The function's outputs, or `None` if the arguments do not fit the entry's signature.
pub(crate) fn run<F: Framework>(
    site: &Site<F>,
    cache: &FunctionCache<F>,
    entry: &Entry<F>,
    compiled: &Compiled<F>,
    arguments: &Arguments<F>,
    is_cancelled: &dyn Fn() -> bool,
    timer: Option<&Timer>,
) -> Result<Option<Vec<F::Tensor>>> {
    let (linkage, access, types) = (&compiled.linkage, &compiled.access, &compiled.linkage.results);
    let Some(mut locked) = Locked::new(arguments, &entry.signature, &access.is_written) else {
        return Ok(None);
    };
    let mut results = Vec::with_capacity(types.len());
    for (ty, in_place) in types.iter().zip(&access.in_place) {
        if let Some(variable) = in_place.filter(|&variable| !locked.tensor(variable).is_exclusive()) {
            locked.set(variable, filled(ty, [contents(locked.tensor(variable), ty)])?);
        }
        results.push(
            in_place
                .map_or_else(|| F::Tensor::allocate(ty), |variable| Ok(locked.tensor(variable).clone()))?,
        );
    }

    let (mut states, mut streams) =
        (Vec::new(), (!linkage.streams.is_empty()).then(|| site.streams.0.lock()));
    if let Some(streams) = &mut streams {
        for stream in &linkage.streams {
            let state = streams.entry(site.stream_id(stream)).or_insert_with(|| start(stream.seeds));
            states.push(*state);
            state[1] = state[1].wrapping_add(if let Advance::By(count) = stream.advance { count } else { 0 });
        }
    }
    // A stream that the run itself moves on stays locked until it has.
    streams.take_if(|_| linkage.streams.iter().all(|stream| matches!(stream.advance, Advance::By(_))));

    let (mut addresses, mut stacked_lists) = (Vec::with_capacity(linkage.parameters.len()), Vec::new());
    for (parameter, ty) in &linkage.parameters {
        addresses.push(match *parameter {
            Parameter::Stream(index) => states[index].as_ptr().cast(),
            Parameter::Argument(index)
                if matches!(entry.signature.arguments[index], Argument::List { .. }) =>
            {
                stacked_lists.push(stack(arguments.tensors[index], ty)?);
                stacked_lists[stacked_lists.len() - 1].data().cast_const()
            }
            Parameter::Argument(index) if let Some(placed) = arguments.placed(index) => {
                placed.storage.host_address()
            }
            Parameter::Argument(index) => locked.tensor(index).data().cast_const(),
        });
    }
    // SAFETY: each address is that of a tensor of its parameter's type, as `Locked::new` checked.
    let preparation = compiled.frozen.preparation(
        &locked,
        || unsafe { compiled.executable.prepare(&addresses) },
        |unsteady| {
            cache.thawed.lock().extend(unsteady);
            entry.retire();
        },
    )?;
    let host = Caller {
        cache,
        compiled,
        arguments,
        is_cancelled,
        timer,
        failure: OnceCell::new(),
        piles: RefCell::default(),
    };
    let targets: Vec<_> = results.iter().map(Tensor::data).collect();
    // SAFETY: as above. Each result is new, or is its parameter: a locked variable's unshared buffer.
    unsafe { compiled.executable.run(&*preparation.prepared, &addresses, &targets, &host) }?;

    // Updates after a failed check hold the old values.
    for &(variable, result) in linkage.updates.iter().filter(|(_, result)| access.in_place[*result].is_none())
    {
        locked.set(variable, results[result].clone());
    }
    let integer = |result: usize, index| {
        Literal::new(types[result].clone(), contents(&results[result], &types[result])).integer(index)
    };
    for stream in &linkage.streams {
        if let (Advance::To(result), Some(streams)) = (stream.advance, &mut streams) {
            streams.insert(site.stream_id(stream), [0, 1, 2].map(|word| integer(result, word) as u64));
        }
    }
    let failed = linkage.status.and_then(|status| linkage.reports.get(integer(status, 0) as usize));
    if let Some(failure) = host.failure.into_inner().or(failed.map(|report| report.summary.clone())) {
        return Err(failure);
    }
    let outputs = linkage.outputs.iter().map(|output| match *output {
        Output::Result(result) => Ok(results[result].clone()),
        Output::Argument(index) => share(arguments.tensors[index], cache.settings.has_ref_vars),
        Output::Variable(index) => {
            share(locked.tensor(index), arguments.variable(index).is_some_and(Variable::copies_on_read))
        }
        Output::Pile { top, ref element } => {
            Ok(host.piles.borrow().to_list(integer(top, 0) as usize, element))
        }
        Output::List { elements, length } => {
            unstack(&results[elements], &types[elements], integer(length, 0) as usize)
        }
    });
    outputs.collect::<Result<_>>().map(Some)
}

pub(crate) fn start(seeds: [u64; 2]) -> [u64; 3] {
    let [seed, second] =
        if seeds == [0, 0] { [0, 1].map(|word| RandomState::new().hash_one(word)) } else { seeds };
    [seed, 0, second]
}

/// A new tensor that holds `parts` end to end, and zeros after them.
pub(crate) fn filled<'a, T: Tensor>(ty: &TensorType, parts: impl IntoIterator<Item = &'a [u8]>) -> Result<T> {
    let (tensor, mut at) = (T::allocate(ty)?, 0);
    for part in parts.into_iter().filter(|part| !part.is_empty()) {
        let count = part.len().min(ty.bytes() - at);
        // SAFETY: the tensor is new, and has room for `count` more bytes.
        unsafe { tensor.data().add(at).copy_from_nonoverlapping(part.as_ptr(), count) };
        at += count;
    }
    if at < ty.bytes() {
        // SAFETY: these are the rest of its bytes.
        unsafe { tensor.data().add(at).write_bytes(0, ty.bytes() - at) };
    }
    Ok(tensor)
}

/// The tensor itself, or a copy if its buffer `can_change`.
fn share<T: Tensor>(tensor: &T, can_change: bool) -> Result<T> {
    match can_change.then(|| tensor.ty()).flatten() {
        Some(ty) => filled(&ty, [contents(tensor, &ty)]),
        None => Ok(tensor.clone()),
    }
}

fn row_type(rows: &TensorType) -> TensorType {
    TensorType::new(rows.dtype, &rows.dims[1..])
}

fn stack<T: Tensor>(list: &T, ty: &TensorType) -> Result<T> {
    let row = row_type(ty);
    let (rows, elements) = (filled::<T>(ty, [])?, list.as_list().map_or(&[][..], |list| list.1));
    for (index, element) in elements.iter().take(ty.dims[0]).enumerate() {
        if element.has_type(&row) && row.bytes() > 0 {
            // SAFETY: the tensor is new, and has this row.
            unsafe {
                rows.data().add(index * row.bytes()).copy_from_nonoverlapping(element.data(), row.bytes())
            };
        }
    }
    Ok(rows)
}

fn unstack<T: Tensor>(rows: &T, ty: &TensorType, length: usize) -> Result<T> {
    let (row, bytes) = (row_type(ty), contents(rows, ty));
    let elements = (0..length.min(ty.dims[0])).map(|index| filled(&row, [&bytes[index * row.bytes()..]]));
    Ok(T::list(&row, &elements.collect::<Result<Vec<_>>>()?))
}
