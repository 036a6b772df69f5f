//! Takes back what would be valid and wrong: a string that is cut inside a word, the repeats of a
//! list in a loop, and a value that stands in for one that the input does not give.
//!
//! Each is a dead end to the decode loop. The retreat from it leaves a `Steer`, which holds the
//! next tokens to some text or keeps them from it.

use std::sync::{Arc, OnceLock};

use serde_json::Value;

use super::checked::Checked;
use super::clipping;
use super::loops::{Evidence, Support};
use super::trail::{Item, Landmark, Step, Trail};
use crate::backend::Allowed;
use crate::constraint::schema::{Level, Schema, StringBound};
use crate::constraint::vocabulary::Vocabulary;
use crate::constraint::{Matcher, Proposal, Revisions};
use crate::error::{Error, RefusalKind, Result};

/// The most revisions in a row that get no further than an earlier one.
const MAX_STALLED: usize = 32;
/// How often a list may go on with a new item after a loop.
const MAX_FRESH_STARTS: usize = 2;

#[derive(Clone)]
enum Cause {
    Clipped,
    /// The list that starts at `list` keeps its items up to `end`.
    Looped {
        list: usize,
        end: usize,
    },
}

/// What the normalized text must start with, or must not.
#[derive(Clone)]
struct Steer {
    text: Vec<u8>,
    is_wanted: bool,
    /// How much of `text` is to be kept as it was written, at most.
    kept: usize,
}

#[derive(Clone)]
struct Revision {
    cause: Cause,
    pointer: String,
    /// The best first. The first that the constraint allows is taken.
    ways: Vec<Steer>,
}

/// A revision that holds while the output has at least this many tokens.
struct Made {
    tokens: usize,
    cause: Cause,
    pointer: String,
    steer: Steer,
}

pub struct Reviser {
    inner: Checked,
    schema: Arc<Schema>,
    vocabulary: Arc<Vocabulary>,
    input: Arc<str>,
    lowercase_input: OnceLock<String>,
    longest_list: OnceLock<usize>,
    tokens: Vec<u32>,
    trail: Trail,
    /// The revision to make, and after how many tokens it was found.
    due: Option<(usize, Revision)>,
    made: Vec<Made>,
    stalled: usize,
    furthest: usize,
}

