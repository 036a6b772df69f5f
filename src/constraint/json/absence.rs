//! Finds the values that stand in for ones that the input does not give.
//!
//! A small model fills in every field. Where the task is to take values from the input, one that
//! the input does not support gives way to `null` or `[]`, unless the model is sure of it.

use std::ops::Range;

use super::evidence::Evidence;
use super::revision::{Cause, Revision, Steer};
use super::trail::{Step, Trail};
use crate::backend::cpu::log_sum_exp;
use crate::constraint::schema::{Inside, Level, Schema};
use crate::constraint::vocabulary::Vocabulary;
use crate::constraint::{Proposal, Task};

/// A longer value is the model's own prose, which no input need hold.
const MAX_VALUE_BYTES: usize = 120;
const MAX_WORDS: usize = 6;
/// How many draws of a value say how sure of it the model is.
const WEIGHED_DRAWS: usize = 2;
/// The least odds of an empty value against the written one. Facts that a model knows lie below.
const LEAST_ODDS: f64 = 0.02;
const SURE: f64 = 0.7;

/// One draw at the start of a value that may be empty.
pub struct Draw {
    /// How many tokens and how much text came before it.
    pub tokens: usize,
    pub offset: usize,
    /// Where the value is due.
    pub value: usize,
    /// Whether it chose between an empty value and another.
    pub is_decision: bool,
    /// The probabilities of the empty value, and of the token that was drawn.
    empty: f64,
    drawn: f64,
}

impl Draw {
    /// The probabilities of an empty value at `start`, and of the one that was written there.
    pub fn weigh(draws: &[Self], start: usize) -> Option<(f64, f64)> {
        let own = draws.iter().rev().skip_while(|draw| draw.value >= start);
        let own = Vec::from_iter(own.take_while(|draw| draw.value + 1 == start));
        let add =
            |(empty, written), draw: &&Self| (empty + written * draw.empty, written * draw.drawn);
        (!own.is_empty()).then(|| own.iter().rev().fold((0.0, 1.0), add))
    }

    pub fn new(
        (tokens, offset, value): (usize, usize, usize),
        is_decision: bool,
        proposal: &Proposal,
        vocabulary: &Vocabulary,
    ) -> Self {
        let total = log_sum_exp(proposal.logits);
        let probability = |token: u32| (f64::from(proposal.logits[token as usize]) - total).exp();
        let is_empty = |&token: &u32| {
            let text = vocabulary.text(token).trim_ascii_start();
            matches!(text, [b'n' | b']', ..] | [b'[', b']', ..])
        };
        let allowed = if is_decision {
            proposal.allowed.tokens()
        } else {
            Vec::new()
        };
        Self {
            tokens,
            offset,
            value,
            is_decision,
            empty: allowed.into_iter().filter(is_empty).map(probability).sum(),
            drawn: probability(proposal.token),
        }
    }
}

/// Whether the next draw is among the first of a string. `steps` end with the latest.
pub fn begins_string(steps: &[Step]) -> bool {
    let start = |step: &Step| step.open_string().map(|(string, _)| string.start);
    let mut starts = steps.iter().rev().map(start);
    starts
        .next()
        .flatten()
        .is_some_and(|own| starts.nth(WEIGHED_DRAWS - 1).flatten() != Some(own))
}

/// The latest value that could have been empty, if it is open at `step` and still being weighed.
pub fn weighed_value(draws: &[Draw], step: &Step) -> Option<usize> {
    let value = draws.last()?.value;
    let own = draws.iter().rev().take_while(|draw| draw.value == value);
    let is_early = own.filter(|draw| !draw.is_decision).count() < WEIGHED_DRAWS;
    let is_open = (step.scanner.levels.iter()).any(|level| level.start == value + 1);
    (is_open && is_early).then_some(value)
}

