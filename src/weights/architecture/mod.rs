//! The architectures that tenon knows: a row each, and a [`Family`] in the file of its maker's models.

mod family;
mod gemma;
mod glm;
mod llama;
mod olmo;
mod phi;
mod qwen;
mod starcoder;

use std::fmt;

pub use family::{Family, LayerPattern, alternating};

use super::Container;
use crate::error::{ErrorKind, Result};

macro_rules! architectures {
    ($($variant:ident: $family:path,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Architecture { $($variant),* }

        const FAMILIES: &[(Architecture, Family)] = &[$((Architecture::$variant, $family)),*];
    };
}

architectures! {
    Llama: llama::LLAMA,
    Qwen2: qwen::QWEN2,
    Qwen3: qwen::QWEN3,
    Qwen3Moe: qwen::QWEN3_MOE,
    Qwen35: qwen::QWEN35,
    Qwen35Moe: qwen::QWEN35_MOE,
    Gemma3: gemma::GEMMA3,
    Phi3: phi::PHI3,
    Gemma2: gemma::GEMMA2,
    Glm4: glm::GLM4,
    Olmo2: olmo::OLMO2,
    Phi2: phi::PHI2,
    Starcoder2: starcoder::STARCODER2,
}

impl Architecture {
    pub(super) fn named(name: &str, container: Container) -> Result<Self> {
        let known = || {
            FAMILIES.iter().flat_map(|(architecture, family)| {
                let names = match container {
                    Container::Gguf => std::slice::from_ref(&family.name),
                    Container::Safetensors => family.model_types,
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

    pub fn family(self) -> &'static Family {
        &FAMILIES[self as usize].1
    }

    /// As GGUF spells it.
    pub fn name(self) -> &'static str {
        self.family().name
    }

    pub fn is_hybrid(self) -> bool {
        self.family().pattern == LayerPattern::Hybrid
    }

    pub fn has_experts(self) -> bool {
        self.family().experts
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
