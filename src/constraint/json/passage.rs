//! The user's text as the source of verbatim values.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use regex::Regex;
use serde_json::{Number, Value};

use super::clipping::is_unspaced;
use super::temporal::{self, Temporal};
use super::{evidence, number};
use crate::constraint::schema::Decimal;

/// Stands between two texts, and as `NO_BYTE` in their spelling, which no string can match.
const SEPARATOR: char = '\0';
const NO_BYTE: u8 = 0xFF;
/// The length of `2024-12-25`.
const DATE_BYTES: usize = 10;

/// Where a value stands in the user's text.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub pointer: String,
    /// The name of the text.
    pub source: String,
    pub characters: Range<usize>,
}

/// What may happen before one byte of the spelling.
#[derive(Clone, Copy, Default)]
struct Border {
    /// In the text.
    offset: u32,
    may_end: bool,
    /// The length of the line break that is spelled from here, if one is.
    line_break: u8,
}

pub struct Passage {
    /// Whether the values of a schema that says nothing of it are verbatim.
    pub is_default: bool,
    text: String,
    /// Each text's name, and where it starts.
    names: Vec<(String, usize)>,
    /// The text as a JSON string spells it.
    spelling: Vec<u8>,
    /// One for each byte of `spelling`, and one for its end.
    borders: Vec<Border>,
    /// Where in `spelling` a span may start.
    starts: Vec<usize>,
    numbers: OnceLock<Vec<(Number, Range<usize>)>>,
    temporal: OnceLock<Temporal>,
}

fn is_one_word(before: char, after: char) -> bool {
    // A combining accent or a joiner belongs to the letter or the emoji before it.
    let joins = |it: char| unicode_normalization::char::is_combining_mark(it) || it == '\u{200D}';
    let is_letter = |it: char| (it.is_alphanumeric() || joins(it)) && !is_unspaced(it);
    joins(after) || before == '\u{200D}' || is_letter(before) && is_letter(after)
}

