//! Compiles a TensorFlow function to an executable and runs it, knowing neither TensorFlow nor any platform
//! but as traits.

mod access;
mod ahead;
mod archive;
mod arguments;
mod background;
mod budget;
mod buffer;
mod cache;
mod compiler;
mod disk;
mod dump;
mod entry;
mod fingerprint;
mod folder;
mod framework;
mod frozen;
mod journal;
mod piles;
mod placed;
mod platform;
mod run;
mod services;
mod site;
mod standalone;
mod stream;

pub use ahead::MemoryStats;
pub use arguments::{Arguments, Signature};
pub use buffer::{Buffer, ExternalReference, HostArray, Storage};
pub use cache::CacheInfo;
pub use compiler::{Compilation, Compiler, compile_on_device, compile_to_executable};
pub use disk::{DiskCache, Stored};
pub use entry::{Compiled, Entry, Plan};
pub use framework::*;
pub use journal::Record;
pub use placed::Input;
pub use platform::*;
pub use services::{Services, Stats};
pub use site::{Mode, Request, Site, Streams};
pub use standalone::Standalone;
pub use stream::{CopyToDeviceStream, TimedOut, Transfer};
pub use xlarun_lower::Linkage;
pub use xlarun_proto::{Code, Status};

pub type Result<T> = std::result::Result<T, Status>;
