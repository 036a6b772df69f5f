//! Prompt-lookup drafting: guesses at what comes next, with no draft model.
//!
//! Text is matched as bytes, because the same words are split into other tokens after a quote
//! than after a space.

use memchr::memmem;
use rustc_hash::FxHashMap;

use super::field;
use super::output::Output;
use crate::backend::Allowed;
use crate::text::Tokenizer;

/// Stands between two texts. UTF-8 never holds it.
pub const BORDER: u8 = 0xff;

const MAX_LITERAL_BYTES: usize = 16 << 10;
const MAX_SEARCHED_BYTES: usize = 1 << 20;
const MAX_MATCHES: usize = 512;
const MAX_MATCH_BYTES: usize = 32;
/// Enough for the first token to be split as in the whole text.
const GUESS_BYTES: usize = 24;
/// The end of the prompt, in which the user's own words are looked for.
const MENTION_BYTES: usize = 400;
/// What ends a JSON value, the likeliest first.
const CLOSERS: [&str; 4] = ["\",", "\"}", ",", "}"];

/// The constraint's literals, the prompt and the output of one job.
pub struct Transcript {
    bytes: Vec<u8>,
    prompt_start: usize,
    output_start: usize,
    /// The written tokens that `bytes` ends with, and where each starts.
    tokens: Vec<(u32, usize)>,
}

impl Transcript {
    pub fn new(output: &Output) -> Self {
        let literals = output.constraint().map_or(&[][..], |it| it.literals());
        let bytes = literals.iter().flat_map(|it| it.bytes().chain([BORDER]));
        let mut bytes: Vec<u8> = bytes.take(MAX_LITERAL_BYTES).chain([BORDER]).collect();
        let prompt_start = bytes.len();
        bytes.extend(output.bytes_of(&output.tokens()[..output.prompt_length()]));
        Self {
            prompt_start,
            output_start: bytes.len(),
            bytes,
            tokens: Vec::new(),
        }
    }

    pub fn follow(&mut self, output: &Output) {
        let pairs = self.tokens.iter().zip(output.written());
        let same = pairs.take_while(|((old, _), new)| old == *new).count();
        if let Some(&(_, start)) = self.tokens.get(same) {
            self.bytes.truncate(start);
            self.tokens.truncate(same);
        }
        for &token in &output.written()[same..] {
            self.tokens.push((token, self.bytes.len()));
            self.bytes.extend(output.tokenizer.token_bytes(token));
        }
    }

    fn prompt(&self) -> &[u8] {
        &self.bytes[self.prompt_start..self.output_start]
    }

    fn source_at(&self, offset: usize) -> Source {
        match offset {
            _ if offset > self.output_start => Source::Output,
            _ if offset > self.prompt_start => Source::Prompt,
            _ => Source::Elsewhere,
        }
    }
}

/// How one guess turned out.
pub struct DraftVerdict {
    pub evidence: Evidence,
    pub right: bool,
}

pub struct Guess {
    /// The next token is guessed to be the first of these.
    bytes: Vec<u8>,
    pub evidence: Evidence,
}

/// The kinds of guess, whose rates of success are tracked apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Evidence {
    /// What followed an earlier occurrence of the last bytes.
    Copy {
        /// The base-2 logarithm of how many bytes match.
        match_size: u32,
        /// Whether the other matches, by weight, nearly all agree.
        undisputed: bool,
        source: Source,
        within_word: bool,
    },
    /// One of few allowed words, which the end of the prompt holds.
    Mention,
    /// What the prompt has after the key of the value that starts here.
    Field,
    /// The end of a value, where the text that it copies has punctuation.
    Closer { copy_allowed: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    Prompt,
    Output,
    /// Literals and earlier answers.
    Elsewhere,
}

