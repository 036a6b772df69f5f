//! Keeps users' text from becoming control tokens on its way through a chat template.
//!
//! Every character that could start a control token is swapped for a stand-in before rendering,
//! and swapped back once the template's own control tokens have been found. Hiding whole spellings
//! would not do: templates join, trim and edit text, and could put one together. Since the text is
//! whole again before it is cut into words, the tokens across each join are the natural ones.

use std::borrow::Cow;

use rustc_hash::FxHashSet;

use super::Tokenizer;
use crate::error::{ErrorKind, Result};

/// The private-use planes.
const STAND_INS: std::ops::RangeInclusive<char> = '\u{f0000}'..='\u{10fffd}';

/// Templates look for these in messages.
const TAGS: [&str; 4] = ["<think>", "</think>", "<tool_response>", "</tool_response>"];

pub struct Shield {
    /// Those of `TAGS` that start no control token, and so need no hiding.
    plain_tags: Vec<&'static str>,
    /// Each first character of a control token, and its stand-in.
    swaps: Vec<(char, char)>,
}

impl Shield {
    /// No stand-in occurs in `texts`.
    pub fn new<'t>(tokenizer: &Tokenizer, texts: impl Iterator<Item = &'t str>) -> Result<Self> {
        let taken: FxHashSet<char> = texts
            .flat_map(str::chars)
            .filter(|character| STAND_INS.contains(character))
            .collect();
        let mut firsts: Vec<char> = tokenizer
            .control
            .iter()
            .filter_map(|marker| marker.spelling.chars().next())
            .collect();
        firsts.sort_unstable();
        firsts.dedup();
        let free = STAND_INS.filter(|character| !taken.contains(character));
        let swaps: Vec<_> = firsts.iter().copied().zip(free).collect();
        if swaps.len() < firsts.len() {
            return Err(ErrorKind::InvalidInput
                .because("the prompt holds every private-use character; remove some"));
        }
        let is_plain = |tag: &&str| {
            !tokenizer
                .control
                .iter()
                .any(|marker| marker.spelling.starts_with(tag))
        };
        Ok(Self {
            plain_tags: TAGS.into_iter().filter(is_plain).collect(),
            swaps,
        })
    }

    pub fn hide(&self, text: &str) -> String {
        let swap = |(start, character): (usize, char)| match self
            .swaps
            .iter()
            .find(|swap| swap.0 == character)
        {
            Some(&(_, stand_in)) if !self.starts_with_plain_tag(&text[start..]) => stand_in,
            _ => character,
        };
        text.char_indices().map(swap).collect()
    }

    fn starts_with_plain_tag(&self, text: &str) -> bool {
        self.plain_tags.iter().any(|tag| text.starts_with(tag))
    }

    pub fn restore<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.swaps
            .iter()
            .fold(Cow::Borrowed(text), |text, &(original, stand_in)| {
                if text.contains(stand_in) {
                    text.replace(stand_in, original.encode_utf8(&mut [0; 4]))
                        .into()
                } else {
                    text
                }
            })
    }
}
