//! How a model is opened, and what a request may set.

use std::sync::Arc;

use super::dispatch::DevicePreference;
use super::examples::Examples;
use crate::backend::{Sampling, cpu};
use crate::engine::EngineSettings;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Uses only local and cached models.
    pub offline: bool,
    pub preference: DevicePreference,
    /// A GPU's index, or a part of its name.
    pub device: Option<String>,
    /// By default the usable cores. candle takes its count from `RAYON_NUM_THREADS` instead.
    pub threads: Option<usize>,
    /// Positions for prompt and reply together; by default the model's own.
    pub context: Option<usize>,
    /// Repeats a GPU's parity check even if a pass is remembered.
    pub revalidate: bool,
    pub wrapping: Wrapping,
    /// Leaves the constraint's description out of the prompt.
    pub hide_constraint: bool,
    pub engine: EngineSettings,
}

impl Options {
    pub fn threads(&self) -> usize {
        self.threads.unwrap_or_else(cpu::usable_threads)
    }

    pub fn shows_constraint(&self) -> bool {
        !self.hide_constraint && self.wrapping != Wrapping::Raw
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Wrapping {
    /// The chat template if the model has one.
    #[default]
    Automatic,
    /// Refuses a model that has none.
    Chat,
    /// No template, and the spellings of control tokens are read as tokens.
    Raw,
}

#[derive(Clone, Debug)]
pub struct RequestSettings {
    pub system: Option<String>,
    /// By default what the context leaves, up to 4,096.
    pub max_tokens: Option<usize>,
    pub sampling: Sampling,
    /// How many of the last tokens the repeat penalty applies to.
    pub repeat_last_n: usize,
    /// Not with a constraint.
    pub stop: Vec<String>,
    /// Cuts the user's text to fit the context.
    pub truncate: bool,
    pub thinking: bool,
    /// By default half of `max_tokens`, or three quarters for a model with no thinking mode.
    pub thinking_budget: Option<usize>,
    /// How many of the likeliest tokens to report at each draw.
    pub logprobs: usize,
    /// Holds the free values of a schema to the user's text.
    pub verbatim: bool,
    pub examples: Option<Arc<Examples>>,
    /// Reports how sure the model was of each value of a schema, or of a choice.
    pub confidence: bool,
    /// Whether to send `Event::Token`.
    pub stream: bool,
}

impl RequestSettings {
    pub const DEFAULT_SAMPLING: Sampling = Sampling {
        top_k: 40,
        seed: 299_792_458,
        ..Sampling::GREEDY
    };
    pub const DEFAULT_REPEAT_LAST_N: usize = 64;
}

impl Default for RequestSettings {
    fn default() -> Self {
        Self {
            system: None,
            max_tokens: None,
            sampling: Self::DEFAULT_SAMPLING,
            repeat_last_n: Self::DEFAULT_REPEAT_LAST_N,
            stop: Vec::new(),
            truncate: false,
            thinking: false,
            thinking_budget: None,
            logprobs: 0,
            verbatim: false,
            examples: None,
            confidence: false,
            stream: false,
        }
    }
}

/// The name of the first setting that is given.
pub fn first_given<const N: usize>(settings: [(&'static str, bool); N]) -> Option<&'static str> {
    (settings.into_iter()).find_map(|(name, given)| given.then_some(name))
}

/// A sampling setting as a flag or a line spells it.
fn number(text: &str, fits: fn(f32) -> bool, expected: &str) -> Result<f32, String> {
    let number = text
        .parse()
        .ok()
        .filter(|&x: &f32| x.is_finite() && fits(x));
    number.ok_or_else(|| format!("expected a number {expected}"))
}

pub fn not_negative(text: &str) -> Result<f32, String> {
    number(text, |x| x >= 0.0, "of 0 or more")
}

pub fn positive(text: &str) -> Result<f32, String> {
    number(text, |x| x > 0.0, "above 0")
}

pub fn share(text: &str) -> Result<f32, String> {
    number(text, |x| (0.0..=1.0).contains(&x), "from 0 to 1")
}
