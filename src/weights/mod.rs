//! The `Weight` enum and a reader per container. Format quirks end here.

pub mod architecture;
mod blocks;
pub mod bounds;
mod bytes;
mod catalog;
mod checkpoint;
mod error;
mod format;
pub mod gguf;
mod header;

mod map;
mod part;
pub mod precheck;
#[cfg(test)]
pub mod random;
mod rotation;
mod rows;
pub mod safetensors;
pub mod settings;
mod spec;
mod unpack;
mod watch;
mod weight;

pub use architecture::Architecture;
pub use blocks::{BlockFormat, FP4_VALUES, IQ4_VALUES, NVFP4_UNIT, Unpacked};
pub use bytes::Bytes;
pub use catalog::{Catalog, Element, Tensor};
pub use checkpoint::Checkpoint;
pub use error::WeightError;
use error::foreign;
pub use error::in_file;
pub use format::{FloatType, Format};
pub use header::{Header, Quantizer};
pub use part::{Container, Name, Part, Tensors};
pub use rotation::{RopeScaling, Rotation};
pub use spec::*;

pub use watch::Watch;
pub use weight::{Block, Decomposed, Dense, Packing, Weight};
