//! What sets an architecture apart, beyond the sizes that its files state.

use serde_json::Value;

use crate::error::Result;
use crate::weights::Part;
use crate::weights::settings::Settings;
use crate::weights::spec::*;

pub struct Family {
    /// GGUF's `general.architecture`.
    pub name: &'static str,
    /// The `model_type`s of `config.json`.
    pub model_types: &'static [&'static str],
    pub model: ModelForm,
    pub layer: LayerForm,
    pub attention: AttentionForm,
    pub pattern: LayerPattern,
    /// The feed-forward is a mixture of experts.
    pub experts: bool,
    /// See `Tensors::is_fused`.
    pub fused: &'static [Part],
    pub folder: FolderQuirks,
    pub gguf: GgufQuirks,
}

/// How the layers mix positions, where the files do not list that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LayerPattern {
    /// All have the window, if there is one.
    Alike,
    /// In a folder, the first `max_window_layers` have no window.
    FullAtFirst,
    /// One in so many has no window.
    FullEvery(usize),
    /// Delta nets, with full attention between them.
    Hybrid,
}

pub struct FolderQuirks {
    /// What transformers assumes, for the keys that published folders leave out.
    pub defaults: fn() -> Value,
    /// The modules that are not called by their usual names.
    pub names: &'static [(Part, &'static str)],
    pub activation_key: &'static str,
    /// The keys for soft caps are followed. Without this they are refused.
    pub soft_caps: bool,
    /// A folder with another activation, or with `qk_layernorm`, is left to candle's model.
    pub candle_has_variants: bool,
    /// Where `tie_word_embeddings` is absent.
    pub tied_by_default: bool,
    /// The weights of norms are stored less 1.
    pub centred_norms: bool,
    pub interleaved_rope: bool,
}

pub struct GgufQuirks {
    pub interleaved_rope: bool,
    /// The window of a file that states none; 0 for no window.
    pub window: usize,
    /// Adds what the files imply without a usual key.
    pub amend: fn(&dyn Settings, &mut ModelSpec) -> Result<()>,
}

/// The decoder that the families depart from.
pub const PLAIN: Family = Family {
    name: "",
    model_types: &[],
    model: ModelForm {
        layer_norms: false,
        scaled_embedding: false,
        logit_bias: false,
    },
    layer: LayerForm {
        input_norms: true,
        output_norms: false,
        parallel_residual: false,
        gated: true,
        activation: Activation::Silu,
    },
    attention: AttentionForm {
        biases: false,
        query_key_norms: None,
        gated: false,
    },
    pattern: LayerPattern::Alike,
    experts: false,
    fused: &[],
    folder: FolderQuirks {
        defaults: || Value::Null,
        names: &[],
        activation_key: "hidden_act",
        soft_caps: false,
        candle_has_variants: false,
        tied_by_default: false,
        centred_norms: false,
        interleaved_rope: false,
    },
    gguf: GgufQuirks {
        interleaved_rope: false,
        window: 0,
        amend: |_, _| Ok(()),
    },
};

impl Family {
    pub fn layers(
        &self,
        mixers: Vec<Mixer>,
        feed_forward: usize,
        experts: Option<ExpertSizes>,
    ) -> Vec<LayerSpec> {
        let layer = |mixer| LayerSpec {
            mixer,
            feed_forward,
            experts,
            form: self.layer,
        };
        mixers.into_iter().map(layer).collect()
    }
}

/// `count` mixers, of which every `period`-th is `full`.
pub fn alternating(usual: &Mixer, full: &Mixer, period: usize, count: usize) -> Vec<Mixer> {
    let mixer = |layer: usize| {
        if layer.is_multiple_of(period) {
            full
        } else {
            usual
        }
    };
    (1..=count).map(mixer).cloned().collect()
}
