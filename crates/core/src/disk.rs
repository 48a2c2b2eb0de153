//! The cache on disk: the outcomes of compiles, under keys that cover all that they depend on.
//!
//! Only a compile finds out which arguments' values it needs. So the key that holds no values may lead to a
//! list of arguments, and the key that adds their values to the outcome, or to a longer list.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use xlarun_graph::Placement;
use xlarun_lower::{Refusal, Refused};
use xxhash_rust::xxh3::Xxh3;

use crate::arguments::Snapshot;
use crate::cache::FunctionCache;
use crate::fingerprint::Fingerprint;
use crate::folder::Folder;
use crate::{Executable, Framework, Linkage, Platform, Result, Status};

pub struct DiskCache {
    folder: Folder,
    environment: String,
}

/// A function's place in the fingerprint, a node, its op and the reason.
type StoredRefusal = (usize, String, String, Status);

/// The contents of one file.
#[derive(Serialize, Deserialize)]
pub enum Stored<'a> {
    /// The outcome depends on the values of these arguments too.
    NeedsValues(Vec<usize>),
    Compiled {
        linkage: Box<Linkage>,
        #[serde(with = "serde_bytes")]
        executable: &'a [u8],
        borrowed: Vec<StoredRefusal>,
    },
    Split {
        placements: Vec<Placement>,
        refusals: Vec<StoredRefusal>,
        by_value: Vec<usize>,
    },
}

impl<'a> Stored<'a> {
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn encode(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(self).ok()
    }
}

/// What the cache had.
pub(crate) enum Found {
    /// With the nodes that it has TensorFlow's kernels compute.
    Compiled(Box<Linkage>, Box<dyn Executable>, Vec<Refusal>),
    Split(Refused),
}

/// One compile's use of the cache.
pub(crate) struct Lookup<'a> {
    folder: &'a Folder,
    platform: &'a dyn Platform,
    fingerprint: &'a Fingerprint,
    snapshot: &'a Snapshot,
    /// Has had all of the key but the values.
    hasher: Xxh3,
    /// The arguments whose values are in the key so far.
    by_value: BTreeSet<usize>,
}

impl DiskCache {
    /// `environment` names the build of xlarun and of TensorFlow, and the CPU. The files take at most `limit` bytes.
    pub fn open(folder: PathBuf, limit: u64, environment: String) -> Result<Self> {
        Ok(Self { folder: Folder::open(folder, limit)?, environment })
    }
}

impl<'a> Lookup<'a> {
    /// `None` if there is no cache, or the platform's executables cannot be stored.
    pub fn new<F: Framework>(
        cache: &'a FunctionCache<F>,
        snapshot: &'a Snapshot,
        may_freeze: &[bool],
    ) -> Option<Self> {
        let (disk, identity) = (cache.services.disk.as_ref()?, cache.platform.identity()?);
        let fingerprint = cache.fingerprint.get_or_init(|| Fingerprint::of(&cache.library));
        let mut hasher = Xxh3::new();
        (&disk.environment, identity, fingerprint.hash, &cache.settings, &snapshot.arguments, may_freeze)
            .hash(&mut hasher);
        let (folder, platform) = (&disk.folder, &*cache.platform);
        Some(Self { folder, platform, fingerprint, snapshot, hasher, by_value: BTreeSet::new() })
    }

    fn key(&self) -> u128 {
        let mut hasher = self.hasher.clone();
        self.snapshot.signature(self.by_value.iter().copied()).values.hash(&mut hasher);
        self.by_value.hash(&mut hasher);
        hasher.digest128()
    }

    pub fn find(&mut self) -> Option<Found> {
        loop {
            match Stored::decode(&self.folder.read(self.key())?)? {
                Stored::NeedsValues(more) => self.add_values(&more).then_some(())?,
                Stored::Compiled { linkage, executable, borrowed } => {
                    // SAFETY: only `store` writes these files, and the key covers the build and the platform.
                    let executable = unsafe { self.platform.load(executable) }.ok()?;
                    return Some(Found::Compiled(linkage, executable, self.named(borrowed)?));
                }
                Stored::Split { placements, refusals, by_value } => {
                    return Some(Found::Split(Refused {
                        placements,
                        refusals: self.named(refusals)?,
                        by_value,
                    }));
                }
            }
        }
    }

    fn named(&self, refusals: Vec<StoredRefusal>) -> Option<Vec<Refusal>> {
        let named = refusals.into_iter().map(|(function, node, op, reason)| {
            Some(Refusal { function: self.fingerprint.names.get(function)?.clone(), node, op, reason })
        });
        named.collect()
    }

    fn numbered(&self, refusals: &[Refusal]) -> Option<Vec<StoredRefusal>> {
        let numbered = refusals.iter().cloned().map(|Refusal { function, node, op, reason }| {
            Some((*self.fingerprint.numbers.get(&function)?, node, op, reason))
        });
        numbered.collect()
    }

    /// Says whether any was new.
    fn add_values(&mut self, arguments: &[usize]) -> bool {
        let known = self.by_value.len();
        self.by_value.extend(arguments);
        self.by_value.len() > known
    }

    pub fn store_compiled(self, linkage: &Linkage, executable: &dyn Executable, borrowed: &[Refusal]) {
        if let (Ok(bytes), Some(borrowed)) = (executable.save(), self.numbered(borrowed)) {
            let stored = Stored::Compiled { linkage: linkage.clone().into(), executable: &bytes, borrowed };
            self.store(&linkage.by_value, &stored);
        }
    }

    pub fn store_split(self, refused: &Refused) {
        if let Some(refusals) = self.numbered(&refused.refusals) {
            let (placements, by_value) = (refused.placements.clone(), refused.by_value.clone());
            self.store(&refused.by_value, &Stored::Split { placements, refusals, by_value });
        }
    }

    /// Writes where `find` gave up.
    fn store(mut self, by_value: &[usize], stored: &Stored) {
        let missed = self.key();
        let pointer = self.add_values(by_value).then(|| Stored::NeedsValues(by_value.into()));
        for (key, stored) in [(self.key(), stored)].into_iter().chain(pointer.iter().map(|to| (missed, to))) {
            stored.encode().inspect(|bytes| self.folder.write(key, bytes));
        }
    }
}
