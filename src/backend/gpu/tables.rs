//! A step as the tables that kernels read, and the division of its attention among blocks.

use bytemuck::{Pod, Zeroable};

use super::NONE;
use crate::backend::{PAGE_TOKENS, PageId, Span, StateId, Step};

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct TokenEntry {
    /// The page that its key and value go to.
    pub page: u64,
    pub id: u32,
    pub position: u32,
    pub span: u32,
    pub first_partial: u32,
    /// The stretches whose results are merged for this token; 0 if one alone serves it.
    pub partials: u32,
    /// 1 for the long frequencies.
    pub long_rope: u32,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SpanEntry {
    pub state: u64,
    pub first_token: u32,
    pub tokens: u32,
    pub start: u32,
    pub unused: u32,
}

/// One block's work for a key-value head: consecutive tokens, and keys from the start of a page.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Stretch {
    pub first_token: u32,
    pub tokens: u32,
    pub lowest_position: u32,
    /// Where the sequence's pages start in `StepTables::pages`.
    pub first_page: u32,
    pub key_begin: u32,
    pub key_end: u32,
    /// Which of each token's partial results this is, or `NONE` if it is the whole.
    pub partial: u32,
    /// Keys before this are known to have been stored by earlier steps.
    pub settled_keys: u32,
}

/// How a device wants attention divided.
#[derive(Clone, Copy, Debug)]
pub struct SplitKv {
    pub stretch_tokens: usize,
    /// The number of stretches that fills the device.
    pub stretches: usize,
}

impl SplitKv {
    /// The most partial results in a step of this many tokens.
    pub fn most_partials(self, tokens: usize) -> usize {
        2 * tokens + self.stretch_tokens * self.stretches
    }
}

/// All that decides which kernels a step launches, and where its tables start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    pub tokens: usize,
    pub spans: usize,
    pub reads: usize,
    pub stretches: usize,
    pub merges: bool,
}

#[derive(Debug, Default)]
pub struct StepTables {
    pub tokens: Vec<TokenEntry>,
    pub spans: Vec<SpanEntry>,
    /// Indices into `tokens`.
    pub reads: Vec<u32>,
    pub stretches: Vec<Stretch>,
    pub pages: Vec<u64>,
}

impl StepTables {
    /// `page` and `state` turn ids into whatever the device's kernels find them by.
    pub fn new(
        step: &Step,
        split_kv: SplitKv,
        page: impl Fn(PageId) -> u64,
        state: impl Fn(StateId) -> u64,
    ) -> Self {
        let mut tables = Self::default();
        let mut stretches = Vec::new();
        let mut rest = &step.spans[..];
        while !rest.is_empty() {
            let (spans, shared_pages) = sharing_a_prefix(rest, split_kv.stretch_tokens);
            let run = rest.split_off(..spans).expect("the run lies in the step");
            let shared_keys = (shared_pages * PAGE_TOKENS) as u32;
            if shared_pages > 0 {
                stretches.push(Stretch {
                    first_token: tables.tokens.len() as u32,
                    tokens: run.iter().map(|span| span.tokens.len() as u32).sum(),
                    lowest_position: run
                        .iter()
                        .fold(u32::MAX, |low, span| low.min(span.start as u32)),
                    first_page: tables.pages.len() as u32,
                    key_end: shared_keys,
                    ..Stretch::default()
                });
            }
            for span in run {
                for first in (0..span.tokens.len()).step_by(split_kv.stretch_tokens) {
                    let tokens = split_kv.stretch_tokens.min(span.tokens.len() - first);
                    stretches.push(Stretch {
                        first_token: (tables.tokens.len() + first) as u32,
                        tokens: tokens as u32,
                        lowest_position: (span.start + first) as u32,
                        first_page: tables.pages.len() as u32,
                        key_begin: shared_keys,
                        // Among several spans, one may fill the pages of another.
                        settled_keys: if step.spans.len() == 1 {
                            span.start as u32
                        } else {
                            0
                        },
                        key_end: (span.start + first + tokens) as u32,
                        ..Stretch::default()
                    });
                }
                tables.add_span(span, &page, state(span.state));
            }
        }
        tables.divide(&stretches, split_kv);
        tables
    }

    pub fn shape(&self) -> Shape {
        Shape {
            tokens: self.tokens.len(),
            spans: self.spans.len(),
            reads: self.reads.len(),
            stretches: self.stretches.len(),
            merges: self.tokens.iter().any(|token| token.partials > 0),
        }
    }

    fn add_span(&mut self, span: &Span, page: impl Fn(PageId) -> u64, state: u64) {
        let first_token = self.tokens.len();
        let used_pages = (span.start + span.tokens.len()).div_ceil(PAGE_TOKENS);
        self.pages
            .extend(span.pages[..used_pages].iter().map(|&id| page(id)));
        self.reads
            .extend(span.reads.iter().map(|read| (first_token + read) as u32));
        self.tokens.extend(
            (span.start..)
                .zip(&span.tokens)
                .map(|(position, &id)| TokenEntry {
                    page: page(span.pages[position / PAGE_TOKENS]),
                    id,
                    position: position as u32,
                    span: self.spans.len() as u32,
                    long_rope: span.long_rope.into(),
                    ..TokenEntry::default()
                }),
        );
        self.spans.push(SpanEntry {
            state,
            first_token: first_token as u32,
            tokens: span.tokens.len() as u32,
            start: span.start as u32,
            unused: 0,
        });
    }

