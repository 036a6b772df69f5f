//! What a model's files say of it, whatever their container.

use std::fmt;

use super::{Architecture, BlockFormat, Container, ModelSpec};

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub architecture: Architecture,
    pub container: Container,
    pub quantizer: Option<Quantizer>,
    /// The GGUF block types that occur in the file.
    pub block_formats: Vec<BlockFormat>,
    pub spec: ModelSpec,
    /// A setting, in words, that `spec` cannot express and that only candle's model follows.
    pub variant: Option<String>,
}

/// The tool family that packed a safetensors checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantizer {
    Awq,
    Gptq,
    Mlx,
}

impl fmt::Display for Quantizer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Awq => "AWQ",
            Self::Gptq => "GPTQ",
            Self::Mlx => "MLX",
        })
    }
}
