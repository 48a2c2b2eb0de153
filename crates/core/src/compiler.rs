//! The entries to compilation, and the compiler that a resource manager keeps.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use xlarun_graph::Library;

use crate::cache::{FunctionCache, Settings};
use crate::{
    Arguments, CacheInfo, Device, Entry, Executable, Framework, Linkage, Mode, OpContext, Plan, Platform,
    ResourceManager, Result, Runtime, Signature, Site,
};

/// A hash of a function's content, and how it is compiled.
type CacheKey = (u128, Settings);

/// Lets the sites of equal functions share their executables, which go when the last such site does.
pub struct Compiler<F: Framework> {
    caches: Mutex<FxHashMap<CacheKey, Weak<FunctionCache<F>>>>,
}

/// What a call with some arguments runs. It keeps that alive, whatever the cache does.
pub struct Compilation<F: Framework> {
    pub(crate) cache: Arc<FunctionCache<F>>,
    /// `None` while the signature is not compiled yet.
    pub(crate) entry: Option<Arc<Entry<F>>>,
    pub(crate) signature: Signature,
}

/// Compiles the site's function for these arguments, as its mode says, or finds it compiled.
pub fn compile_to_executable<F: Framework>(
    context: &impl OpContext<F>,
    site: &Site<F>,
    arguments: &Arguments<F>,
) -> Result<Compilation<F>> {
    let (device, mode) = (context.device(), site.request.mode);
    compile_on_device(&device, &context.runtime(), &context.resource_manager(), site, arguments, mode)
}

/// As [`compile_to_executable`], for callers that have no op context. `mode` holds for this call only.
pub fn compile_on_device<F: Framework>(
    device: &impl Device,
    runtime: &impl Runtime<F>,
    resources: &impl ResourceManager<F>,
    site: &Site<F>,
    arguments: &Arguments<F>,
    mode: Mode,
) -> Result<Compilation<F>> {
    let cache = match site.cache.get() {
        Some(cache) => cache,
        None => {
            let cache = resources.compiler(Compiler::default())?.cache_for(device, runtime, site)?;
            site.cache.get_or_init(|| cache)
        }
    };
    let (signature, entry) = cache.find(arguments, mode);
    if let Some(entry) = &entry {
        if let Plan::Failed(status) = &entry.plan {
            return Err(status.clone());
        }
        *site.last.lock() = Arc::downgrade(entry);
    }
    Ok(Compilation { cache: cache.clone(), entry, signature })
}

impl<F: Framework> Default for Compiler<F> {
    fn default() -> Self {
        Self { caches: Mutex::default() }
    }
}

impl<F: Framework> Compiler<F> {
    fn cache_for(
        &self,
        device: &impl Device,
        runtime: &impl Runtime<F>,
        site: &Site<F>,
    ) -> Result<Arc<FunctionCache<F>>> {
        let (request, services) = (&site.request, device.services()?);
        let (platform, functions) =
            (device.platform(&request.platform)?, runtime.functions(&request.function)?);
        let library = Library::load(&functions, &request.function)?;
        let key = (library.fingerprint(), Settings::of(request));
        let fresh = Arc::new(FunctionCache::new(services, platform, functions, library, key.1.clone()));
        let mut caches = self.caches.lock();
        if caches.len() == caches.capacity() {
            caches.retain(|_, cache| cache.strong_count() > 0);
        }
        let known = caches.get(&key).and_then(Weak::upgrade);
        let cache = known.unwrap_or_else(|| fresh.clone());
        caches.insert(key, Arc::downgrade(&cache));
        drop(caches);
        Ok(cache)
    }

    /// The sum over the functions with these names.
    pub fn cache_info(&self, functions: &[String]) -> CacheInfo {
        let caches: Vec<_> = self.caches.lock().values().filter_map(Weak::upgrade).collect();
        let mut total = CacheInfo::default();
        for cache in
            caches.iter().filter(|cache| functions.iter().any(|name| name == cache.library.entry().name()))
        {
            cache.add_info(&mut total);
        }
        total
    }
}

impl<F: Framework> Compilation<F> {
    pub fn signature(&self) -> &Signature {
        self.entry.as_ref().map_or(&self.signature, |entry| &entry.signature)
    }

    /// The platform that compiled it.
    pub fn client(&self) -> &Arc<dyn Platform> {
        &self.cache.platform
    }

    pub fn functions(&self) -> &F::Functions {
        &self.cache.functions
    }

    pub fn library(&self) -> &Library {
        &self.cache.library
    }

    /// Whether the function has a random op with a seed.
    pub fn has_seeded_ops(&self) -> bool {
        self.cache.has_seeded_ops
    }

    pub fn plan(&self) -> Option<&Plan<F>> {
        self.entry.as_ref().map(|entry| &entry.plan)
    }

    /// The compilation result and its loaded executable, if the whole function is compiled.
    pub fn executable(&self) -> Option<(&Linkage, &dyn Executable)> {
        if let Plan::Compiled(compiled) = self.plan()? {
            Some((&compiled.linkage, &*compiled.executable))
        } else {
            None
        }
    }

    /// Uncounts the lookup that gave this, for a call that will look again from another site.
    pub fn retract(self) {
        self.cache.uncount(&self.signature, self.entry.is_some());
    }

    /// Whether a run will run any compiled code.
    pub fn is_successful(&self) -> bool {
        self.executable().is_some()
            || matches!(self.plan(), Some(Plan::Executor(partition)) if partition.parts > 0)
    }
}
