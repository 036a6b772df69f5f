//! Gemma 2 and 3.

use serde_json::json;

use super::family::*;
use crate::error::Result;
use crate::weights::settings::Settings;
use crate::weights::{Activation, ModelSpec, QueryKeyNorms, Rotation};

const GEMMA: Family = {
    let mut it = PLAIN;
    it.model.scaled_embedding = true;
    it.layer.output_norms = true;
    it.layer.activation = Activation::GeluTanh;
    it.folder.activation_key = "hidden_activation";
    it.folder.tied_by_default = true;
    it.folder.centred_norms = true;
    it
};

pub const GEMMA2: Family = {
    let mut it = GEMMA;
    (it.name, it.model_types) = ("gemma2", &["gemma2"]);
    it.pattern = LayerPattern::FullEvery(2);
    it.folder.soft_caps = true;
    it.folder.candle_has_variants = true;
    it.folder.defaults = gemma2_defaults;
    it.gguf.window = 4096;
    it.gguf.amend = amend_gemma2;
    it
};

pub const GEMMA3: Family = {
    let mut it = GEMMA;
    (it.name, it.model_types) = ("gemma3", &["gemma3", "gemma3_text"]);
    it.pattern = LayerPattern::FullEvery(6);
    it.attention.query_key_norms = Some(QueryKeyNorms::PerHead);
    it.folder.defaults = gemma3_defaults;
    it.gguf.amend = amend_gemma3;
    it
};

fn gemma2_defaults() -> serde_json::Value {
    json!({
        "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
    })
}

fn gemma3_defaults() -> serde_json::Value {
    json!({
        "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4, "sliding_window": 4096,
    })
}

fn amend_gemma2(keys: &dyn Settings, spec: &mut ModelSpec) -> Result<()> {
    let cap = keys.number_or("attn_logit_softcapping", 50.0)?;
    spec.edit_attention(|attention| attention.cap = Some(cap));
    spec.logit_cap = Some(keys.number_or("final_logit_softcapping", 30.0)?);
    scale_27b(spec, 46);
    Ok(())
}

fn amend_gemma3(keys: &dyn Settings, spec: &mut ModelSpec) -> Result<()> {
    let cap = keys.number_or("final_logit_softcapping", 0.0)?;
    if cap != 0.0 {
        return Err(keys.unsupported("final_logit_softcapping", &cap, "none"));
    }
    // The usual default is not Gemma's.
    keys.number("rope.freq_base")?;
    let window_base = keys.number_or("rope.freq_base_swa", 1e4)?;
    spec.edit_attention(|it| {
        if it.window.is_some() {
            it.rotation = Rotation::plain(window_base, it.rotation.dimensions);
        }
    });
    scale_27b(spec, 62);
    Ok(())
}

/// No key says so, but the 27B model, of this many layers, scales by `hidden / heads` in place of
/// its head size.
fn scale_27b(spec: &mut ModelSpec, layers: usize) {
    let hidden = spec.hidden;
    if spec.layers.len() == layers {
        spec.edit_attention(|it| it.scale = ((hidden / it.heads.max(1)) as f32).sqrt().recip());
    }
}
