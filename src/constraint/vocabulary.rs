//! A tokenizer as the matchers see it.

use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use toktrie::SimpleVob;

use super::masks::{Tries, text_of};
use crate::backend::Allowed;
use crate::error::Result;
use crate::text::Tokenizer;

/// Up to this many allowed tokens are listed, so that only their logits are computed.
const FEW: usize = 512;
const MAX_REMEMBERED_BYTES: usize = 1 << 20;
/// How many of the last forced tokens could merge into a longer token.
const MERGEABLE_TOKENS: usize = 4;

pub struct Vocabulary {
    pub tokenizer: Arc<Tokenizer>,
    tries: OnceLock<Tries>,
    any_text: OnceLock<Option<Allowed>>,
    encoded: Mutex<Encoded>,
}

/// Forced texts as tokens.
#[derive(Default)]
struct Encoded {
    known: FxHashMap<Vec<u8>, Vec<u32>>,
    size: usize,
}

impl Vocabulary {
    pub fn new(tokenizer: Arc<Tokenizer>) -> Self {
        Self {
            tokenizer,
            tries: OnceLock::new(),
            any_text: OnceLock::new(),
            encoded: Mutex::default(),
        }
    }

    pub fn size(&self) -> u32 {
        self.tokenizer.vocabulary_size() as u32
    }

    pub fn text(&self, token: u32) -> &[u8] {
        text_of(&self.tokenizer, token)
    }

    pub fn tries(&self) -> &Tries {
        self.tries
            .get_or_init(|| Tries::new(self.tokenizer.clone()))
    }

    /// Every token that is text, and the end tokens.
    pub fn any_text(&self) -> Option<Allowed> {
        let any_text = || {
            let mut tokens = SimpleVob::alloc(self.size() as usize);
            (0..self.size())
                .for_each(|token| tokens.set(token as usize, !self.text(token).is_empty()));
            self.allowed(tokens, true)
        };
        self.any_text.get_or_init(any_text).clone()
    }

    /// `tokens`, and the end tokens too if the output `may_end`. `None` if that leaves none.
    pub fn allowed(&self, mut tokens: SimpleVob, may_end: bool) -> Option<Allowed> {
        if may_end {
            (self.tokenizer.end_tokens().iter()).for_each(|&end| tokens.allow_token(end));
        }
        let mut few = Vec::new();
        for (index, &word) in tokens.as_slice().iter().enumerate() {
            let mut left = word;
            while left != 0 {
                few.push(index as u32 * 32 + left.trailing_zeros());
                left &= left - 1;
            }
            if few.len() > FEW {
                return Some(Allowed::Mask(tokens.as_slice().into()));
            }
        }
        (!few.is_empty()).then(|| Allowed::Few(few.into()))
    }

    /// The tokens of `forced` text, less those that the tokenizer might join with what follows.
    /// `can_grow` says whether an allowed token starts with, and is longer than, a tail of it.
    pub fn split(&self, forced: &[u8], mut can_grow: impl FnMut(&[u8]) -> bool) -> Vec<u32> {
        // Text that the vocabulary cannot spell is left to the mask, which finds the dead end.
        let mut tokens = self.encode(forced).unwrap_or_default();
        if tokens.iter().any(|&token| self.text(token).is_empty()) {
            return Vec::new();
        }
        let first = tokens.len().saturating_sub(MERGEABLE_TOKENS);
        let length = |tokens: &[u32]| tokens.iter().map(|&t| self.text(t).len()).sum::<usize>();
        let tail = |start: usize| &forced[forced.len() - length(&tokens[start..])..];
        let kept = (first..tokens.len()).find(|&start| can_grow(tail(start)));
        tokens.truncate(kept.unwrap_or(usize::MAX));
        tokens
    }

    fn encode(&self, text: &[u8]) -> Result<Vec<u32>> {
        let Encoded { known, size } = &mut *self.encoded.lock().expect("no holder panics");
        if let Some(tokens) = known.get(text) {
            return Ok(tokens.clone());
        }
        let tokens = self.tokenizer.encode_exact(text)?;
        *size += text.len();
        if *size > MAX_REMEMBERED_BYTES {
            (*known, *size) = Default::default();
        } else {
            known.insert(text.to_vec(), tokens.clone());
        }
        Ok(tokens)
    }
}
