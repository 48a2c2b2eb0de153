//! An executable that needs no TensorFlow: it holds its own variables and random streams.

use std::sync::Arc;

use parking_lot::Mutex;
use xlarun_hlo::export::export;
use xlarun_hlo::import::{import, import_literal, import_type};
use xlarun_hlo::{Computation, DType, Literal, TensorType};
use xlarun_proto::xla::HloModuleProto;

use crate::archive::{Archive, Slot};
use crate::buffer::Placed;
use crate::{
    Buffer, Code, Executable, Host, HostArray, Interface, MemoryStats, Platform, Prepared, Result, Status,
    Storage,
};

pub struct Standalone {
    /// What was derived from the slots that never change. It may refer to their memory, so it goes first.
    prepared: Prepared,
    executable: Box<dyn Executable>,
    /// Its slots' values are those at the start.
    archive: Archive,
    stats: MemoryStats,
    results: Vec<TensorType>,
    /// The type of each input, and the value that it must have, if any.
    inputs: Vec<(TensorType, Option<Literal>)>,
    /// The value of each slot that holds its own. Calls take turns.
    held: Mutex<Vec<Option<HostArray>>>,
}

struct Caller<'a> {
    is_cancelled: &'a dyn Fn() -> bool,
    parameters: &'a [&'a dyn Storage],
}

impl Host for Caller<'_> {
    fn is_cancelled(&self) -> bool {
        (self.is_cancelled)()
    }

    fn storage(&self, parameter: usize) -> Option<&dyn Storage> {
        Some(self.parameters[parameter])
    }
}

fn stream_state(words: [u64; 3]) -> Result<HostArray> {
    HostArray::copied(&TensorType::new(DType::U64, [3]), &words.map(u64::to_le_bytes).concat())
}

impl Standalone {
    /// Compiles a computation that takes its parameters and returns its results, for the platform of this name.
    pub fn compile(computation: &Computation, name: &str, platform: &dyn Platform) -> Result<Self> {
        let slots: Vec<_> =
            computation.types(computation.parameters()).iter().map(|ty| Slot::input(ty, None)).collect();
        let (parameters, outputs) =
            ((0..slots.len() as u64).collect(), (0..computation.results().len() as u64).collect());
        let module = export(computation, "main")?;
        Self::load(
            Archive { platform: name.into(), module, slots, parameters, outputs, ..Archive::default() },
            platform,
        )
    }

    /// Checks the bytes, and compiles them on the platform that `find` returns for the name that they hold.
    pub fn deserialize<P: AsRef<dyn Platform>>(
        bytes: &[u8],
        find: impl FnOnce(&str) -> Result<P>,
    ) -> Result<Self> {
        let archive = Archive::open(bytes)?;
        let platform = find(&archive.platform)?;
        Self::load(archive, platform.as_ref())
    }

    fn load(mut archive: Archive, platform: &dyn Platform) -> Result<Self> {
        let computation = import(&archive.module)?;
        let (mut inputs, mut held, mut types) = (Vec::new(), Vec::new(), Vec::new());
        for slot in &mut archive.slots {
            let value = slot.value.as_ref().map(import_literal).transpose()?;
            if let Some(shape) = &slot.input {
                inputs.push((import_type(shape)?, value));
                types.push(Some(import_type(shape)?));
                held.push(None);
                continue;
            }
            let array = match value {
                Some(_) if slot.needs_seeds => Some(stream_state(crate::run::start([0, 0]))?),
                _ => value.map(|value| HostArray::copied(&value.ty, &value.bytes)).transpose()?,
            };
            slot.value = None;
            types.push(array.as_ref().map(|array| array.ty().clone()));
            held.push(array);
        }
        let results = computation.types(computation.results());
        if !is_consistent(&archive, &computation, &types, &results) {
            return Err(Status::invalid("the serialised executable does not match its HLO"));
        }

        let slots = || archive.parameters.iter().map(|&slot| slot as usize);
        let is_steady = |slot: &Slot| slot.input.is_none() && slot.update.is_none() && slot.advance == 0;
        let interface = Interface {
            frozen: slots().map(|slot| is_steady(&archive.slots[slot])).collect(),
            aliases: Vec::new(),
        };
        let executable = platform.compile(&computation, &interface, &archive.options, &mut |_, _| {})?;
        let addresses: Vec<_> = slots()
            .map(|slot| held[slot].as_ref().map_or(std::ptr::null(), |array| array.data().cast_const()))
            .collect();
        // SAFETY: each frozen parameter is a tensor of its type that is held here, and is never replaced.
        let prepared = unsafe { executable.prepare(&addresses) }?;
        let stats = MemoryStats::new(
            slots().filter_map(|slot| types[slot].as_ref()),
            &results,
            executable.memory(),
            0,
        );
        Ok(Self { prepared, executable, archive, stats, results, inputs, held: Mutex::new(held) })
    }

    /// Holds the present values of the variables and streams.
    pub fn serialize(&self) -> Vec<u8> {
        let mut archive = self.archive.clone();
        for (slot, array) in archive.slots.iter_mut().zip(&*self.held.lock()) {
            if let Some(array) = array {
                slot.value = Slot::holding(&Literal::new(array.ty().clone(), array.bytes())).value;
            }
        }
        archive.seal()
    }

