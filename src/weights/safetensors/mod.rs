//! Hugging Face folders: safetensors files beside a `config.json`.

mod config;
mod packed;
mod packer;
mod settings;

use std::path::PathBuf;

pub use config::Config;
pub(super) use packer::Packer;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
pub(super) use settings::header;

use super::{Bytes, Catalog, Element, FloatType, Tensor, foreign, in_file};
use crate::error::{ErrorKind, Result};

/// Room for 100,000 tensors in one file; parsing a header takes several times its size.
const MAX_HEADER_BYTES: u64 = 16 << 20;

pub fn open(shards: &[PathBuf]) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    for path in shards {
        read(&Bytes::map(path)?, &mut catalog).map_err(in_file(path))?;
    }
    Ok(catalog)
}

fn read(file: &Bytes, catalog: &mut Catalog) -> Result<()> {
    let corrupt = |reason: String| {
        ErrorKind::InvalidModelFile.because(format!(
            "the file is cut off or corrupt: {reason}; download it again"
        ))
    };
    let Some((&length, [b'{', ..])) = file.split_first_chunk() else {
        return Err(foreign(file, "safetensors"));
    };
    let length = u64::from_le_bytes(length);
    let limit = MAX_HEADER_BYTES.min(file.len() as u64 - 8);
    if length > limit {
        return Err(corrupt(format!(
            "its header claims {length} bytes, past the limit of {limit}"
        )));
    }
    let (length, table) = SafeTensors::read_metadata(file).map_err(|error| match error {
        SafeTensorError::MetadataIncompleteBuffer => corrupt(format!(
            "its {} bytes are not what its tensors add up to",
            file.len()
        )),
        error => corrupt(error.to_string()),
    })?;
    let data_start = 8 + length;
    for (name, entry) in table.tensors() {
        let (start, end) = entry.data_offsets;
        let data = file
            .slice(data_start + start..data_start + end)
            .ok_or_else(|| corrupt(format!("tensor `{name}` lies past its end")))?;
        let element = match entry.dtype {
            Dtype::F32 => Element::Float(FloatType::F32),
            Dtype::F16 => Element::Float(FloatType::F16),
            Dtype::BF16 => Element::Float(FloatType::Bf16),
            other => Element::Other(other),
        };
        catalog.insert(
            name,
            Tensor {
                element,
                shape: entry.shape.clone(),
                data,
            },
        )?;
    }
    Ok(())
}
