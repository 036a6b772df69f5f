//! What a decoder computes, layer by layer. Nothing here says how a file stores it.

use super::Rotation;
use super::bounds::{MAX_LAYERS, divides, positive, within};
use crate::error::Result;

const MAX_WIDTH: usize = 1 << 20;
const MAX_HEADS: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct ModelSpec {
    pub context_length: usize,
    /// Rows of the embedding, which may exceed the tokenizer's vocabulary.
    pub vocabulary: usize,
    pub hidden: usize,
    pub layers: Vec<LayerSpec>,
    /// Whether the embedding serves as the output matrix.
    pub tied_embedding: bool,
    /// A soft cap: each logit becomes `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
    pub norm_epsilon: f32,
    pub form: ModelForm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ModelForm {
    /// Norms subtract the mean, and have a bias.
    pub layer_norms: bool,
    /// Embeddings are multiplied by the root of their width.
    pub scaled_embedding: bool,
    pub logit_bias: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct LayerSpec {
    pub mixer: Mixer,
    /// Of the dense feed-forward, which serves where a mixture has no experts in this layer.
    pub feed_forward: usize,
    pub experts: Option<ExpertSizes>,
    pub form: LayerForm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LayerForm {
    /// The inputs of the mixer and the feed-forward are normed.
    pub input_norms: bool,
    /// Their outputs are normed.
    pub output_norms: bool,
    /// The feed-forward reads the mixer's input, through the mixer's norm.
    pub parallel_residual: bool,
    /// Without a gate the up projection, which may then have a bias, is activated itself.
    pub gated: bool,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activation {
    Silu,
    GeluTanh,
}

/// How a layer mixes positions.
#[derive(Clone, Debug, PartialEq)]
pub enum Mixer {
    Attention(AttentionSpec),
    DeltaNet(DeltaNetSizes),
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttentionSpec {
    pub heads: usize,
    pub kv_heads: usize,
    pub head_size: usize,
    /// Multiplies each query-key product.
    pub scale: f32,
    /// A soft cap on each scaled product.
    pub cap: Option<f32>,
    pub window: Option<usize>,
    pub rotation: Rotation,
    pub form: AttentionForm,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AttentionForm {
    /// Queries, keys and values must have biases. Without this they may.
    pub biases: bool,
    pub query_key_norms: Option<QueryKeyNorms>,
    /// Each head's query comes with a gate for its output.
    pub gated: bool,
}

/// What one norm of the queries, or of the keys, covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryKeyNorms {
    PerHead,
    AcrossHeads,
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

impl AttentionSpec {
    /// The same with a sliding window, unless that is 0.
    pub fn sliding(&self, window: usize) -> Self {
        Self {
            window: (window > 0).then_some(window),
            ..self.clone()
        }
    }

    fn check(&self) -> Result<()> {
        within("the number of heads", self.heads, MAX_HEADS)?;
        within("the head size", self.head_size, 4096)?;
        divides(
            "the key-value heads",
            self.kv_heads,
            "the heads",
            self.heads,
        )?;
        positive("the attention scale", self.scale)?;
        positive("a soft cap", self.cap.unwrap_or(1.0))?;
        self.rotation.check(self.head_size)
    }
}

impl DeltaNetSizes {
    fn check(&self) -> Result<()> {
        let (keys, values) = (self.key_heads, self.value_heads);
        within("the number of delta-net value heads", values, MAX_HEADS)?;
        divides("the delta-net key heads", keys, "its value heads", values)?;
        within("the delta-net key size", self.key_size, 4096)?;
        within("the delta-net value size", self.value_size, 4096)?;
        within("the convolution's length", self.taps, 16)
    }
}

impl ExpertSizes {
    fn check(&self, most: usize) -> Result<()> {
        within("the number of experts in a layer", self.count, most)?;
        within("the number of experts per token", self.chosen, self.count)?;
        within("an expert's size", self.width, MAX_WIDTH)?;
        let shared = self.shared_width.unwrap_or(1);
        within("the shared expert's size", shared, MAX_WIDTH)
    }
}

impl ModelSpec {
    pub fn attention(&self) -> impl Iterator<Item = &AttentionSpec> {
        self.layers.iter().filter_map(|layer| match &layer.mixer {
            Mixer::Attention(attention) => Some(attention),
            Mixer::DeltaNet(_) => None,
        })
    }

    pub fn edit_attention(&mut self, edit: impl Fn(&mut AttentionSpec)) {
        for layer in &mut self.layers {
            if let Mixer::Attention(attention) = &mut layer.mixer {
                edit(attention);
            }
        }
    }

    /// Refuses sizes that no model has, so that no arithmetic on them can overflow or divide by 0.
    pub(super) fn check(&self) -> Result<()> {
        within("the context length", self.context_length, 1 << 30)?;
        within("the vocabulary size", self.vocabulary, 1 << 22)?;
        within("the hidden size", self.hidden, MAX_WIDTH)?;
        within("the number of layers", self.layers.len(), MAX_LAYERS)?;
        positive("a soft cap", self.logit_cap.unwrap_or(1.0))?;
        positive("the norm's epsilon", self.norm_epsilon)?;
        for layer in &self.layers {
            match &layer.mixer {
                Mixer::Attention(attention) => attention.check()?,
                Mixer::DeltaNet(sizes) => sizes.check()?,
            }
            if layer.experts.is_none() || layer.feed_forward != 0 {
                within("the feed-forward size", layer.feed_forward, MAX_WIDTH)?;
            }
            if let Some(experts) = layer.experts {
                experts.check((1 << 17) / self.layers.len())?;
            }
        }
        Ok(())
    }
}
