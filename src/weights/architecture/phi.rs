//! Phi-2 and Phi-3.

use serde_json::json;

use super::family::*;
use crate::weights::{Activation, Part};

pub const PHI2: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("phi2", &["phi"]);
    it.model.layer_norms = true;
    it.model.logit_bias = true;
    it.layer.parallel_residual = true;
    it.layer.gated = false;
    it.layer.activation = Activation::GeluTanh;
    it.attention.biases = true;
    it.folder.candle_has_variants = true;
    it.folder.defaults = || json!({"layer_norm_eps": 1e-5, "partial_rotary_factor": 0.5});
    it.folder.names = &[
        (Part::AttentionOutput, "self_attn.dense"),
        (Part::Up, "mlp.fc1"),
        (Part::Down, "mlp.fc2"),
        (Part::HeadNorm, "final_layernorm"),
    ];
    it
};

pub const PHI3: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("phi3", &["phi3"]);
    it.fused = &[Part::QueryKeyValue, Part::Up];
    it.folder.names = &[(Part::Up, "mlp.gate_up_proj")];
    it.folder.defaults = || json!({"rms_norm_eps": 1e-5});
    it
};
