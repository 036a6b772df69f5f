//! Every token's bytes, in a few flat arrays: a string and a map entry per token would take
//! longer to build than a short run takes.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// SentencePiece's sign for a space.
pub const SPACE_SIGN: &str = "▁";

/// Byte strings, end to end.
#[derive(Default)]
pub struct Strings {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Strings {
    pub fn push(&mut self, string: &[u8]) {
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len());
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty past the end.
    pub fn get(&self, index: usize) -> &[u8] {
        let Some(&end) = self.ends.get(index) else {
            return &[];
        };
        let start = index
            .checked_sub(1)
            .map_or(0, |previous| self.ends[previous]);
        &self.bytes[start..end]
    }
}

/// How a vocabulary file writes a token's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spelling {
    /// GPT-2's way: a printable character for each byte.
    ByteLevel,
    /// SentencePiece's way: text, with a sign for the space.
    Pieces,
}

const fn is_printable(byte: u8) -> bool {
    matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff)
}

/// The bytes that `ByteLevel` writes as U+0100 and up.
const UNPRINTABLE: [u8; 68] = {
    let (mut table, mut count, mut byte) = ([0; 68], 0, 0);
    while count < table.len() {
        if !is_printable(byte) {
            table[count] = byte;
            count += 1;
        }
        byte += 1;
    }
    table
};

impl Spelling {
    /// Appends the bytes that `spelled` stands for. `None` if it is not written this way.
    pub fn read(self, mut spelled: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
        while !spelled.is_empty() {
            let (byte, rest) = match (self, spelled) {
                (Self::Pieces, _) => spelled
                    .strip_prefix(SPACE_SIGN.as_bytes())
                    .map_or((spelled[0], &spelled[1..]), |rest| (b' ', rest)),
                (Self::ByteLevel, [byte @ b'!'..=b'~', rest @ ..]) => (*byte, rest),
                (Self::ByteLevel, [lead @ 0xc2..=0xc5, last, rest @ ..]) => {
                    let code = usize::from(lead & 0x1f) << 6 | usize::from(last & 0x3f);
                    match u8::try_from(code) {
                        Ok(byte) => (is_printable(byte).then_some(byte)?, rest),
                        Err(_) => (*UNPRINTABLE.get(code - 256)?, rest),
                    }
                }
                _ => return None,
            };
            bytes.push(byte);
            spelled = rest;
        }
        Some(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Merging can reach it.
    Text,
    /// Text that is written as it is, and only ever matched whole.
    Added,
    /// SentencePiece's `<0xNN>`.
    Byte,
    Control,
    Unused,
}

pub struct Vocabulary {
    tokens: Strings,
    kinds: Vec<Kind>,
    /// The ids of the `Text` tokens, by the hash of their bytes.
    index: HashTable<u32>,
    byte_tokens: [Option<u32>; 256],
}

impl Vocabulary {
    /// `tokens` are in the order of their ids.
    pub fn new<'a>(
        spelling: Spelling,
        tokens: impl ExactSizeIterator<Item = (&'a [u8], Kind)>,
    ) -> Self {
        let mut vocabulary = Self {
            tokens: Strings::default(),
            kinds: Vec::with_capacity(tokens.len()),
            index: HashTable::with_capacity(tokens.len()),
            byte_tokens: [None; 256],
        };
        let mut buffer = Vec::new();
        for (spelled, kind) in tokens {
            buffer.clear();
            match (kind, fallback_byte(spelled)) {
                (Kind::Text | Kind::Byte, Some(byte)) if spelling == Spelling::Pieces => {
                    vocabulary.push(&[byte], Kind::Byte)
                }
                (Kind::Unused, _) => vocabulary.push(&[], kind),
                (Kind::Control, _) => vocabulary.push(spelled, kind),
                (Kind::Added, _) if spelling == Spelling::ByteLevel => {
                    vocabulary.push(spelled, kind)
                }
                _ if spelling.read(spelled, &mut buffer).is_some() => {
                    vocabulary.push(&buffer, Kind::Text)
                }
                _ => vocabulary.push(spelled, Kind::Added),
            }
        }
        vocabulary
    }

    fn push(&mut self, bytes: &[u8], kind: Kind) {
        let id = self.kinds.len() as u32;
        let tokens = &self.tokens;
        match kind {
            Kind::Byte => self.byte_tokens[usize::from(bytes[0])] = Some(id),
            Kind::Text => {
                let same = |&other: &u32| tokens.get(other as usize) == bytes;
                let rehash = |&other: &u32| FxBuildHasher.hash_one(tokens.get(other as usize));
                self.index
                    .entry(FxBuildHasher.hash_one(bytes), same, rehash)
                    .or_insert(id);
            }
            _ => {}
        }
        self.tokens.push(bytes);
        self.kinds
            .push(if bytes.is_empty() { Kind::Unused } else { kind });
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    pub fn bytes(&self, token: u32) -> &[u8] {
        self.tokens.get(token as usize)
    }

    pub fn kind(&self, token: u32) -> Kind {
        *self.kinds.get(token as usize).unwrap_or(&Kind::Unused)
    }

    /// The `Text` token with these bytes.
    pub fn find(&self, bytes: &[u8]) -> Option<u32> {
        let same = |&token: &u32| self.bytes(token) == bytes;
        (self.index.find(FxBuildHasher.hash_one(bytes), same)).copied()
    }

    pub fn byte_token(&self, byte: u8) -> Option<u32> {
        self.byte_tokens[usize::from(byte)].or_else(|| self.find(&[byte]))
    }
}

fn fallback_byte(spelled: &[u8]) -> Option<u8> {
    let [b'<', b'0', b'x', high, low, b'>'] = *spelled else {
        return None;
    };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}
