//! What the process has one of: its settings, its platforms and its cache budget.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use once_cell::sync::OnceCell;
use xlarun_api::Hooks;
use xlarun_core::{DiskCache, Platform, Result, Services, Status};
use xlarun_cpu::{Config, Cpu, Isa};

use crate::{identity, plugins};

const DEFAULT_DISK_BYTES: u64 = 1 << 30;

/// Set if the process has the Python extension.
pub static PYTHON: OnceLock<Hooks> = OnceLock::new();

/// The value of an environment variable that is set and not empty.
pub fn setting<T>(name: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty());
    let malformed = |text| Status::invalid(format!("{name} is {text:?}, but must be {expected}"));
    text.map(|text| text.to_str().and_then(&parse).ok_or_else(|| malformed(text))).transpose()
}

fn bytes<T: std::str::FromStr>(name: &str) -> Result<Option<T>> {
    setting(name, "a number of bytes", |text| text.trim().parse().ok())
}

/// A path in an environment variable, where no shell has expanded a leading `~`.
pub fn typed_path(text: impl AsRef<Path>) -> PathBuf {
    let within_home = text.as_ref().strip_prefix("~").ok().zip(std::env::home_dir());
    within_home.map_or_else(|| text.as_ref().into(), |(rest, home)| home.join(rest))
}

fn folder(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|path| !path.is_empty()).map(typed_path)
}

fn disk_cache() -> Result<Option<DiskCache>> {
    let limit = bytes("XLARUN_CACHE_DIR_BYTES")?.unwrap_or(DEFAULT_DISK_BYTES);
    let opened =
        folder("XLARUN_CACHE_DIR").map(|folder| DiskCache::open(folder, limit, identity::describe()?));
    opened.transpose().map_err(|error| Status::new(error.code, format!("XLARUN_CACHE_DIR: {error}")))
}

static SERVICES: OnceCell<Arc<Services>> = OnceCell::new();

pub fn services() -> Result<&'static Arc<Services>> {
    SERVICES.get_or_try_init(|| {
        // Plugins load only when one is asked for, but a malformed list fails as other settings do.
        plugins::listed()?;
        let (cache_bytes, disk) = (bytes("XLARUN_CACHE_BYTES")?, disk_cache()?);
        // SAFETY: these calls take no pointer but to a function that lives as long as the library.
        let memory = unsafe {
            libc::atexit(shut_down);
            libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE)
        };
        crate::functions::load_xla_kernels();
        Ok(Arc::new(Services::new(cache_bytes.unwrap_or(memory as usize / 4), disk, folder("XLARUN_DUMP"))))
    })
}

/// A compile must not be running in TensorFlow while that is torn down.
pub extern "C" fn shut_down() {
    SERVICES.get().inspect(|services| services.background.close());
}

pub fn check_platform(name: &str) -> Result<()> {
    if name == plugins::BUILT_IN { Ok(()) } else { plugins::find(name).map(drop) }
}

/// The named platform. The first use of `cpu` sizes its thread pool.
pub fn platform(name: &str, threads: usize) -> Result<Arc<dyn Platform>> {
    static CPU: OnceCell<Arc<dyn Platform>> = OnceCell::new();
    if name != plugins::BUILT_IN {
        return plugins::find(name);
    }
    let cpu = CPU.get_or_try_init(|| -> Result<Arc<dyn Platform>> {
        let cap = setting("XLARUN_ISA", "avx512, avx2 or portable", |text| {
            text.trim().to_lowercase().parse().ok()
        })?;
        Ok(Arc::new(Cpu::new(Config { threads, isa: cap.unwrap_or_else(Isa::detect) })))
    });
    cpu.cloned()
}
