//! A compiled computation, and how it is run.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xlarun_hlo::Computation;

use crate::codegen::Kernels;
use crate::machine::Machine;
use crate::plan::{Place, Plan, Workspace, plan};
use crate::routines::Threads;
use crate::runtime::{Action, FloatMode, Linker, Pacing, Pages, Pool, Run, needs_pacing, routine_bytes};
use crate::{Error, Host, Interface, Memory, rewrite};

pub struct Program {
    pool: Arc<Pool>,
    linked: Linked,
    /// The workspace of the last run. Concurrent runs map their own.
    spare: Mutex<Option<Pages>>,
    pacing: Option<Mutex<Pacing>>,
}

/// All of a program that outlasts its process.
#[derive(Serialize, Deserialize)]
struct Linked {
    code: Kernels,
    prepare: Phase,
    run: Phase,
    /// The user's ops that calls are named after.
    names: Vec<String>,
    /// By buffer.
    places: Vec<Place>,
    constants: Pages,
    prepared_bytes: usize,
}

/// Actions, and their workspace: an arena, each thread's scratch memory, then the routines' working memory.
#[derive(Serialize, Deserialize)]
struct Phase {
    actions: Vec<Action>,
    needs: Workspace,
    routines_at: usize,
    bytes: usize,
}

impl Phase {
    fn new(actions: Vec<Action>, needs: Workspace, threads: usize) -> Self {
        let routines_at = needs.scratch.saturating_mul(threads).saturating_add(needs.arena);
        let bytes = routines_at.saturating_add(routine_bytes(&actions, threads));
        Self { actions, needs, routines_at, bytes }
    }
}

/// All that a program derives from its constants and frozen parameters.
pub struct Prepared(Pages);

impl Program {
    pub(crate) fn compile(
        computation: &Computation,
        interface: &Interface,
        machine: &Machine,
        pool: Arc<Pool>,
        dump: &mut dyn FnMut(&str, &dyn Display),
    ) -> Result<Self, Error> {
        let computation = rewrite::rewrite(computation)?;
        debug_assert_eq!(xlarun_hlo::verify(&computation), Ok(()));
        dump("rewritten", &computation);
        let plan = plan(&computation, interface, machine)?;
        dump("plan", &plan);

        let Plan { prepare, run, mut layout } = plan;
        let mut linker = Linker::new(&layout);
        let (prepare, run) = (linker.actions(prepare, false), linker.actions(run, false));
        let (specs, names) = (linker.kernels.into_iter().collect_vec(), linker.names.into_iter().collect());
        let code = Kernels::compile(&specs, machine)?;
        dump("symbols", &code.symbols(&specs));
        let listings = |f: &mut Formatter| {
            specs.iter().try_for_each(|spec| writeln!(f, "{spec}\n{}", spec.kernel(machine.isa)))
        };
        dump("kernels", &fmt::from_fn(listings));

        let constants = Pages::new(layout.constant_bytes)?;
        for (offset, literal) in layout.constants.drain(..).filter(|(_, literal)| !literal.bytes.is_empty()) {
            // SAFETY: the layout gave the literal this much room at this offset.
            unsafe {
                constants
                    .start()
                    .add(offset)
                    .copy_from_nonoverlapping(literal.bytes.as_ptr(), literal.bytes.len())
            };
        }
        let linked = Linked {
            code,
            prepare: Phase::new(prepare, layout.to_prepare, pool.count()),
            run: Phase::new(run, layout.to_run, pool.count()),
            names,
            places: layout.places.values().copied().collect(),
            constants: constants.preferably_huge(),
            prepared_bytes: layout.prepared_bytes,
        };
        Ok(Self::new(linked, pool))
    }

    fn new(linked: Linked, pool: Arc<Pool>) -> Self {
        Self {
            pool,
            pacing: needs_pacing(&linked.run.actions).then(Mutex::default),
            linked,
            spare: Mutex::new(None),
        }
    }

    /// Bytes for [`Cpu::load`](crate::Cpu::load). A program for the portable instruction set has none.
    pub fn save(&self) -> Result<Vec<u8>, Error> {
        Ok(postcard::to_stdvec(&self.linked)?)
    }

    pub(crate) fn load(bytes: &[u8], pool: Arc<Pool>) -> Result<Self, Error> {
        Ok(Self::new(postcard::from_bytes(bytes)?, pool))
    }

