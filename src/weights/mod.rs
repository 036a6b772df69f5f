//! The `Weight` enum and a reader per container. Format quirks end here.

mod architecture;
mod block_format;
mod bytes;
mod catalog;
mod checkpoint;
mod error;
mod format;
pub mod gguf;
mod header;
mod laya;
mod part;
pub mod random;
mod rows;
pub mod safetensors;
mod settings;
mod unpack;
mod weight;

pub use architecture::{Architecture, Family, GateFunction};
pub use block_format::BlockFormat;
pub use bytes::Bytes;
pub use catalog::{Catalog, Element, Tensor};
pub use checkpoint::{Checkpoint, Description};
pub use error::WeightError;
use error::foreign;
pub use error::in_file;
pub use format::Format;
pub use header::{
    Container, DeltaNetSizes, ExpertSizes, Header, Mixer, Quantizer, RopeScaling, Rotation,
};
pub use laya::{EncoderSettings, HeadSettings, LayaCheckpoint};
pub use part::{Name, Part, Tensors};
pub use unpack::{IQ4_VALUES, MXFP4_VALUES, Unpacked};
pub use weight::{Block, Decomposed, Dense, FloatType, Packing, Weight};
