//! A file as text. The path `-` is stdin.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::{Error, ErrorKind, Result};

/// The most bytes in a whole text, or in one line of a batch.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// UTF-8 bytes with no byte-order mark. Bytes that are not UTF-8 pass, for the reader to refuse.
pub fn open(path: &Path) -> Result<impl BufRead + Send + use<>> {
    let bytes: Box<dyn Read + Send> = if is_stdin(path) {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path).map_err(|error| unreadable(path, error))?)
    };
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    Ok(BufReader::with_capacity(1 << 16, text))
}

fn name(path: &Path) -> String {
    if is_stdin(path) {
        "stdin".to_owned()
    } else {
        path.display().to_string()
    }
}

pub fn unreadable(path: &Path, error: io::Error) -> Error {
    ErrorKind::IoError.because(format!("cannot read {}: {error}", name(path)))
}

pub fn as_text<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
    let invalid = |fault: &str| ErrorKind::InvalidInput.because(format!("{what} {fault}"));
    if bytes.len() as u64 > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        return Err(invalid(&format!("is past the limit of {limit} MiB")));
    }
    let text = str::from_utf8(bytes)
        .ok()
        .filter(|text| !text.contains('\0'));
    // A PDF may well be ASCII.
    if let Some(text) = text.filter(|_| !infer::archive::is_pdf(bytes)) {
        return Ok(text);
    }
    let kind = infer::get(bytes).filter(|kind| kind.matcher_type() != infer::MatcherType::Text);
    Err(match kind {
        Some(kind) => invalid(&format!(
            "is {} data ({}), and tenon reads only text; convert it first",
            kind.extension().to_uppercase(),
            kind.mime_type()
        )),
        None if bytes.contains(&0) => invalid(
            "is not UTF-8 text: it holds a NUL byte; remove that, or save it with the UTF-8 encoding",
        ),
        None => invalid("is not UTF-8 text; save it with the UTF-8 encoding"),
    })
}

/// A whole file with `\n` line ends, up to the end of its last line that is not blank.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open(path)?
        .take(MAX_TEXT_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(path, error))?;
    let text = as_text(&bytes, &name(path))?;
    let mut text = text.replace("\r\n", "\n").replace('\r', "\n");
    let last_word = text.trim_end().len();
    let line_end = text[last_word..].find('\n');
    text.truncate(line_end.map_or(text.len(), |offset| last_word + offset));
    Ok(text)
}
