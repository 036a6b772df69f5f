//! Holds values to the user's text: strings by the mask, and numbers and dates when they end.

use std::ops::Range;
use std::sync::Arc;

use toktrie::{Recognizer, SimpleVob};

use super::absence::{self, Draw};
use super::evidence;
use super::grammar::Grammar;
use super::passage::{Passage, Span};
use super::revision::{Cause, Revision, Steer};
use super::trail::{self, Step};
use crate::backend::Allowed;
use crate::constraint::Proposal;
use crate::constraint::schema::{Event, Inside, Level, Schema, Site};
use crate::error::{Error, RefusalKind, Result};

/// How far ahead a span is tried against a pattern or a length, and how far that is enough.
const MAX_LOOKAHEAD: usize = 1024;
const ENOUGH_LOOKAHEAD: usize = 64;
/// How many of the text's numbers or dates are tried in place of one that it lacks.
const MAX_SUBSTITUTES: usize = 64;
/// The odds of an empty value against a span, from which the span is taken back, by how often
/// its object has used it already. Small models put one name into every field.
const MAX_ODDS: [f64; 3] = [4.0, 0.3, 0.02];

pub struct Verbatim {
    passage: Arc<Passage>,
}

/// The places that give a finished value. `None` if it need not be verbatim.
fn places(passage: &Passage, site: &Site, value: &[u8]) -> Option<Vec<Range<usize>>> {
    let is_scalar = matches!(value[0], b'"' | b'-' | b'0'..=b'9');
    let is_free = is_scalar && site.is_verbatim(passage.is_default) && !site.lists(value);
    is_free.then(|| passage.find(value, site.is_temporal()))
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn not_given(pointer: String) -> Error {
    let mut refusal = RefusalKind::ConstraintDeadEnd.because(format!(
        "the value at {pointer:?} must be verbatim, and the text gives none that fits"
    ));
    refusal.pointer = Some(pointer);
    refusal.removed_by = Some("allowing null there, or `\"x-verbatim\": false`".into());
    refusal.into()
}

/// Finds each verbatim value of a finished output anew, and fails at one that the text lacks.
pub fn spans(passage: &Passage, schema: &Schema, text: &[u8]) -> Result<Vec<Span>> {
    let (mut spans, mut used) = (Vec::new(), Vec::new());
    for (range, parents) in trail::leaves(text) {
        let (site, value) = (schema.site(text, &parents), &text[range]);
        if let Some(places) = places(passage, &site, value).filter(|_| value != b"\"\"") {
            let fresh = places
                .iter()
                .find(|it| !used.iter().any(|other| overlap(it, other)));
            let Some(place) = fresh.or(places.first()) else {
                return Err(not_given(site.pointer));
            };
            used.push(place.clone());
            spans.push(passage.span(site.pointer, place.clone()));
        }
    }
    Ok(spans)
}

/// The ways to have no value at `start`.
fn omissions(text: &[u8], parents: &[Level], start: usize) -> Vec<Steer> {
    let list = parents.last().filter(|it| it.opener == b'[');
    let closing = list.map(|list| match list.children {
        1 => Steer::toward(&text[..list.start], b"[]"),
        _ => Steer::toward(&text[..start - ", ".len()], b"]"),
    });
    (closing
        .into_iter()
        .chain([Steer::toward(&text[..start], b"null")]))
    .collect()
}

impl Verbatim {
    pub fn new(passage: Arc<Passage>) -> Self {
        Self { passage }
    }

    /// Whether a string at `site` is a span, and not a date or perhaps an option.
    fn masks(&self, site: &Site) -> bool {
        site.is_verbatim(self.passage.is_default) && !site.is_temporal() && !site.lists_strings()
    }

    /// Those of `allowed` that keep every string a span. `None` if there are none.
    pub fn narrow(&self, allowed: Allowed, grammar: &mut Grammar, step: &Step) -> Option<Allowed> {
        let (schema, vocabulary) = (grammar.schema.clone(), grammar.vocabulary.clone());
        let tries = vocabulary.tries();
        let open = (step.open_string())
            .map(|(string, parents)| (string.start + 1, schema.site(grammar.text(), parents)))
            .filter(|(_, site)| self.masks(site));
        let mut mask = tries.no_tokens();
        match &open {
            Some((start, site)) => {
                let mut follower = self.follower(grammar, *start, site.restricts_strings());
                tries.all.find(&mut follower, &[], |token, _| {
                    mask.set(token as usize, allowed.contains(token));
                    false
                });
            }
            None => (allowed.tokens().into_iter()).for_each(|token| mask.allow_token(token)),
        }
        self.forbid_bad_openings(&mut mask, grammar, step);
        vocabulary.allowed(mask, false)
    }

    /// Follows the text from each place where the open string, whose content is at `start`, stands.
    fn follower(&self, grammar: &mut Grammar, start: usize, is_restricted: bool) -> Follower<'_> {
        let (passage, content) = (&*self.passage, grammar.text()[start..].to_vec());
        let ends = passage.matches(&content).map(|it| it.end);
        let places =
            match is_restricted {
                false => ends.map(|place| place..usize::MAX).collect(),
                true => grammar
                    .peek(&[], |parser| {
                        Vec::from_iter(ends.filter_map(|it| {
                            Some(it..reach(passage, parser, it, content.is_empty())?)
                        }))
                    })
                    .unwrap_or_default(),
            };
        Follower {
            passage,
            may_be_empty: content.is_empty(),
            stack: vec![Some(places)],
        }
    }

    /// A token may open a string and begin its content at once.
    fn forbid_bad_openings(&self, mask: &mut SimpleVob, grammar: &mut Grammar, step: &Step) {
        let (schema, vocabulary) = (grammar.schema.clone(), grammar.vocabulary.clone());
        let closing_quotes = usize::from(step.scanner.inside != Inside::Nothing);
        for token in vocabulary.tries().quoted().0.iter() {
            let written = vocabulary.text(token);
            let quotes = || {
                written[..written.len() - 1]
                    .iter()
                    .filter(|&&it| it == b'"')
                    .count()
            };
            if !mask.is_allowed(token) || quotes() <= closing_quotes {
                continue;
            }
            let added = grammar.preview(written).unwrap_or_default().added;
            let (text, mut scanner) = ([grammar.text(), &added].concat(), step.scanner.clone());
            for (offset, &byte) in text.iter().enumerate().skip(step.length) {
                if scanner.ends_word(byte) {
                    scanner.close();
                }
                let is_closed = matches!(scanner.push(byte, offset), Some(Event::Closed(_)));
                if let Some((string, parents)) = scanner.levels.split_last()
                    && string.opener == b'"'
                    && string.start >= step.length
                    && (is_closed || offset + 1 == text.len())
                    && self.masks(&schema.site(&text, parents))
                {
                    let content = &text[string.start + 1..offset + 1 - usize::from(is_closed)];
                    let fits = |it: Range<usize>| !is_closed || self.passage.may_end(it.end);
                    if !content.is_empty() && !self.passage.matches(content).any(fits) {
                        mask.disallow_token(token);
                    }
                }
                if is_closed {
                    scanner.close();
                }
            }
        }
    }

    /// The token that says in the text's own spelling what the model wished to write into a span.
    pub fn respelled(&self, proposal: &Proposal, grammar: &Grammar, step: &Step) -> Option<u32> {
        let (_, parents) = step
            .open_string()
            .filter(|_| !proposal.allowed.contains(proposal.wish))?;
        self.masks(&grammar.schema.site(grammar.text(), parents))
            .then_some(())?;
        let text = |token| grammar.vocabulary.text(token);
        let logit = |token: &u32| proposal.logits[*token as usize];
        (proposal.allowed.tokens().into_iter())
            .filter(|&token| respells(text(token), text(proposal.wish)))
            .max_by(|a, b| logit(a).total_cmp(&logit(b)))
    }

    /// The revision of an open string that no span can finish.
    pub fn dead_end(&self, schema: &Schema, text: &[u8], step: &Step) -> Option<Revision> {
        let (string, parents) = step.open_string()?;
        let site = schema.site(text, parents);
        self.masks(&site).then(|| Revision {
            cause: Cause::NotGiven,
            ways: omissions(text, parents, string.start),
            pointer: site.pointer,
        })
    }

    /// The revision of the value that has just ended.
    pub fn revision(
        &self,
        absence: &absence::Absence,
        parents: &[Level],
        range: Range<usize>,
    ) -> Option<Revision> {
        let (text, value) = (absence.text, &absence.text[range.clone()]);
        let site = absence.schema.site(text, parents);
        let places = places(&self.passage, &site, value)?;
        let mut ways = omissions(text, parents, range.start);
        let cause = if value == b"\"\"" {
            Cause::Absent
        } else if places.is_empty() {
            let mut given = self.passage.scalars(site.is_temporal());
            let written = String::from_utf8_lossy(value);
            given.sort_by_cached_key(|it| strsim::levenshtein(it, &written));
            given.dedup();
            // With its terminator, so that the model cannot add digits.
            for substitute in given.iter().take(MAX_SUBSTITUTES) {
                let endings: &[&str] = if value[0] == b'"' {
                    &[""]
                } else {
                    &[",", "}", "]"]
                };
                let whole = endings.iter().map(|ending| format!("{substitute}{ending}"));
                ways.extend(whole.map(|it| Steer::toward(&text[..range.start], it.as_bytes())));
            }
            Cause::NotGiven
        } else if is_doubtful(absence, parents, range, places.len()) {
            Cause::Absent
        } else {
            return None;
        };
        Some(Revision {
            cause,
            pointer: site.pointer,
            ways,
        })
    }
}

