//! The block manager: who holds which page and state, and the prefix cache. No tensor is touched
//! here: copies are listed, and the device makes them before the next step.
//!
//! Only one sequence writes to a page, and only past the positions that others share.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::JobId;
use super::pool::Pool;
use crate::backend::{Capabilities, PAGE_TOKENS, PageId, StateId};

/// These limits do not count the one or two prefixes that each unfinished job holds for itself.
const MAX_CACHED: usize = 16;
const MAX_SNAPSHOTS: usize = 4;
/// For the pages of all cached prefixes but the newest.
const MAX_CACHED_BYTES: usize = 512 << 20;
/// A cached prefix that saves fewer tokens than this over another is not worth its last page.
const WORTH_KEEPING: usize = PAGE_TOKENS / 2;

/// The pages and state of one sequence or cached prefix.
#[derive(Clone, Debug, Default)]
pub struct BlockTable {
    pub pages: Vec<PageId>,
    /// The recurrent state after `computed` tokens.
    pub state: Option<StateId>,
    /// Positions that have been computed.
    pub computed: usize,
    /// Whether positions are rotated with LongRoPE's long factors.
    pub long_rope: bool,
    /// An earlier state and its position, to go back to if a draft is wrong.
    backup: Option<(StateId, usize)>,
}

#[derive(Clone, Copy, Debug)]
pub enum Transfer {
    Page {
        from: PageId,
        to: PageId,
        tokens: usize,
    },
    State {
        from: StateId,
        to: StateId,
    },
}

struct CachedPrefix {
    job: JobId,
    tokens: Vec<u32>,
    blocks: BlockTable,
    demand: PrefixDemand,
}

/// How much of a cached prefix is needed. The rest is freed before fresh memory is touched.
#[derive(Clone, Copy)]
pub struct PrefixDemand {
    /// What another job has been seen to share.
    pub by_others: usize,
    /// What its own job will come back to, until that ends.
    pub by_owner: usize,
}

impl PrefixDemand {
    fn length(self) -> usize {
        self.by_others.max(self.by_owner)
    }
}

pub struct Cache {
    pages: Pool,
    /// `None` for a pure transformer.
    states: Option<Pool>,
    forks: bool,
    max_cached_pages: usize,
    /// Least recently used first.
    prefixes: VecDeque<CachedPrefix>,
    transfers: Vec<Transfer>,
}

impl Cache {
    pub fn new(capabilities: &Capabilities, sequences: usize) -> Self {
        // The device never gives memory back, so states must not be able to crowd pages out.
        let states = (capabilities.cache_bytes / 2)
            .checked_div(capabilities.state_bytes)
            .map(|fitting| fitting.clamp(1, 2 * sequences + MAX_SNAPSHOTS));
        let state_bytes = states.unwrap_or(0) * capabilities.state_bytes;
        let page_bytes = capabilities.page_bytes;
        let pages_in = |bytes: usize| bytes.checked_div(page_bytes).unwrap_or(usize::MAX);
        let bytes_for_pages = capabilities.cache_bytes.saturating_sub(state_bytes);
        Self {
            pages: Pool::new(pages_in(bytes_for_pages)),
            states: states.map(Pool::new),
            forks: capabilities.forks,
            max_cached_pages: pages_in(MAX_CACHED_BYTES),
            prefixes: VecDeque::new(),
            transfers: Vec::new(),
        }
    }

    pub fn is_recurrent(&self) -> bool {
        self.states.is_some()
    }

    /// The longest sequence that fits.
    pub fn capacity_tokens(&self) -> usize {
        self.pages.capacity().saturating_mul(PAGE_TOKENS)
    }

    pub fn take_transfers(&mut self) -> Vec<Transfer> {
        std::mem::take(&mut self.transfers)
    }

    /// The longest cached prefix of `job`'s `tokens` that it `may_use`. Marks it recently used.
    pub fn find(
        &mut self,
        tokens: &[u32],
        job: JobId,
        may_use: impl Fn(JobId, &BlockTable) -> bool,
    ) -> BlockTable {
        let best = (self.prefixes.iter().enumerate())
            .filter(|(_, prefix)| may_use(prefix.job, &prefix.blocks))
            .map(|(index, prefix)| (self.usable(prefix, tokens), index))
            .max();
        let Some((length @ 1.., index)) = best else {
            return BlockTable::default();
        };
        self.prefixes.make_contiguous()[index..].rotate_left(1);
        let prefix = self.prefixes.back_mut().expect("it was just moved there");
        if prefix.job != job {
            prefix.demand.by_others = prefix.demand.by_others.max(length);
        }
        prefix.blocks.beginning(length)
    }

