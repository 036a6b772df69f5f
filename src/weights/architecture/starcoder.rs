//! StarCoder2.

use serde_json::json;

use super::llama::PLAIN;
use super::{ActivationFunction, Family, FeedForward};
use crate::weights::Part;

pub const STARCODER2: Family = Family {
    name: "starcoder2",
    model_types: &["starcoder2"],
    layer_norms: true,
    feed_forward: FeedForward::Ungated,
    activation: ActivationFunction::GeluTanh,
    candle_has_variants: true,
    config_defaults: || json!({"norm_epsilon": 1e-5}),
    folder_names: &[(Part::Up, "mlp.c_fc"), (Part::Down, "mlp.c_proj")],
    tied_by_default: true,
    // llama.cpp's converter leaves out the window that every size was trained with.
    gguf_window: 4096,
    ..PLAIN
};
