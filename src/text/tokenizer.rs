//! Text to token ids and back.

use std::borrow::Cow;

use super::encoder::Encoder;
use super::load::{self, Declared, Parts};
use super::markers::{Marker, Markers};
use super::vocabulary::{Kind, Vocabulary};
use crate::error::{ErrorKind, Result};
use crate::source::ModelFiles;

/// Control tokens that end an output whether or not the model's files say so.
const END_SPELLINGS: [&str; 13] = [
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|end|>",
    "<end_of_turn>",
    "<|end_of_turn|>",
    "<|END_OF_TURN_TOKEN|>",
    "<｜end▁of▁sentence｜>",
    "[|endofturn|]",
    "<eos>",
    "</s>",
];

pub struct Tokenizer {
    vocabulary: Vocabulary,
    encoder: Encoder,
    pub(super) control: Markers,
    /// Markers that are text, such as Qwen's `<think>`.
    pub(super) added: Markers,
    /// A template may write it even where none is added.
    pub(super) declared_bos: Option<u32>,
    adds_bos: bool,
    end_tokens: Vec<u32>,
    /// Those that the model's files name.
    declared_ends: Vec<u32>,
}

impl Tokenizer {
    /// From the folder's `tokenizer.json` if there is one, else from the GGUF metadata.
    pub fn load(files: &ModelFiles) -> Result<Self> {
        let (parts, declared) = load::tokenizer(files)?;
        Self::new(parts, declared)
    }

    pub(super) fn new(parts: Parts, declared: Declared) -> Result<Self> {
        let mut markers = parts.markers;
        markers.retain(|marker| !marker.spelling.is_empty());
        markers.sort_by_key(|marker| marker.id);
        let (control, added) = markers.into_iter().partition(|marker| marker.control);
        let mut tokenizer = Self {
            vocabulary: parts.vocabulary,
            encoder: parts.encoder,
            control: Markers::new(control)?,
            added: Markers::new(added)?,
            declared_bos: None,
            adds_bos: declared.adds_bos.unwrap_or(parts.adds_bos),
            end_tokens: Vec::new(),
            declared_ends: Vec::new(),
        };
        let named = |spelling: &Option<String>| tokenizer.token_id(spelling.as_ref()?);
        let exists = |token: &u32| (*token as usize) < tokenizer.vocabulary_size();
        let bos = named(&declared.bos_spelling)
            .or(declared.bos)
            .or(parts.bos)
            .filter(exists);
        let known_ends = END_SPELLINGS
            .iter()
            .filter_map(|spelling| tokenizer.control.id(spelling));
        let declared_ends: Vec<u32> = named(&declared.eos_spelling)
            .into_iter()
            .chain(declared.ends)
            .filter(exists)
            .collect();
        let ends = Vec::from_iter(declared_ends.iter().copied().chain(known_ends));
        tokenizer.declared_bos = bos;
        tokenizer.declared_ends = declared_ends;
        for token in ends {
            if !tokenizer.end_tokens.contains(&token) {
                tokenizer.end_tokens.push(token);
            }
        }
        Ok(tokenizer)
    }

    /// A byte-level vocabulary for tests: ids 0 to 255 are the bytes, then come `words`, then the
    /// end token `<|endoftext|>`. A word is used where it is two shorter tokens joined.
    #[cfg(test)]
    pub fn for_tests(words: &[&str]) -> Self {
        use super::{bpe, encoder, vocabulary::Spelling};

        let end = Marker {
            id: 256 + words.len() as u32,
            spelling: "<|endoftext|>".into(),
            control: true,
            ..Marker::default()
        };
        let bytes: Vec<[u8; 1]> = (0..=u8::MAX).map(|byte| [byte]).collect();
        let mut tokens: Vec<_> = bytes.iter().map(|byte| (&byte[..], Kind::Text)).collect();
        tokens.extend(words.iter().map(|word| (word.as_bytes(), Kind::Text)));
        tokens.push((end.spelling.as_bytes(), Kind::Control));
        // `Pieces` reads these bytes as they are.
        let vocabulary = Vocabulary::new(Spelling::Pieces, tokens.into_iter());
        let spelling = Spelling::ByteLevel;
        let ranks = bpe::Ranks::ByToken((0..end.id).collect());
        let bpe = bpe::Bpe::new(&vocabulary, spelling, ranks, false);
        let method = encoder::Method::Bpe {
            spelling,
            nfc: false,
            splitters: Vec::new(),
            bpe,
        };
        let encoder = Encoder {
            prefix: encoder::SpacePrefix::Never,
            method,
        };
        let parts = Parts {
            vocabulary,
            encoder,
            markers: vec![end],
            bos: None,
            adds_bos: false,
        };
        Self::new(parts, Declared::default()).unwrap()
    }

