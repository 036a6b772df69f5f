//! Adds the checks that a schema needs while decoding, if it needs any.
//!
//! It forbids the tokens that would close a bad value. Where none is left it retreats, and forbids
//! the text that led there, however that text might be split into tokens.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::grammar::{Grammar, Preview};
use crate::backend::Allowed;
use crate::constraint::Matcher;
use crate::constraint::schema::{Checks, Monitor};
use crate::constraint::vocabulary::Vocabulary;
use crate::error::Result;

const MAX_RETREATS: usize = 128;
/// How many tokens can be taken back.
const REACH: usize = 128;
/// Retreats in one place that take back only the last choice, before some take back more.
const PATIENCE: usize = 6;

pub struct Checked {
    pub grammar: Grammar,
    vocabulary: Arc<Vocabulary>,
    checks: Option<Arc<Checks>>,
    can_retreat: bool,
    /// The normalized text, and room to try more after it.
    text: Vec<u8>,
    /// At the start and after each token: the text's length and, unless one failed, the checks.
    states: Vec<(usize, Option<Monitor>)>,
    /// Texts that the output may not start with, held bytes included.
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
    pub fn new(grammar: Grammar, can_retreat: bool) -> Self {
        Self {
            vocabulary: grammar.vocabulary.clone(),
            checks: grammar.schema.checks.clone(),
            grammar,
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
    fn after(&mut self, more: &Preview) -> Option<Monitor> {
        let Some(checks) = &self.checks else {
            return Some(Monitor::default());
        };
        let length = self.text.len();
        self.text.extend(more.added.iter().chain(&more.held));
        let is_abandoned = (self.abandoned.iter()).any(|way| self.text.starts_with(&way.text));
        let monitor = self.monitor().filter(|_| !is_abandoned);
        let text = &self.text[..length + more.added.len()];
        let monitor = monitor.and_then(|monitor| monitor.advanced(checks, text));
        self.text.truncate(length);
        monitor
    }

    /// Whether the model may write these bytes next.
    pub fn allows(&mut self, written: &[u8]) -> bool {
        (self.grammar.preview(written)).is_some_and(|more| self.after(&more).is_some())
    }

    /// Notes how far the output has come, before something else takes tokens back.
    pub fn mark_progress(&mut self) {
        self.furthest = self.furthest.max(self.consumed());
    }

    fn may_end(&mut self) -> bool {
        let (Some(checks), Some(added)) = (self.checks.clone(), self.grammar.ending()) else {
            return true;
        };
        let text = [&self.text[..], &added].concat();
        let more = Preview {
            added,
            held: Vec::new(),
        };
        self.after(&more)
            .is_some_and(|monitor| monitor.can_end(&checks, &text))
    }

    /// Whether the checks pass after `more` and the text that the grammar then forces.
    fn is_certain_to_pass(&mut self, mut more: Preview) -> Result<bool> {
        let certain = self.grammar.certain_text()?;
        if !certain.is_empty() {
            more.held.clear();
        }
        more.added.extend(certain);
        Ok(self.after(&more).is_some())
    }

    /// With `foresee`, what the grammar forces after the token must pass too. Many tokens differ
    /// only in white space, so what is found out is kept in `known`.
    fn passes(
        &mut self,
        token: u32,
        foresee: bool,
        known: &mut FxHashMap<Preview, bool>,
    ) -> Result<bool> {
        let Some(more) = self.grammar.preview(self.vocabulary.text(token)) else {
            return Ok(false);
        };
        if self.vocabulary.text(token).is_empty() {
            return Ok(self.may_end());
        }
        if let Some(&passes) = known.get(&more) {
            return Ok(passes);
        }
        let mut passes = self.after(&more).is_some();
        let written = self.vocabulary.text(token).to_vec();
        if passes
            && more.added.last().is_some_and(u8::is_ascii_digit)
            && written.trim_ascii_end() != written
        {
            // White space has ended a number, which the checks would see only at the next sign.
            passes = [b",", b"]", b"}"]
                .iter()
                .any(|sign| self.allows(&[&written, &sign[..]].concat()));
        }
        if passes && foresee {
            self.grammar.consume(token)?;
            passes = self.is_certain_to_pass(more.clone())?;
            self.grammar.rollback(1)?;
        }
        known.insert(more, passes);
        Ok(passes)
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
        let (ways, text) = (
            self.abandoned.iter(),
            [&self.text, self.grammar.held()].concat(),
        );
        let tails: Vec<_> = ways
            .filter_map(|way| way.text.strip_prefix(&text[..]))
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
        let text = [&self.text, self.grammar.held()].concat();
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
        let known = &mut FxHashMap::default();
        match self.grammar.allowed()? {
            allowed if self.checks.is_none() => Ok(allowed),
            Some(Allowed::Few(tokens)) => {
                let mut kept = Vec::with_capacity(tokens.len());
                for &token in tokens.iter() {
                    kept.extend(
                        self.passes(token, monitor.is_alert(), known)?
                            .then_some(token),
                    );
                }
                Ok((!kept.is_empty()).then(|| Allowed::Few(kept.into())))
            }
            Some(Allowed::Mask(mut words)) => {
                let mask = Arc::make_mut(&mut words);
                for token in self.suspects(&monitor) {
                    let (word, bit) = (token as usize / 32, 1 << (token % 32));
                    if mask[word] & bit != 0 && !self.passes(token, false, known)? {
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
        let passes = tokens.is_empty()
            || self.checks.is_none()
            || self.is_certain_to_pass(Preview::default())?;
        Ok(if passes { tokens } else { Vec::new() })
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        self.grammar.consume(token)?;
        let more = Preview {
            added: self.grammar.text()[self.text.len()..].to_vec(),
            held: self.grammar.held().to_vec(),
        };
        let monitor = self.after(&more);
        self.text.extend(more.added);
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
        self.mark_progress();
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
