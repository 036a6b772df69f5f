//! Architectures: one transformer that becomes a [`Program`], and an adapter for candle's models.

pub mod candle;
pub mod laya;
pub mod random;
mod rope;
mod transformer;

use crate::backend::Program;
use crate::error::{ErrorKind, Result};
use crate::weights::{FeedForward, Header, QueryKeyNorms, Tensors};

/// Whether the `cpu` path can run this model, and if not, why.
pub fn supports(header: &Header) -> Result<(), String> {
    if let Some(variant) = &header.variant {
        return Err(format!(
            "the native engine lacks {} with {variant}",
            header.architecture
        ));
    }
    let delta_sizes = header
        .delta_net
        .iter()
        .flat_map(|sizes| [sizes.key_size, sizes.value_size]);
    match delta_sizes
        .chain([header.head_size])
        .find(|size| !size.is_multiple_of(16) || *size > 256)
    {
        Some(size) => Err(format!(
            "the model's heads have size {size}, and the native engine needs a multiple of 16 up to 256"
        )),
        None => Ok(()),
    }
}

/// Whether the `cuda` and `wgpu` paths can run this model, and if not, why.
pub fn gpus_support(header: &Header) -> Result<(), String> {
    supports(header)?;
    match &cpu_only_features(header)[..] {
        [] => Ok(()),
        features => Err(format!(
            "the GPU kernels lack what {} needs: {}",
            header.architecture,
            features.join(", ")
        )),
    }
}

/// What the model's program asks for that only the `cpu` back end supplies.
fn cpu_only_features(header: &Header) -> Vec<&'static str> {
    let family = header.architecture.family();
    let features = [
        (
            header.attention_cap.or(header.logit_cap).is_some(),
            "soft-capping",
        ),
        (
            family.query_key_norms == Some(QueryKeyNorms::AcrossHeads),
            "query and key norms across heads",
        ),
        (family.layer_norms, "LayerNorm"),
        (
            family.feed_forward == FeedForward::Ungated,
            "a feed-forward without a gate",
        ),
        (family.head_bias, "a bias on the logits"),
    ];
    let needed = features.into_iter().filter(|(needed, _)| *needed);
    needed.map(|(_, name)| name).collect()
}

/// The model as operations on its mapped weights.
pub fn program(header: &Header, tensors: &dyn Tensors) -> Result<Program> {
    supports(header).map_err(|reason| ErrorKind::NotImplemented.because(reason))?;
    Ok(transformer::build(header, tensors)?)
}
