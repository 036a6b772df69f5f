//! The local files that make a model.

use std::path::PathBuf;

use crate::error::{ErrorKind, Result};

/// Paths keep their links: in the hub's cache, siblings lie beside the link, not its target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ModelFiles {
    /// The file or folder to give as MODEL to get the same model.
    pub path: PathBuf,
    pub weights: WeightFiles,
    /// Where `config.json`, `tokenizer.json` and the like lie. `None` for a GGUF on its own.
    pub folder: Option<PathBuf>,
    /// Whether nothing had to be downloaded.
    pub cached: bool,
    /// The SHA-256 of a lone weight file, where its cache names it.
    pub digest: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WeightFiles {
    /// The file, or all its splits in order. Never empty.
    Gguf(Vec<PathBuf>),
    /// The file, or all the shards that the index names.
    Safetensors(Vec<PathBuf>),
}

impl ModelFiles {
    /// The file `name` of the model's folder, if it is there.
    pub fn companion(&self, name: &str) -> Option<PathBuf> {
        let path = self.folder.as_ref()?.join(name);
        path.is_file().then_some(path)
    }

    pub fn required_companion(&self, name: &str) -> Result<PathBuf> {
        self.companion(name).ok_or_else(|| {
            ErrorKind::MissingCompanionFile.because(format!(
                "{} has no {name}; copy it from the model's repository into that folder",
                self.folder.as_ref().unwrap_or(&self.path).display()
            ))
        })
    }
}
