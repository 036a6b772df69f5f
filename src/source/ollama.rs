//! Models that Ollama has already pulled.

use std::path::PathBuf;

use serde::Deserialize;

use super::files::{is_hash, stays_inside};
use super::name::{names_a_file, split};
use super::{ModelFiles, Need, local, read_json};
use crate::error::{Error, ErrorKind, Result};
use crate::store::path_variable;

/// Where the Linux service keeps its store.
const SERVICE_STORE: &str = "/usr/share/ollama/.ollama/models";
const MODEL_LAYER: &str = "application/vnd.ollama.image.model";
const ADAPTER_LAYER: &str = "application/vnd.ollama.image.adapter";

#[derive(Deserialize)]
struct Manifest {
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

/// `name` is `[[host/]namespace/]model[:tag]`.
pub fn resolve(name: &str) -> Result<ModelFiles> {
    let relative = manifest_path(name).ok_or_else(|| {
        ErrorKind::InvalidFormat.because(format!(
            "ollama://{name} is malformed; expected ollama://name[:tag]"
        ))
    })?;
    let stores = stores();
    let store = stores
        .iter()
        .find(|store| store.join(&relative).is_file())
        .ok_or_else(|| {
            ErrorKind::FileNotFound.because(format!(
            "{name} is not in Ollama's store at {}; run `ollama pull {name}`, or set OLLAMA_MODELS",
            stores[0].display()
        ))
        })?;
    let manifest: Manifest = read_json(&store.join(&relative))?;
    let layer = |kind| manifest.layers.iter().find(|it| it.media_type == kind);
    if layer(ADAPTER_LAYER).is_some() {
        return Err(ErrorKind::InvalidModelFile.because(format!(
            "{name} has a LoRA adapter, which tenon cannot apply; merge it into the weights first"
        )));
    }
    let hash = layer(MODEL_LAYER)
        .and_then(|layer| layer.digest.strip_prefix("sha256:"))
        .filter(|hash| is_hash(hash, 64))
        .ok_or_else(|| {
            ErrorKind::InvalidModelFile.because(format!(
                "Ollama's manifest for {name} names no local GGUF file"
            ))
        })?;
    let blob = store.join("blobs").join(format!("sha256-{hash}"));
    local::open(&blob, Need::Model)
}

/// Adds advice where a path that is not there reads like one of Ollama's names.
pub fn suggest(model: &str, mut error: Error) -> Error {
    let reads_like_one = (model.contains(':') || !model.contains('/'))
        && !names_a_file(model)
        && manifest_path(model).is_some();
    if error.kind == ErrorKind::FileNotFound && reads_like_one {
        error.message += &format!(", and one in Ollama's store ollama://{model}");
    }
    error
}

fn manifest_path(name: &str) -> Option<String> {
    let (model, tag) = split(name, ':');
    let defaults = match model.matches('/').count() {
        0 => "registry.ollama.ai/library/",
        1 => "registry.ollama.ai/",
        _ => "",
    };
    let path = format!("manifests/{defaults}{model}/{}", tag.unwrap_or("latest"));
    stays_inside(&path).then_some(path)
}

fn stores() -> Vec<PathBuf> {
    match path_variable("OLLAMA_MODELS") {
        Some(store) => vec![store],
        None => {
            let own = std::env::home_dir().map(|home| home.join(".ollama/models"));
            own.into_iter().chain([SERVICE_STORE.into()]).collect()
        }
    }
}
