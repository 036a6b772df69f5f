//! Finds the beginnings that lines share.
//!
//! A transformer's sequence serves any beginning of itself, while it runs and once it is kept. A
//! recurrent one serves only where it stopped for a snapshot, so those places are chosen ahead,
//! from the lines that wait and the lines that came before.

use std::collections::VecDeque;

use super::cache::{Cache, Held, Wanted, common_prefix};
use super::sequence::{Sequence, Task};
use super::{JobId, Settings};
use crate::backend::Traits;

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
    pub fn new(traits: &Traits, settings: &Settings) -> Self {
        Self {
            between_jobs: settings.prefix_cache && traits.forks,
            forks: traits.forks,
            recurrent: traits.state_bytes > 0,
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
    ) -> Option<Held> {
        let tokens = sequence.reusable();
        let may_use = |job, held: &Held| {
            (self.between_jobs || job == sequence.job) && held.long_rope == long_rope
        };
        let mut source = cache.find(tokens, sequence.job, may_use);
        let mut coming = 0;
        for other in running
            .iter()
            .filter(|other| may_use(other.job, &other.held))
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
            if common.min(other.held.fed) > source.fed {
                source = other.held.beginning(common.min(other.held.fed));
            }
        }
        (coming < source.fed + WORTH_WAITING).then_some(source)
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
            let last = |marks: &[usize]| marks.last().copied().unwrap_or(sequence.held.fed);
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
        if sequence.marks.first() == Some(&sequence.held.fed) {
            let mark = sequence.marks.remove(0);
            let is_own = sequence.comes_back() && mark + 1 == sequence.prompt().len();
            let wanted = Wanted {
                by_others: if mark <= sequence.shared { mark } else { 0 },
                by_owner: if is_own { mark } else { 0 },
            };
            cache.keep(sequence.job, sequence.tokens(), &sequence.held, wanted);
        }
    }

    /// Keeps what others may want of a sequence that has ended, and of whose tokens the first
    /// `intact` are still those that were fed.
    pub fn retire(&self, sequence: &mut Sequence, intact: usize, cache: &mut Cache) {
        let held = sequence.held.beginning(intact.min(sequence.held.fed));
        let by_owner = match &sequence.task {
            Task::Write(writer) if writer.awaits_choice() => held.fed,
            _ => 0,
        };
        let possible = self.forks && (!self.recurrent || held.fed == sequence.held.fed);
        if possible && (by_owner > 0 || self.between_jobs && !self.recurrent) {
            let wanted = Wanted {
                by_others: sequence.shared.min(held.fed),
                by_owner,
            };
            cache.keep(sequence.job, sequence.tokens(), &held, wanted);
        }
    }
}
