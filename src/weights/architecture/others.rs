//! The lone families that only candle runs.

use super::Family;
use super::llama::PLAIN;

pub const GLM4: Family = Family {
    name: "glm4",
    model_types: &["glm4"],
    native: false,
    interleaved_in_gguf: true,
    ..PLAIN
};

pub const OLMO2: Family = Family {
    name: "olmo2",
    model_types: &["olmo2"],
    native: false,
    ..PLAIN
};

pub const STARCODER2: Family = Family {
    name: "starcoder2",
    model_types: &["starcoder2"],
    native: false,
    gate_function: None,
    tied_by_default: true,
    ..PLAIN
};
