//! A model as data: the operations that every back end supplies.
//!
//! Buffers hold `[tokens, width]` activations. `Program::residual` starts as the tokens'
//! embeddings, passes through the layers, and is read by the output head.

use std::sync::Arc;

pub use crate::weights::Activation;
use crate::weights::Weight;

/// An index into `Program::widths`.
pub type Buffer = usize;

#[derive(Clone, Debug)]
pub struct Program {
    pub features: Vec<Feature>,
    /// The width of each buffer. An operation reads and writes whole rows, and its input and
    /// output are different buffers.
    pub widths: Vec<usize>,
    pub residual: Buffer,
    pub embedding: Weight,
    pub embedding_scale: f32,
    pub layers: Vec<Vec<Op>>,
    pub head_norm: Norm,
    pub head: Weight,
    pub head_bias: Option<Arc<[f32]>>,
    /// Each logit becomes `cap * tanh(logit / cap)`.
    pub logit_cap: Option<f32>,
}

/// What not every back end can do. Each opts in through `support`, so a new one starts unsupported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// A head size that is no multiple of 16, or over 256.
    OddHeadSize(usize),
    SoftCap,
    NormsAcrossHeads,
    LayerNorm,
    UngatedFeedForward,
    LogitBias,
    GatedAttention,
    DeltaNet,
    SharedExpert,
}

impl Program {
    pub fn long_rope_past(&self) -> Option<usize> {
        self.layers.iter().flatten().find_map(|op| match op {
            Op::Attention(attention) => Some(attention.rope.long.as_ref()?.past),
            _ => None,
        })
    }
}

#[derive(Clone, Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "a model has a few hundred, built once"
)]
pub enum Op {
    Linear(Linear),
    Glu(Glu),
    AddNormed(AddNormed),
    Attention(Attention),
    DeltaNet(DeltaNet),
    Experts(Experts),
    /// Keeps only the rows that the step reads, in these buffers (the residual among them); later
    /// operations run on those rows alone. Stands at most once, after the last operation that
    /// mixes positions. Without it the head selects the rows itself.
    Narrow(Vec<Buffer>),
}

/// `x / sqrt(mean(x²) + epsilon) * weight`.
#[derive(Clone, Debug)]
pub struct Norm {
    pub weight: Arc<[f32]>,
    /// Makes it a layer norm: `x` first loses its mean, and this is added last.
    pub bias: Option<Arc<[f32]>>,
    pub epsilon: f32,
}

/// `output = norm(input) · Wᵀ + bias`, where `W` is `weights` stacked by rows. The parts may differ
/// in format.
#[derive(Clone, Debug)]
pub struct Linear {
    pub input: Buffer,
    pub norm: Option<Norm>,
    pub weights: Vec<Weight>,
    pub bias: Option<Arc<[f32]>>,
    pub output: Buffer,
    /// Adds to `output` instead of replacing it.
    pub accumulate: bool,
}

/// `output = activation(x · gateᵀ) * (x · upᵀ)`, or with no gate `activation(x · upᵀ + bias)`, where
/// `x = norm(input)`. Only the next operation may read `output`.
#[derive(Clone, Debug)]
pub struct Glu {
    pub input: Buffer,
    pub norm: Option<Norm>,
    pub gate: Option<Weight>,
    pub up: Weight,
    /// Only where there is no gate.
    pub bias: Option<Arc<[f32]>>,
    pub activation: Activation,
    pub output: Buffer,
}

/// `output += norm(input)`.
#[derive(Clone, Debug)]
pub struct AddNormed {
    pub input: Buffer,
    pub norm: Norm,
    pub output: Buffer,
}

