//! Byte-pair merging, for byte-level and SentencePiece vocabularies alike.
//!
//! Two neighbours lie side by side in the word, so their merge is found by looking those bytes up
//! in the vocabulary. No table of pairs has to be built at start-up.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::vocabulary::{Spelling, Vocabulary};
use crate::error::{Error, ErrorKind, Result};

const NONE: u32 = u32::MAX;
const MAX_REMEMBERED_WORDS: usize = 1 << 18;

/// Which merge comes first: the lowest rank, then the leftmost.
pub enum Ranks {
    /// A list of merges. Those that make the same token are chained, starting from `last[token]`.
    Listed { last: Vec<u32>, merges: Vec<Merge> },
    /// A rank per token, however it is split.
    ByToken(Vec<u32>),
}

/// Its rank is its place in the list.
pub struct Merge {
    left_length: u32,
    previous: u32,
}

impl Ranks {
    pub fn listed<'a>(
        vocabulary: &Vocabulary,
        spelling: Spelling,
        pairs: impl Iterator<Item = (&'a [u8], &'a [u8])>,
    ) -> Self {
        let mut last = vec![NONE; vocabulary.len()];
        let mut merges = Vec::with_capacity(pairs.size_hint().1.unwrap_or(0));
        let mut joined = Vec::new();
        let mut add = |(left, right)| {
            joined.clear();
            spelling.read(left, &mut joined)?;
            let left_length = joined.len() as u32;
            spelling.read(right, &mut joined)?;
            let last = &mut last[vocabulary.find(&joined)? as usize];
            if Merge::find(&merges, *last, left_length).is_none() {
                let previous = std::mem::replace(last, merges.len() as u32);
                merges.push(Merge {
                    left_length,
                    previous,
                });
            }
            Some(())
        };
        // A merge that makes no token can never be used.
        pairs.for_each(|pair| _ = add(pair));
        Self::Listed { last, merges }
    }

    /// The higher the score, the sooner.
    pub fn scored(scores: &[f32]) -> Self {
        let rank = |&score: &f32| {
            // Adding zero makes -0 equal to 0. Negative floats already sort backwards by their bits.
            let bits = (score + 0.0).to_bits();
            if bits >> 31 == 1 {
                bits
            } else {
                0x7fff_ffff - bits
            }
        };
        Self::ByToken(scores.iter().map(rank).collect())
    }

    fn of(&self, token: u32, left_length: u32) -> Option<u32> {
        match self {
            Self::Listed { last, merges } => Merge::find(merges, last[token as usize], left_length),
            Self::ByToken(ranks) => ranks.get(token as usize).copied(),
        }
    }
}

impl Merge {
    fn find(merges: &[Self], mut rank: u32, left_length: u32) -> Option<u32> {
        loop {
            let merge = merges.get(rank as usize)?;
            if merge.left_length == left_length {
                return Some(rank);
            }
            rank = merge.previous;
        }
    }
}

pub struct Bpe {
    ranks: Ranks,
    /// Whether a word that is a token skips merging.
    whole_words: bool,
    /// For SentencePiece, which merges characters and has no words: whether any token holds each
    /// pair of bytes. Text is cut wherever none does.
    joinable: Option<Vec<[bool; 256]>>,
}

impl Bpe {
    pub fn new(
        vocabulary: &Vocabulary,
        spelling: Spelling,
        ranks: Ranks,
        whole_words: bool,
    ) -> Self {
        let joinable = (spelling == Spelling::Pieces).then(|| {
            let mut joinable = vec![[false; 256]; 256];
            for pair in
                (0..vocabulary.len() as u32).flat_map(|token| vocabulary.bytes(token).windows(2))
            {
                joinable[usize::from(pair[0])][usize::from(pair[1])] = true;
            }
            joinable
        });
        Self {
            ranks,
            whole_words,
            joinable,
        }
    }

    /// Appends the tokens of the words it is given to `tokens`.
    pub fn merger<'a>(
        &'a self,
        vocabulary: &'a Vocabulary,
        tokens: &'a mut Vec<u32>,
    ) -> Merger<'a> {
        Merger {
            bpe: self,
            vocabulary,
            tokens,
            seen: FxHashMap::default(),
            symbols: Vec::new(),
            queue: BinaryHeap::new(),
        }
    }
}

pub struct Merger<'a> {
    bpe: &'a Bpe,
    vocabulary: &'a Vocabulary,
    tokens: &'a mut Vec<u32>,
    /// Where in `tokens` each word was first written.
    seen: FxHashMap<&'a [u8], std::ops::Range<usize>>,
    /// By the offset in the word at which they start.
    symbols: Vec<Symbol>,
    /// The rank, start and end of each possible merge.
    queue: BinaryHeap<Reverse<(u32, u32, u32)>>,
}

