//! A run of tokens with a place in the cache: a job being written, or a choice being scored.

use super::JobId;
use super::cache::BlockTable;
use super::choice::Search;
use super::generation::Generation;
use crate::backend::{ReadRequest, ReadResult};
use crate::error::Error;

pub enum Task {
    Generate(Box<Generation>),
    Score(Box<Search>),
}

pub struct Sequence {
    pub job: JobId,
    /// How many jobs were submitted before its own.
    pub ticket: u64,
    pub task: Task,
    pub blocks: BlockTable,
    /// How many leading tokens another line is known to share.
    pub shared: usize,
    /// Ascending positions at which to take a snapshot of a recurrent state.
    pub marks: Vec<usize>,
    /// Whether it has had to go back further than a recurrent state can.
    pub has_restarted: bool,
    /// How many tokens the coming step feeds.
    pub scheduled: usize,
}

impl Sequence {
    pub fn new(job: JobId, ticket: u64, task: Task) -> Self {
        Self {
            job,
            ticket,
            task,
            blocks: BlockTable::default(),
            shared: 0,
            marks: Vec::new(),
            has_restarted: false,
            scheduled: 0,
        }
    }

    pub fn tokens(&self) -> &[u32] {
        match &self.task {
            Task::Generate(generation) => generation.output.tokens(),
            Task::Score(search) => search.tokens(),
        }
    }

    /// The tokens that never change.
    pub fn prompt(&self) -> &[u32] {
        &self.tokens()[..match &self.task {
            Task::Generate(generation) => generation.output.prompt_length(),
            Task::Score(search) => search.context(),
        }]
    }

    /// The tokens before the first read, which need not be computed by this sequence.
    pub fn reusable(&self) -> &[u32] {
        let first_read = match &self.task {
            Task::Generate(generation) => generation.reads().next(),
            Task::Score(search) => search.reads().next(),
        };
        &self.tokens()[..first_read.unwrap_or(0)]
    }

    /// Whether it is likely to need the state at the end of its prompt again.
    pub fn comes_back(&self) -> bool {
        match &self.task {
            Task::Generate(generation) => self.has_restarted || generation.output.is_probing(),
            Task::Score(_) => true,
        }
    }

    pub fn pending(&self) -> usize {
        self.tokens().len() - self.blocks.computed
    }

    pub fn is_prefilling(&self) -> bool {
        self.blocks.computed < self.prompt().len()
    }

    /// The reads of the coming step, as indices into its tokens.
    pub fn reads(&self) -> Vec<usize> {
        let index =
            |position| Some(position - self.blocks.computed).filter(|&it| it < self.scheduled);
        match &self.task {
            Task::Generate(generation) => generation.reads().map_while(index).collect(),
            Task::Score(search) => search.reads().map_while(index).collect(),
        }
    }

    pub fn requests(&mut self, reads: usize) -> Vec<ReadRequest> {
        match &mut self.task {
            Task::Generate(generation) if reads > 0 => generation.requests(),
            _ => vec![ReadRequest::Logits; reads],
        }
    }

    pub fn absorb(&mut self, results: &[ReadResult], masks_now: bool) {
        self.blocks.computed += self.scheduled;
        match &mut self.task {
            Task::Generate(_) if results.is_empty() => {}
            Task::Generate(generation) => generation.absorb(results, masks_now),
            Task::Score(search) => {
                for pick in results {
                    if let ReadResult::Logits(logits) = pick {
                        search.absorb(logits);
                    }
                }
            }
        }
    }

    /// How many tokens have stood untouched since the last call.
    pub fn take_intact(&mut self) -> usize {
        match &mut self.task {
            Task::Generate(generation) => generation.output.take_intact(),
            Task::Score(search) => search.take_intact(),
        }
    }

    pub fn generation(&mut self) -> Option<&mut Generation> {
        match &mut self.task {
            Task::Generate(generation) => Some(generation),
            Task::Score(_) => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        match &self.task {
            Task::Generate(generation) => generation.has_ended(),
            Task::Score(search) => search.has_ended(),
        }
    }

    pub fn fail(&mut self, error: Error) {
        self.scheduled = 0;
        match &mut self.task {
            Task::Generate(generation) => generation.fail(error),
            Task::Score(search) => search.fail(error),
        }
    }
}
