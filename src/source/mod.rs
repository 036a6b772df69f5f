//! A model's name to local files.

mod files;

pub use files::{ModelFiles, WeightFiles};

use crate::error::Result;

/// How far the download of one file has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress<'a> {
    pub file: &'a str,
    /// Counts what an earlier, interrupted download left.
    pub bytes: u64,
    pub total: Option<u64>,
}

/// Finds the model that the user named, and downloads what the cache lacks unless `offline`.
pub fn resolve(
    _model: &str,
    _offline: bool,
    _progress: &mut dyn FnMut(Progress),
) -> Result<ModelFiles> {
    todo!()
}
