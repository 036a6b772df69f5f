//! The tokenizer that `tokenizer.json` describes. Its long lists are read straight into flat arrays.

use std::fmt;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::pipeline::{self, Pipeline};
use super::{Declared, Parts, invalid};
use crate::error::Result;
use crate::source::check_size;
use crate::text::bpe::{Bpe, Ranks};
use crate::text::encoder::{Encoder, Method};
use crate::text::library::Library;
use crate::text::markers::{Marker, looks_like_control};
use crate::text::vocabulary::{Kind, Spelling, Strings, Vocabulary};
use crate::weights::{Bytes, in_file};

/// The largest published files have about 35 MB.
const MAX_FILE_MIB: u64 = 256;
const MAX_TOKENS: usize = 1 << 22;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    added_tokens: Vec<Marker>,
    #[serde(default)]
    normalizer: Value,
    #[serde(default)]
    pre_tokenizer: Value,
    #[serde(default)]
    post_processor: Value,
    model: Model,
}

#[derive(Deserialize)]
struct Model {
    vocab: Tokens,
    merges: Option<Merges>,
    #[serde(default)]
    ignore_merges: bool,
    unk_token: Option<String>,
    unk_id: Option<u32>,
    continuing_subword_prefix: Option<String>,
    end_of_word_suffix: Option<String>,
}

pub fn read(path: &Path, declared: &Declared) -> Result<Parts> {
    check_size(path, MAX_FILE_MIB)?;
    let bytes = Bytes::map(path)?;
    parse(&encoding_rs::UTF_8.decode(&bytes).0, declared).map_err(in_file(path))
}

fn parse(text: &str, declared: &Declared) -> Result<Parts> {
    let malformed = |error| invalid(format!("not a tokenizer: {error}"));
    let File {
        added_tokens: mut markers,
        normalizer,
        pre_tokenizer,
        post_processor,
        model,
    } = serde_json::from_str(text).map_err(malformed)?;
    let affixes = [&model.continuing_subword_prefix, &model.end_of_word_suffix];
    if affixes.into_iter().flatten().any(|affix| !affix.is_empty()) {
        return Err(invalid(
            "its tokens mark the parts of words, as WordPiece does; expected byte-level BPE or SentencePiece",
        ));
    }
    for marker in &mut markers {
        let is_declared = marker.spelling.starts_with('<')
            && declared.names(marker.id, marker.spelling.as_bytes());
        marker.control |= looks_like_control(&marker.spelling) || is_declared;
    }
    let pipeline = Pipeline::new(&normalizer, &pre_tokenizer);
    let spelling = pipeline.spelling.unwrap_or(Spelling::Pieces);
    let vocabulary = vocabulary(&model.vocab, &markers, spelling)?;
    let method = match &model.merges {
        Some(Merges(halves)) if !pipeline.unusual && pipeline.spelling.is_some() => {
            let pairs =
                (0..halves.len() / 2).map(|rank| (halves.get(2 * rank), halves.get(2 * rank + 1)));
            let ranks = Ranks::listed(&vocabulary, spelling, pairs);
            let bpe = Bpe::new(&vocabulary, spelling, ranks, model.ignore_merges);
            Method::Bpe {
                spelling,
                nfc: pipeline.nfc,
                splitters: pipeline.splitters,
                bpe,
            }
        }
        _ => {
            let mut library: Box<Library> = serde_json::from_str(text).map_err(malformed)?;
            library.unknown = model
                .unk_id
                .or_else(|| model.vocab.id(model.unk_token.as_ref()?));
            Method::Library(library)
        }
    };
    let bos = pipeline::leading_token(&post_processor);
    Ok(Parts {
        vocabulary,
        encoder: Encoder {
            prefix: pipeline.prefix,
            method,
        },
        markers,
        bos,
        adds_bos: bos.is_some(),
    })
}

fn vocabulary(tokens: &Tokens, markers: &[Marker], spelling: Spelling) -> Result<Vocabulary> {
    let markers: FxHashMap<u32, &Marker> =
        markers.iter().map(|marker| (marker.id, marker)).collect();
    let highest = tokens.ids.iter().chain(markers.keys()).max();
    let highest = *highest.ok_or_else(|| invalid("it has no tokens"))? as usize;
    if highest >= MAX_TOKENS {
        return Err(invalid(format!(
            "it has a token id of {highest}, past the limit of {MAX_TOKENS}"
        )));
    }
    let mut places = vec![None; highest + 1];
    for (place, &id) in tokens.ids.iter().enumerate() {
        places[id as usize] = Some(place as u32);
    }
    let entries = places.iter().enumerate().map(|(id, place)| {
        let spelled = place.map(|place| tokens.spellings.get(place as usize));
        match (markers.get(&(id as u32)), spelled) {
            (Some(marker), _) if marker.control => (marker.spelling.as_bytes(), Kind::Control),
            (Some(marker), _) if spelled != Some(marker.spelling.as_bytes()) => {
                (marker.spelling.as_bytes(), Kind::Added)
            }
            (_, Some(spelled)) => (spelled, Kind::Text),
            (_, None) => (&[][..], Kind::Unused),
        }
    });
    Ok(Vocabulary::new(spelling, entries))
}

/// `{"token": id}`, or Unigram's `[["token", score]]`.
#[derive(Default)]
struct Tokens {
    spellings: Strings,
    ids: Vec<u32>,
}

impl Tokens {
    fn id(&self, spelling: &str) -> Option<u32> {
        (0..self.ids.len())
            .find(|&place| self.spellings.get(place) == spelling.as_bytes())
            .map(|place| self.ids[place])
    }
}

impl<'de> Deserialize<'de> for Tokens {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Tokens {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a vocabulary")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while map
            .next_key_seed(Push::Token(&mut self.spellings))?
            .is_some()
        {
            self.ids.push(map.next_value()?);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some((spelling, IgnoredAny)) = list.next_element::<(String, _)>()? {
            self.ids.push(self.spellings.len() as u32);
            self.spellings.push(spelling.as_bytes());
        }
        Ok(self)
    }
}

/// Left and right halves in turn.
#[derive(Default)]
struct Merges(Strings);

impl<'de> Deserialize<'de> for Merges {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Merges {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of merges")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while list.next_element_seed(Push::Pair(&mut self.0))?.is_some() {}
        Ok(self)
    }
}

/// Appends what it reads, with no allocation of its own.
enum Push<'a> {
    Token(&'a mut Strings),
    /// `"left right"` or `["left", "right"]`.
    Pair(&'a mut Strings),
}

impl<'de> DeserializeSeed<'de> for Push<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Push<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Token(_) => "a token",
            Self::Pair(_) => "two tokens",
        })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match self {
            Self::Token(strings) => strings.push(text.as_bytes()),
            Self::Pair(strings) => {
                let (left, right) = text
                    .split_once(' ')
                    .ok_or_else(|| E::custom("a merge has one token, expected two"))?;
                strings.push(left.as_bytes());
                strings.push(right.as_bytes());
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let Self::Pair(strings) = self else {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        };
        for found in 0..2 {
            list.next_element_seed(Push::Token(strings))?
                .ok_or_else(|| de::Error::invalid_length(found, &"two tokens"))?;
        }
        Ok(())
    }
}
