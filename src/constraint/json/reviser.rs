//! Takes back what would be valid and wrong: a string that is cut inside a word, the repeats of a
//! list in a loop, and a value that stands in for one that the input does not give.
//!
//! Each is a dead end to the decode loop. The retreat from it leaves a `Steer`, which holds the
//! next tokens to some text or keeps them from it.

use std::sync::Arc;

use serde_json::Value;

use super::absence::{self, Absence, Draw};
use super::checked::Checked;
use super::clipping;
use super::evidence::Evidence;
use super::loops::{self, List};
use super::passage::Passage;
use super::revision::{Cause, Made, Revision, Steer};
use super::trail::{Landmark, Step, Trail};
use super::transcription;
use super::verbatim::{self, Verbatim};
use crate::backend::Allowed;
use crate::constraint::schema::{Inside, Level, Schema, StringBound};
use crate::constraint::vocabulary::Vocabulary;
use crate::constraint::{Matcher, Proposal, Revisions, Task};
use crate::error::{Error, RefusalKind, Result};

/// The most revisions in a row that get no further than an earlier one.
const MAX_STALLED: usize = 32;

pub struct Reviser {
    inner: Checked,
    schema: Arc<Schema>,
    vocabulary: Arc<Vocabulary>,
    evidence: Evidence,
    task: Task,
    verbatim: Option<Verbatim>,
    draws: Vec<Draw>,
    tokens: Vec<u32>,
    trail: Trail,
    /// The revision to make, and after how many tokens it was found.
    due: Option<(usize, Revision)>,
    made: Vec<Made>,
    stalled: usize,
    furthest: usize,
}

impl Reviser {
    pub fn new(inner: Checked, input: Arc<str>, passage: Option<Arc<Passage>>) -> Self {
        Self {
            schema: inner.grammar.schema.clone(),
            vocabulary: inner.grammar.vocabulary.clone(),
            inner,
            evidence: Evidence::new(input),
            task: match &passage {
                Some(passage) if passage.is_default => Task::Extracting,
                _ => Task::Unknown,
            },
            verbatim: passage.map(Verbatim::new),
            draws: Vec::new(),
            tokens: Vec::new(),
            trail: Trail::new(),
            due: None,
            made: Vec::new(),
            stalled: 0,
            furthest: 0,
        }
    }

    fn text(&self) -> &[u8] {
        self.inner.grammar.text()
    }

    /// What is left of the latest steer, and whether it is wanted.
    fn steer(&self) -> Option<(Vec<u8>, bool)> {
        let steer = &self.made.last()?.steer;
        let rest = steer.text.strip_prefix(self.text())?;
        let rest = rest.strip_prefix(self.inner.grammar.held())?;
        (!rest.is_empty()).then(|| (rest.to_vec(), steer.is_wanted))
    }

