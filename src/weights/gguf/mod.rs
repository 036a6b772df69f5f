//! The GGUF container.

mod cursor;
mod metadata;
mod settings;
mod table;

use std::path::PathBuf;

use cursor::corrupt;
pub use metadata::Metadata;
pub(super) use settings::header;

use super::{Bytes, Catalog, in_file};
use crate::error::Result;

/// Opens a file, or all its splits in order. The first holds the model's metadata.
pub fn open(paths: &[PathBuf]) -> Result<(Metadata, Catalog)> {
    let mut catalog = Catalog::default();
    let mut first = None;
    for (index, path) in paths.iter().enumerate() {
        let metadata = Metadata::open(path)?;
        check_split(&metadata, index, paths.len())
            .and_then(|()| table::read(&metadata, &mut catalog))
            .map_err(in_file(path))?;
        first.get_or_insert(metadata);
    }
    let first = first.ok_or_else(|| corrupt("no GGUF file was given"))?;
    Ok((first, catalog))
}

/// Judges a file by its `start`. False if that does not hold the whole header.
pub(super) fn precheck(start: Bytes) -> Result<bool> {
    let Ok(metadata) = Metadata::parse(start) else {
        return Ok(false);
    };
    settings::precheck(&metadata)?;
    let Ok((entries, _)) = table::entries(&metadata) else {
        return Ok(false);
    };
    for entry in &entries {
        entry.element()?;
    }
    refuse_separate_scales(entries.iter().map(|entry| entry.name)).map(|()| true)
}

/// NVFP4 files often hold a factor for a whole matrix apart from it. Ignoring it would run wrongly.
pub(super) fn refuse_separate_scales<'a>(names: impl Iterator<Item = &'a str>) -> Result<()> {
    match names.filter(|name| name.ends_with(".scale")).min() {
        Some(name) => Err(corrupt(format!(
            "tensor `{name}` is a separate scale for a matrix, which tenon does not apply; use \
             another quantization of the model, such as Q4_K_M"
        ))),
        None => Ok(()),
    }
}

fn check_split(metadata: &Metadata, index: usize, count: usize) -> Result<()> {
    let found_index = metadata.integer("split.no")?.unwrap_or(0);
    // A merged file keeps the keys, with a count of 0.
    let found_count = metadata.integer("split.count")?.unwrap_or(1).max(1);
    if (found_index, found_count) == (index as i64, count as i64) {
        return Ok(());
    }
    Err(corrupt(format!(
        "this is split {} of {found_count}, expected {} of {count}; keep all the splits in one \
         folder under their published names, and give the first",
        found_index.saturating_add(1),
        index + 1
    )))
}
