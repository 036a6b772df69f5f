//! JSON Lines, each line as soon as it has arrived.

use std::io::{self, BufRead, Read};
use std::path::Path;

use serde_json::{Map, Value};

use crate::error::{ErrorKind, Result};
use crate::text::file::{MAX_TEXT_BYTES, as_text, open, unreadable};

/// In one line. A parsed value takes about fifty times the bytes of `0,`.
const MAX_VALUES: usize = 1_000_000;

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