/// Whether the model would much rather have had no value. The text gives this one at `places` places.
fn is_doubtful(
    absence: &absence::Absence,
    parents: &[Level],
    value: Range<usize>,
    places: usize,
) -> bool {
    let list = parents
        .last()
        .filter(|it| it.opener == b'[' && it.children == 1);
    let Some((empty, written)) =
        Draw::weigh(absence.draws, list.map_or(value.start, |list| list.start))
    else {
        return false;
    };
    let object = parents.iter().rfind(|it| it.opener == b'{');
    let before = &absence.text[object.map_or(0, |it| it.start)..value.start];
    let value = &absence.text[value];
    let copies = before
        .windows(value.len())
        .filter(|it| value[0] == b'"' && *it == value);
    let repeats = (copies.count() / places).min(MAX_ODDS.len() - 1);
    empty >= MAX_ODDS[repeats] * written
}

/// Whether `token` begins the text's spelling of `wish`: in another letter case, or as a number's word.
fn respells(token: &[u8], wish: &[u8]) -> bool {
    let shared = token.len().min(wish.len());
    let word = String::from_utf8_lossy(token).trim_start().to_lowercase();
    let is_number = |it: usize| {
        wish.first().is_some_and(u8::is_ascii_digit) && it.to_string().as_bytes().starts_with(wish)
    };
    let is_recased =
        token[..shared] != wish[..shared] && token[..shared].eq_ignore_ascii_case(&wish[..shared]);
    is_recased || evidence::number(&word).is_some_and(is_number)
}

