//! Walks a program's actions.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use cranelift_entity::EntityRef;
use smallvec::SmallVec;

use super::{Action, Call, Callee, Operand, Pool};
use crate::codegen::{Kernels, TILE_ARGUMENTS};
use crate::nest::BufferId;
use crate::plan::{Control, Sharing};
use crate::routines::{Scratch, Threads};
use crate::{Error, Host};

/// One run of a program.
pub struct Run<'a> {
    pub code: &'a Kernels,
    pub pool: &'a Pool,
    pub shares_small_steps: bool,
    /// The address of each buffer.
    pub addresses: &'a mut [*mut u8],
    /// The first thread's scratch memory, and the distance to the next one's.
    pub scratch: *mut u8,
    pub scratch_bytes: usize,
    /// The working memory of routines, which is dealt out anew for each action.
    pub routine_memory: *mut u8,
    /// The time under each of the program's names, if the run is timed.
    pub nanoseconds: Option<&'a [AtomicU64]>,
}

// SAFETY: threads share a run only to work on different tiles, which write disjoint memory.
unsafe impl Sync for Run<'_> {}

impl Run<'_> {
    pub(super) fn address(&self, buffer: BufferId) -> *mut u8 {
        self.addresses[buffer.index()]
    }

    /// # Safety
    /// The code, addresses and scratch memory must be those that the plan of `actions` laid out.
    pub unsafe fn perform(&mut self, actions: &[Action], host: &dyn Host) -> Result<(), Error> {
        for action in actions {
            match action {
                Action::Tiles { count, strand, sharing, calls, routine_bytes } => {
                    let is_parallel = *sharing == Sharing::Always
                        || (*sharing == Sharing::IfFaster && self.shares_small_steps);
                    let tile = |thread, tile| {
                        for call in calls {
                            let timed = self.nanoseconds.map(|totals| (&totals[call.name], Instant::now()));
                            // SAFETY: the caller vouches for the layout, and each tile is run once.
                            unsafe { self.call(call, thread, tile, *routine_bytes) };
                            if let Some((total, start)) = timed {
                                let threads = if is_parallel { self.pool.count().min(*count) } else { 1 };
                                total.fetch_add(start.elapsed().as_nanos() as u64 / threads as u64, Relaxed);
                            }
                        }
                    };
                    if is_parallel {
                        let tiles = |run: usize| run * strand..(run + 1) * strand;
                        self.pool
                            .share(*count, &|thread, run| tiles(run).for_each(|index| tile(thread, index)));
                    } else {
                        (0..count * strand).for_each(|index| tile(0, index));
                    }
                }
                // SAFETY: as for this function.
                Action::Control(control) => unsafe { self.control(control, host) }?,
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for `perform`, and no other thread may be using `thread` or `tile`.
    #[inline(always)]
    unsafe fn call(&self, call: &Call, thread: usize, tile: usize, routine_bytes: usize) {
        let range = call.ranges.get(tile);
        let mut words = SmallVec::<[*mut u8; 64]>::new();
        words.extend([range.start, range.end].map(std::ptr::without_provenance_mut));
        words.extend(call.operands.iter().map(|&operand| {
            match operand {
                Operand::Buffer(buffer) => self.address(buffer),
                // The address that the whole buffer would have, if this tile's slab were where it is.
                Operand::Scratch { offset, bytes_a_tile } => self
                    .scratch
                    .wrapping_add(thread * self.scratch_bytes + offset)
                    .wrapping_sub(tile * bytes_a_tile),
            }
        }));
        match &call.callee {
            // SAFETY: the kernel was emitted for these operands, and touches only this tile's part of them.
            Callee::Kernel(kernel) => unsafe { self.code.call(*kernel, words.as_ptr().cast()) },
            // SAFETY: the plan cut the operands as the routine's footprint says. Only as many threads as there
            // are tiles take part, and each has this much working memory.
            Callee::Routine(routine) => unsafe {
                let memory = match routine_bytes {
                    0 => &mut [],
                    bytes => std::slice::from_raw_parts_mut(self.routine_memory.add(thread * bytes), bytes),
                };
                routine.run(&words[TILE_ARGUMENTS..], range, Scratch(memory), self.pool as &dyn Threads)
            },
        }
    }

    /// # Safety
    /// As for `perform`.
    unsafe fn control(&mut self, control: &Control<Vec<Action>>, host: &dyn Host) -> Result<(), Error> {
        match control {
            Control::Loop { condition, flag, body, swaps, .. } => {
                let mut is_swapped = false;
                let mut turns = || loop {
                    // SAFETY: the blocks belong to the same plan, and the condition has written the flag.
                    unsafe {
                        self.perform(condition, host)?;
                        if *self.address(*flag) == 0 {
                            return Ok(());
                        }
                        self.perform(body, host)?;
                    }
                    swaps
                        .iter()
                        .for_each(|swap| self.addresses.swap(swap.written.index(), swap.carried.index()));
                    is_swapped = !is_swapped;
                    if host.is_cancelled() {
                        return Err(Error::Cancelled);
                    }
                };
                let outcome = turns();
                for swap in swaps.iter().filter(|_| is_swapped) {
                    // SAFETY: the two buffers are distinct, of this size, and live throughout the loop.
                    unsafe {
                        std::ptr::copy_nonoverlapping(
                            self.address(swap.carried),
                            self.address(swap.written),
                            swap.bytes,
                        )
                    };
                    self.addresses.swap(swap.written.index(), swap.carried.index());
                }
                outcome
            }
            // SAFETY: the index is an s32 that an earlier action wrote, and the branches belong to the same plan.
            Control::Branch { index, branches } => unsafe {
                let index = self.address(*index).cast::<u32>().read_unaligned() as usize;
                self.perform(&branches[index.min(branches.len() - 1)], host)
            },
            // SAFETY: earlier actions wrote the operands, and the results overlap nothing that is live.
            Control::Host(call) => unsafe {
                self.call_host(call, host);
                Ok(())
            },
        }
    }
}
