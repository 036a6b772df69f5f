//! Who runs in the next step, and with how many tokens.

use std::collections::VecDeque;

use super::cache::Cache;
use super::draft::{DraftBudget, Drafter};
use super::sequence::Sequence;
use super::sharing::Sharing;
use super::{EngineSettings, JobId};
use crate::backend::Capabilities;
use crate::error::{Error, ErrorKind};

/// Enough waiting requests to see what they share.
const MIN_QUEUE: usize = 16;
/// A GPU gains from this many sequences whatever its arithmetic, since each step has a fixed cost.
const GPU_SEQUENCES: usize = 256;
/// Room in a CPU step for prompts, beside each sequence's one token.
const TOKENS_PER_SEQUENCE: usize = 4;

pub struct Scheduler {
    pub cache: Cache,
    /// Oldest first.
    pub running: Vec<Sequence>,
    pub waiting: VecDeque<Sequence>,
    /// Sequences that have ended, and hold nothing.
    pub ended: Vec<Sequence>,
    /// Each job that was started, with its number of cached tokens.
    pub started: Vec<(JobId, usize)>,
    /// How many more sequences must run alone, after a step that failed.
    pub isolated: usize,
    capabilities: Capabilities,
    sharing: Sharing,
    max_sequences: usize,
    /// Prompts fill a step up to this size. Going further would only keep more requests in memory.
    step_tokens: usize,
    /// Set when memory ran short, until a sequence leaves.
    short_of_memory: bool,
}

impl Scheduler {
    pub fn new(capabilities: &Capabilities, settings: &EngineSettings) -> Self {
        let saturating = capabilities.saturating_tokens;
        let (sequences, step_tokens) = match settings.batch_size {
            _ if !capabilities.forks => (1, saturating),
            asked if capabilities.is_gpu => {
                (asked.unwrap_or(saturating.max(GPU_SEQUENCES)), usize::MAX)
            }
            asked => {
                let sequences = asked.unwrap_or(saturating);
                let slots = saturating.max(sequences);
                (sequences, slots.saturating_mul(TOKENS_PER_SEQUENCE))
            }
        };
        let max_sequences = sequences.clamp(1, capabilities.max_step_tokens);
        Self {
            cache: Cache::new(capabilities, max_sequences),
            running: Vec::new(),
            waiting: VecDeque::new(),
            ended: Vec::new(),
            started: Vec::new(),
            isolated: 0,
            capabilities: capabilities.clone(),
            sharing: Sharing::new(capabilities, settings),
            max_sequences,
            step_tokens: step_tokens.clamp(1, capabilities.max_step_tokens),
            short_of_memory: false,
        }
    }

    pub fn has_room(&self) -> bool {
        self.waiting.len() + self.ended.len() < self.max_sequences.max(MIN_QUEUE)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.waiting.is_empty() && self.ended.is_empty()
    }

    /// Queues the sequences of one job, ahead of the jobs that came after it.
    pub fn enqueue(&mut self, sequences: impl IntoIterator<Item = Sequence>) {
        for sequence in sequences {
            if sequence.has_ended() {
                self.ended.push(sequence);
            } else {
                let earlier = |other: &Sequence| other.ticket <= sequence.ticket;
                let place = self.waiting.partition_point(earlier);
                self.waiting.insert(place, sequence);
            }
        }
    }

    pub fn remove(&mut self, job: JobId) {
        self.waiting.retain(|sequence| sequence.job != job);
        for mut sequence in self.running.extract_if(.., |it| it.job == job) {
            self.cache.release(&mut sequence.blocks);
            self.short_of_memory = false;
        }
        self.cache.end_job(job);
    }

    /// Puts every sequence back in the queue with its tokens, and forgets the cache.
    pub fn start_over(&mut self, capabilities: &Capabilities, settings: &EngineSettings) {
        while let Some(sequence) = self.running.pop() {
            self.requeue(sequence);
        }
        let old = std::mem::replace(self, Self::new(capabilities, settings));
        (self.waiting, self.ended, self.isolated) = (old.waiting, old.ended, old.isolated);
    }

    /// Sets `scheduled` of the running sequences, and returns the sum.
    pub fn plan(&mut self) -> usize {
        self.grow_or_preempt();
        let mut load = 0;
        for sequence in self.running.iter_mut().filter(|it| !it.is_prefilling()) {
            load += schedule(sequence, self.capabilities.max_step_tokens - load);
        }
        let budget = match load {
            0 => self.capabilities.max_step_tokens,
            _ => self.step_tokens,
        };
        for sequence in self.running.iter_mut().filter(|it| it.is_prefilling()) {
            load += schedule(sequence, budget.saturating_sub(load));
        }
        let mut next = 0;
        while load < self.step_tokens && next < self.waiting.len() && self.takes_another() {
            match self.admit(next) {
                Admission::Running => {
                    let sequence = self.running.last_mut().expect("it was just admitted");
                    load += schedule(sequence, budget - load);
                }
                Admission::AwaitsPrefix => next += 1,
                Admission::NoRoom if self.running.is_empty() => {
                    let sequence = self.waiting.remove(next).expect("it is waiting");
                    self.refuse(sequence);
                }
                Admission::NoRoom => self.short_of_memory = true,
            }
        }
        load
    }

    fn takes_another(&self) -> bool {
        self.running.is_empty()
            || !self.short_of_memory
                && self.isolated == 0
                && self.running.len() < self.max_sequences
    }

