//! Any other `tokenizer.json`, run by the `tokenizers` crate, which takes longer to load.

use serde::Deserialize;
use tokenizers::normalizer::Range;
use tokenizers::{
    Model, ModelWrapper, NormalizedString, Normalizer, NormalizerWrapper, OffsetReferential,
    OffsetType, PreTokenizedString, PreTokenizer, PreTokenizerWrapper,
};

use super::bpe::missing_byte;
use super::vocabulary::Vocabulary;
use crate::error::{Error, ErrorKind, Result};

const MAX_TOKEN_BYTES: usize = 64;

#[derive(Deserialize)]
pub struct Library {
    normalizer: Option<NormalizerWrapper>,
    pre_tokenizer: Option<PreTokenizerWrapper>,
    model: ModelWrapper,
    /// What the model gives for text that it lacks.
    #[serde(skip)]
    pub unknown: Option<u32>,
}

impl Library {
    pub fn encode(&self, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let words = self.words(text, tokens.is_empty()).map_err(failure)?;
        for (word, ..) in words.get_splits(OffsetReferential::Normalized, OffsetType::None) {
            let found = self.model.tokenize(word).map_err(failure)?;
            // With no unknown token, the crate leaves such text out in silence.
            let covered = found.last().map_or(0, |token| token.offsets.1);
            if covered < word.len() || found.iter().any(|token| Some(token.id) == self.unknown) {
                let word: String = word.chars().take(40).collect();
                return Err(failure(
                    format!("it has no token for a part of {word:?}").into(),
                ));
            }
            tokens.extend(found.iter().map(|token| token.id));
        }
        Ok(())
    }

    fn words(&self, text: &str, at_start: bool) -> tokenizers::Result<PreTokenizedString> {
        // The crate knows the input's start by its offset.
        let offset = usize::from(!at_start);
        let padded = NormalizedString::from(" ".repeat(offset) + text);
        let mut text = padded.slice(Range::Original(offset..)).unwrap_or_default();
        if let Some(normalizer) = &self.normalizer {
            normalizer.normalize(&mut text)?;
        }
        let mut words = PreTokenizedString::from(text);
        if let Some(pre_tokenizer) = &self.pre_tokenizer {
            pre_tokenizer.pre_tokenize(&mut words)?;
        }
        Ok(words)
    }

    /// The natural tokens if they spell `bytes`, else the longest at each step.
    pub fn encode_exact(
        &self,
        vocabulary: &Vocabulary,
        bytes: &[u8],
        tokens: &mut Vec<u32>,
    ) -> Result<()> {
        let first = tokens.len();
        let encoded = str::from_utf8(bytes).is_ok_and(|text| self.encode(text, tokens).is_ok());
        let spelled = tokens[first..].iter().flat_map(|&id| vocabulary.bytes(id));
        if encoded && spelled.eq(bytes) {
            return Ok(());
        }
        tokens.truncate(first);
        let mut rest = bytes;
        while let Some(&byte) = rest.first() {
            let longest = (1..=rest.len().min(MAX_TOKEN_BYTES))
                .rev()
                .find_map(|length| vocabulary.find(&rest[..length]));
            let token = longest
                .or_else(|| vocabulary.byte_token(byte))
                .ok_or_else(|| missing_byte(byte, rest))?;
            rest = &rest[vocabulary.bytes(token).len()..];
            tokens.push(token);
        }
        Ok(())
    }
}

fn failure(cause: tokenizers::Error) -> Error {
    ErrorKind::InvalidInput.because(format!(
        "the model's vocabulary cannot spell the text: {cause}"
    ))
}
