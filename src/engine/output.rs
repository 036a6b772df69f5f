//! The plain decoding rule: which token comes next, and when the model has to be asked.
//!
//! Drafts run this same rule ahead and roll it back, so they cannot change a result.

use std::sync::Arc;

use super::Rules;
use super::cache::common_prefix;
use super::repetition::{LoopWatch, last_rounds};
use crate::backend::Allowed;
use crate::constraint::{Constraint, OpenValue, Passage, Proposal, Revisions, Task};
use crate::error::Result;
use crate::text::Tokenizer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Drawn,
    /// Guessed, and then drawn.
    Drafted,
    Forced,
}

pub enum Next {
    /// The model decides. `None` if the mask is left until the device is at work.
    Draw(Option<Allowed>),
    End(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// An end token, or a constraint that allows nothing more.
    Whole,
    Length,
    /// A dead end.
    Stuck,
    Repetition,
    /// The thought is closed, and a choice is to be scored.
    Thought,
}

pub struct Output {
    pub tokenizer: Arc<Tokenizer>,
    /// The prompt, then the probe or the output.
    tokens: Vec<u32>,
    /// One for each token of the output.
    origins: Vec<Origin>,
    rules: Rules,
    max_tokens: usize,
    /// The lowest length since `take_intact`, and the tokens that stood after it then.
    intact: Option<(usize, Vec<u32>)>,
    loops: LoopWatch,
}

impl Output {
    pub fn new(
        tokenizer: Arc<Tokenizer>,
        mut prompt: Vec<u32>,
        rules: Rules,
        max_tokens: usize,
    ) -> Self {
        prompt.extend(&rules.probe);
        Self {
            tokenizer,
            tokens: prompt,
            origins: Vec::new(),
            rules,
            max_tokens,
            intact: None,
            loops: LoopWatch::default(),
        }
    }

    pub fn tokens(&self) -> &[u32] {
        &self.tokens
    }

    pub fn prompt_length(&self) -> usize {
        self.tokens.len() - self.origins.len() - self.rules.probe.len()
    }

    pub fn written(&self) -> &[u32] {
        &self.tokens[self.tokens.len() - self.origins.len()..]
    }

    pub fn origins(&self) -> &[Origin] {
        &self.origins
    }

    pub fn max_tokens(&self) -> usize {
        self.max_tokens
    }

    pub fn constraint(&self) -> Option<&Constraint> {
        self.rules.constraint.as_deref()
    }

    pub fn passage(&self) -> Option<&Passage> {
        self.rules.passage.as_deref()
    }

    pub fn is_probing(&self) -> bool {
        !self.rules.probe.is_empty()
    }

    /// Takes the probe back, and tells the matcher what its `logits` say.
    pub fn end_probe(&mut self, logits: &[f32]) {
        self.cut(self.prompt_length());
        self.rules.probe.clear();
        if let Some(matcher) = &mut self.rules.matcher {
            matcher.set_task(Task::of_logits(logits, &self.tokenizer));
        }
    }

    pub fn option_weights(&self) -> Option<&[f64]> {
        self.rules.option_weights.as_deref()
    }

    /// The text that the written token at `index` adds.
    pub fn piece(&self, index: usize) -> &[u8] {
        let piece = (self.rules.matcher.as_ref()).and_then(|matcher| matcher.piece(index));
        piece.unwrap_or_else(|| self.tokenizer.token_bytes(self.written()[index]))
    }

    /// The text that follows the last piece of an output that has ended.
    pub fn rest(&mut self) -> Vec<u8> {
        (self.rules.matcher.as_mut()).map_or(Vec::new(), |matcher| matcher.rest())
    }

    pub fn revisions(&self) -> Revisions {
        (self.rules.matcher.as_ref()).map_or(Revisions::default(), |matcher| matcher.revisions())
    }

    /// Whether the constraint must see the logits of the next draw.
    pub fn needs_review(&mut self) -> bool {
        (self.rules.matcher.as_mut()).is_some_and(|matcher| matcher.needs_review())
    }

    pub fn review(&mut self, proposal: &Proposal) -> Result<Option<u32>> {
        (self.rules.matcher.as_mut())
            .map_or(Ok(Some(proposal.token)), |matcher| matcher.review(proposal))
    }

    /// How many written tokens count toward `max_tokens`.
    pub fn counted(&self) -> usize {
        self.origins.len() - (self.rules.matcher.as_ref()).map_or(0, |matcher| matcher.uncounted())
    }

    /// How many written tokens come before the answer; `None` while the thought is open.
    pub fn answer_start(&self) -> Option<usize> {
        (self.rules.matcher.as_ref()).map_or(Some(0), |matcher| matcher.answer_start())
    }

    /// The written tokens that no retreat can take back.
    pub fn settled(&self) -> &[u32] {
        let unsettled = (self.rules.matcher.as_ref()).map_or(0, |matcher| matcher.unsettled());
        &self.written()[..self.origins.len().saturating_sub(unsettled)]
    }

    /// How many tokens are as they were at the last call.
    pub fn take_intact(&mut self) -> usize {
        self.intact.take().map_or(usize::MAX, |(length, before)| {
            length + common_prefix(&self.tokens[length..], &before)
        })
    }