    /// Cuts long ranges of keys until the device is full. A token's partial results are numbered in
    /// the order of `whole`, which has a shared prefix before the spans that share it.
    fn divide(&mut self, whole: &[Stretch], split_kv: SplitKv) {
        const KEY_TILE: usize = 64;
        let length = |stretch: &Stretch| (stretch.key_end - stretch.key_begin) as usize;
        let all_keys: usize = whole.iter().map(length).sum();
        let piece = all_keys
            .div_ceil(split_kv.stretches)
            .next_multiple_of(KEY_TILE);
        for stretch in whole {
            // A merge costs more than a second tile does.
            let piece = if length(stretch) <= 2 * KEY_TILE {
                2 * KEY_TILE
            } else {
                piece
            };
            let tokens =
                &mut self.tokens[stretch.first_token as usize..][..stretch.tokens as usize];
            for key_begin in (stretch.key_begin..stretch.key_end).step_by(piece) {
                self.stretches.push(Stretch {
                    key_begin,
                    key_end: stretch.key_end.min(key_begin + piece as u32),
                    partial: tokens[0].partials,
                    ..*stretch
                });
                tokens.iter_mut().for_each(|token| token.partials += 1);
            }
        }
        let mut partials = 0;
        for token in &mut self.tokens {
            if token.partials == 1 {
                token.partials = 0;
            }
            token.first_partial = partials;
            partials += token.partials;
        }
        for stretch in &mut self.stretches {
            if self.tokens[stretch.first_token as usize].partials == 0 {
                stretch.partial = NONE;
            }
        }
        // Longest first, for balance. Padding gives similar steps one `Shape`, to reuse graphs.
        self.stretches
            .sort_by_key(|stretch| std::cmp::Reverse(length(stretch)));
        let count = self.stretches.len();
        let padded = count.next_multiple_of((count.next_power_of_two() / 8).max(8));
        self.stretches.resize(padded, Stretch::default());
    }
}

/// How many of the first spans should attend together to the pages that they share, and how many
/// pages those are: `(1, 0)` if the first is best left alone.
fn sharing_a_prefix(spans: &[Span], stretch_tokens: usize) -> (usize, usize) {
    let first = &spans[0];
    let mut pages = first.start / PAGE_TOKENS;
    let mut tokens = first.tokens.len();
    let mut best = (1, 0);
    for (others, span) in spans.iter().enumerate().skip(1) {
        tokens += span.tokens.len();
        let pairs = first
            .pages
            .iter()
            .zip(&span.pages)
            .take(pages.min(span.start / PAGE_TOKENS));
        pages = pairs.take_while(|(a, b)| a == b).count();
        let saves_more = others * pages > (best.0 - 1) * best.1;
        if tokens > stretch_tokens || pages < 4 || !saves_more {
            break;
        }
        best = (others + 1, pages);
    }
    best
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    fn random_span(random: &mut Xoshiro256PlusPlus, index: u32) -> Span {
        let start: usize = random.random_range(0..700);
        let tokens: usize = if random.random_bool(0.8) {
            1
        } else {
            random.random_range(1..70)
        };
        let shared = (start / PAGE_TOKENS).min(random.random_range(3..9)) as u32;
        Span {
            tokens: vec![0; tokens],
            start,
            pages: (0..32)
                .map(|page| page + if page < shared { 0 } else { 100 * (index + 1) })
                .collect(),
            ..Span::default()
        }
    }

    #[test]
    fn every_token_sees_each_of_its_keys_once() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut shared_stretches = 0;
        for _ in 0..200 {
            let spans = (0..random.random_range(1..12))
                .map(|index| random_span(&mut random, index))
                .collect();
            let step = Step { spans };
            let split_kv = SplitKv {
                stretch_tokens: random.random_range(1..33),
                stretches: random.random_range(1..60),
            };
            let tables = StepTables::new(&step, split_kv, u64::from, u64::from);
            let mut next_partial = 0;
            for (index, token) in (0..).zip(&tables.tokens) {
                let serves = |stretch: &&Stretch| {
                    (stretch.first_token..stretch.first_token + stretch.tokens).contains(&index)
                };
                let mut own: Vec<_> = tables.stretches.iter().filter(serves).collect();
                own.sort_by_key(|stretch| stretch.key_begin);
                let mut seen = 0;
                for (partial, stretch) in (0..).zip(&own) {
                    assert_eq!(stretch.key_begin, seen);
                    assert_eq!(stretch.partial, if own.len() == 1 { NONE } else { partial });
                    assert!(
                        stretch.tokens as usize <= split_kv.stretch_tokens
                            && stretch.lowest_position <= token.position
                    );
                    seen = stretch.key_end;
                    for page in stretch.key_begin as usize / PAGE_TOKENS
                        ..(seen as usize).div_ceil(PAGE_TOKENS)
                    {
                        let expected = step.spans[token.span as usize].pages[page];
                        assert_eq!(
                            tables.pages[stretch.first_page as usize + page],
                            u64::from(expected)
                        );
                    }
                    shared_stretches +=
                        usize::from(tables.tokens[stretch.first_token as usize].span != token.span);
                }
                assert!(seen > token.position);
                assert_eq!(
                    (token.first_partial, token.partials.max(1)),
                    (next_partial, own.len() as u32)
                );
                next_partial += token.partials;
            }
            assert!(next_partial as usize <= split_kv.most_partials(tables.tokens.len()));
        }
        assert!(shared_stretches > 0);
    }
}