    /// The open string's bound, if it has one.
    fn bound(&self, step: &Step) -> Option<StringBound<'_>> {
        let (_, parents) = step.open_string().filter(|_| self.schema.has_bounds)?;
        self.schema.site(self.text(), parents).string_bound()
    }

    /// The whole characters of the open string.
    fn open_string(&self) -> Option<String> {
        let (string, _) = self.trail.last().open_string()?;
        let spelled = self.text()[string.start..].utf8_chunks().next()?.valid();
        serde_json::from_str(&format!("{spelled}\"")).ok()
    }

    fn is_near_bound(&self) -> bool {
        let step = self.trail.last();
        let length = |(string, _): (&Level, _)| step.length - string.start;
        (self.bound(step).zip(step.open_string().map(length)))
            .is_some_and(|(bound, bytes)| bound.may_be_near(bytes))
    }

    /// The revision of a string that `wish` would take past its bound.
    fn clipping(&mut self, wish: u32) -> Option<Revision> {
        let wish = self.vocabulary.text(wish).to_vec();
        let wish = wish.split(|byte| b"\"\\\n".contains(byte)).next()?;
        if wish.is_empty() || self.inner.grammar.preview(wish).is_some() {
            return None;
        }
        let (step, text) = (self.trail.last(), self.open_string()?);
        let wish = String::from_utf8_lossy(wish);
        if !self.bound(step)?.is_passed(&text, &wish) {
            return None;
        }
        let (string, parents) = step.open_string()?;
        let floor = step.length.saturating_sub(clipping::REACH);
        let closed = clipping::cuts(&text, &wish, &self.evidence.input)
            .into_iter()
            .map(|end| {
                let value = Value::from(&text[..end]).to_string();
                let (kept, quote) = value.as_bytes().split_at(value.len() - 1);
                Steer::toward(&[&self.text()[..string.start], kept].concat(), quote)
            });
        Some(Revision {
            cause: Cause::Clipped,
            pointer: self.schema.site(self.text(), parents).pointer,
            ways: closed.filter(|way| way.kept >= floor).collect(),
        })
    }

    /// Where the value is due that the next draw makes empty or not.
    fn decision(&mut self) -> Option<usize> {
        let is_between = self.trail.last().scanner.inside == Inside::Nothing;
        let (tail, empties): (_, &[&[u8]]) = match self.text() {
            _ if self.task != Task::Extracting || !is_between => return None,
            [.., b':'] => (0, &[b" null", b" []"]),
            [.., b':', b' '] => (1, &[b"null", b"[]"]),
            [.., b':', b' ', b'['] => (2, &[b"]"]),
            _ => return None,
        };
        let value = self.text().len() - tail;
        (empties.iter().any(|empty| self.inner.allows(empty))).then_some(value)
    }

    /// Follows the text of the last token, and notes the first revision that it calls for.
    fn advance(&mut self) {
        let (text, schema, evidence) = (self.inner.grammar.text(), &*self.schema, &self.evidence);
        let (made, due, tokens) = (&self.made, &mut self.due, self.tokens.len());
        let (spellings, reads_temporal) = (
            &self.inner.grammar.spellings,
            self.task == Task::Extracting && schema.has_temporal,
        );
        let absence = Absence {
            text,
            schema,
            evidence,
            draws: &self.draws,
            task: self.task,
            has_precedent: made.iter().any(|made| matches!(made.cause, Cause::Absent)),
        };
        let verbatim = self.verbatim.as_ref();
        self.trail.advance(text, |trail, levels, landmark| {
            let list = levels
                .split_last()
                .filter(|(level, _)| level.opener == b'[');
            let list = list.map(|(level, parents)| List {
                text,
                level,
                parents,
                made,
                schema,
                evidence,
            });
            let revision = match landmark {
                Landmark::Value(range) => {
                    let looped = list.and_then(|list| list.add_item(trail, range.clone()));
                    let miscopied = || {
                        let is_temporal = reads_temporal
                            && text[range.start] == b'"'
                            && schema.site(text, levels).is_temporal();
                        is_temporal.then(|| {
                            transcription::revision(
                                text,
                                range.clone(),
                                &spellings.temporal().given,
                            )
                        })?
                    };
                    let unquoted =
                        verbatim.and_then(|it| it.revision(&absence, levels, range.clone()));
                    (unquoted
                        .or(looped)
                        .or_else(|| absence.revision(trail, levels, range.clone())))
                    .or_else(miscopied)
                }
                Landmark::Comma => list.and_then(|list| list.end_loop(trail)),
            };
            if due.is_none() {
                *due = revision.map(|revision| (tokens, revision));
            }
        });
    }

    /// How many tokens stay if the output takes this way, if the constraint allows it.
    fn try_way(&mut self, way: &Steer) -> Result<Option<usize>> {
        let kept = self.inner.grammar.tokens_within(way.kept);
        if !way.is_wanted {
            return Ok(Some(kept));
        }
        self.inner.rollback(self.tokens.len() - kept)?;
        let rest = way.text.strip_prefix(self.text());
        let is_allowed = rest.is_some_and(|rest| self.inner.allows(rest));
        for index in kept..self.tokens.len() {
            self.inner.consume(self.tokens[index])?;
        }
        Ok(is_allowed.then_some(kept))
    }

    fn revise(&mut self, revision: Revision) -> Result<usize> {
        let (length, reached) = (self.tokens.len(), self.text().len());
        self.stalled = if reached > self.furthest {
            0
        } else {
            self.stalled + 1
        };
        self.furthest = self.furthest.max(reached);
        let Revision {
            cause,
            pointer,
            ways,
        } = revision;
        for steer in ways {
            if self.stalled < MAX_STALLED
                && let Some(tokens) = self.try_way(&steer)?
            {
                self.inner.mark_progress();
                self.rollback(length - tokens)?;
                self.made.push(Made {
                    tokens,
                    cause,
                    pointer,
                    steer,
                });
                return Ok(length - tokens);
            }
        }
        match cause {
            Cause::Clipped => Err(cut_inside_word(pointer)),
            Cause::NotGiven => Err(verbatim::not_given(pointer)),
            _ => Ok(0),
        }
    }

    fn forget(&mut self, tokens: usize) {
        self.tokens.truncate(self.tokens.len() - tokens);
        let length = self.tokens.len();
        self.trail.truncate(length);

        self.due.take_if(|(found, _)| *found > length);
        self.made.retain(|made| made.tokens <= length);
        self.draws
            .truncate(self.draws.partition_point(|draw| draw.tokens < length));
    }
}