/// The furthest place after `start` at which both the text and the `parser` let the string end.
fn reach(
    passage: &Passage,
    parser: &mut impl Recognizer,
    start: usize,
    is_empty: bool,
) -> Option<usize> {
    let (mut place, mut pushed, mut reach) = (start, 0, None);
    while pushed < MAX_LOOKAHEAD && reach < Some(start + ENOUGH_LOOKAHEAD) {
        if passage.may_end(place) && (pushed > 0 || !is_empty) && parser.byte_allowed(b'"') {
            reach = Some(place);
        }
        let mut ways = passage.byte_at(place).into_iter().chain([b' ']);
        let Some(next) = ways.find_map(|it| {
            passage
                .after(place, it)
                .filter(|_| parser.try_push_byte(it))
        }) else {
            break;
        };
        (place, pushed) = (next, pushed + 1);
    }
    parser.pop_bytes(pushed);
    reach
}

/// Takes the bytes that go on with a span, and anything after a quote that ends one.
struct Follower<'a> {
    passage: &'a Passage,
    may_be_empty: bool,
    /// After each byte: each place in the text, up to how far it may go. `None` once it is closed.
    stack: Vec<Option<Vec<Range<usize>>>>,
}

impl Recognizer for Follower<'_> {
    fn try_push_byte(&mut self, byte: u8) -> bool {
        let is_first = self.may_be_empty && self.stack.len() == 1;
        let may_end = |places: &[Range<usize>]| {
            is_first || places.iter().any(|it| self.passage.may_end(it.start))
        };
        let next = match &self.stack[self.stack.len() - 1] {
            Some(places) if byte != b'"' || !may_end(places) => {
                let next = places
                    .iter()
                    .filter_map(|it| Some(self.passage.after(it.start, byte)?..it.end));
                Some(Vec::from_iter(next.filter(|it| it.start <= it.end)))
            }
            _ => None,
        };
        let fits = next.as_ref().is_none_or(|places| !places.is_empty());
        self.stack.extend(fits.then_some(next));
        fits
    }

    fn pop_bytes(&mut self, count: usize) {
        self.stack.truncate(self.stack.len() - count);
    }

    fn collapse(&mut self) {}

    fn trie_finished(&mut self) {}
}