/// How much of `text` stays whatever becomes of the values that are open at `step`.
pub fn settled(text: &[u8], step: &Step, draws: &[Draw], schema: &Schema, task: Task) -> usize {
    let recent = draws
        .iter()
        .rev()
        .skip_while(|draw| draw.offset > step.length);
    let recent = recent.take_while(|draw| draw.value + MAX_VALUE_BYTES >= step.length);
    let is_open = |&value: &usize| {
        let mut levels = step.scanner.levels.iter();
        step.length <= value + 1 || levels.any(|level| level.start == value + 1)
    };
    let may_be_copied = step.open_string().filter(|(string, _)| {
        schema.begins_wording(&String::from_utf8_lossy(
            &text[string.start + 1..step.length],
        ))
    });
    let held = recent.map(|draw| draw.value).filter(is_open);
    let held = held.chain(may_be_copied.map(|(string, _)| string.start.saturating_sub(1)));
    let may_be_null = [&b":"[..], b": ", b": n", b": nu", b": nul", b": null"]
        .into_iter()
        .find(|tail| {
            task == Task::Creating
                && step.scanner.inside == Inside::Nothing
                && text[..step.length].ends_with(tail)
        });
    let held = held.chain(may_be_null.map(|tail| step.length + 1 - tail.len()));
    held.fold(step.length, usize::min)
}

pub struct Absence<'a> {
    pub text: &'a [u8],
    pub schema: &'a Schema,
    pub evidence: &'a Evidence,
    pub draws: &'a [Draw],
    pub task: Task,
    /// Whether an earlier value of this output was found absent.
    pub has_precedent: bool,
}

impl Absence<'_> {
    /// The revision of the value that has just ended inside `parents`.
    pub fn revision(
        &self,
        trail: &Trail,
        parents: &[Level],
        value: Range<usize>,
    ) -> Option<Revision> {
        let list = parents
            .last()
            .filter(|it| it.opener == b'[' && it.children == 1);
        let start = list.map_or(value.start, |list| list.start);
        let (before, spelled) = (&self.text[..start], &self.text[value.clone()]);
        let empty = match list {
            Some(_) => &b"[]"[..],
            None => b"null",
        };
        let (cause, ways) = if self.is_invented(start, value.end, spelled) {
            (Cause::Absent, vec![Steer::toward(before, empty)])
        } else if self.is_copied(spelled) {
            let null = Steer::toward(&self.text[..value.start], b"null");
            (
                Cause::Miscopied,
                vec![
                    null,
                    Steer::away_from(&self.text[..trail.first_token_end(&value)], value.start),
                ],
            )
        } else if self.task == Task::Creating
            && spelled == b"null"
            && !self.schema.site(self.text, parents).allows_null()
        {
            // `null` is there only to leave out a key that the input has no value for.
            (
                Cause::Miscopied,
                vec![Steer::away_from(&self.text[..=value.start], value.start)],
            )
        } else {
            return None;
        };
        let pointer = String::new();
        Some(Revision {
            cause,
            pointer,
            ways,
        })
    }

    /// Whether the value is the schema's own wording.
    fn is_copied(&self, spelled: &[u8]) -> bool {
        let text = spelled
            .starts_with(b"\"")
            .then(|| serde_json::from_slice::<String>(spelled));
        matches!(text, Some(Ok(text)) if self.schema.is_wording(&text) && !self.evidence.contains(&text))
    }

    fn is_invented(&self, start: usize, end: usize, spelled: &[u8]) -> bool {
        let weights = Draw::weigh(self.draws, start).filter(|_| end - start < MAX_VALUE_BYTES);
        let Some((empty, written)) = weights else {
            return false;
        };
        let scalars = self.schema.free_scalars(spelled);
        let is_invented = |text: &String| {
            text.split_whitespace().count() <= MAX_WORDS && !self.evidence.supports(text)
        };
        if scalars.is_empty() || !scalars.iter().all(is_invented) {
            return false;
        }
        // Names and numbers must come from the input, but a word such as `negative` is a judgement.
        let is_word = |text: &String| !text.is_empty() && text.chars().all(char::is_lowercase);
        let is_judgement =
            written > SURE && scalars.iter().all(is_word) && !self.is_copied(spelled);
        !is_judgement && (self.has_precedent || empty >= LEAST_ODDS * written)
    }
}
