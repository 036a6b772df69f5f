//! Runs a local language model and returns output that fits a JSON Schema or grammar.
//!
//! Each module calls only those listed after it here: `cli`, `dispatch`, `engine`, `constraint`,
//! `text`, `model`, `backend`, `weights`, `source`, `report`, `error`.

pub mod backend;
pub mod cli;
pub mod constraint;
pub mod dispatch;
pub mod engine;
pub mod error;
pub mod model;
pub mod report;
pub mod source;
pub mod text;
pub mod weights;