impl Passage {
    /// `texts` are pairs of a name and a text.
    pub fn new<'a>(texts: impl Iterator<Item = (&'a str, &'a str)>, is_default: bool) -> Self {
        let (mut text, mut names) = (String::new(), Vec::new());
        for (name, part) in texts {
            names.push((name.to_owned(), text.len()));
            // A span that ran into the last white space could never end.
            text.extend([part.trim_end(), "\0"]);
        }
        let (mut spelling, mut borders, mut starts) = (Vec::new(), Vec::new(), Vec::new());
        let is_blank = |it: char| it.is_whitespace() || it == SEPARATOR;
        let mut before = SEPARATOR;
        for (offset, character) in text.char_indices() {
            let is_border = character == SEPARATOR || !is_one_word(before, character);
            starts.extend((is_border && !is_blank(character)).then_some(spelling.len()));
            borders.push(Border {
                offset: offset as u32,
                may_end: is_border && !is_blank(before),
                line_break: match character {
                    '\r' if text[offset..].starts_with("\r\n") => 4,
                    '\n' | '\r' => 2,
                    _ => 0,
                },
            });
            match character {
                SEPARATOR => spelling.push(NO_BYTE),
                '"' | '\\' | ..' ' => {
                    let quoted = Value::from(character.to_string()).to_string();
                    spelling.extend(&quoted.as_bytes()[1..quoted.len() - 1]);
                }
                _ => spelling.extend(character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
            borders.resize(spelling.len(), Border::default());
            before = character;
        }
        borders.push(Border::default());
        Self {
            is_default,
            text,
            names,
            spelling,
            borders,
            starts,
            numbers: OnceLock::new(),
            temporal: OnceLock::new(),
        }
    }

    pub(super) fn byte_at(&self, place: usize) -> Option<u8> {
        self.spelling
            .get(place)
            .copied()
            .filter(|&it| it != NO_BYTE)
    }

    pub(super) fn may_end(&self, place: usize) -> bool {
        self.borders[place].may_end
    }

    /// The place after `byte`, if the text has it at `place`. A space may stand for a line break.
    pub(super) fn after(&self, place: usize, byte: u8) -> Option<usize> {
        match self.borders[place].line_break {
            length @ 1.. if byte == b' ' => Some(place + usize::from(length)),
            _ => (self.byte_at(place) == Some(byte)).then_some(place + 1),
        }
    }

    /// Where the spelling has `content`, from a place at which a span may start.
    pub(super) fn matches(&self, content: &[u8]) -> impl Iterator<Item = Range<usize>> {
        self.starts.iter().filter_map(move |&start| {
            let end = (content.iter()).try_fold(start, |place, &byte| self.after(place, byte));
            Some(start..end?)
        })
    }

    /// The bytes of the text that give this JSON string or number, at each place that does.
    pub(super) fn find(&self, value: &[u8], is_temporal: bool) -> Vec<Range<usize>> {
        let [b'"', content @ .., b'"'] = value else {
            let value = serde_json::from_slice(value)
                .map(|it| Decimal::new(&it))
                .ok();
            let same = (self.numbers().iter()).filter(|(it, _)| Some(Decimal::new(it)) == value);
            return same.map(|(_, range)| range.clone()).collect();
        };
        let whole = self.matches(content).filter(|it| self.may_end(it.end));
        let offset = |place: usize| self.borders[place].offset as usize;
        let found = Vec::from_iter(whole.map(|it| offset(it.start)..offset(it.end)));
        match found.is_empty() && is_temporal {
            true => self.find_temporal(content).into_iter().collect(),
            false => found,
        }
    }

    /// A date and a time may stand apart, and a date alone gives its midnight.
    fn find_temporal(&self, value: &[u8]) -> Option<Range<usize>> {
        let place = |meant: &[u8]| {
            let spellings = self.temporal().values.starting_with(&[]).iter();
            // The model names the month after a date whose order is unclear.
            let written = (spellings.filter(|it| it.meant == meant))
                .filter_map(|it| str::from_utf8(&it.written).ok()?.split(" (").next());
            let found = (written.chain(str::from_utf8(meant)))
                .filter_map(|it| self.text.find(it).map(|start| start..start + it.len()));
            found.max_by_key(Range::len)
        };
        match value.split_at_checked(DATE_BYTES) {
            Some((date, [b'T', time @ ..])) if date[0].is_ascii_digit() => {
                let (date, midnight) = (place(date)?, time.starts_with(b"00:00:00"));
                let time = place(time).or(midnight.then(|| date.clone()))?;
                Some(date.start.min(time.start)..date.end.max(time.end))
            }
            _ => place(value),
        }
    }

    fn temporal(&self) -> &Temporal {
        self.temporal.get_or_init(|| temporal::find(&self.text))
    }

    /// In digits, with or without groups, or as one English word.
    fn numbers(&self) -> &[(Number, Range<usize>)] {
        static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"[0-9]+(?:\.[0-9]+)?|[[:alpha:]]+").expect("it is a literal")
        });
        self.numbers.get_or_init(|| {
            let grouped = (number::NUMBER.captures_iter(&self.text)).filter_map(|it| it.get(2));
            let mut numbers = Vec::new();
            for found in grouped.chain(PLAIN.find_iter(&self.text)) {
                let (word, range) = (found.as_str().to_lowercase(), found.range());
                let digits = match word.starts_with(char::is_alphabetic) {
                    true => evidence::number(&word).map(|it| it.to_string()),
                    false => Some(number::without_leading_zeros(
                        &word.replace([',', ' ', '\''], ""),
                    )),
                };
                let Some(digits) = digits else { continue };
                if self.text[..range.start].ends_with('-') {
                    let signed = range.start - 1..range.end;
                    numbers.extend(format!("-{digits}").parse().map(|it| (it, signed)));
                }
                numbers.extend(digits.parse().map(|it| (it, range)));
            }
            numbers
        })
    }

    /// The numbers, or the dates, times and durations, that the text gives, as JSON.
    pub(super) fn scalars(&self, is_temporal: bool) -> Vec<String> {
        if !is_temporal {
            return self
                .numbers()
                .iter()
                .map(|(it, _)| it.to_string())
                .collect();
        }
        let given = &self.temporal().given;
        let midnight = ["00:00:00Z".to_owned()];
        let moments = given.dates.iter().flat_map(|date| {
            (given.times.iter().chain(&midnight)).map(move |time| format!("{date}T{time}"))
        });
        let plain = given
            .dates
            .iter()
            .chain(&given.times)
            .chain(&given.durations);
        (plain.cloned().chain(moments.take(1000)))
            .map(|it| format!("\"{it}\""))
            .collect()
    }

    pub(super) fn span(&self, pointer: String, bytes: Range<usize>) -> Span {
        let index = self
            .names
            .partition_point(|&(_, start)| start <= bytes.start);
        let (source, offset) = self.names[index - 1].clone();
        let start = self.text[offset..bytes.start].chars().count();
        let characters = start..start + self.text[bytes].chars().count();
        Span {
            pointer,
            source,
            characters,
        }
    }
}
