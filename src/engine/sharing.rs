//! Finds the beginnings that lines share.
//!
//! A transformer's sequence serves any beginning of itself, while it runs and once it is kept. A
//! recurrent one serves only where it stopped for a snapshot, so those places are chosen ahead,
//! from the lines that wait and the lines that came before.

use std::collections::VecDeque;

use super::cache::{BlockTable, Cache, PrefixDemand, common_prefix};
use super::sequence::{Sequence, Task};
use super::{EngineSettings, JobId};
use crate::backend::Capabilities;

/// How many earlier prompts, and how many waiting ones, a new line is compared with.
const NEIGHBOURS: usize = 16;
/// Tokens for which a line waits a step.
const WORTH_WAITING: usize = 8;
/// Tokens for which a step is cut short and a state is copied.
const WORTH_A_SNAPSHOT: usize = 16;
const MAX_MARKS: usize = 2;

pub struct Sharing {
    /// If not, only the sequences of one job share.
    between_jobs: bool,
    forks: bool,
    recurrent: bool,
    /// Their pages may be gone, but they show what is worth keeping next time.
    earlier_prompts: VecDeque<(JobId, Vec<u32>)>,
}

impl Sharing {
    pub fn new(capabilities: &Capabilities, settings: &EngineSettings) -> Self {
        Self {
            between_jobs: settings.prefix_cache && capabilities.forks,
            forks: capabilities.forks,
            recurrent: capabilities.state_bytes > 0,
            earlier_prompts: VecDeque::new(),
        }
    }

    /// The longest computed beginning of `sequence`. `None` if a longer one is on its way.
    pub fn source(
        &self,
        sequence: &Sequence,
        long_rope: bool,
        running: &[Sequence],
        cache: &mut Cache,
    ) -> Option<BlockTable> {
        let tokens = sequence.reusable();
        let may_use = |job, blocks: &BlockTable| {
            (self.between_jobs || job == sequence.job) && blocks.long_rope == long_rope
        };
        let mut source = cache.find(tokens, sequence.job, may_use);
        let mut coming = 0;
        for other in running
            .iter()
            .filter(|other| may_use(other.job, &other.blocks))
        {
            if self.recurrent {
                let shares = |&&mark: &&usize| tokens.starts_with(&other.tokens()[..mark]);
                coming = other
                    .marks
                    .iter()
                    .filter(shares)
                    .fold(coming, |a, &b| a.max(b));
                continue;
            }
            let common = common_prefix(tokens, other.tokens());
            coming = coming.max(common);
            if common.min(other.blocks.computed) > source.computed {
                source = other.blocks.beginning(common.min(other.blocks.computed));
            }
        }
        (coming < source.computed + WORTH_WAITING).then_some(source)
    }

    /// Notes how much of a starting sequence other lines will want.
    pub fn look_ahead(&mut self, sequence: &mut Sequence, waiting: &VecDeque<Sequence>) {
        let prompt = sequence.prompt();
        // The last token of a prompt is always fed, for its logits.
        let reusable = &prompt[..prompt.len() - 1];
        let mut overlaps = Vec::new();
        if self.between_jobs {
            let later = waiting
                .iter()
                .take(NEIGHBOURS)
                .map(|it| (it.job, it.prompt()));
            let earlier = self.earlier_prompts.iter().map(|(job, it)| (*job, &it[..]));
            let others = later.chain(earlier).filter(|(job, _)| *job != sequence.job);
            overlaps.extend(others.map(|(_, other)| common_prefix(reusable, other)));
            overlaps.sort_unstable();
            self.earlier_prompts.retain(|(job, _)| *job != sequence.job);
            self.earlier_prompts.truncate(NEIGHBOURS - 1);
            self.earlier_prompts
                .push_front((sequence.job, prompt.to_vec()));
        }
        let mut marks = Vec::new();
        if self.recurrent && self.forks {
            let last = |marks: &[usize]| marks.last().copied().unwrap_or(sequence.blocks.computed);
            for &overlap in &overlaps {
                if overlap >= last(&marks) + WORTH_A_SNAPSHOT && marks.len() < MAX_MARKS {
                    marks.push(overlap);
                }
            }
            if sequence.comes_back() && reusable.len() > last(&marks) {
                marks.push(reusable.len());
            }
        }
        sequence.marks = marks;
        sequence.shared = overlaps.last().copied().unwrap_or(0);
    }

    pub fn take_snapshot(&self, sequence: &mut Sequence, cache: &mut Cache) {
        if sequence.marks.first() == Some(&sequence.blocks.computed) {
            let mark = sequence.marks.remove(0);
            let is_own = sequence.comes_back() && mark + 1 == sequence.prompt().len();
            let wanted = PrefixDemand {
                by_others: if mark <= sequence.shared { mark } else { 0 },
                by_owner: if is_own { mark } else { 0 },
            };
            cache.keep(sequence.job, sequence.tokens(), &sequence.blocks, wanted);
        }
    }

    /// Keeps what others may want of a sequence that has ended, and of whose tokens the first
    /// `intact` are still those that were fed.
    pub fn retire(&self, sequence: &mut Sequence, intact: usize, cache: &mut Cache) {
        let blocks = sequence
            .blocks
            .beginning(intact.min(sequence.blocks.computed));
        let by_owner = match &sequence.task {
            Task::Generate(generation) if generation.awaits_choice() => blocks.computed,
            _ => 0,
        };
        let possible =
            self.forks && (!self.recurrent || blocks.computed == sequence.blocks.computed);
        if possible && (by_owner > 0 || self.between_jobs && !self.recurrent) {
            let wanted = PrefixDemand {
                by_others: sequence.shared.min(blocks.computed),
                by_owner,
            };
            cache.keep(sequence.job, sequence.tokens(), &blocks, wanted);
        }
    }
}