/// Causal attention over the paged cache. An input row is the queries, then the keys, then the
/// values; queries and keys are normed, then rotated.
#[derive(Clone, Debug)]
pub struct Attention {
    pub input: Buffer,
    pub heads: usize,
    /// Query head `h` uses key-value head `h / (heads / kv_heads)`.
    pub kv_heads: usize,
    /// A multiple of 16, at most 256.
    pub head_size: usize,
    pub query_norm: Option<Norm>,
    pub key_norm: Option<Norm>,
    /// Each of the two covers all of its heads at once, not one at a time. Never with `gated`.
    pub norms_across_heads: bool,
    /// Layers that rotate alike share one `Arc`.
    pub rope: Arc<Rope>,
    /// Multiplies each query-key product.
    pub scale: f32,
    /// Each scaled product becomes `cap * tanh(product / cap)`.
    pub cap: Option<f32>,
    /// Position `p` sees the positions above `p - window`.
    pub window: Option<usize>,
    /// Each head's query is followed by a gate of the same size, whose sigmoid scales its output.
    pub gated: bool,
    pub output: Buffer,
}

/// Rotates pair `i` of a head by `position * frequencies[i]`, taken in f32.
#[derive(Clone, Debug)]
pub struct Rope {
    /// Dimensions past twice this length are not rotated.
    pub frequencies: Vec<f32>,
    pub long: Option<LongRope>,
    /// Pair `i` is `(2i, 2i + 1)` if set, else `(i, i + frequencies.len())`.
    pub interleaved: bool,
    /// Multiplies both cosine and sine.
    pub magnitude: f32,
}

/// In a sequence of more than `past` tokens, every position turns by these frequencies instead.
#[derive(Clone, Debug)]
pub struct LongRope {
    pub past: usize,
    pub frequencies: Vec<f32>,
}

impl Rope {
    pub fn frequencies_for(&self, long_rope: bool) -> &[f32] {
        let long = self.long.as_ref().filter(|_| long_rope);
        long.map_or(&self.frequencies, |long| &long.frequencies)
    }
}

/// The gated delta rule. An input row is `q`, `k` (`key_heads * key_size` each), `v`, `z`
/// (`value_heads * value_size` each), then `a`, `b` (`value_heads` each).
///
/// `q`, `k`, `v` pass through the causal convolution and SiLU. Per head, `q` and `k` are scaled by
/// `(Σx² + 1e-6)^-½` and `q` also by `key_size^-½`. Then, with `S` of `[key_size, value_size]`:
/// `S *= exp(decay * softplus(a + decay_bias))`, `S += k ⊗ sigmoid(b) (v - Sᵀk)`, and the output
/// is `norm(Sᵀq) * silu(z)`.
#[derive(Clone, Debug)]
pub struct DeltaNet {
    pub input: Buffer,
    pub key_heads: usize,
    pub value_heads: usize,
    /// Both sizes are multiples of 16, at most 256.
    pub key_size: usize,
    pub value_size: usize,
    /// Value head `j` uses key head `j % key_heads` if set, else `j / (value_heads / key_heads)`.
    pub tiled_heads: bool,
    /// `[channels, taps]`, newest tap last.
    pub convolution: Arc<[f32]>,
    pub taps: usize,
    /// Negative, one a value head.
    pub decay: Arc<[f32]>,
    pub decay_bias: Arc<[f32]>,
    pub norm: Norm,
    pub output: Buffer,
}

/// `output += Σ pₑ · expertₑ(x)` over the `chosen` experts that `softmax(x · routerᵀ)` rates
/// highest (the lower index on a tie), with `x = norm(input)`. Here alone `input` may be `output`.
#[derive(Clone, Debug)]
pub struct Experts {
    pub input: Buffer,
    pub norm: Norm,
    pub router: Weight,
    /// All of one shape.
    pub experts: Vec<Expert>,
    pub chosen: usize,
    /// Scales the chosen `pₑ` to sum to 1.
    pub renormalize: bool,
    pub shared: Option<SharedExpert>,
    pub output: Buffer,
}

/// `(silu(x · gateᵀ) * (x · upᵀ)) · downᵀ`.
#[derive(Clone, Debug)]
pub struct Expert {
    pub gate: Weight,
    pub up: Weight,
    pub down: Weight,
}

/// Runs for every token, scaled by `sigmoid(x · gate)`.
#[derive(Clone, Debug)]
pub struct SharedExpert {
    pub expert: Expert,
    pub gate: Arc<[f32]>,
}