    pub fn platform(&self) -> &str {
        &self.archive.platform
    }

    pub fn hlo(&self) -> &HloModuleProto {
        &self.archive.module
    }

    pub fn note(&self) -> &[u8] {
        &self.archive.note
    }

    pub fn memory_stats(&self) -> MemoryStats {
        self.stats
    }

    pub fn run(&self, inputs: Vec<HostArray>, is_cancelled: &dyn Fn() -> bool) -> Result<Vec<HostArray>> {
        let buffer = |array: HostArray| Ok(Buffer::of(array.ty().clone(), Box::new(array.aligned()?)));
        let buffers = inputs.into_iter().map(buffer).collect::<Result<Vec<_>>>()?;
        self.run_on_buffers(&buffers.iter().collect::<Vec<_>>(), is_cancelled)
    }

    /// Buffers on its own platform are read where they are.
    pub fn run_on_buffers(
        &self,
        inputs: &[&Buffer],
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Vec<HostArray>> {
        let mut inputs = inputs.iter().map(|buffer| buffer.placed()).collect::<Result<Vec<_>>>()?;
        self.check(&inputs)?;
        for input in inputs.iter_mut().filter(|input| !self.executable.can_read(&*input.storage)) {
            input.storage = Arc::new(input.storage.to_host()?);
        }
        let results = self.results.iter().map(HostArray::zeros).collect::<Result<Vec<_>>>()?;
        let (archive, mut held) = (&self.archive, self.held.lock());
        let mut passed = inputs.iter().map(|input| &*input.storage);
        let slots = archive.slots.iter().zip(held.iter()).map(|(slot, own)| match own {
            Some(own) => Some(own as &dyn Storage),
            None => slot.input.as_ref().and_then(|_| passed.next()),
        });
        let slots: Vec<_> = slots.collect();
        let parameters: Vec<_> = archive.parameters.iter().filter_map(|&slot| slots[slot as usize]).collect();
        let addresses: Vec<_> = parameters.iter().map(|storage| storage.host_address()).collect();
        let targets: Vec<_> = results.iter().map(HostArray::data).collect();
        let caller = Caller { is_cancelled, parameters: &parameters };
        // SAFETY: `load` and `check` found every slot to have its parameter's type, and the results are new.
        unsafe { self.executable.run(&*self.prepared, &addresses, &targets, &caller) }?;

        let tensors: Vec<_> =
            results.iter().map(|result| Some(result as &dyn Storage)).chain(slots).collect();
        let outputs = archive
            .outputs
            .iter()
            .filter_map(|&output| tensors[output as usize])
            .map(Storage::to_host)
            .collect();
        // Updates after a failed check hold the old values.
        for (slot, own) in archive.slots.iter().zip(held.iter_mut()) {
            if let Some(result) = slot.update {
                *own = Some(results[result as usize].to_host()?);
            } else if let Some(state) = own.as_mut().filter(|_| slot.advance != 0) {
                let [seed, offset, second] =
                    std::array::from_fn(|word| u64::from_le_bytes(state.bytes().as_chunks().0[word]));
                *state = stream_state([seed, offset.wrapping_add(slot.advance), second])?;
            }
        }
        let status = archive
            .status
            .map(|status| u32::from_le_bytes(results[status as usize].bytes().as_chunks().0[0]));
        match status.and_then(|status| archive.failures.get(status as usize)) {
            Some(failure) => Err(Status::new(Code(failure.code), &failure.message)),
            None => outputs,
        }
    }

    fn check(&self, inputs: &[Placed]) -> Result<()> {
        if inputs.len() != self.inputs.len() {
            return Err(Status::invalid(format!(
                "the executable takes {} arguments, not {}",
                self.inputs.len(),
                inputs.len()
            )));
        }
        for (index, (input, (ty, value))) in inputs.iter().zip(&self.inputs).enumerate() {
            if input.ty != *ty {
                return Err(Status::invalid(format!("argument {index} is {}, not {ty}", input.ty)));
            }
            if let Some(value) = value
                && *value.bytes != *input.storage.to_host()?.bytes()
            {
                return Err(Status::invalid(format!(
                    "argument {index} must be {value}, which the executable was compiled for"
                )));
            }
        }
        Ok(())
    }
}

/// Whether every index in the archive is in range, and leads to the right type.
fn is_consistent(
    archive: &Archive,
    computation: &Computation,
    slots: &[Option<TensorType>],
    results: &[TensorType],
) -> bool {
    let (slot, result) =
        (|index: u64| slots.get(index as usize)?.as_ref(), |index: u64| results.get(index as usize));
    let parameters = computation.parameters().iter().map(|&parameter| Some(computation.ty(parameter)));
    let state_type = TensorType::new(DType::U64, [3]);
    archive.parameters.iter().map(|&index| slot(index)).eq(parameters)
        && archive
            .outputs
            .iter()
            .all(|&index| result(index).is_some() || slot(index - results.len() as u64).is_some())
        && archive.status.is_none_or(|index| result(index) == Some(&TensorType::scalar(DType::S32)))
        && archive.slots.iter().zip(slots).all(|(slot, ty)| {
            slot.update
                .is_none_or(|index| slot.input.is_none() && ty.is_some() && result(index) == ty.as_ref())
                && (slot.advance == 0 || ty.as_ref() == Some(&state_type))
        })
}
