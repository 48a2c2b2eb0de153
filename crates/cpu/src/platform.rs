//! This compiler as a platform of the core.

use std::any::Any;

use xlarun_core::{Code, Dump, Executable, Interface, Memory, Platform, Status};
use xlarun_hlo::{Computation, Literal};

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
        let interface =
            crate::Interface { frozen: interface.frozen.clone(), aliases: interface.aliases.clone() };
        Ok(Box::new(self.compile(computation, &interface, dump)?))
    }

    fn identity(&self) -> Option<String> {
        (self.machine.isa != Isa::Portable).then(|| self.identity())
    }

    unsafe fn load(&self, bytes: &[u8]) -> Result<Box<dyn Executable>, Status> {
        // SAFETY: the trait asks the same of its caller.
        Ok(Box::new(unsafe { self.load(bytes) }?))
    }
}

struct Caller<'a>(&'a dyn xlarun_core::Host);

impl Host for Caller<'_> {
    fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    fn print(&self, label: &str, operands: &[Literal]) {
        self.0.print(label, operands);
    }
}

impl Executable for Program {
    fn memory(&self) -> Memory {
        let crate::Memory { code, constants, arena, prepared } = self.memory();
        Memory { code, constants, arena, prepared }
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
        host: &dyn xlarun_core::Host,
    ) -> Result<(), Status> {
        let prepared: &Prepared =
            prepared.downcast_ref().ok_or_else(|| Status::internal("prepared by another platform"))?;
        // SAFETY: the trait asks the same of its caller.
        Ok(unsafe { self.run(prepared, arguments, results, &Caller(host)) }?)
    }
}
