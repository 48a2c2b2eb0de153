//! The process's PJRT plugins, by name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use xlarun_core::{Code, Platform, PluginOption, Result, Status};
use xlarun_pjrt::Plugin;

/// The platform that is always there.
pub const BUILT_IN: &str = "cpu";

type Entry = (PathBuf, Arc<dyn Platform>);

static LOADED: RwLock<BTreeMap<String, Entry>> = RwLock::new(BTreeMap::new());

/// Registers a plugin, but only once it has loaded. Loading it again under the same name does nothing.
pub fn load(name: &str, path: &Path, options: &[(String, PluginOption)]) -> Result<()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    if name.is_empty() || name == BUILT_IN {
        return Err(Status::invalid(format!("a plugin cannot be named {name:?}")));
    }
    let missing =
        |error| Status::new(Code::NOT_FOUND, format!("cannot open the plugin {}: {error}", path.display()));
    let (path, _turn) = (path.canonicalize().map_err(missing)?, ONE_AT_A_TIME.lock());
    let earlier = LOADED.read().get(name).map(|(path, _)| path.clone());
    match earlier {
        Some(earlier) if earlier == path => Ok(()),
        Some(earlier) => {
            let message = format!(
                "the platform {name:?} is already loaded from {}, not {}",
                earlier.display(),
                path.display()
            );
            Err(Status::new(Code::ALREADY_EXISTS, message))
        }
        None => {
            // SAFETY: the user names this file as a plugin, and so vouches for its code.
            let plugin = unsafe { Plugin::load(&path, options) }?;
            LOADED.write().insert(name.into(), (path, Arc::new(plugin)));
            Ok(())
        }
    }
}

/// Loads the plugins in `XLARUN_PLUGINS`, unless that has succeeded before.
fn load_from_environment() -> Result<()> {
    static DONE: OnceCell<()> = OnceCell::new();
    let load_all = || {
        let parse = |text: &str| {
            let entries =
                text.split(',').filter(|entry| !entry.is_empty()).map(|entry| entry.split_once('='));
            entries
                .map(|entry| {
                    entry
                        .map(|(name, path)| (name.trim().to_owned(), crate::process::typed_path(path.trim())))
                })
                .collect::<Option<Vec<_>>>()
        };
        let listed = crate::process::setting("XLARUN_PLUGINS", "name=path,...", parse)?.unwrap_or_default();
        let outcome = listed.iter().try_for_each(|(name, path)| load(name, path, &[]));
        outcome.map_err(|error| Status::new(error.code, format!("XLARUN_PLUGINS: {error}")))
    };
    DONE.get_or_try_init(load_all).copied()
}

/// The names of all platforms, the built-in one first.
pub fn names() -> Result<Vec<String>> {
    load_from_environment()?;
    Ok([BUILT_IN.to_owned()].into_iter().chain(LOADED.read().keys().cloned()).collect())
}

pub fn find(name: &str) -> Result<Arc<dyn Platform>> {
    let look = || LOADED.read().get(name).map(|(_, platform)| platform.clone());
    if let Some(platform) = look() {
        return Ok(platform);
    }
    let names = names()?.join(", ");
    look().ok_or_else(|| Status::invalid(format!("unknown platform {name:?}: the platforms are {names}")))
}
