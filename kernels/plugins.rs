//! The process's PJRT plugins, by name.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::{Mutex, RwLock};
use xlarun_core::{Code, Platform, PluginOption, Result, Status};
use xlarun_pjrt::Plugin;

use crate::process::{setting, typed_path};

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

/// The names and paths in `XLARUN_PLUGINS`.
pub fn listed() -> Result<Vec<(String, PathBuf)>> {
    let parse = |entry: &str| {
        let (name, path) = entry.split_once('=').map(|(name, path)| (name.trim(), path.trim()))?;
        (!name.is_empty() && !path.is_empty()).then(|| (name.to_owned(), typed_path(path)))
    };
    let parse_all =
        |text: &str| text.split(',').filter(|entry| !entry.trim().is_empty()).map(parse).collect();
    Ok(setting("XLARUN_PLUGINS", "name=path,...", parse_all)?.unwrap_or_default())
}

/// Loads the listed plugins, unless that has succeeded before.
fn load_from_environment() -> Result<()> {
    static DONE: OnceCell<()> = OnceCell::new();
    let load_all = || {
        let outcome = listed()?.iter().try_for_each(|(name, path)| load(name, path, &[]));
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
