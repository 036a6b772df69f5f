//! Gemma 2 and 3.

use serde_json::{Value, json};

use super::llama::PLAIN;
use super::{ActivationFunction, Family, Layers, QueryKeyNorms};
use crate::error::Result;
use crate::weights::gguf::Keys;
use crate::weights::settings::Settings;
use crate::weights::{Header, Rotation};

const GEMMA: Family = Family {
    output_norms: true,
    activation: ActivationFunction::GeluTanh,
    scaled_embedding: true,
    activation_key: "hidden_activation",
    tied_by_default: true,
    centred_norms: true,
    ..PLAIN
};

pub const GEMMA2: Family = Family {
    name: "gemma2",
    model_types: &["gemma2"],
    layers: Layers::FullEvery(2),
    capped: true,
    candle_has_variants: true,
    config_defaults: gemma2_defaults,
    gguf_window: 4096,
    amend_gguf: amend_gemma2,
    ..GEMMA
};

pub const GEMMA3: Family = Family {
    name: "gemma3",
    model_types: &["gemma3", "gemma3_text"],
    layers: Layers::FullEvery(6),
    query_key_norms: Some(QueryKeyNorms::PerHead),
    config_defaults: gemma3_defaults,
    amend_gguf: amend_gemma3,
    ..GEMMA
};

fn gemma2_defaults() -> Value {
    json!({
        "head_dim": 256, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "attn_logit_softcapping": 50.0, "final_logit_softcapping": 30.0,
    })
}

fn gemma3_defaults() -> Value {
    json!({
        "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4, "sliding_window": 4096,
    })
}

fn amend_gemma2(keys: &Keys, header: &mut Header) -> Result<()> {
    header.attention_cap = Some(keys.number_or("attn_logit_softcapping", 50.0)?);
    header.logit_cap = Some(keys.number_or("final_logit_softcapping", 30.0)?);
    scale_27b(header, 46);
    Ok(())
}

fn amend_gemma3(keys: &Keys, header: &mut Header) -> Result<()> {
    let cap = keys.number_or("final_logit_softcapping", 0.0)?;
    if cap != 0.0 {
        return Err(keys.unsupported("final_logit_softcapping", cap, "none"));
    }
    // The usual default is not Gemma's.
    header.rotation.base = keys.number("rope.freq_base")?;
    let window_base = keys.number_or("rope.freq_base_swa", 1e4)?;
    header.window_rotation = Some(Rotation::plain(window_base, header.rotation.dimensions));
    scale_27b(header, 62);
    Ok(())
}

/// No key says so, but the 27B model, of this many layers, scales by the width that its heads
/// would have had.
fn scale_27b(header: &mut Header, layers: usize) {
    if header.layers.len() == layers {
        let width = header.hidden / header.heads.max(1);
        header.attention_scale = (width as f32).sqrt().recip();
    }
}