impl Evidence {
    /// The chance of being right, before anything has been tracked.
    pub fn prior(self) -> f32 {
        match self {
            Self::Copy {
                match_size,
                undisputed,
                within_word,
                ..
            } => {
                let odds = [0.8, 0.8, 1.2, 1.4, 2.8, 9.0][match_size as usize]
                    * if undisputed { 1.0 } else { 0.33 }
                    * if within_word { 4.0 } else { 1.0 };
                odds / (1.0 + odds)
            }
            Self::Mention | Self::Field | Self::Closer { copy_allowed: true } => 0.6,
            Self::Closer { .. } => 0.7,
        }
    }
}

impl Guess {
    pub fn verdict(&self, drawn: &[u8]) -> DraftVerdict {
        DraftVerdict {
            evidence: self.evidence,
            right: self.bytes.starts_with(drawn),
        }
    }

    /// The token that the tokenizer would start with, or else the longest one allowed.
    pub fn token(&self, allowed: &Allowed, tokenizer: &Tokenizer) -> Option<u32> {
        let natural = *tokenizer.encode_exact(&self.bytes).ok()?.first()?;
        let shorter = (1..self.bytes.len())
            .rev()
            .filter_map(|length| tokenizer.token_id(str::from_utf8(&self.bytes[..length]).ok()?));
        let mut tokens = [natural].into_iter().chain(shorter);
        tokens.find(|&token| allowed.contains(token))
    }
}

/// At most one guess of each kind.
pub fn guesses(own: &Transcript, answers: &[u8], allowed: &Allowed, output: &Output) -> Vec<Guess> {
    let tokenizer = &*output.tokenizer;
    let mut votes = votes(own, answers);
    let closer = (votes.first())
        .filter(|vote| output.constraint().is_some() && ends_phrase(vote.bytes))
        .map(|vote| may_start(vote.bytes, allowed, tokenizer))
        .and_then(|copy_allowed| closer(allowed, tokenizer, copy_allowed));
    votes.retain(|vote| may_start(vote.bytes, allowed, tokenizer));
    let total: usize = votes.iter().map(|vote| vote.weight).sum();
    let in_word = own.bytes.last().is_some_and(is_word);
    let copy = votes.first().map(|vote| Guess {
        bytes: vote.bytes.to_vec(),
        evidence: Evidence::Copy {
            match_size: vote.matched.ilog2(),
            undisputed: vote.weight * 5 >= total * 4,
            source: vote.source,
            within_word: in_word && is_word(&vote.bytes[0]),
        },
    });
    let mention = match allowed {
        Allowed::Few(ids) if !in_word => mention(own, ids, tokenizer),
        _ => None,
    };
    let field = field::value_in(own.prompt(), &own.bytes[own.output_start..])
        .filter(|rest| !rest.is_empty() && may_start(rest, allowed, tokenizer))
        .map(|rest| Guess {
            bytes: rest[..rest.len().min(GUESS_BYTES)].to_vec(),
            evidence: Evidence::Field,
        });
    Vec::from_iter([copy, closer, mention, field].into_iter().flatten())
}

/// The matches that go on with one word.
struct Vote<'a> {
    weight: usize,
    /// These three describe the longest match.
    matched: usize,
    bytes: &'a [u8],
    source: Source,
}

