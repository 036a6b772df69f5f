//! What sets an architecture apart, beyond the sizes that its files state.

use serde_json::Value;

use crate::error::Result;
use crate::weights::Header;
use crate::weights::gguf::Keys;

pub struct Family {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// The `model_type`s of `config.json`.
    pub model_types: &'static [&'static str],
    /// Whether the fields below describe its layers in full. If not, only candle runs it.
    pub native: bool,

    pub layers: Layers,
    /// The feed-forward is a mixture of experts.
    pub experts: bool,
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
    /// `None` where candle reads it from `config.json`.
    pub gate_function: Option<GateFunction>,

    /// What transformers assumes, for the keys that published folders leave out.
    pub(in crate::weights) config_defaults: fn() -> Value,
    /// Where `tie_word_embeddings` is absent.
    pub(in crate::weights) tied_by_default: bool,
    /// A folder stores its norms' weights less 1.
    pub(in crate::weights) centred_norms: bool,
    /// In GGUF, neighbours rotate together.
    pub(in crate::weights) interleaved_in_gguf: bool,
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

/// The activation of the feed-forward's gate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum GateFunction {
    Silu,
    GeluTanh,
}
