//! Finds the prefixes that requests share.
//!
//! Any prefix of a transformer's sequence can be reused, while it runs and once it is cached. A
//! recurrent state can be reused only where a snapshot was taken, so those positions (marks) are
//! chosen ahead, by comparing with waiting and earlier prompts.

use std::collections::VecDeque;

use super::cache::{BlockTable, Cache, PrefixDemand, common_prefix};
use super::sequence::{Sequence, Task};
use super::{EngineSettings, JobId};
use crate::backend::Capabilities;

/// How many earlier prompts, and how many waiting ones, a new prompt is compared with.
const NEIGHBOURS: usize = 16;
/// A sequence waits a step if it can then reuse this many more tokens.
const WORTH_WAITING: usize = 8;
/// A snapshot cuts a step short and copies a state, so it must save this many tokens.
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

    /// The longest computed prefix of `sequence`. `None` if a longer one is on its way.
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
        for other in running.iter().filter(|it| may_use(it.job, &it.blocks)) {
            if self.recurrent {
                let shares = |&&mark: &&usize| tokens.starts_with(&other.tokens()[..mark]);
                let shared_marks = other.marks.iter().filter(shares);
                coming = shared_marks.copied().fold(coming, usize::max);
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

    /// Notes how much of a starting sequence other requests will reuse.
    pub fn look_ahead(&mut self, sequence: &mut Sequence, waiting: &VecDeque<Sequence>) {
        let prompt = sequence.prompt();
        // The last token of a prompt is always computed, for its logits.
        let reusable = &prompt[..prompt.len() - 1];
        let mut overlaps = Vec::new();
        if self.between_jobs {
            let later = (waiting.iter().take(NEIGHBOURS)).map(|it| (it.job, it.prompt()));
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
            let demand = PrefixDemand {
                by_others: if mark <= sequence.shared { mark } else { 0 },
                by_owner: if is_own { mark } else { 0 },
            };
            cache.keep(sequence.job, sequence.tokens(), &sequence.blocks, demand);
        }
    }

    /// Caches the reusable part of a finished sequence. Its first `intact` tokens have not changed
    /// since they were computed.
    pub fn retire(&self, sequence: &mut Sequence, intact: usize, cache: &mut Cache) {
        let computed = sequence.blocks.computed;
        let blocks = sequence.blocks.beginning(intact.min(computed));
        let by_owner = match &sequence.task {
            Task::Generate(generation) if generation.awaits_choice() => blocks.computed,
            _ => 0,
        };
        let possible = self.forks && (!self.recurrent || blocks.computed == computed);
        if possible && (by_owner > 0 || self.between_jobs && !self.recurrent) {
            let demand = PrefixDemand {
                by_others: sequence.shared.min(blocks.computed),
                by_owner,
            };
            cache.keep(sequence.job, sequence.tokens(), &blocks, demand);
        }
    }
}