#[derive(Clone, Copy)]
struct Symbol {
    previous: u32,
    /// `NONE` where no symbol starts.
    end: u32,
}

impl<'a> Merger<'a> {
    pub fn push(&mut self, word: &'a [u8]) -> Result<()> {
        if self.bpe.whole_words
            && let Some(token) = self.vocabulary.find(word)
        {
            self.tokens.push(token);
            return Ok(());
        }
        match &self.bpe.joinable {
            None => self.recall_or_merge(word),
            Some(joinable) => word
                .chunk_by(|&left, &right| {
                    is_continuation(right) || joinable[usize::from(left)][usize::from(right)]
                })
                .try_for_each(|part| self.recall_or_merge(part)),
        }
    }

    fn recall_or_merge(&mut self, word: &'a [u8]) -> Result<()> {
        if let Some(earlier) = self.seen.get(word) {
            self.tokens.extend_from_within(earlier.clone());
            return Ok(());
        }
        let first = self.tokens.len();
        self.merge(word);
        let mut start = 0;
        while let Some(symbol) = self.symbols.get(start) {
            let bytes = &word[start..symbol.end as usize];
            start = symbol.end as usize;
            if let Some(token) = self.vocabulary.find(bytes) {
                self.tokens.push(token);
                continue;
            }
            for &byte in bytes {
                let token = self.vocabulary.byte_token(byte);
                let token = token.ok_or_else(|| missing_byte(byte, word))?;
                self.tokens.push(token);
            }
        }
        if self.seen.len() == MAX_REMEMBERED_WORDS {
            self.seen.clear();
        }
        self.seen.insert(word, first..self.tokens.len());
        Ok(())
    }

    fn merge(&mut self, word: &[u8]) {
        let by_character = self.bpe.joinable.is_some();
        self.symbols.clear();
        let absent = Symbol {
            previous: NONE,
            end: NONE,
        };
        self.symbols.resize(word.len(), absent);
        let (mut previous, mut start) = (NONE, 0);
        for unit in word.chunk_by(|_, &next| by_character && is_continuation(next)) {
            let end = start + unit.len() as u32;
            self.symbols[start as usize] = Symbol { previous, end };
            self.offer(word, previous);
            (previous, start) = (start, end);
        }
        while let Some(Reverse((_, start, end))) = self.queue.pop() {
            // Symbols only grow, so two that still span this range are the two that were offered.
            let left = self.symbols[start as usize];
            let right = self.symbols.get_mut(left.end as usize);
            let Some(right) = right.filter(|right| right.end == end) else {
                continue;
            };
            right.end = NONE;
            self.symbols[start as usize].end = end;
            if let Some(next) = self.symbols.get_mut(end as usize) {
                next.previous = start;
            }
            self.offer(word, left.previous);
            self.offer(word, start);
        }
    }

    /// Queues the merge of the symbol at `start` with the next, if there is one.
    fn offer(&mut self, word: &[u8], start: u32) {
        if let Some(left) = self.symbols.get(start as usize)
            && let Some(right) = self.symbols.get(left.end as usize)
            && let Some(token) = self
                .vocabulary
                .find(&word[start as usize..right.end as usize])
            && let Some(rank) = self.bpe.ranks.of(token, left.end - start)
        {
            self.queue.push(Reverse((rank, start, right.end)));
        }
    }
}

fn is_continuation(byte: u8) -> bool {
    byte & 0xc0 == 0x80
}

pub fn missing_byte(byte: u8, context: &[u8]) -> Error {
    let at = context.iter().position(|&other| other == byte).unwrap_or(0);
    let near = String::from_utf8_lossy(&context[at.saturating_sub(12)..context.len().min(at + 12)]);
    ErrorKind::InvalidInput.because(format!(
        "the model's vocabulary has no token for the byte {byte:#04x} in {near:?}; remove that character from the text"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn higher_scores_rank_sooner_and_zeros_tie() {
        let ranks = Ranks::scored(&[9.5, 1.0, 0.0, -0.0, -1.0, -1e9]);
        let ranks: Vec<_> = (0..6).map(|token| ranks.of(token, 1)).collect();
        let order: Vec<_> = ranks
            .windows(2)
            .map(|pair| pair[0].cmp(&pair[1]) as i8)
            .collect();
        assert_eq!(order, [-1, -1, 0, -1, -1]);
    }
}
