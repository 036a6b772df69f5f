//! Architectures: one transformer that becomes a [`Program`], and an adapter for candle's models.

pub mod candle;
pub mod laya;
pub mod random;
mod rope;
mod transformer;

use crate::backend::Program;
use crate::error::{ErrorKind, Result};
use crate::weights::{Header, Tensors};

/// Whether the `cpu`, `cuda` and `wgpu` paths can run this model, and if not, why.
pub fn supports(header: &Header) -> Result<(), String> {
    let architecture = header.architecture;
    if !architecture.family().native {
        return Err(format!(
            "the native engine lacks the {architecture} architecture"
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

/// The model as operations on its mapped weights. `context` is the most positions that a sequence
/// will have: Phi-3 rotates differently past the length that it was first trained on.
pub fn program(header: &Header, tensors: &dyn Tensors, context: usize) -> Result<Program> {
    supports(header).map_err(|reason| ErrorKind::NotImplemented.because(reason))?;
    Ok(transformer::build(header, tensors, context)?)
}
