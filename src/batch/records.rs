//! Reads a results file, and tells what a crash leaves in one from a file that is not tenon's.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::iter::Peekable;
use std::path::Path;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{FinishReason, Status};

const OPENING: &[u8] = br#"{"line":"#;
/// Shorter runs of zeros are how UTF-16 and UTF-32 write ASCII, not blocks that missed the disk.
const LEAST_HOLE_BYTES: usize = 8;

/// A whole line of the file.
#[derive(Deserialize)]
pub struct Record {
    pub line: u64,
    pub key: String,
    /// Version 0.1.0 wrote none.
    pub files_key: Option<String>,
    pub status: Status,
    pub finish_reason: Option<FinishReason>,
    #[serde(default)]
    pub tokens_generated: usize,
    pub tokens_dropped: Option<usize>,
    pub max_tokens: Option<usize>,
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// The offset in the file just after it.
    #[serde(skip)]
    pub end: u64,
}

pub type Records = Peekable<Box<dyn Iterator<Item = Result<Record>> + Send>>;

/// The records that succeeded, in order.
pub fn kept(path: &Path) -> Result<Records> {
    let failed = |record: &Result<Record>| record.as_ref().is_ok_and(|r| r.status != Status::Ok);
    let kept: Box<dyn Iterator<Item = _> + Send> =
        Box::new(read(path, Order::Input)?.filter(move |record| !failed(record)));
    Ok(kept.peekable())
}

/// Takes the next record if it belongs before `line`.
pub fn next_before(records: &mut Records, line: u64) -> Result<Option<Record>> {
    records
        .next_if(|record| !record.as_ref().is_ok_and(|record| record.line >= line))
        .transpose()
}

#[derive(PartialEq)]
pub enum Order {
    Input,
    Any,
}

/// Skips what a crash leaves behind, and refuses anything else that is not a record in its place.
pub fn read(path: &Path, order: Order) -> Result<impl Iterator<Item = Result<Record>> + use<>> {
    let mut reader = BufReader::new(File::open(path).map_err(fault("read", path))?);
    let path = path.to_owned();
    let (mut row, mut end, mut last_line) = (0, 0, 0);
    let mut next = move || loop {
        let mut bytes = Vec::new();
        let size = reader.read_until(b'\n', &mut bytes);
        if size.map_err(fault("read", &path))? == 0 {
            return Ok(None);
        }
        row += 1;
        end += bytes.len() as u64;
        match serde_json::from_slice::<Record>(&bytes) {
            Ok(_) if !bytes.ends_with(b"\n") => {}
            Ok(record) if record.line > last_line || order == Order::Any => {
                last_line = record.line;
                return Ok(Some(Record {
                    bytes,
                    end,
                    ..record
                }));
            }
            Err(error) if !error.is_data() && is_torn(&bytes) => {}
            _ => {
                return Err(ErrorKind::InvalidInput.because(format!(
                    "cannot resume {}: its line {row} is not a result of tenon's in input order; \
                     the file is unchanged",
                    path.display()
                )));
            }
        }
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

/// Whether a line is the beginning of a record that was cut short, or runs into blocks of zeros.
fn is_torn(line: &[u8]) -> bool {
    let head = line.split(|&byte| byte == 0).next().unwrap_or_default();
    let begins_record = OPENING.starts_with(head) || head.starts_with(OPENING);
    let error = serde_json::from_slice::<IgnoredAny>(head).err();
    let mut runs = line.chunk_by(|a, b| (*a == 0) == (*b == 0)).rev().skip(1);
    let is_cut = !line.ends_with(b"\n") || head.len() < line.len();
    line.trim_ascii().is_empty()
        || is_cut
            && begins_record
            && error.is_none_or(|error| error.is_eof())
            && runs.all(|run| run[0] != 0 || run.len() >= LEAST_HOLE_BYTES)
}

pub fn fault<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Error + 'a {
    move |error| ErrorKind::IoError.because(format!("cannot {verb} {}: {error}", path.display()))
}
