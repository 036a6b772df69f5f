//! A place in a text, for messages.

use std::fmt::{self, Display};

/// Lines and columns count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: usize,
    pub line: usize,
    pub column: usize,
}

impl Position {
    pub fn of(text: &str, offset: usize) -> Self {
        let before = &text[..text.floor_char_boundary(offset)];
        let this_line = before.rsplit('\n').next().unwrap_or_default();
        Self {
            offset: before.len(),
            line: before.matches('\n').count() + 1,
            column: this_line.chars().count() + 1,
        }
    }
}

impl Display for Position {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "line {}, column {}", self.line, self.column)
    }
}
