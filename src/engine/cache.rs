//! Who holds which page and state, and the prefixes kept for later lines. No tensor is touched
//! here: copies are listed, and the device makes them before the next step.
//!
//! A page has one writer, which only appends to what others see of it.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use super::JobId;
use super::pool::Pool;
use crate::backend::{PAGE_TOKENS, PageId, StateId, Traits};

/// These limits leave out what unfinished jobs keep for themselves, a prefix or two each.
const MAX_KEPT: usize = 16;
const MAX_SNAPSHOTS: usize = 4;
/// For the pages of all kept prefixes but the newest.
const MAX_KEPT_BYTES: usize = 512 << 20;
/// A kept prefix that saves fewer tokens than this over another is not worth its last page.
const WORTH_KEEPING: usize = PAGE_TOKENS / 2;

/// One holder's part of the cache.
#[derive(Clone, Debug, Default)]
pub struct Held {
    pub pages: Vec<PageId>,
    /// The recurrent state after `fed` tokens.
    pub state: Option<StateId>,
    /// Positions that have been computed.
    pub fed: usize,
    /// Whether they were, and the next will be, rotated as in a long sequence.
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

struct Kept {
    job: JobId,
    tokens: Vec<u32>,
    held: Held,
    wanted: Wanted,
}

/// How much of a kept prefix is of use. The rest gives way before fresh memory is touched.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// What another job has been seen to share.
    pub by_others: usize,
    /// What its own job will come back to, until that ends.
    pub by_owner: usize,
}

impl Wanted {
    fn length(self) -> usize {
        self.by_others.max(self.by_owner)
    }
}

pub struct Cache {
    pages: Pool,
    /// `None` for a pure transformer.
    states: Option<Pool>,
    forks: bool,
    max_kept_pages: usize,
    /// Least recently used first.
    kept: VecDeque<Kept>,
    transfers: Vec<Transfer>,
}

