//! What a batch reads and writes.

use std::path::PathBuf;

use super::results::ResultsFile;
use super::template::Template;
use crate::error::{ErrorKind, Result};
use crate::text::file::is_stdin;

#[derive(Clone, Copy)]
pub struct Shard {
    /// From 0.
    pub first: usize,
    pub stride: usize,
}

pub struct Options {
    pub input: PathBuf,
    pub template: Option<Template>,
    /// The fields that are copied to each result.
    pub keep: Vec<String>,
    pub output: Option<PathBuf>,
    pub resume: bool,
    pub shard: Option<Shard>,
    /// Takes only this many lines from the start of the shard.
    pub limit: Option<usize>,
}

impl Options {
    /// Finds a mistyped path before a model is downloaded or loaded.
    pub fn check_files(&self) -> Result<()> {
        if !is_stdin(&self.input) && (!self.input.exists() || self.input.is_dir()) {
            return Err(ErrorKind::IoError.because(format!(
                "cannot read {}: there is no such file",
                self.input.display()
            )));
        }
        (self.output.iter()).try_for_each(|output| ResultsFile::check(output, self.resume))
    }
}
