//! Text to token ids and back.
#![allow(unused_variables)]

use crate::error::Result;
use crate::source::ModelFiles;

/// `Send + Sync`; share it in an `Arc`.
pub struct Tokenizer {}

impl Tokenizer {
    /// From the folder's `tokenizer.json` if there is one, else from the GGUF metadata.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        todo!()
    }

    /// A byte-level vocabulary for tests: ids 0 to 255 are the bytes, then come `words`, then the
    /// end token `<|endoftext|>`. A word is used where it is two shorter tokens joined.
    #[cfg(test)]
    pub fn for_tests(words: &[&str]) -> Self {
        todo!()
    }

    /// Plain text: the spelling of a control token stays text. Adds no BOS.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        todo!()
    }

    /// Reads the spellings of control tokens as those tokens. Adds no BOS.
    pub fn encode_with_control(&self, text: &str) -> Result<Vec<u32>> {
        todo!()
    }

    /// Plain text in the middle of an output: nothing is normalized and no space is put in front,
    /// so the tokens' bytes are exactly `bytes`, which may start or end inside a character.
    pub fn encode_exact(&self, bytes: &[u8]) -> Result<Vec<u32>> {
        todo!()
    }

    /// `tokens` with one BOS in front if the model wants one, and never two.
    pub fn with_bos(&self, tokens: Vec<u32>) -> Vec<u32> {
        todo!()
    }

    /// The inverse of `encode_with_control`. Refuses an id past the vocabulary.
    pub fn decode(&self, tokens: &[u32]) -> Result<Vec<u8>> {
        todo!()
    }

    /// What the token stands for; a control token's spelling; nothing for an id that is not in use.
    pub fn token_bytes(&self, token: u32) -> &[u8] {
        todo!()
    }

    /// Whether the token is no text: a control token, or an id that is not in use.
    pub fn is_control(&self, token: u32) -> bool {
        todo!()
    }

    /// The token with exactly these bytes, such as `</think>`, be it control or text.
    pub fn token_id(&self, spelling: &str) -> Option<u32> {
        todo!()
    }

    /// One more than the highest id. The model's output matrix may be padded past it.
    pub fn vocabulary_size(&self) -> usize {
        todo!()
    }

    /// Every token that ends an output, the model's own EOS first.
    pub fn end_tokens(&self) -> &[u32] {
        todo!()
    }

    /// The token that starts a sequence, if the model wants one.
    pub fn bos(&self) -> Option<u32> {
        todo!()
    }

    /// Whether a space is put before text, as SentencePiece does: a reply's first space is then no
    /// part of it.
    pub fn adds_space_prefix(&self) -> bool {
        todo!()
    }
}
