//! Writes that a crash or another process sees whole or not at all.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

/// Makes `content` the file at `path`, and creates its folder.
pub fn replace(path: &Path, mut content: impl Read) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Not `tempfile`'s private mode: a cache may be shared between users.
    let mut file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    io::copy(&mut content, &mut file)?;
    file.persist(path)?;
    Ok(())
}

/// Makes a file's name durable.
pub fn sync_folder_of(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
