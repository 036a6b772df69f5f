//! Tokens that are found in the text by their spelling, before anything else is done to it.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use serde::Deserialize;

use crate::error::{ErrorKind, Result};

/// An entry of `added_tokens` in `tokenizer.json`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Marker {
    pub id: u32,
    #[serde(rename = "content")]
    pub spelling: String,
    #[serde(rename = "special")]
    pub control: bool,
    #[serde(rename = "lstrip")]
    pub eats_space_before: bool,
    #[serde(rename = "rstrip")]
    pub eats_space_after: bool,
    pub single_word: bool,
}

/// Mistral's turn markers, which no pattern tells from other words in brackets.
const BRACKETED: [&str; 7] = [
    "[INST]",
    "[/INST]",
    "[SYSTEM_PROMPT]",
    "[/SYSTEM_PROMPT]",
    "[TOOL_CALLS]",
    "[TOOL_RESULTS]",
    "[/TOOL_RESULTS]",
];

/// Publishers often leave turn markers unflagged; a user's text must not produce them either.
pub fn looks_like_control(spelling: &str) -> bool {
    let between = |open, close| spelling.starts_with(open) && spelling.ends_with(close);
    between("<|", "|>")
        || between("<｜", "｜>")
        || between("[|", "|]")
        || between("<", "_of_turn>")
        || BRACKETED.contains(&spelling)
}

impl Marker {
    /// Whether the token stands for its spelling and nothing more.
    pub fn is_literal(&self) -> bool {
        !self.eats_space_before && !self.eats_space_after
    }
}

pub struct Markers {
    markers: Vec<Marker>,
    finder: AhoCorasick,
}

impl Markers {
    /// `markers` are in the order of their ids.
    pub fn new(markers: Vec<Marker>) -> Result<Self> {
        let finder = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(markers.iter().map(|marker| &marker.spelling))
            .map_err(|error| {
                ErrorKind::InvalidModelFile
                    .because(format!("the tokenizer's added tokens: {error}"))
            })?;
        Ok(Self { markers, finder })
    }

    pub fn iter(&self) -> impl Iterator<Item = &Marker> {
        self.markers.iter()
    }

    pub fn contains(&self, token: u32) -> bool {
        self.markers
            .binary_search_by_key(&token, |marker| marker.id)
            .is_ok()
    }

    pub fn id(&self, spelling: &str) -> Option<u32> {
        let found = self.finder.find(spelling)?;
        (found.len() == spelling.len()).then(|| self.markers[found.pattern()].id)
    }

    /// Appends the markers of `text` that are `wanted`. `plain` encodes each non-empty stretch
    /// around them.
    pub fn encode<'a>(
        &self,
        text: &'a str,
        wanted: impl Fn(&Marker) -> bool,
        tokens: &mut Vec<u32>,
        plain: impl Fn(&'a str, &mut Vec<u32>) -> Result<()>,
    ) -> Result<()> {
        let is_word = |character: char| character.is_alphanumeric() || character == '_';
        let mut done = 0;
        for found in self.finder.find_iter(text) {
            let marker = &self.markers[found.pattern()];
            let (before, after) = (&text[..found.start()], &text[found.end()..]);
            let inside_word =
                marker.single_word && (before.ends_with(is_word) || after.starts_with(is_word));
            if found.start() < done || inside_word || !wanted(marker) {
                continue;
            }
            let between = if marker.eats_space_before {
                before[done..].trim_end()
            } else {
                &before[done..]
            };
            if !between.is_empty() {
                plain(between, tokens)?;
            }
            tokens.push(marker.id);
            let rest = match marker.eats_space_after {
                true => after.trim_start(),
                false => after,
            };
            done = text.len() - rest.len();
        }
        if done < text.len() {
            plain(&text[done..], tokens)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_that_of_the_first_marker_with_the_whole_spelling() {
        let marker = |(spelling, id): (&str, u32)| Marker {
            id,
            spelling: spelling.into(),
            ..Marker::default()
        };
        let markers = ["<a>", "<a><b>", "<a>"].into_iter().zip(7..).map(marker);
        let markers = Markers::new(markers.collect()).unwrap();
        let ids = ["<a>", "<a><b>", "<a> ", " <a>", "<a", ""].map(|text| markers.id(text));
        assert_eq!(ids, [Some(7), Some(8), None, None, None, None]);
    }
}
