//! A run of tokens with a place in the cache: a job being written, or a choice being scored.

use super::JobId;
use super::cache::Held;
use super::choice::Search;
use super::writer::Writer;
use crate::backend::{Pick, Want};
use crate::error::Error;

pub enum Task {
    Write(Box<Writer>),
    Score(Box<Search>),
}

pub struct Sequence {
    pub job: JobId,
    /// How many jobs were submitted before its own.
    pub ticket: u64,
    pub task: Task,
    pub held: Held,
    /// How many leading tokens another line is known to share.
    pub shared: usize,
    /// Ascending positions at which to take a snapshot of a recurrent state.
    pub marks: Vec<usize>,
    /// Whether it has had to go back further than a recurrent state can.
    pub has_restarted: bool,
    /// How many tokens the coming step feeds.
    pub feeding: usize,
}

impl Sequence {
    pub fn new(job: JobId, ticket: u64, task: Task) -> Self {
        Self {
            job,
            ticket,
            task,
            held: Held::default(),
            shared: 0,
            marks: Vec::new(),
            has_restarted: false,
            feeding: 0,
        }
    }

    pub fn tokens(&self) -> &[u32] {
        match &self.task {
            Task::Write(writer) => writer.output.tokens(),
            Task::Score(search) => search.tokens(),
        }
    }

    /// The tokens that never change.
    pub fn prompt(&self) -> &[u32] {
        &self.tokens()[..match &self.task {
            Task::Write(writer) => writer.output.prompt_length(),
            Task::Score(search) => search.context(),
        }]
    }

    /// The tokens before the first read, which need not be computed by this sequence.
    pub fn reusable(&self) -> &[u32] {
        let first_read = match &self.task {
            Task::Write(writer) => writer.reads().next(),
            Task::Score(search) => search.reads().next(),
        };
        &self.tokens()[..first_read.unwrap_or(0)]
    }

    /// Whether it is likely to need the state at the end of its prompt again.
    pub fn comes_back(&self) -> bool {
        match &self.task {
            Task::Write(writer) => self.has_restarted || writer.output.is_probing(),
            Task::Score(_) => true,
        }
    }

    pub fn pending(&self) -> usize {
        self.tokens().len() - self.held.fed
    }

    pub fn is_prefilling(&self) -> bool {
        self.held.fed < self.prompt().len()
    }

    /// The reads of the coming step, as indices into its tokens.
    pub fn reads(&self) -> Vec<usize> {
        let index = |position| Some(position - self.held.fed).filter(|&it| it < self.feeding);
        match &self.task {
            Task::Write(writer) => writer.reads().map_while(index).collect(),
            Task::Score(search) => search.reads().map_while(index).collect(),
        }
    }

    pub fn wants(&mut self, reads: usize) -> Vec<Want> {
        match &mut self.task {
            Task::Write(writer) if reads > 0 => writer.wants(),
            _ => vec![Want::Logits; reads],
        }
    }

    pub fn absorb(&mut self, picks: &[Pick], masks_now: bool) {
        self.held.fed += self.feeding;
        match &mut self.task {
            Task::Write(_) if picks.is_empty() => {}
            Task::Write(writer) => writer.absorb(picks, masks_now),
            Task::Score(search) => {
                for pick in picks {
                    if let Pick::Logits(logits) = pick {
                        search.absorb(logits);
                    }
                }
            }
        }
    }

    /// How many tokens have stood untouched since the last call.
    pub fn take_intact(&mut self) -> usize {
        match &mut self.task {
            Task::Write(writer) => writer.output.take_intact(),
            Task::Score(search) => search.take_intact(),
        }
    }

    pub fn writer(&mut self) -> Option<&mut Writer> {
        match &mut self.task {
            Task::Write(writer) => Some(writer),
            Task::Score(_) => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        match &self.task {
            Task::Write(writer) => writer.has_ended(),
            Task::Score(search) => search.has_ended(),
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.feeding = 0;
        match &mut self.task {
            Task::Write(writer) => writer.fail(error),
            Task::Score(search) => search.fail(error),
        }
    }
}
