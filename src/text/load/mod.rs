//! The tokenizer and the chat template, from a folder's files or else the GGUF metadata.

mod gguf;
mod json;
mod pipeline;

use serde_json::Value;

use super::encoder::Encoder;
use super::markers::Marker;
use super::vocabulary::Vocabulary;
use crate::error::{Error, ErrorKind, Result};
use crate::source::{ModelFiles, WeightFiles, read_json, read_text};
use crate::weights::gguf::Metadata;
use crate::weights::in_file;

/// What a vocabulary file holds.
pub struct Parts {
    pub vocabulary: Vocabulary,
    pub encoder: Encoder,
    pub markers: Vec<Marker>,
    /// These two are defaults, which `Declared` overrides.
    pub bos: Option<u32>,
    pub adds_bos: bool,
}

/// What the model's settings say of its first and last tokens.
#[derive(Default)]
pub struct Declared {
    pub bos_spelling: Option<String>,
    pub bos: Option<u32>,
    pub adds_bos: Option<bool>,
    pub eos_spelling: Option<String>,
    pub ends: Vec<u32>,
}

impl Declared {
    fn names(&self, token: u32, spelling: &[u8]) -> bool {
        self.bos == Some(token)
            || self.ends.contains(&token)
            || [&self.bos_spelling, &self.eos_spelling]
                .into_iter()
                .flatten()
                .any(|named| named.as_bytes() == spelling)
    }
}

pub fn tokenizer(files: &ModelFiles) -> Result<(Parts, Declared)> {
    let metadata = metadata(files)?;
    let mut declared = declared(files)?;
    if let Some(metadata) = &metadata {
        gguf::declare(metadata, &mut declared).map_err(in_file(&files.path))?;
    }
    let parts = match (files.tokenizer_json(), metadata) {
        (Some(path), _) => json::read(&path, &declared)?,
        (None, Some(metadata)) => gguf::read(&metadata, &declared).map_err(in_file(&files.path))?,
        (None, None) => json::read(&files.required_companion("tokenizer.json")?, &declared)?,
    };
    Ok((parts, declared))
}

pub fn chat_template(files: &ModelFiles) -> Result<Option<String>> {
    if let Some(path) = files.companion("chat_template.jinja") {
        return read_text(&path).map(Some);
    }
    let config = settings(files, "tokenizer_config.json")?;
    let template = match &config["chat_template"] {
        Value::Array(named) => named
            .iter()
            .find(|entry| entry["name"] == "default")
            .and_then(|entry| entry["template"].as_str()),
        template => template.as_str(),
    };
    if template.is_none()
        && let Some(metadata) = metadata(files)?
    {
        return Ok(metadata.string("tokenizer.chat_template")?.map(Into::into));
    }
    Ok(template.map(Into::into))
}

/// What a GGUF file calls its model. A folder's files hold no name.
pub fn model_name(files: &ModelFiles) -> Result<String> {
    let Some(metadata) = metadata(files)? else {
        return Ok(String::new());
    };
    let part = |key| metadata.string(key).map(Option::unwrap_or_default);
    Ok([part("general.name")?, part("general.finetune")?].join(" "))
}

fn metadata(files: &ModelFiles) -> Result<Option<Metadata>> {
    match &files.weights {
        WeightFiles::Gguf(paths) => Metadata::open(&paths[0]).map(Some),
        WeightFiles::Safetensors(_) => Ok(None),
    }
}

/// Null if the file is absent.
fn settings(files: &ModelFiles, name: &str) -> Result<Value> {
    files
        .companion(name)
        .map_or(Ok(Value::Null), |path| read_json(&path))
}

fn declared(files: &ModelFiles) -> Result<Declared> {
    let tokenizer = settings(files, "tokenizer_config.json")?;
    let special = settings(files, "special_tokens_map.json")?;
    let generation = settings(files, "generation_config.json")?;
    let model = settings(files, "config.json")?;
    let spelling = |key: &str| {
        [&tokenizer[key], &special[key]]
            .into_iter()
            .find_map(|token| Some(token.as_str().or(token["content"].as_str())?.to_owned()))
    };
    let ids = |key: &str| -> Vec<u32> {
        [&generation[key], &model[key], &model["text_config"][key]]
            .into_iter()
            .flat_map(|ids| {
                ids.as_array()
                    .map_or(std::slice::from_ref(ids), Vec::as_slice)
            })
            .filter_map(|id| id.as_u64()?.try_into().ok())
            .collect()
    };
    Ok(Declared {
        bos_spelling: spelling("bos_token"),
        bos: ids("bos_token_id").first().copied(),
        adds_bos: tokenizer["add_bos_token"].as_bool(),
        eos_spelling: spelling("eos_token"),
        ends: ids("eos_token_id"),
    })
}

fn invalid(fault: impl ToString) -> Error {
    ErrorKind::InvalidModelFile.because(fault)
}
