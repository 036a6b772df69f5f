//! What a model is, from its headers alone.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::dispatch::Obstacles;
use crate::source::{ModelFiles, WeightFiles};
use crate::weights::Catalog;

#[derive(Default, Serialize)]
pub struct Summary {
    pub path: String,
    pub architecture: &'static str,
    pub container: &'static str,
    pub quantizer: Option<String>,
    pub context_length: usize,
    pub vocabulary_size: usize,
    pub hidden_size: usize,
    pub feed_forward_size: usize,
    pub layers: usize,
    pub sliding_window_layers: usize,
    pub delta_net_layers: usize,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    pub experts: Option<Experts>,
    pub decision_head: Option<DecisionHead>,
    pub weight_bytes: u64,
    /// Largest first.
    pub weight_types: Vec<WeightType>,
    pub end_tokens: Vec<EndToken>,
    pub chat_template: Option<String>,
    /// The built-in format that `chat_template` is, where the model has no template of its own.
    pub chat_format: Option<&'static str>,
    /// Why the tokenizer or the template cannot be used; the rest is still worth showing.
    pub text_error: Option<String>,
    /// Why `cpu` cannot run the model.
    pub native_obstacle: Option<String>,
    /// Why `cuda` and `wgpu` cannot.
    pub gpu_obstacle: Option<String>,
    /// Why `candle` and `metal` cannot.
    pub candle_obstacle: Option<String>,
}

#[derive(Serialize)]
pub struct Experts {
    pub count: usize,
    pub per_token: usize,
    pub size: usize,
}

/// Its layers follow those of an encoder.
#[derive(Serialize)]
pub struct DecisionHead {
    pub layers: usize,
    /// The tokens that the instructions and the options share.
    pub question_length: usize,
}

#[derive(Serialize)]
pub struct WeightType {
    pub name: String,
    pub tensors: usize,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct EndToken {
    pub id: u32,
    pub text: String,
}

impl Summary {
    /// With only what every kind of model has.
    pub fn of_files(files: &ModelFiles, catalog: &Catalog, obstacles: Obstacles) -> Self {
        let weight_types = weight_types(catalog);
        Self {
            path: files.path.display().to_string(),
            container: match files.weights {
                WeightFiles::Gguf(_) => "gguf",
                WeightFiles::Safetensors(_) => "safetensors",
            },
            weight_bytes: weight_types.iter().map(|kind| kind.bytes).sum(),
            weight_types,
            native_obstacle: obstacles.cpu,
            gpu_obstacle: obstacles.gpu,
            candle_obstacle: obstacles.candle,
            ..Self::default()
        }
    }
}

fn weight_types(catalog: &Catalog) -> Vec<WeightType> {
    let mut totals = BTreeMap::<String, (usize, u64)>::new();
    for (_, tensor) in catalog.iter() {
        let (tensors, bytes) = totals.entry(tensor.element.to_string()).or_default();
        *tensors += 1;
        *bytes += tensor.data.len() as u64;
    }
    let mut types: Vec<_> = totals
        .into_iter()
        .map(|(name, (tensors, bytes))| WeightType {
            name,
            tensors,
            bytes,
        })
        .collect();
    types.sort_by_key(|kind| Reverse(kind.bytes));
    types
}
