//! The GGUF container.

mod cursor;
mod metadata;

pub use metadata::Metadata;
