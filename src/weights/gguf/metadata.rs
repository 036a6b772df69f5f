//! A GGUF file's key-value pairs. Values stay in the map until asked for.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::cursor::{Cursor, corrupt};
use crate::error::{Error, ErrorKind, Result};
use crate::weights::{Bytes, in_file};

const MAX_KEYS: u64 = 1 << 16;
const MAX_TENSORS: u64 = 1 << 18;
const MAX_ARRAY_LENGTH: u64 = 1 << 22;

/// Each accessor gives `None` for an absent key, and an error for a value of another type.
#[derive(Clone, Debug)]
pub struct Metadata {
    pub(super) file: Bytes,
    entries: FxHashMap<Box<str>, Entry>,
    pub(super) tensor_count: usize,
    /// Where the table of tensors starts.
    pub(super) end: usize,
}

/// A lone value is kept as a list of one.
#[derive(Clone, Copy, Debug)]
struct Entry {
    kind: Kind,
    count: usize,
    position: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Unsigned(u64),
    Signed(u64),
    Float32,
    Float64,
    Boolean,
    String,
    Array,
}

impl Kind {
    fn read(cursor: &mut Cursor) -> Result<Self> {
        Ok(match cursor.u32()? {
            0 => Self::Unsigned(1),
            1 => Self::Signed(1),
            2 => Self::Unsigned(2),
            3 => Self::Signed(2),
            4 => Self::Unsigned(4),
            5 => Self::Signed(4),
            6 => Self::Float32,
            7 => Self::Boolean,
            8 => Self::String,
            9 => Self::Array,
            10 => Self::Unsigned(8),
            11 => Self::Signed(8),
            12 => Self::Float64,
            id => {
                return Err(corrupt(format!(
                    "the header is corrupt: {id} is not a type of value"
                )));
            }
        })
    }
}

impl Entry {
    fn skip(cursor: &mut Cursor) -> Result<Self> {
        let (kind, count) = match Kind::read(cursor)? {
            Kind::Array => (
                Kind::read(cursor)?,
                cursor.count("items in a list", MAX_ARRAY_LENGTH)?,
            ),
            kind => (kind, 1),
        };
        let entry = Self {
            kind,
            count,
            position: cursor.position,
        };
        let size = match kind {
            Kind::Unsigned(size) | Kind::Signed(size) => size,
            Kind::Float32 => 4,
            Kind::Float64 => 8,
            Kind::Boolean => 1,
            Kind::Array => {
                return Err(corrupt(
                    "the header holds a list of lists, which no model uses",
                ));
            }
            Kind::String => {
                for _ in 0..count {
                    cursor.string_bytes()?;
                }
                return Ok(entry);
            }
        };
        cursor.take(size * count as u64)?;
        Ok(entry)
    }
}

impl Metadata {
    /// Reads no tensors, so it also opens a vocabulary-only file or one of unknown weight types.
    pub fn open(path: &Path) -> Result<Self> {
        Self::parse(Bytes::map(path)?).map_err(in_file(path))
    }

    pub fn parse(file: Bytes) -> Result<Self> {
        if !file.starts_with(b"GGUF") {
            return Err(crate::weights::foreign(&file, "GGUF"));
        }
        let mut cursor = Cursor::new(&file, 4);
        let version = cursor.u32()?;
        if !matches!(version, 2 | 3) {
            return Err(ErrorKind::InvalidFormat.because(format!(
                "its GGUF version reads {version}, expected 2 or 3, little-endian; convert the model again"
            )));
        }
        let tensor_count = cursor.count("tensors", MAX_TENSORS)?;
        let mut entries = FxHashMap::default();
        for _ in 0..cursor.count("metadata keys", MAX_KEYS)? {
            let key = cursor.name()?;
            let entry = Entry::skip(&mut cursor)?;
            if entries.insert(key.into(), entry).is_some() {
                return Err(corrupt(format!("the header holds `{key}` twice")));
            }
        }
        let end = cursor.position;
        Ok(Self {
            file,
            entries,
            tensor_count,
            end,
        })
    }

    pub fn string(&self, key: &str) -> Result<Option<&str>> {
        only(key, self.strings(key)?)
    }

    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        only(key, self.integers(key)?)
    }

    pub fn float(&self, key: &str) -> Result<Option<f32>> {
        only(key, self.floats(key)?)
    }

    pub fn boolean(&self, key: &str) -> Result<Option<bool>> {
        Ok(self.integer(key)?.map(|value| value != 0))
    }

    pub fn strings(&self, key: &str) -> Result<Option<Vec<&str>>> {
        self.list(key, |kind, cursor| match kind {
            Kind::String => cursor.string(),
            _ => Err(mistyped(key, kind, "text")),
        })
    }

    /// Texts that need not be UTF-8, as in some vocabularies.
    pub fn byte_strings(&self, key: &str) -> Result<Option<Vec<&[u8]>>> {
        self.list(key, |kind, cursor| match kind {
            Kind::String => cursor.string_bytes(),
            _ => Err(mistyped(key, kind, "text")),
        })
    }

    /// Of any width; booleans read as 0 and 1.
    pub fn integers(&self, key: &str) -> Result<Option<Vec<i64>>> {
        self.list(key, |kind, cursor| read_integer(key, kind, cursor))
    }

    pub fn floats(&self, key: &str) -> Result<Option<Vec<f32>>> {
        self.list(key, |kind, cursor| match kind {
            Kind::Float32 => cursor.array().map(f32::from_le_bytes),
            Kind::Float64 => Ok(f64::from_le_bytes(cursor.array()?) as f32),
            _ => Ok(read_integer(key, kind, cursor)? as f32),
        })
    }

    fn list<'a, T>(
        &'a self,
        key: &str,
        read: impl Fn(Kind, &mut Cursor<'a>) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let Some(entry) = self.entries.get(key) else {
            return Ok(None);
        };
        let mut cursor = Cursor::new(&self.file, entry.position);
        let mut values = Vec::with_capacity(entry.count);
        for _ in 0..entry.count {
            values.push(read(entry.kind, &mut cursor)?);
        }
        Ok(Some(values))
    }
}

fn read_integer(key: &str, kind: Kind, cursor: &mut Cursor) -> Result<i64> {
    let size = match kind {
        Kind::Unsigned(size) | Kind::Signed(size) => size,
        Kind::Boolean => 1,
        _ => return Err(mistyped(key, kind, "a whole number")),
    };
    let bytes = cursor.take(size)?;
    let negative = matches!(kind, Kind::Signed(_)) && bytes[bytes.len() - 1] >= 0x80;
    let append = |value: i64, &byte: &u8| value << 8 | i64::from(byte);
    Ok(bytes.iter().rev().fold(-i64::from(negative), append))
}

fn only<T>(key: &str, list: Option<Vec<T>>) -> Result<Option<T>> {
    match list {
        Some(list) if list.len() != 1 => Err(corrupt(format!(
            "metadata `{key}` is a list of {}, expected one value",
            list.len()
        ))),
        list => Ok(list.and_then(|mut list| list.pop())),
    }
}

fn mistyped(key: &str, found: Kind, expected: &str) -> Error {
    corrupt(format!(
        "metadata `{key}` has type {found:?}, expected {expected}"
    ))
}
