//! The structure of the normalized text after each token.

use std::ops::Range;

use crate::constraint::schema::{Event, Inside, Level, Scanner};

/// How many earlier items of all lists are looked through for those of one.
const MAX_LOOK_BACK: usize = 1024;

/// A finished item of a list.
pub struct Item {
    /// Where its list starts.
    pub list: usize,
    pub range: Range<usize>,
    /// How many items up to this one are repeats that nothing accounts for.
    pub surplus: usize,
}

#[derive(Clone, Default)]
pub struct Step {
    pub scanner: Scanner,
    /// Of the text.
    pub length: usize,
    items: usize,
}

impl Step {
    /// The string value that is open, and the values that hold it.
    pub fn open_string(&self) -> Option<(&Level, &[Level])> {
        let (last, parents) = self.scanner.levels.split_last()?;
        (last.opener == b'"' && self.scanner.inside != Inside::Nothing).then_some((last, parents))
    }
}

pub struct Trail {
    /// At the start and after each token.
    pub steps: Vec<Step>,
    pub items: Vec<Item>,
}

/// What a byte of the text completes.
pub enum Landmark {
    Value(Range<usize>),
    /// The comma after an item.
    Comma,
}

/// Each value of a whole text that holds no other, with the values that hold it.
pub fn leaves(text: &[u8]) -> Vec<(Range<usize>, Vec<Level>)> {
    let mut leaves = Vec::new();
    // The comma ends a number that stands alone.
    Trail::new().advance(&[text, b","].concat(), |_, parents, landmark| {
        if let Landmark::Value(range) = landmark
            && (range.len() == 2 || !b"[{".contains(&text[range.start]))
        {
            leaves.push((range, parents.to_vec()));
        }
    });
    leaves
}

impl Trail {
    pub fn new() -> Self {
        Self {
            steps: vec![Step::default()],
            items: Vec::new(),
        }
    }

    pub fn last(&self) -> &Step {
        &self.steps[self.steps.len() - 1]
    }

    /// Adds the step that ends with `text`. `visit` gets the values that are open at each landmark.
    pub fn advance(&mut self, text: &[u8], mut visit: impl FnMut(&mut Self, &[Level], Landmark)) {
        let mut scanner = self.last().scanner.clone();
        for (offset, &byte) in text.iter().enumerate().skip(self.last().length) {
            let mut close = |scanner: &mut Scanner, end| {
                let start = scanner.levels.last().map_or(0, |level| level.start);
                scanner.close();
                visit(self, &scanner.levels, Landmark::Value(start..end));
            };
            if scanner.ends_word(byte) {
                close(&mut scanner, offset);
            }
            let is_comma = byte == b',' && scanner.inside == Inside::Nothing;
            if let Some(Event::Closed(end)) = scanner.push(byte, offset) {
                close(&mut scanner, end);
            }
            if is_comma && scanner.levels.last().is_some_and(|it| it.opener == b'[') {
                visit(self, &scanner.levels, Landmark::Comma);
            }
        }
        self.steps.push(Step {
            scanner,
            length: text.len(),
            items: self.items.len(),
        });
    }

    /// Where the first token of a string's content ends. That is the place to forbid the string:
    /// any later, it would only be misspelled.
    pub fn first_token_end(&self, string: &Range<usize>) -> usize {
        let before = self
            .steps
            .partition_point(|step| step.length <= string.start + 1);
        (self.steps.get(before)).map_or(string.end, |step| step.length.min(string.end))
    }

    /// Goes back to the step after this many tokens.
    pub fn truncate(&mut self, tokens: usize) {
        self.steps.truncate(tokens + 1);
        self.items.truncate(self.last().items);
    }

    /// The items of the list that starts at `list`, the latest first; up to `step`, if given.
    pub fn items_of(
        &self,
        list: usize,
        step: Option<&Step>,
    ) -> impl Iterator<Item = &Item> + Clone {
        let items = &self.items[..step.map_or(self.items.len(), |step| step.items)];
        let inside = (items.iter().rev().take(MAX_LOOK_BACK))
            .take_while(move |item| item.range.start > list);
        inside.filter(move |item| item.list == list)
    }
}
