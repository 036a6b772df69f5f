//! Lets a model that begins a sentence finish it, and then asks it for the answer alone.
//!
//! Under a mask, `17 + 25 = 42` would end as `17`. So the first tokens are free. While they suit
//! the constraint they are the answer, and once one does not they are a preamble.

use std::sync::Arc;

use super::vocabulary::Vocabulary;
use super::{Matcher, Proposal, Revisions};
use crate::backend::Allowed;
use crate::error::Result;

/// The user's turn that follows a preamble, and how the model's reply to it is begun.
pub const ASK_FOR_RESULT: &str = "Give only the final result, with no other words.";
pub const RESULT_OPENING: &str = "The final result is:\n";

/// After this many tokens that suit the constraint, the model is surely writing the answer.
const FREE_TOKENS: usize = 8;
/// What a model puts after an answer. Were they forbidden, its second choice could be more digits.
const CLOSERS: [&str; 6] = ["\n", "\n\n", ".", ".\n", ".\n\n", "`"];

#[derive(Clone, Debug, PartialEq)]
pub struct Preamble {
    /// The most tokens that it may take.
    pub budget: usize,
    /// The most tokens of the answer.
    pub answer_budget: usize,
    /// What the context has left beyond those. A longer preamble leaves the answer less.
    pub spare: usize,
    /// Ends the model's turn, asks for the answer alone, and opens its next turn.
    pub follow_up: Arc<[u32]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// The tokens so far may be the answer, or the start of a preamble.
    Undecided,
    Talking,
    /// The follow-up starts at this token.
    Asking(usize),
    /// The answer starts at this token.
    Answering(usize),
}

pub struct Prefaced {
    answer: Box<dyn Matcher>,
    preamble: Preamble,
    vocabulary: Arc<Vocabulary>,
    tokens: Vec<u32>,
    /// At the start and after each token.
    phases: Vec<Phase>,
}

impl Prefaced {
    pub fn new(answer: Box<dyn Matcher>, preamble: Preamble, vocabulary: Arc<Vocabulary>) -> Self {
        let mut prefaced = Self {
            answer,
            preamble,
            vocabulary,
            tokens: Vec::new(),
            phases: Vec::new(),
        };
        let phase = prefaced.undecided();
        prefaced.phases.push(phase);
        prefaced
    }

    fn phase(&self) -> Phase {
        self.phases[self.tokens.len()]
    }

    /// Forced text puts the model into the answer, whatever it meant to say.
    fn undecided(&mut self) -> Phase {
        let most = FREE_TOKENS.min(self.preamble.answer_budget.min(self.preamble.budget));
        let is_forced = !self.answer.forced().is_ok_and(|tokens| tokens.is_empty());
        match is_forced || self.tokens.len() >= most {
            true => Phase::Answering(0),
            false => Phase::Undecided,
        }
    }

    /// How many tokens the answer's matcher has consumed.
    fn answered(&self, tokens: usize) -> usize {
        match self.phases[tokens] {
            Phase::Undecided => tokens,
            Phase::Answering(start) => tokens - start,
            Phase::Talking | Phase::Asking(_) => 0,
        }
    }

    fn is_end_token(&self, token: u32) -> bool {
        self.vocabulary.tokenizer.end_tokens().contains(&token)
    }

    fn suits(&mut self, token: u32) -> bool {
        matches!(self.answer.allowed(), Ok(Some(allowed)) if allowed.contains(token))
    }

    /// The phase after one more token of the preamble.
    fn talking(&self, token: u32) -> Phase {
        match self.tokens.len() {
            length if self.is_end_token(token) => Phase::Asking(length - 1),
            length if length >= self.preamble.budget => Phase::Asking(length),
            _ => Phase::Talking,
        }
    }
}

