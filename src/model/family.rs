//! How each architecture departs from Llama.

use crate::backend::program::Activation;
use crate::weights::{Architecture, Header};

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
    pub fn of(header: &Header) -> Result<Self, String> {
        use Architecture::*;
        let family = match header.architecture {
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
            other => return Err(format!("the native engine lacks the {other} architecture")),
        };
        let delta_sizes = header
            .delta_net
            .iter()
            .flat_map(|sizes| [sizes.key_size, sizes.value_size]);
        match delta_sizes
            .chain([header.head_size])
            .find(|size| !size.is_multiple_of(16) || *size > 256)
        {
            Some(size) => Err(format!(
                "the model's heads have size {size}, and the native engine needs a multiple of 16 up to 256"
            )),
            None => Ok(family),
        }
    }
}
