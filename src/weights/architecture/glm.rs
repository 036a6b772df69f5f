//! GLM-4.

use serde_json::json;

use super::llama::PLAIN;
use super::{Family, FeedForward};
use crate::error::Result;
use crate::weights::gguf::Keys;
use crate::weights::settings::Settings;
use crate::weights::{Header, Part};

pub const GLM4: Family = Family {
    name: "glm4",
    model_types: &["glm4"],
    output_norms: true,
    feed_forward: FeedForward::Fused,
    config_defaults: || json!({"partial_rotary_factor": 0.5, "rms_norm_eps": 1.5625e-7}),
    folder_names: &[
        (Part::AfterMixerNorm, "post_self_attn_layernorm"),
        (Part::FeedForwardNorm, "post_attention_layernorm"),
        (Part::Up, "mlp.gate_up_proj"),
        (Part::AfterFeedForwardNorm, "post_mlp_layernorm"),
    ],
    interleaved_in_folder: true,
    interleaved_in_gguf: true,
    amend_gguf: amend_glm4,
    ..PLAIN
};

fn amend_glm4(keys: &Keys, header: &mut Header) -> Result<()> {
    // The text half of a vision model is converted with its heads reordered into two halves.
    if keys.size_or("rope.dimension_sections", 0)? > 0 {
        header.rotation.interleaved = false;
    }
    Ok(())
}