    /// `None` at a dead end.
    pub fn allowed(&mut self) -> Result<Option<Allowed>> {
        match &mut self.rules.matcher {
            Some(matcher) => matcher.allowed(),
            None => Ok(Some(
                Allowed::Below(self.tokenizer.vocabulary_size() as u32),
            )),
        }
    }

    /// Takes the model's token, and then every token that needs no model.
    pub fn take(&mut self, token: u32, origin: Origin, masks_now: bool) -> Result<Next> {
        if !self.push(token, origin)? {
            return Ok(Next::End(End::Whole));
        }
        if self.is_caught_in_loop() {
            return Ok(Next::End(End::Repetition));
        }
        self.run_on(masks_now)
    }

    /// Takes every token that needs no model.
    pub fn run_on(&mut self, masks_now: bool) -> Result<Next> {
        loop {
            if self.rules.choices().is_some() && self.answer_start().is_some() {
                return Ok(Next::End(End::Thought));
            }
            if (self.rules.matcher.as_mut()).is_some_and(|matcher| matcher.is_complete()) {
                return Ok(Next::End(End::Whole));
            }
            if self.counted() == self.max_tokens {
                return Ok(Next::End(End::Length));
            }
            let mut forced = match &mut self.rules.matcher {
                Some(matcher) => matcher.forced()?,
                None => Vec::new(),
            };
            if forced.is_empty() {
                if !masks_now {
                    return Ok(Next::Draw(None));
                }
                let Some(allowed) = self.allowed()? else {
                    return Ok(Next::End(End::Stuck));
                };
                match allowed.only().filter(|_| !self.needs_review()) {
                    Some(token) => forced.push(token),
                    None => return Ok(Next::Draw(Some(allowed))),
                }
            }
            // Those ahead of the answer take none of its room.
            for token in forced {
                if self.counted() == self.max_tokens {
                    break;
                }
                if !self.push(token, Origin::Forced)? {
                    return Ok(Next::End(End::Whole));
                }
            }
        }
    }

    /// False for an end token, which is no part of the output.
    fn push(&mut self, token: u32, origin: Origin) -> Result<bool> {
        let is_end = (self.rules.matcher.as_mut()).and_then(|matcher| matcher.is_end(token));
        if is_end.unwrap_or_else(|| self.tokenizer.end_tokens().contains(&token)) {
            return Ok(false);
        }
        if let Some(matcher) = &mut self.rules.matcher {
            matcher.consume(token)?;
        }
        self.tokens.push(token);
        self.origins.push(origin);
        Ok(true)
    }

    /// Goes back to the first `length` tokens, the prompt included.
    pub fn roll_back(&mut self, length: usize) -> Result<()> {
        let tokens = self.tokens.len() - length;
        if let (Some(matcher), 1..) = (&mut self.rules.matcher, tokens) {
            matcher.rollback(tokens)?;
        }
        self.forget(tokens);
        Ok(())
    }

    /// Backs out of a dead end, if the constraint can.
    pub fn retreat(&mut self) -> Result<bool> {
        let Some(matcher) = &mut self.rules.matcher else {
            return Ok(false);
        };
        let taken_back = matcher.retreat()?;
        Ok(taken_back.map(|tokens| self.forget(tokens)).is_some())
    }

    fn forget(&mut self, tokens: usize) {
        self.origins.truncate(self.origins.len() - tokens);
        self.cut(self.tokens.len() - tokens);
        self.loops.roll_back(self.answer().len());
    }

    fn cut(&mut self, length: usize) {
        let (lowest, before) = (self.intact).get_or_insert((self.tokens.len(), Vec::new()));
        before.splice(
            ..0,
            self.tokens[length.min(*lowest)..*lowest].iter().copied(),
        );
        *lowest = length.min(*lowest);
        self.tokens.truncate(length);
    }

    /// Empty while the thought is open.
    fn answer(&self) -> &[u32] {
        self.answer_start()
            .map_or(&[], |start| &self.written()[start..])
    }

    fn is_caught_in_loop(&mut self) -> bool {
        let mut loops = std::mem::take(&mut self.loops);
        let is_caught = self.constraint().is_some_and(|constraint| {
            let open_value = |answer: &_, tail: &_| self.open_value(constraint, answer, tail);
            loops.is_caught(self.answer(), open_value)
        });
        self.loops = loops;
        is_caught
    }

    /// The innermost value that holds the loop that the answer is caught in, if it is.
    pub fn looping_value(&self) -> Option<OpenValue> {
        let answer = self.answer();
        Some(self.open_value(self.constraint()?, answer, last_rounds(answer)?))
    }

    fn open_value(&self, constraint: &Constraint, answer: &[u32], tail: &[u32]) -> OpenValue {
        // `answer` may go on past what is written, with rounds that are yet to come.
        let written = self.answer().len();
        let indices = self.origins.len() - written..self.origins.len();
        let mut text = Vec::from_iter(indices.flat_map(|index| self.piece(index)).copied());
        text.extend(self.bytes_of(&answer[written..]));
        let last = self.origins.len() - tail.len()..self.origins.len();
        let tail = last.map(|index| self.piece(index).len()).sum();
        constraint.open_value_around(&String::from_utf8_lossy(&text), tail)
    }

    pub fn bytes_of(&self, tokens: &[u32]) -> Vec<u8> {
        let pieces = tokens.iter().map(|&id| self.tokenizer.token_bytes(id));
        pieces.collect::<Vec<_>>().concat()
    }
}
