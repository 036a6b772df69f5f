//! Notices weight files that are written to while they are mapped.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::SystemTime;

use super::bytes::unreadable;
use super::map::Map;
use crate::error::{ErrorKind, Result};

/// Holds the files open: one that is only renamed, replaced or deleted keeps its bytes.
pub struct Watch(Vec<(PathBuf, File, Stamp)>);

type Stamp = (u64, SystemTime);

fn stamp(file: &File) -> io::Result<Stamp> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl Watch {
    /// To be called before the files are first read.
    pub fn new(paths: &[PathBuf]) -> Result<Self> {
        let open = |path: &PathBuf| {
            let file = File::open(path).map_err(unreadable(path))?;
            let stamp = stamp(&file).map_err(unreadable(path))?;
            Ok((path.clone(), file, stamp))
        };
        paths.iter().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &File)> {
        self.0.iter().map(|(path, file, _)| (path, file))
    }

    /// If this passes, all that was read so far was the model as it was opened.
    pub fn check(&self) -> Result<()> {
        let changed = (self.0.iter()).find(|(_, file, first)| stamp(file).ok() != Some(*first));
        let fault = match changed {
            Some((path, ..)) => format!("the model file {} changed", path.display()),
            None if Map::has_faulted() => "a model file became unreadable".to_owned(),
            None => return Ok(()),
        };
        Err(ErrorKind::IoError.because(format!(
            "{fault} while it was in use; no result was made from it after that"
        )))
    }
}
