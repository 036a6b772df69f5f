//! Bounds-checked reading of a GGUF header.

use crate::error::{Error, ErrorKind, Result};

/// The largest published headers, with 260,000 tokens and their merges, are under 20 MB.
const MAX_HEADER_BYTES: usize = 128 << 20;

pub struct Cursor<'a> {
    bytes: &'a [u8],
    pub position: usize,
}

pub fn corrupt(reason: impl ToString) -> Error {
    ErrorKind::InvalidModelFile.because(reason)
}

impl<'a> Cursor<'a> {
    pub fn new(file: &'a [u8], position: usize) -> Self {
        Self {
            bytes: &file[..file.len().min(MAX_HEADER_BYTES)],
            position,
        }
    }

    #[inline]
    pub fn take(&mut self, length: u64) -> Result<&'a [u8]> {
        let rest = &self.bytes[self.position..];
        if length > rest.len() as u64 {
            return Err(self.overrun(length));
        }
        self.position += length as usize;
        Ok(&rest[..length as usize])
    }

    #[cold]
    fn overrun(&self, length: u64) -> Error {
        corrupt(format!(
            "the file is cut off or corrupt: its header claims {length} bytes at byte {}, past the \
             limit of {}; download it again",
            self.position,
            self.bytes.len()
        ))
    }

    #[inline]
    pub fn array<const SIZE: usize>(&mut self) -> Result<[u8; SIZE]> {
        Ok(self
            .take(SIZE as u64)?
            .try_into()
            .expect("that many were taken"))
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// A number of `things`, refused above `limit`.
    pub fn count(&mut self, things: &str, limit: u64) -> Result<usize> {
        match self.u64()? {
            count if count <= limit => Ok(count as usize),
            count => Err(corrupt(format!(
                "the header is corrupt: it claims {count} {things}, and the limit is {limit}"
            ))),
        }
    }

    #[inline]
    pub fn string_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.u64()?;
        self.take(length)
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let start = self.position;
        str::from_utf8(self.string_bytes()?).map_err(|_| {
            corrupt(format!(
                "the header is corrupt: the text at byte {start} is not UTF-8"
            ))
        })
    }

    /// A key or a tensor's name.
    pub fn name(&mut self) -> Result<&'a str> {
        let start = self.position;
        self.count("bytes in a name", 1024)?;
        self.position = start;
        self.string()
    }
}
