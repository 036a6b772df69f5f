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
/// Thresholds on the extracting verbs' share of the probability. They are low, because models call
/// even plain extraction "writing" or "creating" JSON.
const MOST_WHEN_CREATING: f64 = 0.1;
const LEAST_WHEN_EXTRACTING: f64 = 0.2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Task {
    #[default]
    Unknown,
    /// The values are in the input, or else there are none.
    Extracting,
    /// The values are the model's to invent, to know or to judge.
    Creating,
}

impl Task {
    /// A lone question comes with no text to take values from.
    pub fn of_input(input: &str) -> Self {
        let question = input.trim_end().strip_suffix(['?', '？']);
        match question.is_some_and(|text| !text.contains(['\n', '.', ':', '"', '!', '?', '。'])) {
            true => Self::Creating,
            false => Self::Unknown,
        }
    }

    /// `logits` are those that follow `TASK_OPENING`.
    pub fn of_logits(logits: &[f32], tokenizer: &Tokenizer) -> Self {
        let highest = logits.iter().copied().fold(f32::MIN, f32::max);
        let mass = |verbs: &[&str]| {
            let token = |verb: &&str| tokenizer.token_id(&format!(" {verb}"));
            let weight = |token: u32| f64::from(logits[token as usize] - highest).exp();
            verbs.iter().filter_map(token).map(weight).sum::<f64>()
        };
        let extracting = mass(&EXTRACTING);
        match extracting / (extracting + mass(&CREATING)) {
            LEAST_WHEN_EXTRACTING.. => Self::Extracting,
            ..MOST_WHEN_CREATING => Self::Creating,
            _ => Self::Unknown,
        }
    }
}