fn cut_inside_word(pointer: String) -> Error {
    let mut refusal = RefusalKind::Truncated.because(format!(
        "the string at {pointer:?} is longer than its schema allows, and cannot end at a word"
    ));
    refusal.pointer = Some(pointer);
    refusal.removed_by = Some("a larger maxLength, or a larger count in the pattern".into());
    refusal.into()
}

impl Matcher for Reviser {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        if self.due.is_some() {
            return Ok(None);
        }
        let mut allowed = self.inner.allowed()?;
        if let Some(verbatim) = &self.verbatim {
            let (grammar, step) = (&mut self.inner.grammar, self.trail.last());
            allowed = allowed.and_then(|it| verbatim.narrow(it, grammar, step));
        }
        let (Some(all), Some((rest, is_wanted))) = (&allowed, self.steer()) else {
            return Ok(allowed);
        };
        let mut steered = toktrie::SimpleVob::alloc(self.vocabulary.size() as usize);
        for token in all.tokens() {
            let text = self.vocabulary.text(token);
            let is_on_the_way = !text.is_empty() && rest.starts_with(text);
            let reaches = text.starts_with(&rest);
            steered.set(
                token as usize,
                if is_wanted {
                    is_on_the_way || reaches
                } else {
                    !reaches
                },
            );
        }
        // A text that the grammar forces cannot be avoided.
        Ok((self.vocabulary.allowed(steered, false)).or(allowed.filter(|_| !is_wanted)))
    }

    fn forced(&mut self) -> Result<Vec<u32>> {
        match self.due.is_some() || self.needs_review() {
            true => Ok(Vec::new()),
            false => self.inner.forced(),
        }
    }

    fn consume(&mut self, token: u32) -> Result<()> {
        self.inner.consume(token)?;
        self.tokens.push(token);
        self.advance();
        Ok(())
    }

    fn rollback(&mut self, tokens: usize) -> Result<()> {
        self.forget(tokens);
        self.inner.rollback(tokens)
    }

    fn is_complete(&mut self) -> bool {
        self.due.is_none() && self.inner.is_complete()
    }

    fn set_task(&mut self, task: Task) {
        self.task = task;
    }

    fn needs_review(&mut self) -> bool {
        if !self.inner.grammar.held().is_empty()
            || self.steer().is_some_and(|(_, is_wanted)| is_wanted)
        {
            return false;
        }
        let is_weighed = self.task == Task::Extracting
            && (absence::begins_string(&self.trail.steps) || self.decision().is_some())
            && self.inner.forced().is_ok_and(|forced| forced.is_empty());
        is_weighed || self.is_near_bound()
    }

    fn review(&mut self, proposal: &Proposal) -> Result<Option<u32>> {
        let (tokens, decision) = (self.tokens.len(), self.decision());
        let respelled = (self.verbatim.as_ref())
            .and_then(|it| it.respelled(proposal, &self.inner.grammar, self.trail.last()));
        // The model's own spelling says how sure of the value it is.
        let meant = Proposal {
            token: respelled.map_or(proposal.token, |_| proposal.wish),
            ..*proposal
        };
        if let Some(value) = decision.or(absence::weighed_value(&self.draws, self.trail.last())) {
            let place = (tokens, self.text().len(), value);
            self.draws.push(Draw::new(
                place,
                decision.is_some(),
                &meant,
                &self.vocabulary,
            ));
        }
        if proposal.wish != proposal.token && self.is_near_bound() {
            self.due = self
                .clipping(proposal.wish)
                .map(|revision| (tokens, revision));
        }
        Ok(self
            .due
            .is_none()
            .then_some(respelled.unwrap_or(proposal.token)))
    }

    fn retreat(&mut self) -> Result<Option<usize>> {
        let stuck = || {
            (self.verbatim.as_ref())?.dead_end(
                &self.schema,
                self.inner.grammar.text(),
                self.trail.last(),
            )
        };
        if let Some(revision) = self.due.take().map(|(_, it)| it).or_else(stuck) {
            return self.revise(revision).map(Some);
        }
        let taken = self.inner.retreat()?;
        self.forget(self.tokens.len() - self.inner.grammar.consumed());
        Ok(taken)
    }

    /// Each kind of retreat can change what the next would take back, so their reaches add up.
    fn unsettled(&self) -> usize {
        if self.verbatim.is_some() {
            return self.tokens.len();
        }
        let grammar = &self.inner.grammar;
        let step = &self.trail.steps[self.tokens.len() - self.inner.unsettled()];
        let by_clipping = match (step.open_string(), self.bound(step)) {
            (Some((string, _)), Some(_)) => string
                .start
                .max(step.length.saturating_sub(clipping::REACH)),
            _ => step.length,
        };
        let step = &self.trail.steps[grammar.tokens_within(by_clipping)];
        let may_be_miscopied = step.open_string().filter(|(_, parents)| {
            self.task == Task::Extracting
                && self.schema.has_temporal
                && self.schema.site(self.text(), parents).is_temporal()
        });
        let by_absence = absence::settled(self.text(), step, &self.draws, &self.schema, self.task)
            .min(may_be_miscopied.map_or(usize::MAX, |(string, _)| string.start));
        let step = &self.trail.steps[grammar.tokens_within(by_absence)];
        let settled =
            grammar.tokens_within(loops::settled(self.text(), step, &self.trail, &self.made));
        (self.tokens.len() - settled).max(self.inner.unsettled())
    }

    fn piece(&self, index: usize) -> Option<&[u8]> {
        self.inner.grammar.piece(index)
    }

    fn rest(&mut self) -> Vec<u8> {
        self.inner.grammar.rest()
    }

    fn revisions(&self) -> Revisions {
        let mut revisions = Revisions::default();
        for made in &self.made {
            let pointers = match made.cause {
                Cause::Clipped => &mut revisions.clipped,
                Cause::Looped { .. } => &mut revisions.looped,
                Cause::Absent | Cause::Miscopied | Cause::NotGiven => continue,
            };
            if !pointers.contains(&made.pointer) {
                pointers.push(made.pointer.clone());
            }
        }
        revisions
    }
}
