//! The model families that tenon knows, and what each container calls them.

use std::fmt;

use super::Container;
use crate::error::{ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Architecture {
    /// Also SmolLM2 and Mistral.
    Llama,
    Qwen2,
    Qwen3,
    Qwen3Moe,
    Qwen35,
    Qwen35Moe,
    Gemma3,
    Phi3,
    Gemma2,
    Glm4,
    Olmo2,
    Phi2,
    Starcoder2,
}

/// GGUF's `general.architecture`, then the `model_type`s of `config.json`.
const NAMES: &[(Architecture, &str, &[&str])] = &[
    (Architecture::Llama, "llama", &["llama", "mistral"]),
    (Architecture::Qwen2, "qwen2", &["qwen2"]),
    (Architecture::Qwen3, "qwen3", &["qwen3"]),
    (Architecture::Qwen3Moe, "qwen3moe", &["qwen3_moe"]),
    (Architecture::Qwen35, "qwen35", &["qwen3_5", "qwen3_5_text"]),
    (
        Architecture::Qwen35Moe,
        "qwen35moe",
        &["qwen3_5_moe", "qwen3_5_moe_text"],
    ),
    (Architecture::Gemma3, "gemma3", &["gemma3", "gemma3_text"]),
    (Architecture::Phi3, "phi3", &["phi3"]),
    (Architecture::Gemma2, "gemma2", &["gemma2"]),
    (Architecture::Glm4, "glm4", &["glm4"]),
    (Architecture::Olmo2, "olmo2", &["olmo2"]),
    (Architecture::Phi2, "phi2", &["phi"]),
    (Architecture::Starcoder2, "starcoder2", &["starcoder2"]),
];

impl Architecture {
    pub(super) fn named(name: &str, container: Container) -> Result<Self> {
        let known = || {
            NAMES.iter().flat_map(|(architecture, gguf, model_types)| {
                let names = match container {
                    Container::Gguf => std::slice::from_ref(gguf),
                    Container::Safetensors => model_types,
                };
                names.iter().map(|name| (*architecture, *name))
            })
        };
        let found = known().find(|(_, known)| *known == name);
        found.map(|(architecture, _)| architecture).ok_or_else(|| {
            let names: Vec<_> = known().map(|(_, name)| name).collect();
            ErrorKind::InvalidModelFile.because(format!(
                "unknown architecture {name:?}; tenon knows {}",
                names.join(", ")
            ))
        })
    }

    /// As GGUF spells it.
    pub fn name(self) -> &'static str {
        let row = NAMES
            .iter()
            .find(|(architecture, ..)| *architecture == self);
        row.expect("every architecture has a row").1
    }

    pub fn is_hybrid(self) -> bool {
        matches!(self, Self::Qwen35 | Self::Qwen35Moe)
    }

    pub fn has_experts(self) -> bool {
        matches!(self, Self::Qwen3Moe | Self::Qwen35Moe)
    }

    pub fn is_gemma(self) -> bool {
        matches!(self, Self::Gemma2 | Self::Gemma3)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
