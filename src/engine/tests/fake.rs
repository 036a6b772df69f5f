//! A back end whose logits are a hash of the tokens that it finds in its pages and states, so that
//! any mistake in paging, sharing or snapshots changes the output.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use crate::backend::{
    Backend, Capabilities, OpTiming, PAGE_TOKENS, PageId, ReadRequest, ReadResult, StateId, Step,
    cpu::sampler,
};
use crate::error::{ErrorKind, Result};

/// The bytes and the end token, and some padding.
pub const LOGITS: usize = 260;
pub const END: u32 = 256;
const UNWRITTEN: u32 = 999;

/// Logits for the tokens so far.
pub type Model = Arc<dyn Fn(&[u32]) -> Vec<f32> + Send + Sync>;

pub fn hash(seed: u64, tokens: &[u32]) -> u64 {
    tokens.iter().fold(seed, |hash, &token| {
        let mixed = (hash ^ u64::from(token)).wrapping_add(1);
        let mixed = mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        mixed ^ mixed >> 29
    })
}

/// Picks letters at random, but often repeats what followed the last two tokens earlier, so that
/// some drafts are right.
pub fn babble(tokens: &[u32]) -> Vec<f32> {
    let key = hash(0, tokens);
    let mut logits = vec![-9.0; LOGITS];
    for letter in b'a'..=b'h' {
        logits[letter as usize] = (hash(key, &[letter.into()]) % 4096) as f32 / 2048.0;
    }
    let echo = (tokens.windows(3).rev()).find(|window| tokens.ends_with(&window[..2]));
    if let (Some(window), 1..) = (echo, key % 5) {
        logits[window[2] as usize] = 4.0;
    }
    logits[END as usize] = if key.is_multiple_of(61) { 6.0 } else { -5.0 };
    logits[LOGITS - 1] = 50.0;
    logits
}

/// What a back end has been asked to do.
#[derive(Default)]
pub struct Log {
    pub steps: Vec<Step>,
    pub pages: usize,
    pub states: usize,
}

impl Log {
    pub fn tokens(&self) -> usize {
        let spans = self.steps.iter().flat_map(|step| &step.spans);
        spans.map(|span| span.tokens.len()).sum()
    }

    pub fn reads(&self) -> usize {
        let spans = self.steps.iter().flat_map(|step| &step.spans);
        spans.map(|span| span.reads.len()).sum()
    }
}

#[derive(Clone)]
pub struct Fake {
    pub capabilities: Capabilities,
    pub model: Model,
    /// The step, from 0, at which the device breaks.
    pub breaks_at: Option<usize>,
    pub log: Arc<Mutex<Log>>,
    pages: HashMap<PageId, [u32; PAGE_TOKENS]>,
    states: HashMap<StateId, u64>,
    logits: Vec<Vec<f32>>,
}

impl Fake {
    pub fn new() -> Self {
        Self {
            capabilities: Capabilities {
                device: "fake".into(),
                is_gpu: false,
                vocabulary: LOGITS,
                forks: true,
                page_bytes: 1000,
                state_bytes: 0,
                cache_bytes: 1 << 30,
                free_tokens: 4,
                saturating_tokens: 32,
                max_step_tokens: 128,
                long_rope_past: None,
            },
            model: Arc::new(babble),
            breaks_at: None,
            log: Arc::default(),
            pages: HashMap::new(),
            states: HashMap::new(),
            logits: Vec::new(),
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Capabilities)) -> Self {
        change(&mut self.capabilities);
        self
    }

    pub fn running(self, model: impl Fn(&[u32]) -> Vec<f32> + Send + Sync + 'static) -> Self {
        Self {
            model: Arc::new(model),
            ..self
        }
    }

    fn page(&mut self, id: PageId) -> &mut [u32; PAGE_TOKENS] {
        self.pages.entry(id).or_insert([UNWRITTEN; PAGE_TOKENS])
    }

    fn store(&mut self, step: &Step) {
        let mut written = HashSet::new();
        for span in &step.spans {
            assert!(!span.tokens.is_empty());
            for (position, &token) in (span.start..).zip(&span.tokens) {
                let (page, slot) = (span.pages[position / PAGE_TOKENS], position % PAGE_TOKENS);
                assert!(written.insert((page, slot)), "two spans write one slot");
                self.page(page)[slot] = token;
            }
        }
        assert!(written.len() <= self.capabilities.max_step_tokens);
    }

    fn check_order(&self, step: &Step, log: &Log) {
        if !self.capabilities.forks {
            let last = log.steps.last().map(|step| &step.spans[0]);
            let end = last.map_or(0, |span| span.start + span.tokens.len());
            assert!(step.spans.len() == 1 && [0, end].contains(&step.spans[0].start));
        }
        let mut first_pages: Vec<_> = step.spans.iter().map(|span| span.pages[0]).collect();
        first_pages.dedup();
        let distinct: HashSet<_> = first_pages.iter().collect();
        assert_eq!(
            distinct.len(),
            first_pages.len(),
            "sharers are not adjacent"
        );
    }
}

impl Backend for Fake {
    fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    fn forward(&mut self, step: &Step) -> Result<()> {
        let log = self.log.clone();
        let mut log = log.lock().unwrap();
        if self.breaks_at.is_some_and(|at| log.steps.len() >= at) {
            return Err(ErrorKind::InferenceFailed.because("the device was lost"));
        }
        self.check_order(step, &log);
        self.store(step);
        self.logits.clear();
        for span in &step.spans {
            let mut found: Vec<u32> = span.pages.iter().flat_map(|&id| *self.page(id)).collect();
            if self.capabilities.state_bytes > 0 {
                let state = self.states.entry(span.state).or_insert(1);
                let before = if span.start == 0 { 0 } else { *state };
                if before != hash(0, &found[..span.start]) {
                    found[0] = UNWRITTEN;
                }
                *state = hash(before, &span.tokens);
            }
            let read = |index: &usize| (self.model)(&found[..=span.start + index]);
            self.logits.extend(span.reads.iter().map(read));
        }
        log.steps.push(step.clone());
        log.pages = self.pages.keys().max().map_or(0, |id| *id as usize + 1);
        log.states = self.states.keys().max().map_or(0, |id| *id as usize + 1);
        let bytes =
            log.pages * self.capabilities.page_bytes + log.states * self.capabilities.state_bytes;
        assert!(
            bytes <= self.capabilities.cache_bytes,
            "the cache has overflowed"
        );
        Ok(())
    }

    fn sample(&mut self, requests: &[ReadRequest]) -> Result<Vec<ReadResult>> {
        assert_eq!(requests.len(), self.logits.len());
        let pairs = requests.iter().zip(&self.logits);
        pairs
            .map(|(request, logits)| sampler::answer(request, logits))
            .collect()
    }

    fn copy_page(&mut self, from: PageId, to: PageId, tokens: usize) -> Result<()> {
        assert!(self.capabilities.forks && from != to);
        let mut page = self.pages[&from];
        page[tokens..].fill(UNWRITTEN);
        *self.page(to) = page;
        Ok(())
    }

    fn copy_state(&mut self, from: StateId, to: StateId) -> Result<()> {
        assert!(self.capabilities.forks && from != to);
        self.states.insert(to, self.states[&from]);
        Ok(())
    }

    fn set_timing(&mut self, _on: bool) {}

    fn take_timings(&mut self) -> Vec<OpTiming> {
        Vec::new()
    }
}
