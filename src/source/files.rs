//! The local files that make a model.

use std::io;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::error::{Error, ErrorKind, Result};

/// The index of a model with 100,000 tensors is about 10 MiB.
const MAX_SETTINGS_MIB: u64 = 32;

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

impl WeightFiles {
    pub fn paths(&self) -> &[PathBuf] {
        let (Self::Gguf(paths) | Self::Safetensors(paths)) = self;
        paths
    }
}

impl ModelFiles {
    pub(super) fn without_weights(folder: &Path) -> Self {
        Self {
            path: folder.into(),
            weights: WeightFiles::Safetensors(Vec::new()),
            folder: Some(folder.into()),
            cached: true,
            digest: None,
        }
    }

    /// The file `name` of the model's folder, if it is there.
    pub fn companion(&self, name: &str) -> Option<PathBuf> {
        let path = self.folder.as_ref()?.join(name);
        path.is_file().then_some(path)
    }

    /// The settings, tokenizer and template files that are there, always in the same order.
    pub fn companions(&self) -> impl Iterator<Item = PathBuf> {
        (super::choose::COMPANIONS.into_iter()).filter_map(|name| self.companion(name))
    }

    /// Every file that is read.
    pub fn all(&self) -> impl Iterator<Item = PathBuf> {
        let index = self.companion("model.safetensors.index.json");
        (self.weights.paths().iter().cloned().chain(index)).chain(self.companions())
    }

    pub fn tokenizer_json(&self) -> Option<PathBuf> {
        self.companion("tokenizer.json")
            .or_else(|| self.companion("tokenizer/tokenizer.json"))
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

/// Whether `name`, joined to a folder, stays inside it on every platform.
pub(super) fn stays_inside(name: &str) -> bool {
    !name.contains(|character: char| character.is_control() || matches!(character, '\\' | ':'))
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

/// Whether `text` is `digits` lower-case hexadecimal digits.
pub(super) fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits
        && text
            .bytes()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

/// Names the path in an error of the file system.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| ErrorKind::IoError.because(format!("{}: {error}", path.display()))
}

pub(super) fn create_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| {
        std::fs::create_dir_all(parent).map_err(at(parent))
    })
}

/// Reads a model's JSON file, with or without a byte order mark.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    serde_json::from_str(&read_text(path)?).map_err(|error| {
        ErrorKind::InvalidModelFile.because(format!("{} is malformed: {error}", path.display()))
    })
}

pub fn read_text(path: &Path) -> Result<String> {
    check_size(path, MAX_SETTINGS_MIB)?;
    let bytes = std::fs::read(path).map_err(at(path))?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Refuses a model's file that is larger than any real one of its kind, without reading it.
pub fn check_size(path: &Path, max_mib: u64) -> Result<()> {
    let size = path.metadata().map_err(at(path))?.len();
    if size > max_mib << 20 {
        return Err(ErrorKind::InvalidModelFile.because(format!(
            "{} has {size} bytes, past the limit of {max_mib} MiB for such a file; download it again",
            path.display()
        )));
    }
    Ok(())
}
