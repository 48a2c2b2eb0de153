//! One compile of a function, and its outcome.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use xlarun_graph::{Partition, partition};
use xlarun_lower::{Argument, Lowered, Outcome, Refusal, Refused, Report, is_ordered};

use crate::access::Access;
use crate::arguments::Snapshot;
use crate::budget::Charge;
use crate::cache::FunctionCache;
use crate::disk::{Found, Lookup};
use crate::dump::Dumper;
use crate::frozen::Frozen;
use crate::{Code, Executable, Framework, Linkage, Result, Signature, Status};

/// The attribute of a function's argument that says that it is a captured constant.
const CONSTANT_ARGUMENT: &str = "_xlarun_constant";
/// Roughly what an argument, a result or a report takes in memory.
const BYTES_PER_ITEM: usize = 256;

pub struct Entry<F: Framework> {
    pub signature: Signature,
    pub plan: Plan<F>,
    pub(crate) refusals: Vec<Refusal>,
    pub(crate) change: Option<String>,
    pub(crate) compile_time: Duration,
    pub(crate) charge: OnceLock<Charge>,
    is_retired: AtomicBool,
}

pub enum Plan<F: Framework> {
    Compiled(Box<Compiled<F>>),
    Executor(Arc<Partition>),
    /// Remembered, so that it is not tried again on every call.
    Failed(Status),
}

pub struct Compiled<F: Framework> {
    pub linkage: Linkage,
    pub executable: Box<dyn Executable>,
    pub(crate) access: Access,
    pub(crate) frozen: Frozen<F>,
    /// The IR is not kept, but can be made again from this.
    snapshot: Arc<Snapshot>,
    /// For the reports that lost their messages in the disk cache.
    reports_again: OnceLock<Vec<Report>>,
}

impl<F: Framework> Compiled<F> {
    fn new(
        linkage: Linkage,
        access: Access,
        executable: Box<dyn Executable>,
        snapshot: &Arc<Snapshot>,
    ) -> Box<Self> {
        let frozen =
            Frozen::new(if executable.memory().prepared > 0 { access.frozen.clone() } else { Vec::new() });
        Box::new(Self {
            linkage,
            executable,
            access,
            frozen,
            snapshot: snapshot.clone(),
            reports_again: OnceLock::new(),
        })
    }

    pub(crate) fn lower_again(&self, cache: &FunctionCache<F>) -> Result<Box<Lowered>> {
        let is_same = |(again, first): (&Report, &Report)| again.summary == first.summary;
        match cache.lower(&self.snapshot)? {
            Outcome::Lowered(lowered)
                if lowered.linkage.reports.iter().zip(&self.linkage.reports).all(is_same) =>
            {
                Ok(lowered)
            }
            _ => Err(Status::internal("the function no longer lowers as it did when it was compiled")),
        }
    }

    pub(crate) fn report(&self, cache: &FunctionCache<F>, index: usize) -> Option<&Report> {
        let report = self.linkage.reports.get(index)?;
        if report.is_whole() {
            return Some(report);
        }
        let lower_again =
            || self.lower_again(cache).map(|lowered| lowered.linkage.reports).unwrap_or_default();
        self.reports_again.get_or_init(lower_again).get(index).or(Some(report))
    }
}

impl<F: Framework> Entry<F> {
    pub(crate) fn compile(cache: &FunctionCache<F>, signature: &Signature, snapshot: Snapshot) -> Self {
        let (start, snapshot) = (Instant::now(), &Arc::new(snapshot));
        let mut by_value: BTreeSet<_> = signature.values.iter().map(|(index, _)| *index).collect();
        let mut refusals = Vec::new();
        let planned = catch_unwind(AssertUnwindSafe(|| plan(cache, snapshot, &mut by_value, &mut refusals)));
        let plan = match planned
            .unwrap_or_else(|_| Err(Status::internal("xlarun's compiler failed; please report this")))
        {
            Ok(plan) => plan,
            Err(reason) if cache.settings.fallback && reason.code != Code::INVALID_ARGUMENT => {
                let function = cache.library.entry().name().into();
                refusals.push(Refusal { function, node: String::new(), op: "the function".into(), reason });
                Plan::Executor(cache.whole.clone())
            }
            Err(reason) => Plan::Failed(reason),
        };
        // Memory may be found next time.
        let is_retired =
            matches!(&plan, Plan::Failed(reason) if reason.code == Code::RESOURCE_EXHAUSTED).into();
        let (signature, compile_time) = (snapshot.signature(by_value), start.elapsed());
        Self { signature, plan, refusals, change: None, compile_time, charge: OnceLock::new(), is_retired }
    }

    /// Whether new calls should use it. Keys that hold it still can.
    pub(crate) fn is_current(&self) -> bool {
        !self.is_retired.load(Relaxed)
    }

    pub(crate) fn retire(&self) {
        self.is_retired.store(true, Relaxed);
    }

    pub(crate) fn bytes(&self) -> usize {
        let own = BYTES_PER_ITEM * (4 + self.signature.arguments.len() + self.refusals.len());
        let plan = match &self.plan {
            Plan::Compiled(compiled) => {
                let memory = compiled.executable.memory();
                let items = compiled.linkage.results.len() + compiled.linkage.reports.len();
                let values = compiled.snapshot.values.iter().flatten().map(|value| value.bytes.len());
                let parts =
                    [memory.code, memory.constants, memory.arena, memory.prepared, BYTES_PER_ITEM * items];
                parts.into_iter().chain(values).fold(0, usize::saturating_add)
            }
            Plan::Executor(partition) => partition.functions.len(),
            Plan::Failed(_) => 0,
        };
        plan.saturating_add(own)
    }
}

