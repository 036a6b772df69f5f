//! A model's name to local files.

mod address;
mod backoff;
mod cache;
mod choose;
mod download;
mod files;
mod http;
mod hub;
mod local;
mod name;
mod ollama;
mod settings;
mod url;

use std::path::Path;
use std::time::Duration;

pub use files::{ModelFiles, WeightFiles, check_size, read_json, read_text};
pub use name::shown_name;

use crate::error::Result;
use name::Name;
use settings::Settings;

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Download {
        file: &'a str,
        /// Counts what an earlier, interrupted download left.
        bytes: u64,
        total: Option<u64>,
    },
    /// A request failed, and is tried again after `pause`.
    Retry { cause: &'a str, pause: Duration },
}

/// Refuses a model that could not be run, before its weights are downloaded.
#[derive(Clone, Copy)]
pub struct Precheck {
    /// Gets a folder that has its settings and no weights yet.
    pub settings: fn(&ModelFiles) -> Result<()>,
    /// Gets a weight file as far as it has come, and says whether that was enough to judge by.
    pub header: fn(&Path) -> Result<bool>,
}

impl Precheck {
    const NONE: Self = Self {
        settings: |_| Ok(()),
        header: |_| Ok(true),
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Model,
    Tokenizer,
}

/// A model that is on disk already.
#[cfg(test)]
pub fn local(path: impl AsRef<Path>) -> Result<ModelFiles> {
    local::open(path.as_ref(), Need::Model)
}

/// Finds the model that the user named. Unless `offline`, downloads what the cache lacks and
/// `precheck` does not refuse.
pub fn resolve(
    model: &str,
    offline: bool,
    precheck: Precheck,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    find(model, Need::Model, offline, precheck, progress)
}

/// As `resolve`, for the tokenizer alone: safetensors files are neither fetched nor listed.
pub fn resolve_tokenizer(
    model: &str,
    offline: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    find(model, Need::Tokenizer, offline, Precheck::NONE, progress)
}

fn find(
    model: &str,
    need: Need,
    offline: bool,
    precheck: Precheck,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    let settings = Settings::from_environment(offline);
    match Name::parse(model, &settings.endpoint)? {
        Name::Path(path) => local::open(&path, need).map_err(|error| ollama::suggest(model, error)),
        Name::Hub(name) => hub::resolve(&name, need, &settings, precheck, progress),
        Name::Url(address) => url::resolve(&address, need, &settings, precheck, progress),
        Name::Ollama(name) => ollama::resolve(&name),
    }
}
