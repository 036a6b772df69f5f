//! The user's folder for caches, and tenon's own within it.

use std::env;
use std::path::PathBuf;

pub fn cache_home() -> Option<PathBuf> {
    path_variable("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))
}

pub fn cache_folder() -> Option<PathBuf> {
    Some(cache_home()?.join("tenon"))
}

/// A leading `~` is the home folder: no shell expands it in a Dockerfile or a unit file.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(env::var_os(name).filter(|value| !value.is_empty())?);
    match path.strip_prefix("~") {
        Ok(rest) => Some(env::home_dir()?.join(rest)),
        Err(_) => Some(path),
    }
}
