//! The input's own spellings of values, which a model copies although JSON lacks them.

use std::sync::{Arc, OnceLock};

use super::marks::Marks;
use super::table::Table;
use super::temporal::Temporal;
use super::{marks, number, temporal};

/// Each kind is looked for when an output first needs it.
pub struct Spellings {
    input: Arc<str>,
    numbers: [OnceLock<Table>; 2],
    marks: OnceLock<Marks>,
    temporal: OnceLock<Temporal>,
}

impl Spellings {
    pub fn new(input: Arc<str>) -> Self {
        Self {
            input,
            numbers: Default::default(),
            marks: OnceLock::new(),
            temporal: OnceLock::new(),
        }
    }

    /// Under a mask of the input's own bytes, quotes and backslashes must be spelled as in JSON.
    pub fn without_marks(self) -> Self {
        Self {
            marks: marks::find("").into(),
            ..self
        }
    }

    pub(super) fn numbers(&self, in_list: bool) -> &Table {
        self.numbers[usize::from(in_list)].get_or_init(|| number::spellings(&self.input, in_list))
    }

    pub(super) fn marks(&self) -> &Marks {
        self.marks.get_or_init(|| marks::find(&self.input))
    }

    pub(super) fn temporal(&self) -> &Temporal {
        self.temporal.get_or_init(|| temporal::find(&self.input))
    }
}
