//! Whether a guess is worth its place in a step.

use rustc_hash::FxHashMap;

use super::guess::{self, DraftVerdict, Evidence, Guess, Transcript};
use super::output::Output;
use crate::backend::{Allowed, Capabilities};

const MAX_ANSWER_BYTES: usize = 32 << 10;
/// How many trials the built-in estimate of a kind of guess counts for.
const PRIOR_TRIALS: f32 = 8.0;
/// Old trials fade, so that about this many count.
const REMEMBERED_TRIALS: f32 = 200.0;
/// The relative cost of a token in a memory-bound step, where only its mask and attention count.
const FREE_TOKEN_COST: f32 = 0.2;
const MIN_CHANCE: f32 = 0.05;

#[derive(Clone, Copy, Default)]
struct Record {
    right: f32,
    trials: f32,
}

/// Shared by all jobs: earlier answers, and how often each kind of guess is right.
#[derive(Default)]
pub struct Drafter {
    answers: Vec<u8>,
    records: FxHashMap<Evidence, Record>,
}

impl Drafter {
    pub fn remember(&mut self, answer: &str) {
        self.answers.extend(answer.as_bytes());
        self.answers.push(guess::BORDER);
        let excess = self.answers.len().saturating_sub(MAX_ANSWER_BYTES);
        self.answers.drain(..excess);
    }

    pub fn learn(&mut self, verdict: DraftVerdict) {
        let record = self.records.entry(verdict.evidence).or_default();
        let fading = 1.0 - 1.0 / REMEMBERED_TRIALS;
        record.right = record.right * fading + f32::from(verdict.right);
        record.trials = record.trials * fading + 1.0;
    }

    pub fn guesses(&self, own: &Transcript, allowed: &Allowed, output: &Output) -> Vec<Guess> {
        guess::guesses(own, &self.answers, allowed, output)
    }

    /// The best guess, and its chance of being right.
    pub fn likeliest<'a>(&self, guesses: &'a [Guess]) -> Option<(&'a Guess, f32)> {
        let rated = guesses.iter().map(|guess| {
            let record = self.records.get(&guess.evidence).copied();
            let Record { right, trials } = record.unwrap_or_default();
            let prior = guess.evidence.prior() * PRIOR_TRIALS;
            (guess, (right + prior) / (trials + PRIOR_TRIALS))
        });
        rated.max_by(|a, b| a.1.total_cmp(&b.1))
    }
}

/// What further tokens would cost in a step. The unit is the arithmetic of one token: a step costs
/// about `free + max(free, tokens)`.
pub struct DraftBudget {
    /// Tokens in the step so far.
    pub load: usize,
    free: usize,
    max_load: usize,
    /// One sequence's part of the fixed cost of a step, which a right guess saves.
    saving: f32,
}

impl DraftBudget {
    pub fn new(capabilities: &Capabilities, load: usize, sequences: usize) -> Self {
        Self {
            load,
            free: capabilities.free_tokens,
            max_load: capabilities.max_step_tokens,
            saving: capabilities.free_tokens as f32 / sequences as f32,
        }
    }

    /// Whether to draft `tokens` that are right with `chance`, at an extra expected cost of `risk`.
    pub fn pays(&self, chance: f32, tokens: usize, risk: f32) -> bool {
        let free = self.free.saturating_sub(self.load).min(tokens);
        let cost = free as f32 * FREE_TOKEN_COST + (tokens - free) as f32 + risk;
        self.load + tokens <= self.max_load
            && chance >= MIN_CHANCE
            && chance * (tokens as f32 + self.saving) >= cost
    }
}
