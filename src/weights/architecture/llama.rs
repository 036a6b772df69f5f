//! Llama, also SmolLM2 and Mistral.

use super::family::*;

pub const LLAMA: Family = {
    let mut it = PLAIN;
    (it.name, it.model_types) = ("llama", &["llama", "mistral"]);
    it.gguf.interleaved_rope = true;
    it
};