    pub fn memory(&self) -> Memory {
        let Linked { code, run, constants, prepared_bytes, .. } = &self.linked;
        Memory { code: code.bytes(), constants: constants.len(), arena: run.bytes, prepared: *prepared_bytes }
    }

    /// Does the work that depends only on constants and frozen parameters. The outcome serves any number
    /// of runs, for as long as the contents of those parameters stay the same.
    ///
    /// # Safety
    /// `arguments` holds an address for each parameter. Those of frozen ones must be readable tensors.
    pub unsafe fn prepare(&self, arguments: &[*const u8]) -> Result<Prepared, Error> {
        let (phase, prepared) = (&self.linked.prepare, Prepared(Pages::new(self.linked.prepared_bytes)?));
        let memory = Pages::new(phase.bytes)?;
        // SAFETY: these actions read only frozen parameters, and write no result.
        unsafe { self.perform(phase, &memory, &prepared, arguments, &[], &()) }?;
        // Asking sooner would slow the first call: a virtual machine tends to give its free huge pages back to the host.
        Ok(Prepared(prepared.0.preferably_huge()))
    }

    /// Runs the program. Any number of threads may do so at once.
    ///
    /// # Safety
    /// `arguments` and `results` hold the address of a tensor for each parameter and result, aligned for
    /// its type, and `prepared` comes from this program. An aliased result is its parameter, which
    /// overlaps no other. The other results overlap nothing.
    pub unsafe fn run(
        &self,
        prepared: &Prepared,
        arguments: &[*const u8],
        results: &[*mut u8],
        host: &dyn Host,
    ) -> Result<(), Error> {
        let spare = self.spare.lock().take();
        let memory =
            spare.map_or_else(|| Pages::new(self.linked.run.bytes).map(Pages::preferably_huge), Ok)?;
        let paced = self.pacing.as_ref().map(|pacing| (pacing, Instant::now()));
        // SAFETY: the caller vouches for the tensors.
        let outcome = unsafe { self.perform(&self.linked.run, &memory, prepared, arguments, results, host) };
        paced.inspect(|(pacing, start)| pacing.lock().note_run(start.elapsed()));
        *self.spare.lock() = Some(memory);
        outcome
    }

    /// # Safety
    /// Every argument and result that `actions` touch must be valid.
    unsafe fn perform(
        &self,
        Phase { actions, needs, routines_at, .. }: &Phase,
        memory: &Pages,
        prepared: &Prepared,
        arguments: &[*const u8],
        results: &[*mut u8],
        host: &dyn Host,
    ) -> Result<(), Error> {
        let (constants, prepared, arena) =
            (self.linked.constants.start(), prepared.0.start(), memory.start());
        let addresses = self.linked.places.iter().map(|place| match *place {
            Place::Argument(index) => arguments[index].cast_mut(),
            Place::Result(index) => results.get(index).copied().unwrap_or_default(),
            Place::Constant(offset) => constants.wrapping_add(offset),
            Place::Prepared(offset) => prepared.wrapping_add(offset),
            Place::Arena(offset) => arena.wrapping_add(offset),
            Place::Nowhere | Place::Scratch { .. } => std::ptr::null_mut(),
        });
        let nanoseconds =
            host.timer().map(|_| self.linked.names.iter().map(|_| AtomicU64::new(0)).collect_vec());
        let mut run = Run {
            nanoseconds: nanoseconds.as_deref(),
            code: &self.linked.code,
            pool: &self.pool,
            shares_small_steps: self.pacing.as_ref().is_none_or(|pacing| pacing.lock().shares()),
            addresses: &mut addresses.collect_vec(),
            scratch: arena.wrapping_add(needs.arena),
            scratch_bytes: needs.scratch,
            routine_memory: arena.wrapping_add(*routines_at),
        };
        let _mode = FloatMode::enter();
        // SAFETY: the code and the addresses come from the plan of these actions.
        let outcome = unsafe { run.perform(actions, host) };
        if let Some((timer, nanoseconds)) = host.timer().zip(nanoseconds) {
            let times = nanoseconds.into_iter().map(|spent| Duration::from_nanos(spent.into_inner()));
            self.linked
                .names
                .iter()
                .zip(times)
                .filter(|(_, time)| !time.is_zero())
                .for_each(|(name, time)| timer(name, time));
        }
        outcome
    }
}