    /// A recurrent state cannot be rewound, so its prefix must match whole.
    fn usable(&self, prefix: &CachedPrefix, tokens: &[u32]) -> usize {
        match common_prefix(&prefix.tokens, tokens) {
            length if self.is_recurrent() && length < prefix.tokens.len() => 0,
            length => length,
        }
    }

    /// Starts a sequence of `length` tokens from what `source` has computed. `None` if there is no
    /// room for it.
    pub fn fork(&mut self, source: BlockTable, length: usize) -> Option<BlockTable> {
        let mut blocks = self.share(&source);
        if self.is_recurrent() {
            let Some(to) = self.take_state() else {
                self.release(&mut blocks);
                return None;
            };
            blocks.state = Some(to);
            (self.transfers).extend(source.state.map(|from| Transfer::State { from, to }));
        }
        self.own_last_page(&mut blocks);
        if !self.grow(&mut blocks, length) {
            self.release(&mut blocks);
            return None;
        }
        Some(blocks)
    }

    fn share(&mut self, source: &BlockTable) -> BlockTable {
        let blocks = source.beginning(source.computed);
        blocks.pages.iter().for_each(|&page| self.pages.share(page));
        BlockTable {
            state: None,
            ..blocks
        }
    }

    /// Makes a partly filled last page safe to write to. With no room for a copy, gives up the
    /// positions in it.
    fn own_last_page(&mut self, blocks: &mut BlockTable) {
        let (index, tokens) = (blocks.computed / PAGE_TOKENS, blocks.computed % PAGE_TOKENS);
        if tokens == 0 || !self.pages.is_shared(blocks.pages[index]) {
            return;
        }
        let from = blocks.pages[index];
        if let Some(to) = self.take_page() {
            self.transfers.push(Transfer::Page { from, to, tokens });
            blocks.pages[index] = to;
            self.pages.release([from]);
        } else if self.pages.is_shared(from) {
            let whole_pages = if self.is_recurrent() { 0 } else { index };
            self.shorten(blocks, whole_pages * PAGE_TOKENS);
        }
    }

    /// Makes room for `length` positions.
    pub fn grow(&mut self, blocks: &mut BlockTable, length: usize) -> bool {
        while blocks.pages.len() * PAGE_TOKENS < length {
            match self.take_page() {
                Some(page) => blocks.pages.push(page),
                None => return false,
            }
        }
        true
    }

    /// Sets the state aside, so that `cut` can come back to it. False if there is no room.
    pub fn back_up(&mut self, blocks: &mut BlockTable) -> bool {
        let Some(from) = blocks.state else {
            return true;
        };
        let Some(to) = self.states.as_mut().and_then(Pool::take) else {
            return false;
        };
        if blocks.computed > 0 {
            self.transfers.push(Transfer::State { from, to });
        }
        blocks.backup = Some((to, blocks.computed));
        true
    }

    /// Forgets the positions from `length` on, and earlier ones where that cannot be avoided.
    /// False if the sequence must start again, and now holds nothing.
    pub fn cut(&mut self, blocks: &mut BlockTable, length: usize) -> bool {
        let backup = blocks.backup.take();
        let mut unused = backup.map(|(state, _)| state);
        let survives = match backup {
            _ if blocks.computed <= length => true,
            Some((_, position)) if position <= length => {
                std::mem::swap(&mut blocks.state, &mut unused);
                self.shorten(blocks, position);
                true
            }
            _ if self.is_recurrent() || !self.forks => {
                self.release(blocks);
                false
            }
            _ => {
                self.shorten(blocks, length);
                self.own_last_page(blocks);
                true
            }
        };
        self.release_state(unused);
        survives
    }

    fn shorten(&mut self, blocks: &mut BlockTable, length: usize) {
        blocks.computed = length;
        let pages = length.div_ceil(PAGE_TOKENS);
        self.pages.release(blocks.pages.drain(pages..));
    }

    pub fn release(&mut self, blocks: &mut BlockTable) {
        let blocks = std::mem::take(blocks);
        self.pages.release(blocks.pages);
        self.release_state(blocks.state);
        self.release_state(blocks.backup.map(|(state, _)| state));
    }

    fn release_state(&mut self, state: Option<StateId>) {
        if let Some(states) = &mut self.states {
            states.release(state);
        }
    }

