//! The `Weight` enum and a reader per container. Format quirks end here.

mod bytes;
mod error;
mod format;
pub mod gguf;
pub mod random;
mod rows;
mod unpack;
mod weight;

pub use bytes::Bytes;
pub use error::WeightError;
use error::{foreign, in_file};
pub use format::Format;
pub use unpack::{IQ4_VALUES, MXFP4_VALUES, Unpacked};
pub use weight::{Block, BlockFormat, Decomposed, Dense, FloatType, Packing, Weight};