impl Cache {
    pub fn new(traits: &Traits, sequences: usize) -> Self {
        // The device never gives memory back, so states must not be able to crowd pages out.
        let states = (traits.cache_bytes / 2)
            .checked_div(traits.state_bytes)
            .map(|fitting| fitting.clamp(1, 2 * sequences + MAX_SNAPSHOTS));
        let state_bytes = states.unwrap_or(0) * traits.state_bytes;
        let pages_in = |bytes: usize| bytes.checked_div(traits.page_bytes).unwrap_or(usize::MAX);
        Self {
            pages: Pool::new(pages_in(traits.cache_bytes.saturating_sub(state_bytes))),
            states: states.map(Pool::new),
            forks: traits.forks,
            max_kept_pages: pages_in(MAX_KEPT_BYTES),
            kept: VecDeque::new(),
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

    /// The longest kept beginning of `job`'s `tokens` that it `may_use`. Looking counts as a use.
    pub fn find(
        &mut self,
        tokens: &[u32],
        job: JobId,
        may_use: impl Fn(JobId, &Held) -> bool,
    ) -> Held {
        let best = (self.kept.iter().enumerate())
            .filter(|(_, kept)| may_use(kept.job, &kept.held))
            .map(|(index, kept)| (self.usable(kept, tokens), index))
            .max();
        let Some((length @ 1.., index)) = best else {
            return Held::default();
        };
        self.kept.make_contiguous()[index..].rotate_left(1);
        let kept = self.kept.back_mut().expect("it was just moved there");
        if kept.job != job {
            kept.wanted.by_others = kept.wanted.by_others.max(length);
        }
        kept.held.beginning(length)
    }

    /// A state serves only the position that it was taken at.
    fn usable(&self, kept: &Kept, tokens: &[u32]) -> usize {
        match common_prefix(&kept.tokens, tokens) {
            length if self.is_recurrent() && length < kept.tokens.len() => 0,
            length => length,
        }
    }

    /// Starts a sequence of `length` tokens from what `source` has computed. `None` if there is no
    /// room for it.
    pub fn fork(&mut self, source: Held, length: usize) -> Option<Held> {
        let mut held = self.share(&source);
        if self.is_recurrent() {
            let Some(to) = self.take_state() else {
                self.release(&mut held);
                return None;
            };
            held.state = Some(to);
            (self.transfers).extend(source.state.map(|from| Transfer::State { from, to }));
        }
        self.own_last_page(&mut held);
        if !self.grow(&mut held, length) {
            self.release(&mut held);
            return None;
        }
        Some(held)
    }

    fn share(&mut self, source: &Held) -> Held {
        let held = source.beginning(source.fed);
        held.pages.iter().for_each(|&page| self.pages.share(page));
        Held {
            state: None,
            ..held
        }
    }

    /// Makes a partly filled last page safe to write to. With no room for a copy, gives up the
    /// positions in it.
    fn own_last_page(&mut self, held: &mut Held) {
        let (index, tokens) = (held.fed / PAGE_TOKENS, held.fed % PAGE_TOKENS);
        if tokens == 0 || !self.pages.is_shared(held.pages[index]) {
            return;
        }
        let from = held.pages[index];
        if let Some(to) = self.take_page() {
            self.transfers.push(Transfer::Page { from, to, tokens });
            held.pages[index] = to;
            self.pages.release([from]);
        } else if self.pages.is_shared(from) {
            let whole_pages = if self.is_recurrent() { 0 } else { index };
            self.shorten(held, whole_pages * PAGE_TOKENS);
        }
    }

    /// Makes room for `length` positions.
    pub fn grow(&mut self, held: &mut Held, length: usize) -> bool {
        while held.pages.len() * PAGE_TOKENS < length {
            match self.take_page() {
                Some(page) => held.pages.push(page),
                None => return false,
            }
        }
        true
    }

    /// Sets the state aside, so that `cut` can come back to it. False if there is no room.
    pub fn back_up(&mut self, held: &mut Held) -> bool {
        let Some(from) = held.state else {
            return true;
        };
        let Some(to) = self.states.as_mut().and_then(Pool::take) else {
            return false;
        };
        if held.fed > 0 {
            self.transfers.push(Transfer::State { from, to });
        }
        held.backup = Some((to, held.fed));
        true
    }

    /// Forgets the positions from `length` on, and earlier ones where that cannot be avoided.
    /// False if the sequence must start again, and now holds nothing.
    pub fn cut(&mut self, held: &mut Held, length: usize) -> bool {
        let backup = held.backup.take();
        let mut spare = backup.map(|(state, _)| state);
        let kept = match backup {
            _ if held.fed <= length => true,
            Some((_, position)) if position <= length => {
                std::mem::swap(&mut held.state, &mut spare);
                self.shorten(held, position);
                true
            }
            _ if self.is_recurrent() || !self.forks => {
                self.release(held);
                false
            }
            _ => {
                self.shorten(held, length);
                self.own_last_page(held);
                true
            }
        };
        self.release_state(spare);
        kept
    }

    fn shorten(&mut self, held: &mut Held, length: usize) {
        held.fed = length;
        let pages = length.div_ceil(PAGE_TOKENS);
        self.pages.release(held.pages.drain(pages..));
    }

    pub fn release(&mut self, held: &mut Held) {
        let held = std::mem::take(held);
        self.pages.release(held.pages);
        self.release_state(held.state);
        self.release_state(held.backup.map(|(state, _)| state));
    }

    fn release_state(&mut self, state: Option<StateId>) {
        if let Some(states) = &mut self.states {
            states.release(state);
        }
    }

    /// Keeps the computed part of `tokens` for later sequences, if there is room.
    pub fn keep(&mut self, job: JobId, tokens: &[u32], source: &Held, wanted: Wanted) {
        let has_it = |kept: &Kept| kept.job == job && kept.wanted.by_owner >= wanted.by_owner;
        if wanted.by_owner > 0 && self.kept.iter().any(has_it) {
            return;
        }
        let mut held = self.share(source);
        if let Some(from) = source.state {
            held.state = self.take_state();
            match held.state {
                Some(to) => self.transfers.push(Transfer::State { from, to }),
                None => return self.release(&mut held),
            }
        }
        self.kept.push_back(Kept {
            job,
            tokens: tokens[..held.fed].to_vec(),
            held,
            wanted,
        });
        self.keep_to_limits();
    }

    /// Lets go of what a job kept for itself.
    pub fn end_job(&mut self, job: JobId) {
        let mut own = self
            .kept
            .iter_mut()
            .filter(|kept| kept.job == job)
            .peekable();
        if own.peek().is_some() {
            own.for_each(|kept| kept.wanted.by_owner = 0);
            self.keep_to_limits();
        }
    }

    fn keep_to_limits(&mut self) {
        let recurrent = self.is_recurrent();
        let most = if recurrent { MAX_SNAPSHOTS } else { MAX_KEPT };
        let (mut count, mut pages) = (0, FxHashSet::<PageId>::default());
        for mut kept in std::mem::take(&mut self.kept).into_iter().rev() {
            let fits = kept.wanted.by_owner > 0 || {
                // A state cannot be cut down to the part that is wanted.
                let useful = !recurrent || kept.wanted.by_others == kept.tokens.len();
                count += usize::from(useful);
                if useful && count > 1 {
                    pages.extend(&kept.held.pages);
                }
                useful && count <= most && pages.len() <= self.max_kept_pages
            };
            if fits {
                self.kept.push_front(kept);
            } else {
                self.release(&mut kept.held);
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

    /// Cuts one kept prefix down to what is wanted of it.
    fn trim(&mut self) -> bool {
        let is_long = |kept: &Kept| kept.wanted.length() < kept.tokens.len();
        let Some(index) = self.kept.iter().position(is_long) else {
            return false;
        };
        let mut kept = self.kept.remove(index).expect("it was just found");
        let length = kept.wanted.length();
        kept.tokens.truncate(length);
        self.shorten(&mut kept.held, length);
        let elsewhere = (self.kept.iter())
            .map(|other| common_prefix(&other.tokens, &kept.tokens).min(other.wanted.by_others))
            .max();
        let adds = elsewhere.map_or(1, |covered| covered + WORTH_KEEPING) <= length;
        if adds || kept.wanted.by_owner > 0 {
            self.kept.insert(index, kept);
        } else {
            self.release(&mut kept.held);
        }
        true
    }

    /// Spares the prefix in use and what unfinished jobs need: a smaller batch costs less.
    fn evict_oldest(&mut self) -> bool {
        let mut older = self.kept.range(..self.kept.len().saturating_sub(1));
        let index = older.position(|kept| kept.wanted.by_owner == 0);
        let kept = index.and_then(|index| self.kept.remove(index));
        kept.map(|mut kept| self.release(&mut kept.held)).is_some()
    }

    pub fn evict_all(&mut self) {
        while let Some(mut kept) = self.kept.pop_front() {
            self.release(&mut kept.held);
        }
    }
}

impl Held {
    /// A view of the first `length` positions, which holds no references.
    pub fn beginning(&self, length: usize) -> Self {
        Self {
            pages: self.pages[..length.div_ceil(PAGE_TOKENS)].to_vec(),
            state: self.state,
            fed: length,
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
