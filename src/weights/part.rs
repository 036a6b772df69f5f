//! One naming for a model's tensors, and each container's spelling of it.

use std::sync::Arc;

use super::{Weight, WeightError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    Gguf,
    Safetensors,
}

/// A module of the model: a weight and perhaps a bias.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Embedding,
    HeadNorm,
    Head,
    MixerNorm,
    Query,
    Key,
    Value,
    QueryKeyValue,
    QueryNorm,
    KeyNorm,
    AttentionOutput,
    AfterMixerNorm,
    FeedForwardNorm,
    Gate,
    Up,
    Down,
    AfterFeedForwardNorm,
    Router,
    ExpertGate,
    ExpertUp,
    ExpertDown,
    SharedGate,
    SharedUp,
    SharedDown,
    SharedRouter,
    DeltaInput,
    DeltaGate,
    DeltaAlpha,
    DeltaBeta,
    DeltaConvolution,
    /// Negative: `-exp(A_log)`.
    DeltaDecay,
    DeltaDecayBias,
    DeltaNorm,
    DeltaOutput,
}

/// A part and its layer, which the embedding and the head ignore.
pub type Name = (usize, Part);

/// Where a model's numbers come from. Shapes are outermost first, and are checked.
pub trait Tensors {
    fn has(&self, name: Name) -> bool;

    /// Whether `QueryKeyValue` is sure to stand for those three, or `Up` for the gate too.
    fn is_fused(&self, part: Part) -> bool;

    /// `[rows, columns]`.
    fn matrix(&self, name: Name, shape: [usize; 2]) -> Result<Weight, WeightError>;

    /// One matrix for each of `count` experts.
    fn experts(
        &self,
        name: Name,
        count: usize,
        shape: [usize; 2],
    ) -> Result<Vec<Weight>, WeightError>;

    /// A small tensor, widened. A norm's weight is the whole multiplier.
    fn values(&self, name: Name, shape: &[usize]) -> Result<Arc<[f32]>, WeightError>;

    /// `None` only if the part has no bias and none is `required`.
    fn bias(
        &self,
        name: Name,
        length: usize,
        required: bool,
    ) -> Result<Option<Arc<[f32]>>, WeightError>;
}

impl Part {
    /// The module's usual name, without its layer.
    pub(super) fn spelling(self, container: Container) -> &'static str {
        let (gguf, safetensors) = match self {
            Self::Embedding => ("token_embd", "embed_tokens"),
            Self::HeadNorm => ("output_norm", "norm"),
            Self::Head => ("output", "lm_head"),
            Self::MixerNorm => ("attn_norm", "input_layernorm"),
            Self::Query => ("attn_q", "self_attn.q_proj"),
            Self::Key => ("attn_k", "self_attn.k_proj"),
            Self::Value => ("attn_v", "self_attn.v_proj"),
            Self::QueryKeyValue => ("attn_qkv", "self_attn.qkv_proj"),
            Self::QueryNorm => ("attn_q_norm", "self_attn.q_norm"),
            Self::KeyNorm => ("attn_k_norm", "self_attn.k_norm"),
            Self::AttentionOutput => ("attn_output", "self_attn.o_proj"),
            Self::AfterMixerNorm => ("post_attention_norm", "post_attention_layernorm"),
            Self::FeedForwardNorm => ("ffn_norm", "pre_feedforward_layernorm"),
            Self::Gate => ("ffn_gate", "mlp.gate_proj"),
            Self::Up => ("ffn_up", "mlp.up_proj"),
            Self::Down => ("ffn_down", "mlp.down_proj"),
            Self::AfterFeedForwardNorm => ("post_ffw_norm", "post_feedforward_layernorm"),
            Self::Router => ("ffn_gate_inp", "mlp.gate"),
            Self::ExpertGate => ("ffn_gate_exps", "mlp.switch_mlp.gate_proj"),
            Self::ExpertUp => ("ffn_up_exps", "mlp.switch_mlp.up_proj"),
            Self::ExpertDown => ("ffn_down_exps", "mlp.switch_mlp.down_proj"),
            Self::SharedGate => ("ffn_gate_shexp", "mlp.shared_expert.gate_proj"),
            Self::SharedUp => ("ffn_up_shexp", "mlp.shared_expert.up_proj"),
            Self::SharedDown => ("ffn_down_shexp", "mlp.shared_expert.down_proj"),
            Self::SharedRouter => ("ffn_gate_inp_shexp", "mlp.shared_expert_gate"),
            Self::DeltaInput => ("attn_qkv", "linear_attn.in_proj_qkv"),
            Self::DeltaGate => ("attn_gate", "linear_attn.in_proj_z"),
            Self::DeltaAlpha => ("ssm_alpha", "linear_attn.in_proj_a"),
            Self::DeltaBeta => ("ssm_beta", "linear_attn.in_proj_b"),
            Self::DeltaConvolution => ("ssm_conv1d", "linear_attn.conv1d"),
            Self::DeltaDecay => ("ssm_a", "linear_attn.A_log"),
            Self::DeltaDecayBias => ("ssm_dt", "linear_attn.dt_bias"),
            Self::DeltaNorm => ("ssm_norm", "linear_attn.norm"),
            Self::DeltaOutput => ("ssm_out", "linear_attn.out_proj"),
        };
        match container {
            Container::Gguf => gguf,
            Container::Safetensors => safetensors,
        }
    }

    /// Whether this is the weight of a norm over the residual stream or an attention head.
    pub fn is_norm(self) -> bool {
        matches!(
            self,
            Self::HeadNorm
                | Self::MixerNorm
                | Self::QueryNorm
                | Self::KeyNorm
                | Self::AfterMixerNorm
                | Self::FeedForwardNorm
                | Self::AfterFeedForwardNorm
        )
    }
}