fn plan<F: Framework>(
    cache: &FunctionCache<F>,
    snapshot: &Arc<Snapshot>,
    by_value: &mut BTreeSet<usize>,
    refusals: &mut Vec<Refusal>,
) -> Result<Plan<F>> {
    check_types(cache, &snapshot.arguments)?;
    let (services, settings, may_freeze) = (&cache.services, &cache.settings, may_freeze(cache, snapshot));
    let mut dumper = Dumper::new(services, cache.library.entry().name());
    let mut lookup = Lookup::new(cache, snapshot, &may_freeze).filter(|_| services.dump_folder.is_none());
    let outcome = match lookup.as_mut().and_then(Lookup::find) {
        Some(Found::Compiled(linkage, executable, borrowed)) => {
            *refusals = borrowed;
            by_value.extend(&linkage.by_value);
            services.stats.disk_hits.fetch_add(1, Relaxed);
            let (access, _) = Access::new(&linkage, &may_freeze, settings.may_alias);
            return Ok(Plan::Compiled(Compiled::new(*linkage, access, executable, snapshot)));
        }
        Some(Found::Split(refused)) => {
            lookup = None;
            Outcome::Refused(refused)
        }
        None => cache.lower(snapshot)?,
    };
    let Lowered { computation, linkage, borrowed } = match outcome {
        Outcome::Lowered(lowered) => *lowered,
        Outcome::Refused(refused) => {
            // A failure for want of memory, say, need not happen again.
            let is_lasting = |refusal: &Refusal| {
                matches!(refusal.reason.code, Code::UNIMPLEMENTED | Code::INVALID_ARGUMENT)
            };
            if let Some(lookup) = lookup.filter(|_| refused.refusals.iter().all(is_lasting)) {
                lookup.store_split(&refused);
            }
            by_value.extend(&refused.by_value);
            refusals.clone_from(&refused.refusals);
            return split(cache, &refused, &mut dumper);
        }
    };
    by_value.extend(&linkage.by_value);
    *refusals = borrowed;
    dumper.stage("lowered", &computation);

    let (access, interface) = Access::new(&linkage, &may_freeze, settings.may_alias);
    let executable =
        cache.platform.compile(&computation, &interface, &settings.options, &mut |name, outcome| {
            dumper.stage(name, outcome)
        })?;
    services.stats.compiles.fetch_add(1, Relaxed);
    if let Some(lookup) = lookup {
        lookup.store_compiled(&linkage, &*executable, refusals);
    }
    Ok(Plan::Compiled(Compiled::new(linkage, access, executable, snapshot)))
}

/// For each argument, whether it is to be frozen unless the function writes it.
fn may_freeze<F: Framework>(cache: &FunctionCache<F>, snapshot: &Snapshot) -> Vec<bool> {
    let (attributes, thawed) = (&cache.library.entry().def.arg_attr, cache.thawed.lock());
    let is_constant = |index: usize| {
        attributes.get(&(index as u32)).is_some_and(|own| own.attr.contains_key(CONSTANT_ARGUMENT))
    };
    let may_freeze = |(index, argument): (usize, &Argument)| {
        let is_steady = match argument {
            // A scalar is often a setting that changes, and little is gained from it.
            Argument::Variable(ty) => ty.rank() > 0,
            Argument::Tensor(_) => is_constant(index) && !cache.settings.has_ref_vars,
            _ => false,
        };
        is_steady && snapshot.can_freeze[index] && !thawed.contains(&index)
    };
    snapshot.arguments.iter().enumerate().map(may_freeze).collect()
}

fn check_types<F: Framework>(cache: &FunctionCache<F>, arguments: &[Argument]) -> Result<()> {
    let (name, parameters) = (cache.library.entry().name(), &cache.library.entry().signature.input_arg);
    if parameters.len() != arguments.len() {
        return Err(Status::invalid(format!(
            "{name} takes {} arguments, not {}",
            parameters.len(),
            arguments.len()
        )));
    }
    for (index, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
        let found = if let Argument::Tensor(ty) = argument { Some(ty.dtype) } else { None };
        if found != xlarun_lower::dtype(parameter.r#type()) {
            let (wanted, found) = (parameter.r#type().as_str_name(), crate::arguments::name_of(argument));
            return Err(Status::invalid(format!(
                "argument {index} of {name} must be {wanted}, but is {found}"
            )));
        }
    }
    Ok(())
}

/// The plan for a function that cannot be compiled whole.
fn split<F: Framework>(cache: &FunctionCache<F>, refused: &Refused, dumper: &mut Dumper) -> Result<Plan<F>> {
    let reasons = || {
        refused.refusals.iter().map(|refusal| format!("\n  {}", cache.explain(refusal))).collect::<String>()
    };
    if !cache.settings.fallback {
        let mut codes = refused.refusals.iter().map(|refusal| refusal.reason.code);
        let code = codes.find(|&code| code != Code::UNIMPLEMENTED).unwrap_or(Code::INVALID_ARGUMENT);
        let message = format!(
            "xlarun cannot compile {}, and fallback is off:{}",
            cache.library.entry().name(),
            reasons()
        );
        return Ok(Plan::Failed(Status::new(code, message)));
    }
    let settings = [("platform", cache.settings.platform.as_bytes()), ("options", &cache.settings.options)];
    let partition = partition(&cache.library, &refused.placements, is_ordered, &settings);
    dumper.stage("refused", &std::fmt::from_fn(|f| f.write_str(&reasons())));
    Ok(Plan::Executor(Arc::new(partition)))
}
