//! Llama, also SmolLM2 and Mistral, and the plain decoder that the other families depart from.

use serde_json::Value;

use super::{Family, GateFunction, Layers};

pub const PLAIN: Family = Family {
    name: "",
    model_types: &[],
    native: true,
    layers: Layers::Alike,
    experts: false,
    attention_biases: false,
    head_norms: false,
    gated_attention: false,
    output_norms: false,
    fused_projections: false,
    scaled_embedding: false,
    gate_function: Some(GateFunction::Silu),
    config_defaults: || Value::Null,
    tied_by_default: false,
    centred_norms: false,
    interleaved_in_gguf: false,
    amend_gguf: |_, _| Ok(()),
};

pub const LLAMA: Family = Family {
    name: "llama",
    model_types: &["llama", "mistral"],
    interleaved_in_gguf: true,
    ..PLAIN
};
