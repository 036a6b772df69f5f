//! Asks a model what kind of task it has been set.
//!
//! A field that the input does not give should be `null` when the task is to extract, and filled
//! when it is to invent or to judge. How likely the model finds `null` does not tell these apart,
//! but how it goes on from "The task is to" does, in whatever words the task was put.

use crate::text::Tokenizer;

pub const TASK_OPENING: &str = "The task is to";

const EXTRACTING: [&str; 12] = [
    "extract",
    "identify",
    "parse",
    "convert",
    "fill",
    "list",
    "read",
    "retrieve",
    "get",
    "format",
    "represent",
    "describe",
];
const CREATING: [&str; 15] = [
    "create",
    "generate",
    "invent",
    "write",
    "make",
    "suggest",
    "come",
    "design",
    "imagine",
    "plan",
    "translate",
    "answer",
    "analyze",
    "recommend",
    "solve",
];
/// Low, because models call even plain extraction "writing" or "creating" JSON.
const LEAST_SHARE: f64 = 0.2;

/// `logits` are those that follow `TASK_OPENING`.
pub fn is_extraction(logits: &[f32], tokenizer: &Tokenizer) -> bool {
    let highest = logits.iter().copied().fold(f32::MIN, f32::max);
    let mass = |verbs: &[&str]| {
        let tokens = verbs
            .iter()
            .filter_map(|verb| tokenizer.token_id(&format!(" {verb}")));
        tokens
            .map(|token| f64::from(logits[token as usize] - highest).exp())
            .sum::<f64>()
    };
    let extracting = mass(&EXTRACTING);
    extracting > LEAST_SHARE * (extracting + mass(&CREATING))
}
