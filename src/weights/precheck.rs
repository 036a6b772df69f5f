//! What can be refused from a model's settings, before its weights are at hand.
//!
//! Files that name no architecture are let through: opening the model says what is wrong with them.

use std::path::Path;

use super::safetensors::{self, Config, Packer};
use super::{Bytes, gguf, in_file};
use crate::error::Result;
use crate::source::ModelFiles;

pub fn settings(files: &ModelFiles) -> Result<()> {
    let config = Config::open(files, "config.json").ok();
    let Some(config) = config.filter(|config| config.values.contains_key("model_type")) else {
        return Ok(());
    };
    Packer::of(&config, files)
        .and_then(|packer| safetensors::header(&config, packer.map(|packer| packer.quantizer)))
        .map(drop)
        .map_err(in_file(&files.path))
}

pub fn header(path: &Path) -> Result<bool> {
    let start = Bytes::map(path)?;
    if start.len() >= 4 && !start.starts_with(b"GGUF") {
        return Ok(true);
    }
    gguf::precheck(start)
}
