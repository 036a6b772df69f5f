//! Runs a local language model and returns output that fits a JSON Schema or grammar. See
//! [`runtime`] for use as a library.

mod backend;
mod batch;
mod cli;
mod constraint;
mod engine;
mod error;
mod model;
pub mod runtime;
mod source;
mod store;
#[cfg(test)]
#[path = "../tests/internal/mod.rs"]
mod tests;
mod text;
mod weights;

pub use cli::main;
