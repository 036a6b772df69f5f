//! The `Weight` enum and a reader per container. Format quirks end here.

mod architecture;
mod blocks;
mod bytes;
mod catalog;
mod checkpoint;
mod error;
mod format;
pub mod gguf;
mod header;
mod laya;
mod map;
mod part;
mod precheck;
pub mod random;
mod rows;
pub mod safetensors;
mod settings;
mod unpack;
mod watch;
mod weight;

pub use architecture::{ActivationFunction, Architecture, Family, FeedForward, QueryKeyNorms};
pub use blocks::{BlockFormat, FP4_VALUES, IQ4_VALUES, NVFP4_UNIT};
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
pub use precheck::PRECHECK;
pub use unpack::Unpacked;
pub use watch::Watch;
pub use weight::{Block, Decomposed, Dense, FloatType, Packing, Weight};
