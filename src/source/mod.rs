//! A model's name to local files.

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

pub use files::{ModelFiles, WeightFiles, check_size, read_json, read_text};

use crate::error::Result;
use name::Name;
use settings::Settings;

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub file: &'a str,
    /// Counts what an earlier, interrupted download left.
    pub bytes: u64,
    pub total: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Need {
    Model,
    Tokenizer,
}

/// Finds the model that the user named, and downloads what the cache lacks unless `offline`.
pub fn resolve(
    model: &str,
    offline: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    find(model, Need::Model, offline, progress)
}

/// As `resolve`, for the tokenizer alone: safetensors files are neither fetched nor listed.
pub fn resolve_tokenizer(
    model: &str,
    offline: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    find(model, Need::Tokenizer, offline, progress)
}

fn find(
    model: &str,
    need: Need,
    offline: bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    let settings = Settings::from_environment(offline);
    match Name::parse(model, &settings.endpoint)? {
        Name::Path(path) => local::open(&path, need),
        Name::Hub(name) => hub::resolve(&name, need, &settings, progress),
        Name::Url(address) => url::resolve(&address, need, &settings, progress),
        Name::Ollama(name) => ollama::resolve(&name),
    }
}