    /// Keeps the computed part of `tokens` for later sequences, if there is room.
    pub fn keep(&mut self, job: JobId, tokens: &[u32], source: &BlockTable, demand: PrefixDemand) {
        let has_it =
            |prefix: &CachedPrefix| prefix.job == job && prefix.demand.by_owner >= demand.by_owner;
        if demand.by_owner > 0 && self.prefixes.iter().any(has_it) {
            return;
        }
        let mut blocks = self.share(source);
        if let Some(from) = source.state {
            blocks.state = self.take_state();
            match blocks.state {
                Some(to) => self.transfers.push(Transfer::State { from, to }),
                None => return self.release(&mut blocks),
            }
        }
        self.prefixes.push_back(CachedPrefix {
            job,
            tokens: tokens[..blocks.computed].to_vec(),
            blocks,
            demand,
        });
        self.enforce_limits();
    }

    /// Lets go of what a job kept for itself.
    pub fn end_job(&mut self, job: JobId) {
        let own = self.prefixes.iter_mut().filter(|it| it.job == job);
        let mut own = own.peekable();
        if own.peek().is_some() {
            own.for_each(|prefix| prefix.demand.by_owner = 0);
            self.enforce_limits();
        }
    }

    fn enforce_limits(&mut self) {
        let recurrent = self.is_recurrent();
        let most = if recurrent { MAX_SNAPSHOTS } else { MAX_CACHED };
        let (mut count, mut pages) = (0, FxHashSet::<PageId>::default());
        for mut prefix in std::mem::take(&mut self.prefixes).into_iter().rev() {
            let fits = prefix.demand.by_owner > 0 || {
                // A state cannot be cut down to the part that is wanted.
                let useful = !recurrent || prefix.demand.by_others == prefix.tokens.len();
                count += usize::from(useful);
                if useful && count > 1 {
                    pages.extend(&prefix.blocks.pages);
                }
                useful && count <= most && pages.len() <= self.max_cached_pages
            };
            if fits {
                self.prefixes.push_front(prefix);
            } else {
                self.release(&mut prefix.blocks);
            }
        }
    }

    fn take_page(&mut self) -> Option<PageId> {
        loop {
            if let Some(page) = self.pages.reuse() {
                return Some(page);
            }
            if !self.trim() {
                let page = self.pages.take();
                if page.is_some() || !self.evict_oldest() {
                    return page;
                }
            }
        }
    }

    fn take_state(&mut self) -> Option<StateId> {
        loop {
            let state = self.states.as_mut()?.take();
            if state.is_some() || !self.evict_oldest() {
                return state;
            }
        }
    }

    /// Cuts one cached prefix down to its demand.
    fn trim(&mut self) -> bool {
        let is_long = |prefix: &CachedPrefix| prefix.demand.length() < prefix.tokens.len();
        let Some(index) = self.prefixes.iter().position(is_long) else {
            return false;
        };
        let mut prefix = self.prefixes.remove(index).expect("it was just found");
        let length = prefix.demand.length();
        prefix.tokens.truncate(length);
        self.shorten(&mut prefix.blocks, length);
        let elsewhere = (self.prefixes.iter())
            .map(|other| common_prefix(&other.tokens, &prefix.tokens).min(other.demand.by_others))
            .max();
        let adds = elsewhere.map_or(1, |covered| covered + WORTH_KEEPING) <= length;
        if adds || prefix.demand.by_owner > 0 {
            self.prefixes.insert(index, prefix);
        } else {
            self.release(&mut prefix.blocks);
        }
        true
    }

    /// Skips the newest prefix and those of unfinished jobs: a smaller batch costs less than
    /// computing them again.
    fn evict_oldest(&mut self) -> bool {
        let mut older = self.prefixes.range(..self.prefixes.len().saturating_sub(1));
        let index = older.position(|prefix| prefix.demand.by_owner == 0);
        let prefix = index.and_then(|index| self.prefixes.remove(index));
        prefix
            .map(|mut prefix| self.release(&mut prefix.blocks))
            .is_some()
    }

    pub fn evict_all(&mut self) {
        while let Some(mut prefix) = self.prefixes.pop_front() {
            self.release(&mut prefix.blocks);
        }
    }
}

impl BlockTable {
    /// A view of the first `length` positions, which holds no references.
    pub fn beginning(&self, length: usize) -> Self {
        Self {
            pages: self.pages[..length.div_ceil(PAGE_TOKENS)].to_vec(),
            state: self.state,
            computed: length,
            long_rope: self.long_rope,
            backup: None,
        }
    }
}

pub fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    // Whole chunks are compared with vector instructions.
    let chunks = a.chunks_exact(64).zip(b.chunks_exact(64));
    let whole = 64 * chunks.take_while(|(a, b)| a == b).count();
    let rest = a[whole..].iter().zip(&b[whole..]);
    whole + rest.take_while(|(a, b)| a == b).count()
}
