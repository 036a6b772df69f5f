//! How each architecture departs from Llama.

use crate::backend::program::Activation;
use crate::weights::Architecture;

#[derive(Clone, Copy)]
pub struct Family {
    /// Queries, keys and values must have biases. Without this they may.
    pub attention_biases: bool,
    /// Queries and keys are normed per head.
    pub head_norms: bool,
    /// Each head's query comes with a gate for its output.
    pub gated_attention: bool,
    /// The mixer's and the feed-forward's outputs are normed too.
    pub output_norms: bool,
    /// One matrix holds queries, keys and values, and one the gate and up projections.
    pub fused_projections: bool,
    /// Embeddings are multiplied by the root of their width.
    pub scaled_embedding: bool,
    pub activation: Activation,
}

const LLAMA: Family = Family {
    attention_biases: false,
    head_norms: false,
    gated_attention: false,
    output_norms: false,
    fused_projections: false,
    scaled_embedding: false,
    activation: Activation::Silu,
};

impl Family {
    /// `None` for the architectures that only candle has.
    pub fn of(architecture: Architecture) -> Option<Self> {
        use Architecture::*;
        Some(match architecture {
            Llama => LLAMA,
            Qwen2 => Self {
                attention_biases: true,
                ..LLAMA
            },
            Qwen3 | Qwen3Moe => Self {
                head_norms: true,
                ..LLAMA
            },
            Qwen35 | Qwen35Moe => Self {
                head_norms: true,
                gated_attention: true,
                ..LLAMA
            },
            Gemma3 => Self {
                head_norms: true,
                output_norms: true,
                scaled_embedding: true,
                activation: Activation::GeluTanh,
                ..LLAMA
            },
            Phi3 => Self {
                fused_projections: true,
                ..LLAMA
            },
            Gemma2 | Glm4 | Olmo2 | Phi2 | Starcoder2 => return None,
        })
    }
}
