//! Tests that reach inside the crate, and are therefore compiled as a part of it.

mod candle;
mod chat;
#[cfg(feature = "cuda")]
mod cuda;
mod fixtures;
mod fuzz;
mod logits;
mod model_files;
mod packed;
mod precheck;
mod tokenizer;
mod vocabularies;
#[cfg(feature = "wgpu")]
mod wgpu;
