//! This compiler as a platform of the core.

use std::any::Any;

use xlarun_core::{Code, Dump, Executable, Interface, Memory, Platform, Status};
use xlarun_hlo::Computation;

use crate::{Cpu, Error, Host, Isa, Prepared, Program};

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Unsupported(_) => Code::UNIMPLEMENTED,
            Error::OutOfMemory(_) => Code::RESOURCE_EXHAUSTED,
            Error::Cancelled => Code::CANCELLED,
            _ => Code::INTERNAL,
        };
        Self::new(code, error)
    }
}

impl Platform for Cpu {
    fn runs_host_calls(&self) -> bool {
        true
    }

    fn compile(
        &self,
        computation: &Computation,
        interface: &Interface,
        _: &[u8],
        dump: Dump,
    ) -> Result<Box<dyn Executable>, Status> {
        Ok(Box::new(self.compile(computation, interface, dump)?))
    }

    fn identity(&self) -> Option<String> {
        (self.machine.isa != Isa::Portable).then(|| self.identity())
    }

    unsafe fn load(&self, bytes: &[u8]) -> Result<Box<dyn Executable>, Status> {
        // SAFETY: the trait asks the same of its caller.
        Ok(Box::new(unsafe { self.load(bytes) }?))
    }
}

impl Executable for Program {
    fn memory(&self) -> Memory {
        self.memory()
    }

    fn save(&self) -> Result<Vec<u8>, Status> {
        Ok(self.save()?)
    }

    unsafe fn prepare(&self, arguments: &[*const u8]) -> Result<xlarun_core::Prepared, Status> {
        // SAFETY: the trait asks the same of its caller.
        Ok(Box::new(unsafe { self.prepare(arguments) }?))
    }

    unsafe fn run(
        &self,
        prepared: &dyn Any,
        arguments: &[*const u8],
        results: &[*mut u8],
        host: &dyn Host,
    ) -> Result<(), Status> {
        let prepared: &Prepared =
            prepared.downcast_ref().ok_or_else(|| Status::internal("prepared by another platform"))?;
        // SAFETY: the trait asks the same of its caller.
        Ok(unsafe { self.run(prepared, arguments, results, host) }?)
    }
}
