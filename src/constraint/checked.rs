//! The matcher of a schema that needs checks while decoding.
//!
//! It forbids the tokens that would close a bad value. Where none is left it retreats, and forbids
//! the text that led there, however that text might be split into tokens.

use std::sync::Arc;

use super::Matcher;
use super::earley::Earley;
use super::schema::{Checks, Monitor};
use super::vocabulary::Vocabulary;
use crate::backend::Allowed;
use crate::error::Result;

const MAX_RETREATS: usize = 128;
/// How many tokens can be taken back.
const REACH: usize = 128;
/// Retreats in one place that take back only the last choice, before some take back more.
const PATIENCE: usize = 6;

pub struct Checked {
    grammar: Earley,
    vocabulary: Arc<Vocabulary>,
    checks: Arc<Checks>,
    can_retreat: bool,
    text: Vec<u8>,
    /// At the start and after each token: the text's length and, unless one failed, the checks.
    states: Vec<(usize, Option<Monitor>)>,
    /// Texts that the output may not start with.
    abandoned: Vec<Abandoned>,
    retreats: usize,
    /// The retreats made since the output last got well past its furthest dead end.
    stalled: usize,
    furthest: usize,
}

struct Abandoned {
    text: Vec<u8>,
    /// Whether there was surely no way on from it.
    is_hopeless: bool,
}

impl Checked {
    pub fn new(grammar: Earley, checks: Arc<Checks>, can_retreat: bool) -> Self {
        Self {
            vocabulary: grammar.vocabulary.clone(),
            grammar,
            checks,
            can_retreat,
            text: Vec::new(),
            states: vec![(0, Some(Monitor::default()))],
            abandoned: Vec::new(),
            retreats: 0,
            stalled: 0,
            furthest: 0,
        }
    }

    fn consumed(&self) -> usize {
        self.states.len() - 1
    }

    fn monitor(&self) -> Option<&Monitor> {
        self.states[self.consumed()].1.as_ref()
    }

    /// The checks after `more`, if they pass.
    fn after(&mut self, more: &[u8]) -> Option<Monitor> {
        let length = self.text.len();
        self.text.extend(more);
        let is_abandoned = (self.abandoned.iter()).any(|way| self.text.starts_with(&way.text));
        let monitor = self.monitor().filter(|_| !is_abandoned);
        let monitor = monitor.and_then(|monitor| monitor.advanced(&self.checks, &self.text));
        self.text.truncate(length);
        monitor
    }

    fn may_end(&self) -> bool {
        (self.monitor()).is_some_and(|monitor| monitor.can_end(&self.checks, &self.text))
    }

    /// With `foresee`, what the grammar forces after the token must pass too.
    fn passes(&mut self, token: u32, foresee: bool) -> Result<bool> {
        let mut more = self.vocabulary.text(token).to_vec();
        if more.is_empty() {
            return Ok(self.may_end());
        }
        if foresee {
            self.grammar.consume(token)?;
            more.extend(self.grammar.forced_text());
            self.grammar.rollback(1)?;
        }
        Ok(self.after(&more).is_some())
    }

    /// Those of many allowed tokens that are worth testing. Another that fails is a dead end.
    fn suspects(&self, monitor: &Monitor) -> Vec<u32> {
        let vocabulary = &self.vocabulary;
        let mut suspects = vocabulary.tokenizer.end_tokens().to_vec();
        if monitor.is_alert() {
            // Testing a value is costly, so of the tokens that end a string only the likely are.
            let all = !(monitor.is_testing() && monitor.is_in_string());
            let quoted = vocabulary.tries().quoted().0.iter();
            suspects.extend(quoted.filter(|&token| all || vocabulary.text(token)[0] == b'"'));
        }
        let ways = self.abandoned.iter();
        let tails: Vec<_> = ways
            .filter_map(|way| way.text.strip_prefix(&self.text[..]))
            .collect();
        if !tails.is_empty() {
            let repeats = |&token: &u32| {
                tails
                    .iter()
                    .any(|tail| vocabulary.text(token).starts_with(tail))
            };
            suspects.extend((0..vocabulary.size()).filter(repeats));
        }
        suspects
    }

