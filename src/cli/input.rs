//! Files, stdin and `@path` values as text. The path `-` is stdin.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde_json::{Map, Value};

use super::console;
use crate::error::{Error, ErrorKind, Result};

/// The most bytes in a whole text, or in one line of a batch.
const MAX_TEXT_BYTES: u64 = 64 << 20;
/// In one line. A parsed value takes about fifty times the bytes of `0,`.
const MAX_VALUES: usize = 1_000_000;

pub fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// On a terminal, says what the silence is for.
pub fn stdin() -> io::Stdin {
    if io::stdin().is_terminal() {
        console::notice("reading stdin; end it with Ctrl-D");
    }
    io::stdin()
}

/// UTF-8 bytes with no byte-order mark. Bytes that are not UTF-8 pass, for the reader to refuse.
fn open(path: &Path) -> Result<impl BufRead + Send + use<>> {
    let bytes: Box<dyn Read + Send> = if is_stdin(path) {
        Box::new(stdin())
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

fn unreadable(path: &Path, error: io::Error) -> Error {
    ErrorKind::IoError.because(format!("cannot read {}: {error}", name(path)))
}

fn as_text<'a>(bytes: &'a [u8], what: &str) -> Result<&'a str> {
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

/// Whether `text` looks like a path, and there is such a file.
pub fn names_file(text: &str) -> bool {
    text.contains(['.', '/']) && Path::new(text).is_file()
}

/// A flag's value: the text of the file for `@path`, else the value itself.
pub fn inline_or_file(value: &str) -> Result<String> {
    match value.strip_prefix('@') {
        Some(path) => read_text(Path::new(path)),
        None if names_file(value) => Err(ErrorKind::InvalidInput.because(format!(
            "{value} is the name of a file; write @{value} to read it"
        ))),
        None => Ok(value.to_owned()),
    }
}

/// A line of JSON Lines that is not blank.
pub struct Line {
    /// From 1, counting blank lines.
    pub number: u64,
    bytes: Vec<u8>,
}

impl Line {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn object(&self) -> Result<Map<String, Value>> {
        let text = as_text(&self.bytes, "the line")?;
        if text.len() > MAX_VALUES && separators(text) > MAX_VALUES {
            return Err(ErrorKind::InvalidInput.because(format!(
                "the line is past the limit of {MAX_VALUES} JSON values; leave out the fields that \
                 are not needed"
            )));
        }
        let fault = match serde_json::from_str(text) {
            Ok(Value::Object(fields)) => return Ok(fields),
            _ if text.trim_start().starts_with('[') => {
                "found a JSON array; `jq -c '.[]'` turns one into JSON Lines".to_owned()
            }
            Err(_) if text.contains("}\r{") => {
                "found lines that end in CR; save it with LF".to_owned()
            }
            Err(error) if text.trim_start().starts_with('{') => {
                error.to_string().replace(" line 1 column", " column")
            }
            _ => format!("found `{text:.40}`"),
        };
        Err(ErrorKind::InvalidInput.because(format!("expected one JSON object a line: {fault}")))
    }
}

/// The commas and opening brackets outside strings: about one for each value.
fn separators(json: &str) -> usize {
    let (mut bytes, mut in_string, mut count) = (json.bytes(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b',' | b'[' | b'{' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

/// The lines that are not blank, each as soon as it has arrived.
pub fn lines(path: &Path) -> Result<impl Iterator<Item = Result<Line>> + Send + use<>> {
    let mut reader = open(path)?;
    let path = path.to_owned();
    let mut number = 0;
    let mut next = move || -> io::Result<Option<Line>> {
        loop {
            let mut bytes = Vec::new();
            let mut limited = reader.by_ref().take(MAX_TEXT_BYTES + 1);
            if limited.read_until(b'\n', &mut bytes)? == 0 {
                return Ok(None);
            }
            number += 1;
            if bytes.len() as u64 > MAX_TEXT_BYTES && !bytes.ends_with(b"\n") {
                reader.skip_until(b'\n')?;
            } else {
                bytes.truncate(bytes.trim_ascii_end().len());
            }
            if !bytes.is_empty() {
                return Ok(Some(Line { number, bytes }));
            }
        }
    };
    Ok(std::iter::from_fn(move || {
        next().map_err(|error| unreadable(&path, error)).transpose()
    }))
}
