//! What sets an architecture apart, beyond the sizes that its files state.

use serde_json::Value;

use crate::error::Result;
use crate::weights::gguf::Keys;
use crate::weights::{Header, Part};

pub struct Family {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// The `model_type`s of `config.json`.
    pub model_types: &'static [&'static str],

    pub layers: Layers,
    /// The feed-forward is a mixture of experts.
    pub experts: bool,
    /// Queries, keys and values must have biases. Without this they may.
    pub attention_biases: bool,
    pub query_key_norms: Option<QueryKeyNorms>,
    /// Each head's query comes with a gate for its output.
    pub gated_attention: bool,
    /// One matrix always holds queries, keys and values. Without this it may.
    pub fused_attention: bool,
    /// The mixer's and the feed-forward's inputs are normed.
    pub input_norms: bool,
    /// Their outputs are normed.
    pub output_norms: bool,
    /// Norms subtract the mean, and have a bias.
    pub layer_norms: bool,
    /// The feed-forward reads the mixer's input, through the mixer's norm.
    pub parallel_residual: bool,
    pub feed_forward: FeedForward,
    pub activation: ActivationFunction,
    /// The output matrix has a bias.
    pub head_bias: bool,
    /// Embeddings are multiplied by the root of their width.
    pub scaled_embedding: bool,

    /// Attention's scores and the logits may be soft-capped.
    pub(in crate::weights) capped: bool,
    /// The key of `config.json` that names the activation.
    pub(in crate::weights) activation_key: &'static str,
    /// A folder with another activation, or with `qk_layernorm`, is left to candle's model.
    pub(in crate::weights) candle_has_variants: bool,
    /// The modules that a folder does not call by their usual names.
    pub(in crate::weights) folder_names: &'static [(Part, &'static str)],
    /// What transformers assumes, for the keys that published folders leave out.
    pub(in crate::weights) config_defaults: fn() -> Value,
    /// Where `tie_word_embeddings` is absent.
    pub(in crate::weights) tied_by_default: bool,
    /// A folder stores its norms' weights less 1.
    pub(in crate::weights) centred_norms: bool,
    /// Whether neighbours rotate together, in each container.
    pub(in crate::weights) interleaved_in_folder: bool,
    pub(in crate::weights) interleaved_in_gguf: bool,
    /// The window of a GGUF file that states none; 0 for no window.
    pub(in crate::weights) gguf_window: usize,
    /// Adds what its GGUF files imply without a usual key.
    pub(in crate::weights) amend_gguf: fn(&Keys, &mut Header) -> Result<()>,
}

/// How the layers mix positions, where the files do not list that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layers {
    /// All have the window, if there is one.
    Alike,
    /// In a folder, the first `max_window_layers` have no window.
    FullAtFirst,
    /// One in so many has no window.
    FullEvery(usize),
    /// Delta nets, with full attention between them.
    Hybrid,
}

/// What one norm of the queries, or of the keys, covers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QueryKeyNorms {
    PerHead,
    AcrossHeads,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FeedForward {
    Gated,
    /// Gated, with the gate and up projections in one matrix.
    Fused,
    /// The up projection, which may have a bias, is activated itself.
    Ungated,
}

/// The feed-forward's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ActivationFunction {
    Silu,
    GeluTanh,
}
