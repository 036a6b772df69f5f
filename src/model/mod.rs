//! Architectures: one transformer that becomes a [`Program`], and an adapter for candle's models.

pub mod candle;
mod family;
pub mod random;
mod rope;
mod transformer;

use crate::backend::Program;
use crate::error::{ErrorKind, Result};
use crate::weights::{Header, Tensors};
use family::Family;

/// Whether the `cpu`, `cuda` and `wgpu` paths can run this model, and if not, why.
pub fn supports(header: &Header) -> Result<(), String> {
    Family::of(header).map(drop)
}

/// The model as operations on its mapped weights. `context` is the most positions that a sequence
/// will have: Phi-3 rotates differently past the length that it was first trained on.
pub fn program(header: &Header, tensors: &dyn Tensors, context: usize) -> Result<Program> {
    let family = Family::of(header).map_err(|reason| ErrorKind::NotImplemented.because(reason))?;
    Ok(transformer::build(header, family, tensors, context)?)
}
