//! The input's own spellings of values, which a model copies although JSON lacks them.

use std::sync::{Arc, OnceLock};

use super::marks::Marks;
use super::temporal::Temporal;
use super::{marks, number, temporal};

/// What the model may write, and the text of the layout that it stands for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spelling {
    pub written: Vec<u8>,
    pub meant: Vec<u8>,
}

impl Spelling {
    pub fn new(written: impl Into<Vec<u8>>, meant: impl Into<Vec<u8>>) -> Self {
        let (written, meant) = (written.into(), meant.into());
        Self { written, meant }
    }
}

/// Sorted spellings.
#[derive(Default)]
pub struct Table(Vec<Spelling>);

impl FromIterator<Spelling> for Table {
    fn from_iter<I: IntoIterator<Item = Spelling>>(spellings: I) -> Self {
        let mut spellings = Vec::from_iter(spellings);
        spellings.sort_unstable();
        spellings.dedup();
        Self(spellings)
    }
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn starting_with(&self, written: &[u8]) -> &[Spelling] {
        let later = &self.0[self.0.partition_point(|it| it.written[..] < *written)..];
        &later[..later.partition_point(|it| it.written.starts_with(written))]
    }

    pub fn meanings(&self, written: &[u8]) -> impl Iterator<Item = &[u8]> {
        let (spellings, length) = (self.starting_with(written), written.len());
        (spellings.iter())
            .take_while(move |it| it.written.len() == length)
            .map(|it| &it.meant[..])
    }
}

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
