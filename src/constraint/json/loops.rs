//! Tells a list that is caught in a loop from one whose repeats the input accounts for.

use std::sync::{LazyLock, OnceLock};

use regex::Regex;
use serde_json::Value;

use super::trail::Item;
use crate::constraint::schema::Schema;

/// How many surplus items in a row are a loop, where the input spells them and where it does not.
const LEAST_QUOTED_RUN: usize = 3;
const LEAST_INVENTED_RUN: usize = 4;
/// Numbers and options repeat by chance, so they must do so for longer, and in a fixed cycle.
const LEAST_CLOSED_RUN: usize = 24;
const MAX_PERIOD: usize = 6;
/// A larger number in the input is no count of items.
const MAX_COUNT: usize = 1000;
/// How near to an item its count stands in the input.
const COUNT_BYTES: usize = 20;

const NUMBERS: [(&str, usize); 22] = [
    ("twice", 2),
    ("two", 2),
    ("three", 3),
    ("four", 4),
    ("five", 5),
    ("six", 6),
    ("seven", 7),
    ("eight", 8),
    ("nine", 9),
    ("ten", 10),
    ("eleven", 11),
    ("twelve", 12),
    ("dozen", 12),
    ("fifteen", 15),
    ("twenty", 20),
    ("thirty", 30),
    ("forty", 40),
    ("fifty", 50),
    ("sixty", 60),
    ("eighty", 80),
    ("hundred", 100),
    ("thousand", 1000),
];

/// A count that stands just before or just after something: `3 x tea`, `tea x3`, `tea three times`.
static COUNTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    [
        r"([0-9]+|[a-z]+) ?[x×*]? $",
        r#"^[a-z"']{0,2} ?[x×*] ?([0-9]+)"#,
        r#"^[a-z"']{0,2},? (?:([0-9]+|[a-z]+) times|(twice))"#,
    ]
    .map(|source| Regex::new(source).expect("it is a literal"))
});

fn count(word: &str) -> Option<usize> {
    let named = NUMBERS.iter().find(|(name, _)| *name == word);
    let count = named.map(|&(_, count)| count).or(word.parse().ok());
    count.filter(|&count| count <= MAX_COUNT)
}

/// What the input has to say of an item.
#[derive(Clone, Copy, PartialEq)]
pub enum Support {
    /// It gives the item's text this many times.
    Quoted(usize),
    /// The item has free text, none of which it gives.
    Invented,
    /// The item has only numbers, booleans and options.
    Closed,
}

/// The input, in lower case.
pub struct Evidence<'a> {
    pub input: &'a str,
    pub schema: &'a Schema,
    /// Set on first use.
    pub longest_list: &'a OnceLock<usize>,
}

impl Evidence<'_> {
    pub fn support(&self, item: &[u8]) -> Support {
        let mut texts = self.texts(item);
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        let mut mentions = texts.iter().map(|text| self.mentions(&text.to_lowercase()));
        match mentions.find(|&times| times > 0) {
            Some(times) => Support::Quoted(times),
            None if texts.is_empty() => Support::Closed,
            None => Support::Invented,
        }
    }

    /// The free strings of a value, in order.
    pub fn texts(&self, value: &[u8]) -> Vec<String> {
        let mut unread = Vec::from_iter(serde_json::from_slice::<Value>(value));
        let mut texts = Vec::new();
        while let Some(value) = unread.pop() {
            match value {
                Value::String(text) if !text.is_empty() && !self.schema.is_option(&text) => {
                    texts.push(text);
                }
                Value::Array(items) => unread.extend(items.into_iter().rev()),
                Value::Object(fields) => unread.extend(fields.into_values().rev()),
                _ => {}
            }
        }
        texts
    }

    fn mentions(&self, text: &str) -> usize {
        let input = self.input;
        let times = |(at, _)| {
            let before =
                &input[input.floor_char_boundary(usize::saturating_sub(at, COUNT_BYTES))..at];
            let after = &input[at + text.len()..];
            let counts = COUNTS.iter().zip([before, after, after]);
            let found = counts.filter_map(|(regex, text)| regex.captures(text));
            let words = found.filter_map(|found| found.get(1).or(found.get(2)));
            words
                .filter_map(|word| count(word.as_str()))
                .fold(1, usize::max)
        };
        input.match_indices(text).map(times).sum()
    }

    /// The most items that the input could call for: a number in it, or one for each of its parts.
    fn longest_list(&self) -> usize {
        *self.longest_list.get_or_init(|| {
            let words = self.input.split(|c: char| !c.is_alphanumeric());
            let parts = self
                .input
                .split(['\n', '.', ',', ';', '!', '?', '。', '、']);
            let parts = parts.filter(|part| !part.trim().is_empty()).count();
            words.filter_map(count).fold(parts, usize::max)
        })
    }

    /// Whether nothing accounts for an item at `index` that came `copies` times before.
    pub fn is_surplus(&self, item: &[u8], index: usize, copies: usize) -> bool {
        copies > 0
            && match self.support(item) {
                Support::Quoted(times) => copies >= times,
                Support::Invented | Support::Closed => index >= self.longest_list(),
            }
    }

    /// How many of the last items are a loop. `items` come latest first.
    pub fn looping(&self, text: &[u8], items: &[&Item]) -> Option<usize> {
        let spelling = |item: &Item| &text[item.range.clone()];
        let surplus = items.first().map_or(0, |last| last.surplus);
        if surplus < LEAST_QUOTED_RUN {
            return None;
        }
        let cycle = |period| {
            let pairs = items.iter().zip(items.iter().skip(period));
            pairs
                .take_while(|(a, b)| spelling(a) == spelling(b))
                .count()
        };
        let (run, least) = match self.support(spelling(items[0])) {
            Support::Quoted(_) => (surplus, LEAST_QUOTED_RUN),
            Support::Invented => (surplus, LEAST_INVENTED_RUN),
            Support::Closed => ((1..=MAX_PERIOD).map(cycle).max()?, LEAST_CLOSED_RUN),
        };
        Some(run.min(surplus).min(items.len() - 1)).filter(|&run| run >= least)
    }
}
