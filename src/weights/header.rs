//! A model's settings, whatever file they came from.

use std::fmt;

use super::{Architecture, BlockFormat};
use crate::error::{ErrorKind, Result};

/// Checked before a list of layers is made.
pub(super) const MAX_LAYERS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    pub architecture: Architecture,
    pub container: Container,
    pub quantizer: Option<Quantizer>,
    /// The GGUF block types that occur in the file.
    pub block_formats: Vec<BlockFormat>,
    pub context_length: usize,
    /// Rows of the embedding, which may exceed the tokenizer's vocabulary.
    pub vocabulary: usize,
    pub hidden: usize,
    /// Width of a dense feed-forward layer; 0 if there is none.
    pub feed_forward: usize,
    pub layers: Vec<Mixer>,
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// Multiplies each query-key product.
    pub attention_scale: f32,
    /// Soft caps: a scaled product, or a logit, becomes `cap * tanh(x / cap)`.
    pub attention_cap: Option<f32>,
    pub logit_cap: Option<f32>,
    pub norm_epsilon: f32,
    pub rotation: Rotation,
    /// Replaces `rotation` in the layers that have a window.
    pub window_rotation: Option<Rotation>,
    /// Whether the embedding serves as the output matrix.
    pub tied_embedding: bool,
    pub experts: Option<ExpertSizes>,
    pub delta_net: Option<DeltaNetSizes>,
    /// A setting, in words, that departs from the family and that only candle's model follows.
    pub variant: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Gguf,
    Safetensors,
}

/// The tool family that packed a safetensors checkpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantizer {
    Awq,
    Gptq,
    Mlx,
}

/// How a layer mixes positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mixer {
    Attention { window: Option<usize> },
    DeltaNet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rotation {
    pub base: f32,
    /// The leading dimensions of a head that rotate.
    pub dimensions: usize,
    /// Whether neighbours rotate together, rather than the two halves.
    pub interleaved: bool,
    pub scaling: RopeScaling,
    /// Multiplies both cosine and sine.
    pub magnitude: f32,
}

