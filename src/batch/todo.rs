//! The lines of a run's shard that have no result to keep.

use std::hash::Hasher;

use std::sync::Arc;

use rustc_hash::FxHasher;

use super::line::Reader;
use super::lines::{Line, lines};
use super::records::{self, Record, Records};
use crate::error::{ErrorKind, Result};

/// The lines of the input so far: their number and a hash.
#[derive(Clone, Copy, Default, PartialEq)]
struct Digest {
    lines: usize,
    hash: u64,
}

/// Fails at a kept result that does not match.
pub struct Todo {
    lines: Box<dyn Iterator<Item = Result<Line>> + Send>,

    kept: Option<Records>,
    reader: Arc<Reader>,
    read: Digest,
    /// How many of those were in the shard.
    taken: usize,
    /// What an earlier pass over the same files read.
    expected: Option<Digest>,
}

impl Todo {
    pub fn new(reader: &Arc<Reader>) -> Result<Self> {
        let options = &reader.options;
        let resumed = (options.output.as_deref()).filter(|it| options.resume && it.exists());
        Ok(Self {
            lines: Box::new(lines(&options.input)?),
            kept: resumed.map(records::kept).transpose()?,
            reader: reader.clone(),
            read: Digest::default(),
            taken: 0,
            expected: None,
        })
    }

    /// For a second pass, which must find the lines of the `first`, and need not verify them again.
    pub fn after(self, first: &Self) -> Self {
        Self {
            expected: Some(first.read),
            ..self
        }
    }

    fn next_of_shard(&mut self) -> Result<Option<Line>> {
        loop {
            let (index, line) = (self.read.lines, self.lines.next().transpose()?);
            if let Some(line) = &line {
                let mut hasher = FxHasher::with_seed(self.read.hash as usize);
                hasher.write(line.bytes());
                (self.read.lines, self.read.hash) = (index + 1, hasher.finish());
            }
            let is_due = |it: &mut Digest| line.is_none() || it.lines <= self.read.lines;
            if (self.expected.take_if(is_due)).is_some_and(|it| it.lines > 0 && it != self.read) {
                return Err(ErrorKind::IoError.because(format!(
                    "{} was shortened or rewritten while it was being read; restore it, and add \
                     --resume",
                    self.reader.options.input.display()
                )));
            }
            let shard = self.reader.options.shard;
            if line.is_none() || shard.is_none_or(|it| index % it.stride == it.first) {
                return Ok(line);
            }
        }
    }

    fn advance(&mut self) -> Result<Option<Line>> {
        loop {
            if self
                .reader
                .options
                .limit
                .is_some_and(|limit| self.taken >= limit)
            {
                return Ok(None);
            }
            self.taken += 1;
            let is_verified = self.expected.is_some();
            let line = self.next_of_shard()?;
            let Some(kept) = &mut self.kept else {
                return Ok(line);
            };
            let next_number = line.as_ref().map_or(u64::MAX, |line| line.number + 1);
            let Some(record) = records::next_before(kept, next_number)? else {
                return Ok(line);
            };
            let line = line.filter(|line| line.number == record.line);
            if !is_verified {
                self.verify(&record, line.as_ref())?;
            }
            if let Some(line) = line.filter(|line| self.reader.has_more_room(line, &record)) {
                return Ok(Some(line));
            }
        }
    }

    fn verify(&self, record: &Record, line: Option<&Line>) -> Result<()> {
        let fields = line.and_then(|line| line.object().ok());
        let cause = if fields.is_none_or(|fields| self.reader.keys.of(&fields) != record.key) {
            "input line, model, constraint, sampling or shard"
        } else if (record.files_key.as_ref()).is_some_and(|key| *key != self.reader.files_key) {
            "tokenizer, chat template, model settings file or `$ref` file"
        } else {
            return Ok(());
        };
        Err(ErrorKind::InvalidInput.because(format!(
            "cannot resume: the kept result of line {} was made from another {cause}; restore \
             them, delete that result, or name another --output",
            record.line
        )))
    }
}

impl Iterator for Todo {
    type Item = Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.advance().transpose()
    }
}
