//! Kernels made callable.

use std::io;
use std::ops::Range;

use memmap2::{Mmap, MmapMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::image::Image;
use crate::interpreter::Interpreter;
use crate::x86::Assembler;
use crate::{Isa, Kernel};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unknown instruction set `{0}`: expected avx512, avx2 or portable")]
    UnknownIsa(String),
    #[error("this CPU does not support {0}")]
    UnsupportedIsa(Isa),
    #[error("cannot map executable memory (the portable instruction set needs none): {0}")]
    Memory(#[from] io::Error),
    #[error("cannot encode an instruction: {0}")]
    Encoding(String),
    #[error("the stored machine code is malformed")]
    BadImage,
}

enum Entry {
    Interpreted(Interpreter),
    /// A range of the mapping.
    Native(Range<usize>),
}

/// Callable kernels, in the order that they were linked.
///
/// Machine code can be serialised, for the same build on the same kind of CPU. Interpreted kernels cannot.
pub struct Code {
    entries: Vec<Entry>,
    /// The constant pool, then the machine code. It is never writable and executable at once.
    mapping: Option<Mmap>,
    /// Where the mapping holds an address in this process.
    addresses: Vec<usize>,
}

impl Code {
    pub fn link(kernels: &[Kernel]) -> Result<Self, Error> {
        let best = Isa::detect();
        let mut assembler = Assembler::new();
        let mut entries = Vec::with_capacity(kernels.len());
        for kernel in kernels {
            entries.push(match kernel.isa {
                Isa::Portable => Entry::Interpreted(Interpreter::new(kernel)),
                isa if isa > best => return Err(Error::UnsupportedIsa(isa)),
                _ => Entry::Native(assembler.add(kernel)?),
            });
        }
        let addresses = std::mem::take(&mut assembler.addresses);
        let (pool, text) = assembler.finish();
        for entry in &mut entries {
            if let Entry::Native(range) = entry {
                *range = range.start + pool.len()..range.end + pool.len();
            }
        }
        let addresses = addresses.into_iter().map(|at| at + pool.len()).collect();
        Ok(Self { entries, mapping: map(&pool, &text)?, addresses })
    }

    /// Runs the kernels in the interpreter, whatever instruction set they were built for.
    pub fn interpret(kernels: &[Kernel]) -> Self {
        let entries = kernels.iter().map(|kernel| Entry::Interpreted(Interpreter::new(kernel))).collect();
        Self { entries, mapping: None, addresses: Vec::new() }
    }

    /// Runs one kernel.
    ///
    /// # Safety
    /// `arguments` must hold every word that the kernel reads, the kernel's accesses must be valid, and what
    /// it loads as [`Memory::Constant`](crate::Memory::Constant) must not change during the call.
    /// Code that was deserialised must come from this build and this kind of CPU.
    #[inline]
    pub unsafe fn call(&self, index: usize, arguments: *const usize) {
        match &self.entries[index] {
            // SAFETY: the caller's contract is the interpreter's.
            Entry::Interpreted(interpreter) => unsafe { interpreter.call(arguments) },
            // SAFETY: the range holds a System V function of one pointer, in instructions that `link` found
            // this CPU to have, and the caller vouches for its accesses.
            Entry::Native(range) => unsafe {
                let start = self.base().add(range.start);
                std::mem::transmute::<*const u8, unsafe extern "C" fn(*const usize)>(start)(arguments);
            },
        }
    }

    /// The memory that the code and its constants take.
    pub fn bytes(&self) -> usize {
        let interpreted = self.entries.iter().map(|entry| match entry {
            Entry::Interpreted(interpreter) => interpreter.bytes(),
            Entry::Native(_) => 0,
        });
        interpreted.sum::<usize>() + self.mapping.as_ref().map_or(0, |mapping| mapping.len())
    }

    /// Where a kernel's machine code is, for profilers. An interpreted kernel has none.
    pub fn address_range(&self, index: usize) -> Option<Range<usize>> {
        match &self.entries[index] {
            Entry::Interpreted(_) => None,
            Entry::Native(range) => Some(self.base().addr() + range.start..self.base().addr() + range.end),
        }
    }

    #[inline]
    fn base(&self) -> *const u8 {
        self.mapping.as_ref().map_or(std::ptr::null(), |mapping| mapping.as_ptr())
    }
}

/// Executable memory that holds both parts, end to end.
fn map(first: &[u8], second: &[u8]) -> io::Result<Option<Mmap>> {
    if second.is_empty() {
        return Ok(None);
    }
    let mut mapping = MmapMut::map_anon(first.len() + second.len())?;
    mapping[..first.len()].copy_from_slice(first);
    mapping[first.len()..].copy_from_slice(second);
    mapping.make_exec().map(Some)
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let kernels = self.entries.iter().map(|entry| match entry {
            Entry::Native(range) => Ok(range.clone()),
            Entry::Interpreted(_) => Err(ser::Error::custom("an interpreted kernel has no machine code")),
        });
        let image = Image {
            bytes: self.mapping.as_deref().unwrap_or_default().into(),
            kernels: kernels.collect::<Result<_, _>>()?,
            addresses: self.addresses.clone(),
        };
        image.detach().map_err(ser::Error::custom)?.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Image { bytes, kernels, addresses } =
            Image::deserialize(deserializer)?.attach().map_err(de::Error::custom)?;
        let mapping = map(&[], &bytes).map_err(de::Error::custom)?;
        Ok(Self { entries: kernels.into_iter().map(Entry::Native).collect(), mapping, addresses })
    }
}
