//! OLMo 2.

use serde_json::json;

use super::family::*;
use crate::weights::{QueryKeyNorms, Rotation};

pub const OLMO2: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("olmo2", &["olmo2"]);
    it.pattern = LayerPattern::FullEvery(4);
    it.layer.input_norms = false;
    it.layer.output_norms = true;
    it.attention.query_key_norms = Some(QueryKeyNorms::AcrossHeads);
    it.folder.defaults = || json!({"rms_norm_eps": 1e-5});
    // OLMo 3's files bear this name too. They alone have windows, in which RoPE is not scaled.
    it.gguf.amend = |_, spec| {
        spec.edit_attention(|it| {
            if it.window.is_some() {
                it.rotation = Rotation::plain(it.rotation.base, it.rotation.dimensions);
            }
        });
        Ok(())
    };
    it
};
