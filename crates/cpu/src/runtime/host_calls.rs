//! The steps that the caller does for a program.

use std::ptr::NonNull;

use itertools::Itertools;
use xlarun_hlo::{Literal, TensorType};

use super::Run;
use crate::Host;
use crate::nest::BufferId;
use crate::plan::HostCall;

impl Run<'_> {
    fn bytes(&self, buffer: BufferId, ty: &TensorType) -> NonNull<[u8]> {
        // An empty tensor need not have an address.
        NonNull::slice_from_raw_parts(
            NonNull::new(self.address(buffer)).unwrap_or(NonNull::dangling()),
            ty.bytes(),
        )
    }

    /// # Safety
    /// The operands must hold tensors of their types, and nothing else may be using the results.
    pub(super) unsafe fn call_host(&self, HostCall { label, operands, results }: &HostCall, host: &dyn Host) {
        // SAFETY: the caller's contract.
        let mut operands =
            operands.iter().map(|(buffer, ty)| (ty, unsafe { self.bytes(*buffer, ty).as_ref() }));
        // SAFETY: the caller's contract.
        let mut results =
            results.iter().map(|(buffer, ty)| (ty, unsafe { self.bytes(*buffer, ty).as_mut() }));
        let is_wanted = operands.next().is_some_and(|(_, flag)| flag != [0]);
        if let Some((_, failed)) = results.next() {
            if is_wanted {
                failed[0] =
                    u8::from(!host.compute(label, &operands.collect_vec(), &mut results.collect_vec()));
            } else {
                failed[0] = 0;
                results.for_each(|(_, bytes)| map_pages(bytes));
            }
        } else if is_wanted {
            host.print(label, &operands.map(|(ty, bytes)| Literal::new(ty.clone(), bytes)).collect_vec());
        }
    }
}

/// Kernels still load a skipped call's results, under an empty mask. On a page that is not mapped yet, each such load
/// takes some 60 ns, and maps nothing.
fn map_pages(bytes: &[u8]) {
    const PAGE: usize = 4096;
    bytes.iter().step_by(PAGE).chain(bytes.last()).for_each(|&byte| _ = std::hint::black_box(byte));
}