impl Matcher for Prefaced {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        let tokenizer = &self.vocabulary.tokenizer;
        Ok(match self.phase() {
            Phase::Undecided | Phase::Talking => self.vocabulary.any_text(),
            Phase::Asking(_) => Some(Allowed::Few(self.forced()?[..1].into())),
            Phase::Answering(_) => self.answer.allowed()?.map(|allowed| {
                match allowed.contains(tokenizer.end_tokens()[0]) && allowed.only().is_none() {
                    true => allowed.with(CLOSERS.iter().filter_map(|it| tokenizer.token_id(it))),
                    false => allowed,
                }
            }),
        })
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        match self.phase() {
            Phase::Undecided | Phase::Talking => Ok(Vec::new()),
            Phase::Asking(start) => Ok(self.preamble.follow_up[self.tokens.len() - start..].into()),
            Phase::Answering(_) => self.answer.forced(),
        }
    }

    fn is_end(&mut self, token: u32) -> Option<bool> {
        let text = self.vocabulary.text(token);
        let is_closer = CLOSERS.iter().any(|closer| closer.as_bytes() == text);
        Some(match self.phase() {
            Phase::Undecided => self.is_end_token(token) && self.suits(token),
            Phase::Talking | Phase::Asking(_) => false,
            Phase::Answering(_) if is_closer => {
                self.suits(self.vocabulary.tokenizer.end_tokens()[0]) && !self.suits(token)
            }
            Phase::Answering(_) => self.is_end_token(token),
        })
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        let (phase, answered) = (self.phase(), self.answered(self.tokens.len()));
        let answers = match phase {
            Phase::Undecided => self.suits(token),
            other => matches!(other, Phase::Answering(_)),
        };
        match answers {
            true => self.answer.consume(token)?,
            false => self.answer.rollback(answered)?,
        }
        self.tokens.push(token);
        let length = self.tokens.len();
        let next = match phase {
            Phase::Undecided if answers => self.undecided(),
            Phase::Undecided | Phase::Talking => self.talking(token),
            Phase::Asking(start) if length - start == self.preamble.follow_up.len() => {
                Phase::Answering(length)
            }
            other => other,
        };
        self.phases.push(next);
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        let (length, kept) = (self.tokens.len(), self.tokens.len() - tokens);
        if self.answer_start().is_some_and(|start| start <= kept) {
            self.answer.rollback(tokens)?;
        } else {
            self.answer.rollback(self.answered(length))?;
            for index in 0..self.answered(kept) {
                self.answer.consume(self.tokens[index])?;
            }
        }
        self.tokens.truncate(kept);
        self.phases.truncate(kept + 1);
        Ok(())
    }

    fn is_complete(&mut self) -> bool {
        matches!(self.phase(), Phase::Answering(_)) && self.answer.is_complete()
    }

    fn needs_review(&mut self) -> bool {
        matches!(self.phase(), Phase::Answering(_))
            && matches!(self.answer.allowed(), Ok(Some(allowed)) if allowed.only().is_none())
    }

    /// Where the word that the model wants is forbidden, its second choice is often a bare space,
    /// after which it writes nonsense. It gets that word in the other case, or its likeliest other.
    fn review(&mut self, proposal: &Proposal) -> Result<Option<u32>> {
        let Proposal {
            logits,
            allowed,
            token,
            wish,
        } = *proposal;
        let text = |token| self.vocabulary.text(token);
        let is_word =
            |&token: &u32| matches!(text(token), [b' ', first, ..] if first.is_ascii_alphabetic());
        if allowed.contains(wish) {
            return Ok(Some(token));
        }
        let respelled = Some(wish).filter(is_word).and_then(|wish| {
            let mut word = text(wish).to_vec();
            word[1] ^= b'a' ^ b'A';
            self.vocabulary
                .tokenizer
                .token_id(str::from_utf8(&word).ok()?)
        });
        let likeliest = || {
            let words =
                (text(token) == b" ").then(|| allowed.tokens().into_iter().filter(is_word))?;
            words.max_by(|&a, &b| logits[a as usize].total_cmp(&logits[b as usize]))
        };
        let word = respelled
            .filter(|&word| allowed.contains(word))
            .or_else(likeliest);
        Ok(word.or(Some(token)))
    }

    fn retreat(&mut self) -> Result<Option<usize>> {
        let taken = self.answer.retreat()?;
        self.tokens.truncate(self.tokens.len() - taken.unwrap_or(0));
        self.phases.truncate(self.tokens.len() + 1);
        Ok(taken)
    }

    fn unsettled(&self) -> usize {
        match self.phase() {
            Phase::Undecided => self.tokens.len(),
            _ => self.answer.unsettled(),
        }
    }

    fn answer_start(&self) -> Option<usize> {
        match self.phase() {
            Phase::Undecided => Some(0),
            Phase::Talking | Phase::Asking(_) => None,
            Phase::Answering(start) => Some(start),
        }
    }

    fn uncounted(&self) -> usize {
        (self.answer_start().unwrap_or(self.tokens.len())).min(self.preamble.spare)
    }

    fn piece(&self, index: usize) -> Option<&[u8]> {
        match self.answer_start().filter(|&start| start <= index) {
            Some(start) => self.answer.piece(index - start),
            None => {
                let is_follow_up = matches!(self.phases[index], Phase::Asking(_));
                (is_follow_up || self.is_end_token(self.tokens[index])).then_some(&[])
            }
        }
    }

    fn rest(&mut self) -> Vec<u8> {
        self.answer.rest()
    }

    fn revisions(&self) -> Revisions {
        Revisions {
            reasoning_cut: self.phases.contains(&Phase::Asking(self.preamble.budget)),
            ..self.answer.revisions()
        }
    }
}
