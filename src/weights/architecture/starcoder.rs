//! StarCoder2.

use serde_json::json;

use super::family::*;
use crate::weights::{Activation, Part};

pub const STARCODER2: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("starcoder2", &["starcoder2"]);
    it.model.layer_norms = true;
    it.layer.gated = false;
    it.layer.activation = Activation::GeluTanh;
    it.folder.candle_has_variants = true;
    it.folder.defaults = || json!({"norm_epsilon": 1e-5});
    it.folder.names = &[(Part::Up, "mlp.c_fc"), (Part::Down, "mlp.c_proj")];
    it.folder.tied_by_default = true;
    // llama.cpp's converter leaves out the window that every size was trained with.
    it.gguf.window = 4096;
    it
};