    fn abandon_last_token(&mut self, is_hopeless: bool) -> Result<()> {
        let text = self.text.clone();
        self.abandoned
            .retain(|way| way.is_hopeless != is_hopeless || !way.text.starts_with(&text));
        self.abandoned.push(Abandoned { text, is_hopeless });
        self.rollback(1)
    }
}

impl Matcher for Checked {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        let Some(monitor) = self.monitor().cloned() else {
            return Ok(None);
        };
        match self.grammar.allowed()? {
            Some(Allowed::Few(tokens)) => {
                let mut kept = Vec::with_capacity(tokens.len());
                for &token in tokens.iter() {
                    kept.extend(self.passes(token, monitor.is_alert())?.then_some(token));
                }
                Ok((!kept.is_empty()).then(|| Allowed::Few(kept.into())))
            }
            Some(Allowed::Mask(mut words)) => {
                let mask = Arc::make_mut(&mut words);
                for token in self.suspects(&monitor) {
                    let (word, bit) = (token as usize / 32, 1 << (token % 32));
                    if mask[word] & bit != 0 && !self.passes(token, false)? {
                        mask[word] &= !bit;
                    }
                }
                let any = mask.iter().any(|&word| word != 0);
                Ok(any.then_some(Allowed::Mask(words)))
            }
            other => Ok(other),
        }
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        let tokens = self.grammar.forced()?;
        let text = self.grammar.forced_text().to_vec();
        let passes = tokens.is_empty() || self.after(&text).is_some();
        Ok(if passes { tokens } else { Vec::new() })
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        self.grammar.consume(token)?;
        let more = self.vocabulary.text(token).to_vec();
        let monitor = self.after(&more);
        self.text.extend(more);
        self.states.push((self.text.len(), monitor));
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        self.states.truncate(self.states.len() - tokens);
        self.text.truncate(self.states[self.consumed()].0);
        self.grammar.rollback(tokens)
    }

    fn is_complete(&mut self) -> bool {
        self.grammar.is_complete() && self.may_end()
    }

    fn retreat(&mut self) -> Result<Option<usize>> {
        let start = self.consumed();
        if start > self.furthest + PATIENCE * 2 {
            self.stalled = 0;
        }
        self.furthest = self.furthest.max(start);
        let floor = self.furthest.saturating_sub(REACH);
        if !self.can_retreat || self.retreats == MAX_RETREATS || start <= floor {
            return Ok(None);
        }
        self.retreats += 1;
        self.stalled += 1;
        // Jumps of 2, 4, 2, 8, 2, 4, 2, 16, ... tokens, since the bad choice may lie well back.
        let jump = match self.stalled.checked_sub(PATIENCE) {
            Some(beyond @ 1..) => (2 << beyond.trailing_zeros()).min(start - floor),
            _ => 1,
        };
        self.rollback(jump - 1)?;
        let mut is_hopeless = jump == 1 && self.abandoned.iter().all(|way| way.is_hopeless);
        loop {
            self.abandon_last_token(is_hopeless)?;
            if self.allowed()?.is_some() {
                return Ok(Some(start - self.consumed()));
            }
            is_hopeless &= self.abandoned.iter().all(|way| way.is_hopeless);
            if self.consumed() == floor {
                break;
            }
        }
        // A jump may have given up the only way, so forget the jumps and let the model try again.
        self.abandoned.retain(|way| way.is_hopeless);
        Ok(self.allowed()?.map(|_| start - floor))
    }

    fn unsettled(&self) -> usize {
        if self.can_retreat {
            self.consumed().min(REACH)
        } else {
            0
        }
    }
}
