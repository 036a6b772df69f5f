//! GLM-4.

use serde_json::json;

use super::family::*;
use crate::weights::Part;

pub const GLM4: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("glm4", &["glm4"]);
    it.layer.output_norms = true;
    it.fused = &[Part::Up];
    it.folder.defaults = || json!({"partial_rotary_factor": 0.5, "rms_norm_eps": 1.5625e-7});
    it.folder.names = &[
        (Part::AfterMixerNorm, "post_self_attn_layernorm"),
        (Part::FeedForwardNorm, "post_attention_layernorm"),
        (Part::Up, "mlp.gate_up_proj"),
        (Part::AfterFeedForwardNorm, "post_mlp_layernorm"),
    ];
    it.folder.interleaved_rope = true;
    it.gguf.amend = |keys, spec| {
        // The text half of a vision model is converted with its heads reordered into two halves.
        let is_vision = keys.size_or("rope.dimension_sections", 0)? > 0;
        spec.edit_attention(|attention| attention.rotation.interleaved = !is_vision);
        Ok(())
    };
    it
};