/// What followed the transcript's last bytes elsewhere, the weightiest first.
fn votes<'a>(own: &'a Transcript, answers: &'a [u8]) -> Vec<Vote<'a>> {
    let context = &own.bytes[..];
    let word = context.iter().rev().take_while(|it| is_word(it)).count();
    // The start of a word is looked for whatever stands before it.
    let needle_length = if word == 0 { 2 } else { word.min(3) };
    let needle = &context[context.len().saturating_sub(needle_length)..];
    let mut votes: FxHashMap<&[u8], Vote> = FxHashMap::default();
    for (text, is_own) in [(answers, false), (context, true)] {
        let skipped = text.len().saturating_sub(MAX_SEARCHED_BYTES);
        let starts: Vec<usize> = memmem::find_iter(&text[skipped..], needle).collect();
        for start in &starts[starts.len().saturating_sub(MAX_MATCHES)..] {
            let end = skipped + start + needle.len();
            let following = text[end..].iter().take(GUESS_BYTES);
            let bytes = &text[end..end + following.take_while(|it| **it != BORDER).count()];
            let matched = match_length(context, &text[..end]);
            if bytes.is_empty() || matched < 2 {
                continue;
            }
            let source = match is_own {
                true => own.source_at(end),
                false => Source::Elsewhere,
            };
            let next_word = 1 + bytes[1..].iter().take_while(|it| is_word(it)).count();
            let vote = votes.entry(&bytes[..next_word]).or_insert(Vote {
                weight: 0,
                matched,
                bytes,
                source,
            });
            vote.weight += matched.pow(3) * if is_own { 4 } else { 1 };
            if matched >= vote.matched {
                (vote.matched, vote.bytes, vote.source) = (matched, bytes, source);
            }
        }
    }
    let mut votes: Vec<Vote> = votes.into_values().collect();
    votes.sort_unstable_by_key(|vote| (std::cmp::Reverse(vote.weight), vote.bytes));
    votes
}

/// How many last bytes two texts share. A word boundary just before them in both adds one.
fn match_length(a: &[u8], b: &[u8]) -> usize {
    let mut pairs = a.iter().rev().zip(b.iter().rev());
    let same = pairs.clone().take(MAX_MATCH_BYTES);
    let same = same.take_while(|(a, b)| a == b).count();
    let border = pairs
        .nth(same)
        .is_some_and(|(a, b)| !is_word(a) && !is_word(b));
    MAX_MATCH_BYTES.min(same + usize::from(border))
}

/// A quick test of whether an allowed token begins `bytes`.
fn may_start(bytes: &[u8], allowed: &Allowed, tokenizer: &Tokenizer) -> bool {
    match allowed {
        Allowed::Below(_) => true,
        Allowed::Few(ids) => (ids.iter()).any(|&id| bytes.starts_with(tokenizer.token_bytes(id))),
        Allowed::Mask(_) => str::from_utf8(&bytes[..1])
            .ok()
            .and_then(|first| tokenizer.token_id(first))
            .is_none_or(|token| allowed.contains(token)),
    }
}

fn ends_phrase(following: &[u8]) -> bool {
    matches!(
        following,
        [b'\n' | b'<', ..] | [b'.' | b',' | b';', b' ' | b'\n' | b'<', ..]
    )
}

fn closer(allowed: &Allowed, tokenizer: &Tokenizer, copy_allowed: bool) -> Option<Guess> {
    let is_allowed = |text| (tokenizer.token_id(text)).is_some_and(|id| allowed.contains(id));
    let closer = CLOSERS.into_iter().find(|text| is_allowed(text))?;
    Some(Guess {
        bytes: closer.into(),
        evidence: Evidence::Closer { copy_allowed },
    })
}

/// The allowed token that is the last word of the prompt, or the greater part of it.
fn mention(own: &Transcript, ids: &[u32], tokenizer: &Tokenizer) -> Option<Guess> {
    let prompt = own.prompt();
    let recent = &prompt[prompt.len().saturating_sub(MENTION_BYTES)..];
    let options: Vec<&[u8]> = (ids.iter().map(|&id| tokenizer.token_bytes(id)))
        .filter(|option| option.len() >= 3)
        .collect();
    let option = recent.rsplit(|byte| !is_word(byte)).find_map(|word| {
        let begins_word = |option: &&&[u8]| {
            let option = option.trim_ascii_start();
            let start = word.get(..option.len());
            2 * option.len() > word.len() && start.is_some_and(|it| it.eq_ignore_ascii_case(option))
        };
        options.iter().filter(begins_word).max_by_key(|it| it.len())
    })?;
    Some(Guess {
        bytes: option.to_vec(),
        evidence: Evidence::Mention,
    })
}

fn is_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || (0x80..BORDER).contains(byte)
}