    /// Plain text: the spelling of a control token stays text. Adds no BOS.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        self.push_plain(text, &mut tokens)?;
        Ok(tokens)
    }

    /// Reads the spellings of control tokens as those tokens. Adds no BOS.
    pub fn encode_with_control(&self, text: &str) -> Result<Vec<u32>> {
        self.encode_restoring(text, Cow::Borrowed)
    }

    /// As `encode_with_control`; the text between control tokens goes through `restore` first.
    pub(super) fn encode_restoring<'a>(
        &self,
        text: &'a str,
        restore: impl Fn(&'a str) -> Cow<'a, str>,
    ) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let encode = |text, tokens: &mut _| self.push_plain(&restore(text), tokens);
        self.control.encode(text, |_| true, &mut tokens, encode)?;
        Ok(tokens)
    }

    fn push_plain(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let encode = |text, tokens: &mut _| self.encoder.encode(&self.vocabulary, text, tokens);
        self.added.encode(text, |_| true, tokens, encode)
    }

    /// Plain text in the middle of an output: nothing is normalized and no space is put in front,
    /// so the tokens' bytes are exactly `bytes`, which may start or end inside a character.
    pub fn encode_exact(&self, bytes: &[u8]) -> Result<Vec<u32>> {
        let mut tokens = Vec::new();
        let exact = |marker: &Marker| {
            marker.is_literal() && self.token_bytes(marker.id) == marker.spelling.as_bytes()
        };
        let (encoder, vocabulary) = (&self.encoder, &self.vocabulary);
        let plain =
            |text: &str, tokens: &mut _| encoder.encode_exact(vocabulary, text.as_bytes(), tokens);
        for chunk in bytes.utf8_chunks() {
            self.added
                .encode(chunk.valid(), exact, &mut tokens, plain)?;
            encoder.encode_exact(vocabulary, chunk.invalid(), &mut tokens)?;
        }
        Ok(tokens)
    }

    /// `tokens` with one BOS in front if the model wants one, and never two.
    pub fn with_bos(&self, mut tokens: Vec<u32>) -> Vec<u32> {
        if let Some(bos) = self.bos() {
            let present = tokens.iter().take_while(|&&token| token == bos).count();
            tokens.splice(..present, [bos]);
        }
        tokens
    }

    /// The inverse of `encode_with_control`. Refuses an id past the vocabulary.
    pub fn decode(&self, tokens: &[u32]) -> Result<Vec<u8>> {
        let prefix = self.encoder.prefix;
        let mut text = Vec::new();
        let mut prefixed = prefix.applies(true);
        for &token in tokens {
            if token as usize >= self.vocabulary_size() {
                return Err(ErrorKind::InvalidInput.because(format!(
                    "token id {token} is out of range; the vocabulary has {} tokens",
                    self.vocabulary_size()
                )));
            }
            let bytes = self.token_bytes(token);
            let is_marker =
                prefix.applies(true) && (self.is_control(token) || self.added.contains(token));
            let without_prefix = bytes.strip_prefix(b" ").filter(|_| prefixed && !is_marker);
            text.extend_from_slice(without_prefix.unwrap_or(bytes));
            prefixed = is_marker && prefix.applies(false);
        }
        Ok(text)
    }

    /// What the token stands for; a control token's spelling; nothing for an id that is not in use.
    pub fn token_bytes(&self, token: u32) -> &[u8] {
        self.vocabulary.bytes(token)
    }

    /// Whether the token is no text: a control token, or an id that is not in use.
    pub fn is_control(&self, token: u32) -> bool {
        matches!(self.vocabulary.kind(token), Kind::Control | Kind::Unused)
    }

    /// The token with exactly these bytes, such as `</think>`, be it control or text.
    pub fn token_id(&self, spelling: &str) -> Option<u32> {
        (self.control.id(spelling))
            .or_else(|| self.added.id(spelling))
            .or_else(|| self.vocabulary.find(spelling.as_bytes()))
    }

    /// One more than the highest id. The model's output matrix may be padded past it.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary.len()
    }

    /// Every token that ends an output, the model's own EOS first.
    pub fn end_tokens(&self) -> &[u32] {
        &self.end_tokens
    }

    pub(super) fn declares_end(&self, token: u32) -> bool {
        self.declared_ends.contains(&token)
    }

    /// The token that starts a sequence, if the model wants one.
    pub fn bos(&self) -> Option<u32> {
        self.declared_bos.filter(|_| self.adds_bos)
    }

    /// Whether a space is put before text, as SentencePiece does: a reply's first space is then no
    /// part of it.
    pub fn adds_space_prefix(&self) -> bool {
        self.encoder.prefix.applies(true)
    }
}
