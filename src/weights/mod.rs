//! The `Weight` enum and a reader per container. Format quirks end here.

mod bytes;
mod weight;

pub use bytes::Bytes;
pub use weight::{Block, BlockFormat, Decomposed, Dense, FloatType, Packing, Weight};
