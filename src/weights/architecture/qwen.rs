//! Qwen2 to Qwen3.5.

use serde_json::json;

use super::family::*;
use crate::weights::QueryKeyNorms;

pub const QWEN2: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("qwen2", &["qwen2"]);
    it.pattern = LayerPattern::FullAtFirst;
    it.attention.biases = true;
    it.folder.defaults = || json!({"use_sliding_window": false, "max_window_layers": 28});
    it
};

pub const QWEN3: Family = {
    let mut it = QWEN2;
    (it.name, it.model_types) = ("qwen3", &["qwen3"]);
    it.attention.biases = false;
    it.attention.query_key_norms = Some(QueryKeyNorms::PerHead);
    it
};

pub const QWEN3_MOE: Family = Family {
    name: "qwen3moe",
    model_types: &["qwen3_moe"],
    pattern: LayerPattern::Alike,
    experts: true,
    ..QWEN3
};

pub const QWEN35: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("qwen35", &["qwen3_5", "qwen3_5_text"]);
    it.pattern = LayerPattern::Hybrid;
    it.attention.query_key_norms = Some(QueryKeyNorms::PerHead);
    it.attention.gated = true;
    it.folder.defaults = || json!({"partial_rotary_factor": 0.25});
    it.folder.centred_norms = true;
    it
};

pub const QWEN35_MOE: Family = Family {
    name: "qwen35moe",
    model_types: &["qwen3_5_moe", "qwen3_5_moe_text"],
    experts: true,
    ..QWEN35
};
