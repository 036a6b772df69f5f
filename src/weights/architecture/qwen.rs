//! Qwen2 to Qwen3.5.

use serde_json::json;

use super::llama::PLAIN;
use super::{Family, Layers, QueryKeyNorms};

pub const QWEN2: Family = Family {
    name: "qwen2",
    model_types: &["qwen2"],
    layers: Layers::FullAtFirst,
    attention_biases: true,
    config_defaults: || json!({"use_sliding_window": false, "max_window_layers": 28}),
    ..PLAIN
};

pub const QWEN3: Family = Family {
    name: "qwen3",
    model_types: &["qwen3"],
    attention_biases: false,
    query_key_norms: Some(QueryKeyNorms::PerHead),
    ..QWEN2
};

pub const QWEN3_MOE: Family = Family {
    name: "qwen3moe",
    model_types: &["qwen3_moe"],
    layers: Layers::Alike,
    experts: true,
    ..QWEN3
};

pub const QWEN35: Family = Family {
    name: "qwen35",
    model_types: &["qwen3_5", "qwen3_5_text"],
    layers: Layers::Hybrid,
    query_key_norms: Some(QueryKeyNorms::PerHead),
    gated_attention: true,
    config_defaults: || json!({"partial_rotary_factor": 0.25}),
    centred_norms: true,
    ..PLAIN
};

pub const QWEN35_MOE: Family = Family {
    name: "qwen35moe",
    model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
    experts: true,
    ..QWEN35
};
