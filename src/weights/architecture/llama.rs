//! Llama, also SmolLM2 and Mistral, and the plain decoder that the other families depart from.

use serde_json::Value;

use super::{ActivationFunction, Family, FeedForward, Layers};

pub const PLAIN: Family = Family {
    name: "",
    model_types: &[],
    layers: Layers::Alike,
    experts: false,
    attention_biases: false,
    query_key_norms: None,
    gated_attention: false,
    fused_attention: false,
    input_norms: true,
    output_norms: false,
    layer_norms: false,
    parallel_residual: false,
    feed_forward: FeedForward::Gated,
    activation: ActivationFunction::Silu,
    head_bias: false,
    scaled_embedding: false,
    capped: false,
    activation_key: "hidden_act",
    candle_has_variants: false,
    folder_names: &[],
    config_defaults: || Value::Null,
    tied_by_default: false,
    centred_norms: false,
    interleaved_in_folder: false,
    interleaved_in_gguf: false,
    gguf_window: 0,
    amend_gguf: |_, _| Ok(()),
};

pub const LLAMA: Family = Family {
    name: "llama",
    model_types: &["llama", "mistral"],
    interleaved_in_gguf: true,
    ..PLAIN
};
