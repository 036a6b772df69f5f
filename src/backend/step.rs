//! One ragged batch, and what is wanted from it.

use std::collections::BTreeSet;
use std::sync::Arc;

/// Positions in one page of the key-value cache.
pub const PAGE_TOKENS: usize = 32;

pub type PageId = u32;
pub type StateId = u32;

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub spans: Vec<Span>,
}

/// New tokens of one sequence.
///
/// In each layer the keys and values of all spans are stored before any span attends, so a span
/// may list full pages that another span of the same step fills.
#[derive(Clone, Debug, Default)]
pub struct Span {
    /// Never empty.
    pub tokens: Vec<u32>,
    /// Position of `tokens[0]`. At 0 the recurrent state starts from zero.
    pub start: usize,
    /// Position `p` lives in `pages[p / PAGE_TOKENS]`. Slots past the span's end hold anything.
    pub pages: Vec<PageId>,
    /// Unused by a pure transformer.
    pub state: StateId,
    /// Ascending indices into `tokens` of the positions whose next-token logits are needed.
    pub reads: Vec<usize>,
    /// Whether to use the `LongRope` frequencies. The keys already in `pages` must agree.
    pub long_rope: bool,
}

#[derive(Clone, Debug)]
pub enum ReadRequest {
    Token(Draw),
    /// Every logit, as the model gave it.
    Logits,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ReadResult {
    Token(u32),
    Logits(Vec<f32>),
}

/// Everything besides the logits that decides a token.
#[derive(Clone, Debug)]
pub struct Draw {
    /// Never empty.
    pub allowed: Allowed,
    pub sampling: Sampling,
    /// Keys the noise together with the seed, so that a draw does not depend on earlier draws.
    pub position: usize,
    /// Distinct tokens that `repeat_penalty` applies to.
    pub penalized: Vec<u32>,
}

#[derive(Clone, Debug)]
pub enum Allowed {
    /// Every id below this.
    Below(u32),
    /// Ascending ids: only these rows of the output matrix are needed.
    Few(Arc<[u32]>),
    /// Bit `id % 32` of word `id / 32`. Ids past the end are forbidden.
    Mask(Arc<[u32]>),
}

impl Allowed {
    pub fn contains(&self, token: u32) -> bool {
        match self {
            Self::Below(end) => token < *end,
            Self::Few(ids) => ids.binary_search(&token).is_ok(),
            Self::Mask(words) => words
                .get(token as usize / 32)
                .is_some_and(|word| word >> (token % 32) & 1 == 1),
        }
    }

    /// In ascending order.
    pub fn tokens(&self) -> Vec<u32> {
        match self {
            Self::Below(end) => (0..*end).collect(),
            Self::Few(ids) => ids.to_vec(),
            Self::Mask(words) => (0..32 * words.len() as u32)
                .filter(|&id| self.contains(id))
                .collect(),
        }
    }

    /// These tokens and `more`, which lie within the vocabulary.
    pub fn with(mut self, more: impl Iterator<Item = u32>) -> Self {
        if let Self::Mask(words) = &mut self {
            let words = Arc::make_mut(words);
            more.for_each(|token| words[token as usize / 32] |= 1 << (token % 32));
            return self;
        }
        let ids = BTreeSet::from_iter(self.tokens().into_iter().chain(more));
        Self::Few(ids.into_iter().collect())
    }

    /// The one token allowed, if there is no other.
    pub fn only(&self) -> Option<u32> {
        match self {
            Self::Below(end) => (*end == 1).then_some(0),
            Self::Few(ids) => (ids.len() == 1).then(|| ids[0]),
            Self::Mask(words) => {
                let mut used = (0..).zip(words.iter()).filter(|(_, word)| **word != 0);
                let (index, word) = used.next()?;
                (word.is_power_of_two() && used.next().is_none())
                    .then(|| index * 32 + word.trailing_zeros())
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sampling {
    /// Greedy at 0.
    pub temperature: f32,
    /// No filter at 0; greedy at 1.
    pub top_k: usize,
    /// No filter at 1.
    pub top_p: f32,
    /// No filter at 0.
    pub min_p: f32,
    pub repeat_penalty: f32,
    pub seed: u64,
}

impl Sampling {
    pub const GREEDY: Self = Self {
        temperature: 0.0,
        top_k: 0,
        top_p: 1.0,
        min_p: 0.0,
        repeat_penalty: 1.0,
        seed: 0,
    };

    pub fn is_greedy(&self) -> bool {
        self.temperature == 0.0 || self.top_k == 1
    }
}