    /// Gives each running sequence pages for its tokens, preempting the youngest if need be.
    fn grow_or_preempt(&mut self) {
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            let length = sequence.tokens().len();
            if self.cache.grow(&mut sequence.blocks, length) {
                index += 1;
            } else {
                let youngest = self.running.pop().expect("one is running");
                self.requeue(youngest);
                self.short_of_memory = !self.running.is_empty();
            }
        }
    }

    fn admit(&mut self, index: usize) -> Admission {
        let sequence = &self.waiting[index];
        let long_rope = needs_long_rope(sequence, &self.capabilities);
        let (running, cache) = (&self.running, &mut self.cache);
        let Some(source) = self.sharing.source(sequence, long_rope, running, cache) else {
            return Admission::AwaitsPrefix;
        };
        let length = sequence.tokens().len();
        let mut blocks = self.cache.fork(source, length);
        if blocks.is_none() && self.running.is_empty() {
            self.cache.evict_all();
            blocks = self.cache.fork(Default::default(), length);
        }
        let Some(blocks) = blocks else {
            return Admission::NoRoom;
        };
        let mut sequence = self.waiting.remove(index).expect("it is waiting");
        sequence.blocks = blocks;
        sequence.blocks.long_rope = long_rope;
        sequence.take_intact();
        self.sharing.look_ahead(&mut sequence, &self.waiting);
        self.started.push((sequence.job, sequence.blocks.computed));
        self.running.push(sequence);
        Admission::Running
    }

    fn refuse(&mut self, mut sequence: Sequence) {
        let (tokens, room) = (sequence.tokens().len(), self.cache.capacity_tokens());
        sequence.fail(out_of_memory(tokens, room));
        self.ended.push(sequence);
    }

    fn requeue(&mut self, mut sequence: Sequence) {
        self.cache.release(&mut sequence.blocks);
        sequence.scheduled = 0;
        if let Some(generation) = sequence.generation() {
            generation.drop_draft();
        }
        self.enqueue([sequence]);
    }

    /// Adds drafts to a planned step of `load` tokens, and returns how many tokens they are.
    pub fn draft(&mut self, drafter: &Drafter, load: usize) -> usize {
        // While other work can fill each step, a draft would only displace tokens that are needed.
        let full = load >= self.step_tokens && !self.waiting.is_empty()
            || self.running.len() >= self.capabilities.saturating_tokens;
        if full || self.isolated > 0 || !self.capabilities.forks {
            return 0;
        }
        let mut budget = DraftBudget::new(&self.capabilities, load, self.running.len());
        for sequence in &mut self.running {
            let (certain, before) = (sequence.scheduled, budget.load);
            let replayed = self.cache.is_recurrent().then_some(certain);
            if certain == sequence.pending()
                && let Some(generation) = sequence.generation()
            {
                generation.draft(drafter, &mut budget, replayed);
                let length = sequence.tokens().len();
                let fits = budget.load == before
                    || is_long(length, &self.capabilities) == sequence.blocks.long_rope
                        && self.cache.grow(&mut sequence.blocks, length)
                        && self.cache.back_up(&mut sequence.blocks);
                if let (false, Some(generation)) = (fits, sequence.generation()) {
                    generation.drop_draft();
                    budget.load = before;
                }
                sequence.take_intact();
                sequence.scheduled = match sequence.has_ended() {
                    true => 0,
                    false => sequence.pending(),
                };
            }
        }
        budget.load - load
    }

    /// After a step: drops rolled-back tokens from the cache, and retires finished sequences.
    pub fn settle(&mut self) {
        for mut sequence in std::mem::take(&mut self.running) {
            let intact = sequence.take_intact();
            if sequence.has_ended() {
                self.sharing.retire(&mut sequence, intact, &mut self.cache);
                self.cache.release(&mut sequence.blocks);
                self.ended.push(sequence);
                self.short_of_memory = false;
                self.isolated = self.isolated.saturating_sub(1);
                continue;
            }
            let valid = intact.min(sequence.reusable().len());
            let rotates_alike =
                needs_long_rope(&sequence, &self.capabilities) == sequence.blocks.long_rope;
            if rotates_alike && self.cache.cut(&mut sequence.blocks, valid) {
                self.sharing.take_snapshot(&mut sequence, &mut self.cache);
                self.running.push(sequence);
            } else {
                sequence.has_restarted = true;
                self.short_of_memory = false;
                self.requeue(sequence);
            }
        }
    }
}

enum Admission {
    Running,
    /// A running sequence is about to compute tokens that this one can share.
    AwaitsPrefix,
    NoRoom,
}

fn is_long(tokens: usize, capabilities: &Capabilities) -> bool {
    capabilities
        .long_rope_past
        .is_some_and(|past| tokens > past)
}

/// As in transformers, the length at the next draw picks the factors for all earlier positions.
fn needs_long_rope(sequence: &Sequence, capabilities: &Capabilities) -> bool {
    is_long(sequence.reusable().len() + 1, capabilities)
}

/// Schedules up to `room` tokens, stopping where a snapshot is due.
fn schedule(sequence: &mut Sequence, room: usize) -> usize {
    let to_mark =
        (sequence.marks.first()).map_or(usize::MAX, |mark| mark - sequence.blocks.computed);
    sequence.scheduled = sequence.pending().min(room).min(to_mark);
    sequence.scheduled
}

fn out_of_memory(tokens: usize, room: usize) -> Error {
    ErrorKind::ContextExceeded.because(format!(
        "the sequence has {tokens} tokens, and the device's free memory holds the cache of {room}; \
         try a shorter prompt, a smaller --max-tokens or a smaller model"
    ))
}
