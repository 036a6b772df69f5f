//! Phi-2 and Phi-3.

use serde_json::json;

use super::llama::PLAIN;
use super::{ActivationFunction, Family, FeedForward};
use crate::weights::Part;

pub const PHI2: Family = Family {
    name: "phi2",
    model_types: &["phi"],
    attention_biases: true,
    layer_norms: true,
    parallel_residual: true,
    feed_forward: FeedForward::Ungated,
    activation: ActivationFunction::GeluTanh,
    head_bias: true,
    candle_has_variants: true,
    config_defaults: || json!({"layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5}),
    folder_names: &[
        (Part::AttentionOutput, "self_attn.dense"),
        (Part::Up, "mlp.fc1"),
        (Part::Down, "mlp.fc2"),
        (Part::HeadNorm, "final_layernorm"),
    ],
    ..PLAIN
};

pub const PHI3: Family = Family {
    name: "phi3",
    model_types: &["phi3"],
    fused_attention: true,
    feed_forward: FeedForward::Fused,
    folder_names: &[(Part::Up, "mlp.gate_up_proj")],
    config_defaults: || json!({"rms_norm_eps": 1e-5}),
    ..PLAIN
};
