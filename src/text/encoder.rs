//! A stretch of text with no marker in it, to tokens.

use std::borrow::Cow;

use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::bpe::Bpe;
use super::library::Library;
use super::vocabulary::{SPACE_SIGN, Spelling, Vocabulary};
use super::words::{self, Splitter};
use crate::error::Result;

/// Which stretches of text get a space in front.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpacePrefix {
    #[default]
    Never,
    Always,
    WhereMissing,
    WhereMissingAtStart,
}

impl SpacePrefix {
    pub fn applies(self, at_start: bool) -> bool {
        match self {
            Self::Never => false,
            Self::Always | Self::WhereMissing => true,
            Self::WhereMissingAtStart => at_start,
        }
    }
}

pub struct Encoder {
    pub prefix: SpacePrefix,
    pub method: Method,
}

pub enum Method {
    Bpe {
        spelling: Spelling,
        nfc: bool,
        splitters: Vec<Splitter>,
        bpe: Bpe,
    },
    Library(Box<Library>),
}

impl Encoder {
    /// As the model's publisher would. The text starts the input if `tokens` is empty.
    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, tokens: &mut Vec<u32>) -> Result<()> {
        let (spelling, nfc) = match &self.method {
            Method::Bpe { spelling, nfc, .. } => (*spelling, *nfc),
            Method::Library(library) => return library.encode(text, tokens),
        };
        let mut text = Cow::Borrowed(text);
        if nfc && is_nfc_quick(text.chars()) != IsNormalized::Yes {
            text = Cow::Owned(text.nfc().collect());
        }
        if spelling == Spelling::Pieces && text.contains(SPACE_SIGN) {
            text = text.replace(SPACE_SIGN, " ").into();
        }
        if self.prefix.applies(tokens.is_empty())
            && (self.prefix == SpacePrefix::Always || !text.starts_with(' '))
        {
            text = format!(" {text}").into();
        }
        self.encode_exact(vocabulary, text.as_bytes(), tokens)
    }

    /// Tokens whose bytes are exactly `bytes`.
    pub fn encode_exact(
        &self,
        vocabulary: &Vocabulary,
        bytes: &[u8],
        tokens: &mut Vec<u32>,
    ) -> Result<()> {
        let (splitters, bpe) = match &self.method {
            Method::Bpe { splitters, bpe, .. } => (splitters, bpe),
            Method::Library(library) => return library.encode_exact(vocabulary, bytes, tokens),
        };
        let mut merger = bpe.merger(vocabulary, tokens);
        for chunk in bytes.utf8_chunks() {
            words::split(splitters, chunk.valid(), &mut |word| {
                merger.push(word.as_bytes())
            })?;
            if !chunk.invalid().is_empty() {
                merger.push(chunk.invalid())?;
            }
        }
        Ok(())
    }
}
