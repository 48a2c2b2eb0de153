//! What can be asked of a function that was compiled ahead of time: its HLO, its memory and its serialised form.

use std::fmt;

use xlarun_hlo::export::export;
use xlarun_hlo::passes::rewrite;
use xlarun_hlo::{DType, Literal, Op, TensorType};
use xlarun_lower::{Advance, Argument, Linkage, Lowered, Options, Outcome, Output, Parameter, lower};
use xlarun_proto::xla::HloModuleProto;

use crate::archive::{Archive, Failure, Slot};
use crate::arguments::name_of;
use crate::{Arguments, Code, Compilation, Compiled, Framework, Memory, Plan, Result, Site, Status};

/// Sizes in bytes, under XLA's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryStats {
    pub generated_code: usize,
    pub arguments: usize,
    pub outputs: usize,
    /// The outputs that overwrite their arguments.
    pub aliases: usize,
    pub temporaries: usize,
}

impl MemoryStats {
    pub(crate) fn new<'a>(
        parameters: impl Iterator<Item = &'a TensorType>,
        results: &[TensorType],
        memory: Memory,
        aliases: usize,
    ) -> Self {
        let (arguments, outputs) =
            (parameters.map(TensorType::bytes).sum(), results.iter().map(TensorType::bytes).sum());
        Self {
            generated_code: memory.code + memory.constants,
            arguments,
            outputs,
            aliases,
            temporaries: memory.arena,
        }
    }
}

fn cannot_serialise(reason: impl fmt::Display) -> Status {
    Status::unimplemented(format!("the executable cannot be serialised: {reason}"))
}

impl<F: Framework> Compilation<F> {
    pub(crate) fn whole(&self) -> Result<&Compiled<F>> {
        match self.plan() {
            Some(Plan::Compiled(compiled)) => Ok(compiled),
            _ => Err(Status::new(Code::FAILED_PRECONDITION, "the function is not compiled whole")),
        }
    }

    /// The module that the platform was given, less its calls to the host.
    pub fn hlo(&self) -> Result<HloModuleProto> {
        let lowered = self.whole()?.lower_again(&self.cache)?;
        let silent =
            rewrite(&lowered.computation, &mut |_, op, _| matches!(op, Op::Print(_)).then(Vec::new))?;
        export(&rewrite(&silent, &mut |_, _, _| None)?, self.library().entry().name())
    }

    pub fn memory_stats(&self) -> Result<MemoryStats> {
        let Compiled { linkage, executable, access, .. } = self.whole()?;
        let in_place =
            linkage.results.iter().zip(&access.in_place).filter(|(_, variable)| variable.is_some());
        let aliases = in_place.map(|(ty, _)| ty.bytes()).sum();
        let parameters = linkage.parameters.iter().map(|(_, ty)| ty);
        Ok(MemoryStats::new(parameters, &linkage.results, executable.memory(), aliases))
    }

    /// The bytes for a [`Standalone`](crate::Standalone) that takes the arguments other than those at
    /// `positions`. It keeps the present values of those, which `bound` holds, and of the site's random streams.
    pub fn serialize(
        &self,
        site: &Site<F>,
        positions: &[usize],
        bound: &Arguments<F>,
        note: &[u8],
    ) -> Result<Vec<u8>> {
        let (signature, Lowered { computation, linkage, .. }) =
            (self.signature(), *self.lower_without_host()?);
        let slot = |(index, argument): (usize, &Argument)| match (
            argument,
            positions.iter().position(|&at| at == index),
        ) {
            (Argument::Tensor(ty), None) => Ok(Slot::input(
                ty,
                signature.values.iter().find(|value| value.0 == index).map(|value| &value.1),
            )),
            (Argument::Tensor(ty) | Argument::Variable(ty), Some(at)) => {
                let value = bound.literal(at).filter(|value| value.ty == *ty);
                value
                    .as_ref()
                    .map(Slot::holding)
                    .ok_or_else(|| cannot_serialise(format!("a captured variable is no longer {ty}")))
            }
            (Argument::Alias(_), Some(_)) => Ok(Slot::default()),
            _ => Err(cannot_serialise(format!("argument {index} is {}", name_of(argument)))),
        };
        let mut slots = signature.arguments.iter().enumerate().map(slot).collect::<Result<Vec<_>>>()?;
        linkage.updates.iter().for_each(|&(variable, result)| slots[variable].update = Some(result as u64));
        slots.extend(stream_slots(site, &linkage));

        let results = linkage.results.len();
        let outputs = linkage.outputs.iter().map(|output| match *output {
            Output::Result(result) => Ok(result as u64),
            Output::Argument(index) if !matches!(signature.arguments[index], Argument::Tensor(_)) => {
                Err(cannot_serialise("it returns a handle"))
            }
            Output::Argument(index) | Output::Variable(index) => Ok((results + index) as u64),
            Output::List { .. } | Output::Pile { .. } => Err(cannot_serialise("it returns a list")),
        });
        let parameters = linkage.parameters.iter().map(|(parameter, _)| match *parameter {
            Parameter::Argument(index) => index as u64,
            Parameter::Stream(index) => (signature.arguments.len() + index) as u64,
        });
        let failures = linkage
            .reports
            .iter()
            .map(|report| Failure { code: report.summary.code.0, message: report.summary.message.clone() });
        let archive = Archive {
            platform: self.cache.settings.platform.clone(),
            options: self.cache.settings.options.clone(),
            module: export(&computation, self.library().entry().name())?,
            slots,
            parameters: parameters.collect(),
            outputs: outputs.collect::<Result<_>>()?,
            status: linkage.status.map(|result| result as u64),
            failures: failures.collect(),
            note: note.into(),
        };
        Ok(archive.seal())
    }

    fn lower_without_host(&self) -> Result<Box<Lowered>> {
        let signature = self.signature();
        let mut values = vec![None; signature.arguments.len()];
        signature.values.iter().for_each(|(index, value)| values[*index] = Some(value.clone()));
        let options = Options { fallback: false, host_calls: false };
        match lower(self.library(), self.functions(), &signature.arguments, &values, options)? {
            Outcome::Lowered(lowered) => Ok(lowered),
            Outcome::Refused(refused) => {
                let reasons: Vec<_> =
                    refused.refusals.iter().map(|refusal| self.cache.explain(refusal)).collect();
                Err(cannot_serialise(reasons.join("; ")))
            }
        }
    }
}

fn stream_slots<F: Framework>(site: &Site<F>, linkage: &Linkage) -> Vec<Slot> {
    let states = site.streams.0.lock();
    let slots = linkage.streams.iter().map(|stream| {
        let state =
            states.get(&site.stream_id(stream)).copied().unwrap_or_else(|| crate::run::start(stream.seeds));
        let mut slot = Slot::holding(&Literal::new(
            TensorType::new(DType::U64, [3]),
            state.map(u64::to_le_bytes).concat(),
        ));
        slot.needs_seeds = stream.seeds == [0, 0];
        match stream.advance {
            Advance::By(count) => slot.advance = count,
            Advance::To(result) => slot.update = Some(result as u64),
        }
        slot
    });
    slots.collect()
}