impl Reviser {
    pub fn new(inner: Checked, input: Arc<str>) -> Self {
        Self {
            schema: inner.grammar.schema.clone(),
            vocabulary: inner.grammar.vocabulary.clone(),
            inner,
            input,
            lowercase_input: OnceLock::new(),
            longest_list: OnceLock::new(),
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
        self.inner.grammar.held().is_empty()
            && (self.bound(step).zip(step.open_string().map(length)))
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
        let closed = clipping::cuts(&text, &wish, &self.input)
            .into_iter()
            .map(|end| {
                let value = Value::from(&text[..end]).to_string();
                let text = [&self.text()[..string.start], value.as_bytes()].concat();
                Steer::toward(text, 1)
            });
        Some(Revision {
            cause: Cause::Clipped,
            pointer: self.schema.site(self.text(), parents).pointer,
            ways: closed.filter(|way| way.kept >= floor).collect(),
        })
    }

    /// Follows the text of the last token, and notes the first revision that it calls for.
    fn advance(&mut self) {
        let (text, schema) = (self.inner.grammar.text(), &*self.schema);
        let (made, due, tokens) = (&self.made, &mut self.due, self.tokens.len());
        let evidence = || Evidence {
            input: (self.lowercase_input).get_or_init(|| self.input.to_lowercase()),
            schema,
            longest_list: &self.longest_list,
        };
        self.trail.advance(text, |trail, levels, landmark| {
            let Some(list) = levels.last().filter(|level| level.opener == b'[') else {
                return;
            };
            let lists = Lists {
                text,
                levels,
                list,
                made,
                evidence: evidence(),
            };
            let revision = match landmark {
                Landmark::Value(range) => lists.add_item(trail, range),
                Landmark::Comma => lists.end_loop(trail),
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
            Cause::Looped { .. } => Ok(0),
        }
    }

    fn forget(&mut self, tokens: usize) {
        self.tokens.truncate(self.tokens.len() - tokens);
        let length = self.tokens.len();
        self.trail.truncate(length);
        self.due.take_if(|(found, _)| *found > length);
        self.made.retain(|made| made.tokens <= length);
    }

    /// How much of the text at `step` stays whatever a list in a loop gives back.
    fn settled_by_lists(&self, step: &Step) -> usize {
        let (text, levels) = (&self.text()[..step.length], &step.scanner.levels);
        let lists = (levels.iter().enumerate()).filter(|(_, level)| level.opener == b'[');
        let mut held = lists.filter_map(|(depth, list)| {
            let items = self.trail.items_of(list.start, Some(step));
            let last = items.clone().next()?;
            let open = levels
                .get(depth + 1)
                .map_or(&[][..], |item| &text[item.start..]);
            let may_repeat = (items.clone()).any(|item| text[item.range.clone()].starts_with(open));
            let kept = items.clone().nth(last.surplus).or(items.last())?;
            (may_repeat || is_fresh_start(&self.made, last.range.end)).then_some(kept.range.end)
        });
        held.next().unwrap_or(step.length)
    }
}

impl Steer {
    /// Toward `text`, whose last `added` bytes are new.
    fn toward(text: Vec<u8>, added: usize) -> Self {
        Self {
            kept: text.len() - added,
            text,
            is_wanted: true,
        }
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

/// Whether the next item after the offset `after` stands in place of a loop.
fn is_fresh_start(made: &[Made], after: usize) -> bool {
    (made.iter().rev()).any(|made| matches!(made.cause, Cause::Looped { end, .. } if end == after))
}

/// The innermost open value, which is a list.
struct Lists<'a> {
    text: &'a [u8],
    levels: &'a [Level],
    list: &'a Level,
    made: &'a [Made],
    evidence: Evidence<'a>,
}

impl Lists<'_> {
    fn revision(&self, last_kept: &Item, fresh_start: Option<Steer>) -> Revision {
        let (list, end) = (self.list.start, last_kept.range.end);
        let closed = Steer::toward([&self.text[..end], b"]"].concat(), 1);
        let parents = &self.levels[..self.levels.len() - 1];
        Revision {
            cause: Cause::Looped { list, end },
            pointer: self.evidence.schema.site(self.text, parents).pointer,
            ways: fresh_start.into_iter().chain([closed]).collect(),
        }
    }

    /// Closes the list if the item that stands in place of a loop is no better than it.
    fn add_item(&self, trail: &mut Trail, range: std::ops::Range<usize>) -> Option<Revision> {
        let (item, index) = (&self.text[range.clone()], self.list.children - 1);
        let earlier = trail.items_of(self.list.start, None);
        let spelling = |item: &Item| &self.text[item.range.clone()];
        let copies = earlier.clone().filter(|it| spelling(it) == item).count();
        let parents = &self.levels[..self.levels.len() - 1];
        let is_surplus = self.evidence.is_surplus(item, index, copies)
            && index >= self.evidence.schema.site(self.text, parents).min_items();
        let last = earlier.clone().next();
        let surplus = usize::from(is_surplus) * (1 + last.map_or(0, |last| last.surplus));
        let is_quoted = |item| matches!(self.evidence.support(item), Support::Quoted(_));
        let revision = last
            .filter(|last| is_fresh_start(self.made, last.range.end))
            .filter(|last| copies > 0 || (is_quoted(spelling(last)) && !is_quoted(item)))
            .map(|last| self.revision(last, None));
        drop(earlier);
        trail.items.push(Item {
            list: self.list.start,
            range,
            surplus,
        });
        revision
    }

    fn end_loop(&self, trail: &Trail) -> Option<Revision> {
        let items = trail.items_of(self.list.start, None);
        items.clone().next().filter(|last| last.surplus > 0)?;
        let items = Vec::from_iter(items);
        let run = self.evidence.looping(self.text, &items)?;
        let (last_kept, first_repeat) = (items[run], &items[run - 1].range);
        let is_own = |made: &&Made| matches!(made.cause, Cause::Looped { list, .. } if list == self.list.start);
        let may_go_on = self.made.iter().filter(is_own).count() < MAX_FRESH_STARTS
            && std::env::var_os("NO_FRESH").is_none();
        // The repeat is forbidden from its first word on: any later, the model would misspell it.
        let repeat = &self.text[first_repeat.clone()];
        let texts = self.evidence.texts(repeat);
        let start = texts.first().filter(|_| may_go_on).and_then(|text| {
            let word = Value::from(text.split(' ').next()).to_string();
            let word = &word.as_bytes()[..word.len() - 1];
            Some(memchr::memmem::find(repeat, word)? + word.len())
        });
        let fresh_start = start.map(|length| Steer {
            text: self.text[..first_repeat.start + length].to_vec(),
            is_wanted: false,
            kept: last_kept.range.end,
        });
        Some(self.revision(last_kept, fresh_start))
    }
}

impl Matcher for Reviser {
    fn allowed(&mut self) -> Result<Option<Allowed>> {
        if self.due.is_some() {
            return Ok(None);
        }
        let allowed = self.inner.allowed()?;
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

    fn needs_review(&mut self) -> bool {
        self.is_near_bound() && !self.steer().is_some_and(|(_, is_wanted)| is_wanted)
    }

    fn review(&mut self, proposal: &Proposal) -> Result<bool> {
        if proposal.wish != proposal.token {
            let revision = self.clipping(proposal.wish);
            self.due = revision.map(|revision| (self.tokens.len(), revision));
        }
        Ok(self.due.is_none())
    }

    fn retreat(&mut self) -> Result<Option<usize>> {
        if let Some((_, revision)) = self.due.take() {
            return self.revise(revision).map(Some);
        }
        let taken = self.inner.retreat()?;
        self.forget(self.tokens.len() - self.inner.grammar.consumed());
        Ok(taken)
    }

    /// Each kind of retreat can change what the next would take back, so their reaches add up.
    fn unsettled(&self) -> usize {
        let grammar = &self.inner.grammar;
        let step = &self.trail.steps[self.tokens.len() - self.inner.unsettled()];
        let by_clipping = match (step.open_string(), self.bound(step)) {
            (Some((string, _)), Some(_)) => string
                .start
                .max(step.length.saturating_sub(clipping::REACH)),
            _ => step.length,
        };
        let step = &self.trail.steps[grammar.tokens_within(by_clipping)];
        let settled = grammar.tokens_within(self.settled_by_lists(step));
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
            };
            if !pointers.contains(&made.pointer) {
                pointers.push(made.pointer.clone());
            }
        }
        revisions
    }
}