/// `original` is the context length that the model was first trained on.
#[derive(Clone, Debug, PartialEq)]
pub enum RopeScaling {
    None,
    Linear {
        factor: f32,
    },
    /// One for each frequency.
    Divisors(Vec<f32>),
    Llama3 {
        factor: f32,
        original: usize,
        low: f32,
        high: f32,
    },
    /// Pairs that turn more than `fast` times in the original context are left alone, and those
    /// that turn fewer than `slow` times are divided by `factor`.
    Yarn {
        factor: f32,
        original: usize,
        fast: f32,
        slow: f32,
    },
    /// Divisors for contexts up to and past the original one.
    LongRope {
        original: usize,
        short: Vec<f32>,
        long: Vec<f32>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExpertSizes {
    pub count: usize,
    pub chosen: usize,
    pub width: usize,
    /// Of the expert that runs for every token.
    pub shared_width: Option<usize>,
    pub renormalize: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeltaNetSizes {
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
    pub taps: usize,
    /// Whether value head `j` uses key head `j % key_heads`, as in GGUF.
    pub tiled_heads: bool,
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

impl Mixer {
    pub const FULL: Self = Self::Attention { window: None };

    /// `count` layers, of which every `period`-th attends to everything and the others are `self`.
    pub fn between_full_layers(self, period: usize, count: usize) -> Vec<Self> {
        (1..=count)
            .map(|layer| {
                if layer.is_multiple_of(period) {
                    Self::FULL
                } else {
                    self
                }
            })
            .collect()
    }
}

impl Rotation {
    pub fn plain(base: f32, dimensions: usize) -> Self {
        Self {
            base,
            dimensions,
            interleaved: false,
            scaling: RopeScaling::None,
            magnitude: 1.0,
        }
    }

    pub(super) fn yarn_magnitude(factor: f32) -> f32 {
        1.0 + 0.1 * factor.max(1.0).ln()
    }

    fn check(&self, head_size: usize) -> Result<()> {
        within(
            "the number of rotated dimensions",
            self.dimensions,
            head_size,
        )?;
        divides("a pair", 2, "the rotated dimensions", self.dimensions)?;
        let mut numbers = vec![self.base, self.magnitude];
        let mut lists = vec![];
        match &self.scaling {
            RopeScaling::None => {}
            &RopeScaling::Linear { factor } => numbers.push(factor),
            &RopeScaling::Llama3 {
                factor,
                original,
                low,
                high,
            } => numbers.extend([factor, original as f32, low, high - low]),
            &RopeScaling::Yarn {
                factor,
                original,
                fast,
                slow,
            } => numbers.extend([factor, original as f32, fast, slow]),
            RopeScaling::Divisors(divisors) => lists.push(divisors),
            RopeScaling::LongRope { short, long, .. } => lists.extend([short, long]),
        }
        for list in lists {
            if list.len() * 2 != self.dimensions {
                return refuse(format!(
                    "the model has {} RoPE factors, expected {}",
                    list.len(),
                    self.dimensions / 2
                ));
            }
            numbers.extend(list);
        }
        numbers
            .into_iter()
            .try_for_each(|number| positive("a RoPE setting", number))
    }
}

impl Header {
    /// Refuses sizes that no model has, so that no arithmetic on them can overflow or divide by 0.
    pub(super) fn check(&self) -> Result<()> {
        const MAX_WIDTH: usize = 1 << 20;
        const MAX_HEADS: usize = 1024;
        within("the context length", self.context_length, 1 << 30)?;
        within("the vocabulary size", self.vocabulary, 1 << 22)?;
        within("the hidden size", self.hidden, MAX_WIDTH)?;
        within("the number of layers", self.layers.len(), MAX_LAYERS)?;
        within("the number of heads", self.heads, MAX_HEADS)?;
        within("the head size", self.head_size, 4096)?;
        divides(
            "the key-value heads",
            self.kv_heads,
            "the heads",
            self.heads,
        )?;
        positive("the attention scale", self.attention_scale)?;
        for cap in self.attention_cap.into_iter().chain(self.logit_cap) {
            positive("a soft cap", cap)?;
        }
        positive("the norm's epsilon", self.norm_epsilon)?;
        for rotation in [&self.rotation].into_iter().chain(&self.window_rotation) {
            rotation.check(self.head_size)?;
        }
        if self.experts.is_none() || self.feed_forward != 0 {
            within("the feed-forward size", self.feed_forward, MAX_WIDTH)?;
        }
        if let Some(experts) = self.experts {
            within(
                "the number of experts in a layer",
                experts.count,
                (1 << 17) / self.layers.len(),
            )?;
            within(
                "the number of experts per token",
                experts.chosen,
                experts.count,
            )?;
            within("an expert's size", experts.width, MAX_WIDTH)?;
            within(
                "the shared expert's size",
                experts.shared_width.unwrap_or(1),
                MAX_WIDTH,
            )?;
        }
        if let Some(sizes) = self.delta_net {
            within(
                "the number of delta-net value heads",
                sizes.value_heads,
                MAX_HEADS,
            )?;
            divides(
                "the delta-net key heads",
                sizes.key_heads,
                "its value heads",
                sizes.value_heads,
            )?;
            within("the delta-net key size", sizes.key_size, 4096)?;
            within("the delta-net value size", sizes.value_size, 4096)?;
            within("the convolution's length", sizes.taps, 16)?;
        }
        Ok(())
    }
}

fn refuse(reason: String) -> Result<()> {
    Err(ErrorKind::InvalidModelFile.because(reason))
}

pub(super) fn within(what: &str, found: usize, limit: usize) -> Result<()> {
    if (1..=limit).contains(&found) {
        return Ok(());
    }
    refuse(format!("{what} is {found}, expected 1 to {limit}"))
}

fn divides(part_name: &str, part: usize, whole_name: &str, whole: usize) -> Result<()> {
    if whole.is_multiple_of(part) {
        return Ok(());
    }
    refuse(format!(
        "{part_name} ({part}) must divide {whole_name} ({whole})"
    ))
}

pub(super) fn positive(what: &str, found: f32) -> Result<()> {
    if found.is_finite() && found > 0.0 {
        return Ok(());
    }
    refuse(format!("{what} is {found}, expected a positive number"))
}
