//! Spellings that JSON lacks, each with the text that it stands for.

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
