//! candle-transformers' models behind [`Backend`].

use crate::backend::Backend;
use crate::error::Result;
use crate::weights::{Checkpoint, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Device {
    Cpu,
    /// The Metal device of this number.
    Metal(usize),
}

/// Whether the `candle` and `metal` paths can run this model, and if not, why.
pub fn supports(header: &Header) -> Result<(), String> {
    match header.quantizer {
        Some(quantizer) => Err(format!("candle does not read {quantizer:?} checkpoints")),
        None => Ok(()),
    }
}

/// `context` is the most positions that a sequence will have.
pub fn load(
    _checkpoint: &Checkpoint,
    _device: Device,
    _context: usize,
    _threads: usize,
) -> Result<Box<dyn Backend>> {
    todo!()
}
