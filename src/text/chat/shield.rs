//! Keeps users' text from becoming control tokens on its way through a chat template.
//!
//! Every character that could start a control token is swapped for a stand-in before rendering,
//! and swapped back once the template's own control tokens have been found. Hiding whole spellings
//! would not do: templates join, trim and edit text, and could put one together. Since the text is
//! whole again before it is cut into words, the tokens across each join are the natural ones.

use std::borrow::Cow;

use rustc_hash::FxHashSet;
use serde_json::{Map, Value};

use super::{Function, Message, ToolCall};
use crate::error::{ErrorKind, Result};
use crate::text::Tokenizer;
use crate::text::jinja::STAND_INS;

/// Templates look for these in messages.
const TAGS: [&str; 4] = ["<think>", "</think>", "<tool_response>", "</tool_response>"];

pub struct Shield<'a> {
    tokenizer: &'a Tokenizer,
    /// Stands for nothing, so it marks a place or keeps two texts apart.
    pub blank: char,
    /// Those of `TAGS` that start no control token, and so need no hiding.
    plain_tags: Vec<&'static str>,
    /// Each first character of a control token, and its stand-in.
    swaps: Vec<(char, char)>,
}

impl<'a> Shield<'a> {
    /// No stand-in occurs in `texts`.
    pub fn new(tokenizer: &'a Tokenizer, texts: [&str; 2]) -> Result<Self> {
        let taken: FxHashSet<char> = texts
            .into_iter()
            .flat_map(str::chars)
            .filter(|character| STAND_INS.contains(character))
            .collect();
        let spellings = || tokenizer.control.iter().map(|marker| &marker.spelling);
        let mut firsts = Vec::from_iter(spellings().filter_map(|it| it.chars().next()));
        firsts.sort_unstable();
        firsts.dedup();
        let mut free = STAND_INS.filter(|character| !taken.contains(character));
        let swaps: Vec<_> = firsts.iter().copied().zip(&mut free).collect();
        let Some(blank) = free.next() else {
            return Err(ErrorKind::InvalidInput
                .because("the prompt holds every private-use character; remove some"));
        };
        let is_plain = |tag: &&str| !spellings().any(|it| it.starts_with(tag));
        Ok(Self {
            tokenizer,
            blank,
            plain_tags: TAGS.into_iter().filter(is_plain).collect(),
            swaps,
        })
    }

    pub fn hide_message(&self, turn: &Message) -> Message {
        let name = |name: &Option<String>| name.as_deref().map(|name| self.hide_name(name));
        let call = |call: &ToolCall| ToolCall {
            id: name(&call.id),
            function: Function {
                name: self.hide_name(&call.function.name),
                arguments: self.hide_object(&call.function.arguments),
            },
        };
        Message {
            role: turn.role,
            content: self.hide(&turn.content),
            name: name(&turn.name),
            tool_calls: turn.tool_calls.iter().map(call).collect(),
            tool_call_id: name(&turn.tool_call_id),
        }
    }

    fn hide_object(&self, fields: &Map<String, Value>) -> Map<String, Value> {
        let hide = |(key, value): (&String, _)| (self.hide_name(key), self.hide_value(value));
        fields.iter().map(hide).collect()
    }

    fn hide_value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.hide(text).into(),
            Value::Array(items) => items.iter().map(|item| self.hide_value(item)).collect(),
            Value::Object(fields) => self.hide_object(fields).into(),
            _ => value.clone(),
        }
    }

    /// A template may put a name between brackets of its own, as in `'<|' + name + '|>'`. Other
    /// names stay as they are, since templates compare and measure them.
    fn hide_name(&self, name: &str) -> String {
        let word = first_word(name);
        let is_marker = (self.tokenizer.control.iter()).any(|it| first_word(&it.spelling) == word);
        String::from_iter(is_marker.then_some(self.blank)) + &self.hide(name)
    }

    fn hide(&self, text: &str) -> String {
        let swap = |(start, character): (usize, char)| {
            let found = self.swaps.iter().find(|swap| swap.0 == character);
            let hidden = found.filter(|_| !self.starts_with_plain_tag(&text[start..]));
            hidden.map_or(character, |&(_, stand_in)| stand_in)
        };
        text.char_indices().map(swap).collect()
    }

    fn starts_with_plain_tag(&self, text: &str) -> bool {
        self.plain_tags.iter().any(|tag| text.starts_with(tag))
    }

    pub fn restore<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let text = match text.contains(self.blank) {
            true => text.replace(self.blank, "").into(),
            false => Cow::Borrowed(text),
        };
        self.swaps.iter().fold(text, |text, &(original, stand_in)| {
            if text.contains(stand_in) {
                text.replace(stand_in, original.encode_utf8(&mut [0; 4]))
                    .into()
            } else {
                text
            }
        })
    }
}

fn first_word(text: &str) -> Option<&str> {
    text.split(|character: char| !character.is_alphanumeric() && character != '_')
        .find(|word| !word.is_empty())
}
