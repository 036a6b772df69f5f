//! Stdin and `@path` values.

use std::io::{self, IsTerminal};
use std::path::Path;

use super::console;
use crate::error::{ErrorKind, Result};
use crate::text::file;

/// If `path` is a terminal's stdin, says what the silence is for.
pub fn announce(path: &Path) {
    if file::is_stdin(path) && io::stdin().is_terminal() {
        console::notice("reading stdin; end it with Ctrl-D");
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    announce(path);
    file::read_text(path)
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
