//! Phi-2 and Phi-3.

use serde_json::json;

use super::Family;
use super::llama::PLAIN;

pub const PHI2: Family = Family {
    name: "phi2",
    model_types: &["phi"],
    native: false,
    gate_function: None,
    ..PLAIN
};

pub const PHI3: Family = Family {
    name: "phi3",
    model_types: &["phi3"],
    fused_projections: true,
    config_defaults: || json!({"rms_norm_eps": 1e-5}),
    ..PLAIN
};
