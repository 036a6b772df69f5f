//! The input's quotes and backslashes, which a model copies into a string without escaping them.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::is_word;
use super::table::{Spelling, Table};

/// How much of the word before a mark must agree with the input.
const CONTEXT_BYTES: usize = 12;
/// The most punctuation between a mark and the words around it.
const MAX_PUNCTUATION: usize = 4;
/// What follows the end of a string in JSON.
const STRUCTURE: &[u8] = b",:]}";

/// By what stands before the mark.
#[derive(Default)]
pub struct Marks {
    tables: FxHashMap<u64, Table>,
    pub has_backslashes: bool,
}

impl Marks {
    /// The spellings that may follow `before` in a string, in which a quotation may be open.
    pub fn after(&self, before: &[u8], in_quotation: bool) -> Option<&Table> {
        (!self.tables.is_empty()).then(|| self.tables.get(&context(before, in_quotation)))?
    }
}

/// The last word and the last byte. What lies between them may be escaped on one side only.
fn context(before: &[u8], in_quotation: bool) -> u64 {
    let last = |text: &[u8], most, wanted| {
        let bytes = text.iter().rev().take(most);
        text.len() - bytes.take_while(|it| is_word(it) == wanted).count()
    };
    let word = &before[..last(before, MAX_PUNCTUATION, false)];
    let word = &word[last(word, CONTEXT_BYTES, true)..];
    FxBuildHasher.hash_one((word, before.last(), in_quotation))
}

pub fn find(input: &str) -> Marks {
    let mut found = FxHashMap::<u64, Vec<Spelling>>::default();
    let mut has_backslashes = false;
    for line in input.lines().map(str::as_bytes) {
        let mut add = |at: usize, quotations: &[bool], spelling: Spelling| {
            let before = &line[..at];
            // A string may begin with the word that the mark begins.
            let opens = before.last().is_none_or(|byte| b" \t([".contains(byte));
            for before in [before].into_iter().chain(opens.then_some(&[][..])) {
                for &in_quotation in quotations {
                    let spellings = found.entry(context(before, in_quotation)).or_default();
                    spellings.push(spelling.clone());
                }
            }
        };
        for (at, closes) in memchr::memchr_iter(b'"', line).zip([false, true].into_iter().cycle()) {
            for spelling in quote(&line[at + 1..], closes) {
                add(at, &[closes], spelling);
            }
        }
        for (at, spelling) in backslashes(line) {
            has_backslashes = true;
            add(at, &[false, true], spelling);
        }
    }
    let tables = (found.into_iter()).map(|(context, all)| (context, all.into_iter().collect()));
    Marks {
        tables: tables.collect(),
        has_backslashes,
    }
}

/// A quote with enough of what follows it that it cannot be the end of the string.
fn quote(after: &[u8], closes: bool) -> Vec<Spelling> {
    let is_punctuation = |byte: &&u8| !is_word(byte) && !matches!(byte, b'"' | b'\\' | ..b' ');
    let punctuation = after
        .iter()
        .take(MAX_PUNCTUATION)
        .take_while(is_punctuation);
    let punctuation = punctuation.count();
    let is_plain = |text: &[u8]| !text.iter().any(|byte| STRUCTURE.contains(byte));
    let to_word = (after.get(..=punctuation))
        .filter(|text| is_word(&text[punctuation]) && (closes || is_plain(text)))
        .map(<[u8]>::to_vec);
    let to_end = (0..=punctuation)
        .map(|length| &after[..length])
        .filter(|text| is_plain(text) && !text.contains(&b' '))
        .map(|text| [text, b"\""].concat());
    let literal =
        |rest: Vec<u8>| Spelling::new([b"\"", &rest[..]].concat(), [b"\\\"", &rest[..]].concat());
    to_word.into_iter().chain(to_end).map(literal).collect()
}

/// `\n` and its like are escapes in code and JSON, so they are literal only on a line that has a
/// path, or a backslash that can be no escape.
fn backslashes(line: &[u8]) -> Vec<(usize, Spelling)> {
    let mut single = Vec::new();
    let mut doubled = Vec::new();
    for at in memchr::memchr_iter(b'\\', line) {
        match line.get(at + 1) {
            _ if doubled.last() == Some(&at.wrapping_sub(1)) => {}
            Some(b'\\') => doubled.push(at),
            Some(b'"') => {}
            _ => single.push(at),
        }
    }
    let shows_a_path = |&at: &usize| {
        let word = line[..at].rsplit(|byte| b" \t\"'(=".contains(byte)).next();
        let is_root = match word.unwrap_or_default() {
            [drive, b':'] => drive.is_ascii_alphabetic(),
            [b'.'] | [b'.', b'.'] | [b'~'] | [b'%', .., b'%'] | [b'\\', b'\\', _, ..] => true,
            _ => false,
        };
        is_root || !line.get(at + 1).is_some_and(|next| b"ntru/".contains(next))
    };
    if !single.iter().any(shows_a_path) {
        return Vec::new();
    }
    let lone = single.into_iter().flat_map(|at| {
        let next = line.get(at + 1).copied().filter(|&next| next >= b' ');
        let ends = next.is_none_or(|next| next == b' ').then_some(b'"');
        (next.into_iter().chain(ends))
            .map(move |next| (at, Spelling::new([b'\\', next], [b'\\', b'\\', next])))
    });
    // The two that begin a network path.
    let shares = doubled.into_iter().filter_map(|at| {
        let next = line.get(at + 2).filter(|next| is_word(next))?;
        let begins = line[..at].last().is_none_or(|byte| *byte == b' ');
        let spelling = Spelling::new([b'\\', b'\\', *next], [br"\\\\", &[*next][..]].concat());
        begins.then_some((at, spelling))
    });
    lone.chain(shares).collect()
}
