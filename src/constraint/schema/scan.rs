//! Follows the structure of JSON text that a grammar has already let through.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A value starts at this byte.
    Opened,
    /// The innermost value ended just before this offset.
    Closed(usize),
    /// A key ended with this byte.
    Key,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inside {
    #[default]
    Nothing,
    String,
    Escape,
}

impl Inside {
    pub fn after(self, byte: u8) -> Self {
        match (self, byte) {
            (Self::Nothing, b'"') | (Self::Escape, _) => Self::String,
            (Self::String, b'"') => Self::Nothing,
            (Self::String, b'\\') => Self::Escape,
            _ => self,
        }
    }
}

/// How many characters start in this piece of a string's spelling.
pub fn characters(mut spelling: &[u8]) -> usize {
    let mut count = 0;
    while let [first, ..] = spelling {
        count += usize::from(first & 0xC0 != 0x80);
        let length = match spelling {
            [b'\\', b'u', ..] => 6,
            [b'\\', ..] => 2,
            _ => 1,
        };
        spelling = spelling.get(length..).unwrap_or_default();
    }
    count
}

/// An unfinished value.
#[derive(Clone, Debug)]
pub struct Level {
    pub start: usize,
    /// The byte that it starts with.
    pub opener: u8,
    /// How many children have started.
    pub children: usize,
    /// The spelling of its latest key.
    pub key: Range<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Scanner {
    pub levels: Vec<Level>,
    pub inside: Inside,
    /// Where the unfinished key starts.
    key_start: Option<usize>,
    value_is_due: bool,
}

impl Scanner {
    pub fn is_in_key(&self) -> bool {
        self.key_start.is_some()
    }

    /// Whether `byte` ends a number, `true`, `false` or `null`. Call `close` before `push` if so.
    pub fn ends_word(&self, byte: u8) -> bool {
        let is_word = |level: &Level| !b"\"[{".contains(&level.opener);
        b",]}".contains(&byte) && self.levels.last().is_some_and(is_word)
    }

    pub fn close(&mut self) {
        self.levels.pop();
    }

    /// After `Closed`, the value is still the last level until `close` is called.
    pub fn push(&mut self, byte: u8, offset: usize) -> Option<Event> {
        let before = self.inside;
        self.inside = before.after(byte);
        if before != Inside::Nothing {
            if self.inside != Inside::Nothing {
                return None;
            }
            let Some(start) = self.key_start.take() else {
                return Some(Event::Closed(offset + 1));
            };
            self.levels.last_mut()?.key = start..offset + 1;
            self.value_is_due = true;
            return Some(Event::Key);
        }
        let parent = self.levels.last().map(|level| level.opener);
        match (byte, parent) {
            (b' ' | b'\t' | b'\r' | b'\n' | b',' | b':', _) => return None,
            (b']' | b'}', _) => return Some(Event::Closed(offset + 1)),
            (_, Some(b'{')) if !self.value_is_due => {
                self.key_start = Some(offset);
                return None;
            }
            (_, None | Some(b'{' | b'[')) => {}
            _ => return None,
        }
        self.value_is_due = false;
        if let Some(parent) = self.levels.last_mut() {
            parent.children += 1;
        }
        self.levels.push(Level {
            start: offset,
            opener: byte,
            children: 0,
            key: 0..0,
        });
        Some(Event::Opened)
    }
}

impl Level {
    /// Its latest key, decoded.
    pub fn key(&self, text: &[u8]) -> String {
        serde_json::from_slice(&text[self.key.clone()]).unwrap_or_default()
    }
}
