//! Gemma 2 and 3.

use serde_json::{Value, json};

use super::llama::PLAIN;
use super::{Family, GateFunction, Layers};
use crate::error::Result;
use crate::weights::gguf::Keys;
use crate::weights::settings::Settings;
use crate::weights::{Header, Rotation};

pub const GEMMA2: Family = Family {
    name: "gemma2",
    model_types: &["gemma2"],
    native: false,
    layers: Layers::FullEvery(2),
    gate_function: None,
    tied_by_default: true,
    ..PLAIN
};

pub const GEMMA3: Family = Family {
    name: "gemma3",
    model_types: &["gemma3", "gemma3_text"],
    layers: Layers::FullEvery(6),
    head_norms: true,
    output_norms: true,
    scaled_embedding: true,
    gate_function: Some(GateFunction::GeluTanh),
    config_defaults: gemma3_defaults,
    tied_by_default: true,
    centred_norms: true,
    amend_gguf: amend_gemma3,
    ..PLAIN
};

fn gemma3_defaults() -> Value {
    json!({
        "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
        "max_position_embeddings": 131_072, "query_pre_attn_scalar": 256, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4, "sliding_window": 4096,
    })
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
    // No key says so, but the 27B model scales by the width that its heads would have had.
    if header.layers.len() == 62 {
        let width = header.hidden / header.heads.max(1);
        header.attention_scale = (width as f32).sqrt().recip();
    }
    Ok(())
}
