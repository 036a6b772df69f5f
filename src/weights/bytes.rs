//! A shared view into a memory map.

use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use super::map::Map;
use crate::error::{Error, ErrorKind, Result};

/// Cheap to clone and to slice. The bytes may have any alignment.
#[derive(Clone)]
pub struct Bytes {
    owner: Arc<dyn AsRef<[u8]> + Send + Sync>,
    range: Range<usize>,
}

impl Bytes {
    pub fn new(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        Self {
            range: 0..owner.as_ref().len(),
            owner: Arc::new(owner),
        }
    }

    /// Maps a file without reading it.
    pub fn map(path: &Path) -> Result<Self> {
        let mapped = File::open(path).and_then(|file| Map::of(&file));
        mapped.map(Self::new).map_err(unreadable(path))
    }

    /// `None` if `range` reaches past the end.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        Some(Self {
            owner: Arc::clone(&self.owner),
            range: self.range.start + range.start..self.range.start + range.end,
        })
    }
}

pub fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| {
        let kind = match error.kind() {
            std::io::ErrorKind::NotFound => ErrorKind::FileNotFound,
            _ if path.is_dir() => ErrorKind::NotAFile,
            _ => ErrorKind::IoError,
        };
        kind.because(format!("cannot read {}: {error}", path.display()))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &(*self.owner).as_ref()[self.range.clone()]
    }
}

impl std::fmt::Debug for Bytes {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} bytes", self.range.len())
    }
}
