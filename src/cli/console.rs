//! Results on stdout; notices, bars and errors on stderr.
//!
//! `println!` panics on a closed pipe, so subcommands print through this module.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use serde_json::Value;

use crate::error::{Error, ErrorKind};

/// Every line of a batch was answered, and some failed.
pub const SOME_LINES_FAILED: u8 = 16;
/// What a shell reports for a process that SIGPIPE ended.
const CLOSED_PIPE: u8 = 141;

static QUIET: AtomicBool = AtomicBool::new(false);

pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

pub fn is_quiet() -> bool {
    QUIET.load(Ordering::Relaxed)
}

/// Writes to stdout and flushes.
pub fn write(bytes: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes.as_ref())?;
    stdout.flush()
}

/// Writes a line to stdout and flushes.
pub fn print(line: impl Display) -> io::Result<()> {
    write(format!("{line}\n"))
}

/// Writes a line to stderr, unless `--quiet` is given.
pub fn notice(line: impl Display) {
    if !is_quiet() {
        alert(line);
    }
}

/// Writes a line to stderr, whatever `--quiet` says.
pub fn alert(line: impl Display) {
    write_stderr(&format!("{line}\n"));
}

pub fn write_stderr(text: &str) {
    // A closed stderr must not cost the result.
    let _ = io::stderr().write_all(harmless(text).as_bytes());
}

/// Spells out the control characters of users' and models' text, which would steer a terminal.
pub fn harmless(text: &str) -> String {
    let mut shown = String::new();
    for character in text.chars() {
        match character.is_control() && !matches!(character, '\n' | '\t') {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

/// An object as `name: value` lines, without its nulls.
pub fn fields_as_text(fields: &Value) -> String {
    let fields = fields.as_object().into_iter().flatten();
    let lines = fields.filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) if text.contains('\n') => Some(format!("{name}:\n{text}")),
        Value::String(text) => Some(format!("{name}: {text}")),
        _ => Some(format!("{name}: {value}")),
    });
    lines.collect::<Vec<_>>().join("\n")
}

pub fn notice_fallback(reason: impl Display) {
    notice(format_args!("warning: falling back to the CPU: {reason}"));
}

/// A bar that shows only on a terminal, and clears itself when dropped.
pub fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = match length {
        _ if is_quiet() => ProgressBar::hidden(),
        Some(length) => ProgressBar::new(length),
        None => ProgressBar::no_length(),
    };
    let style = ProgressStyle::with_template(template).expect("templates are literals");
    bar.with_style(style.progress_chars("=> "))
        .with_finish(ProgressFinish::AndClear)
}

/// The bar for one file's download, in bytes.
pub fn download_bar(name: &str, bytes: Option<u64>) -> ProgressBar {
    let template = "{msg} [{wide_bar}] {bytes}/{total_bytes} {bytes_per_sec} {eta}";
    bar(bytes, template).with_message(harmless(name))
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// The typed error inside `error`, with its context. Anything else here is a fault of I/O.
pub fn typed(error: &anyhow::Error) -> Error {
    let message = format!("{error:#}");
    match error.downcast_ref::<Error>() {
        Some(typed) => Error {
            message,
            ..typed.clone()
        },
        None => ErrorKind::IoError.because(message),
    }
}

/// Prints an error and gives its exit code.
pub fn fail(error: &anyhow::Error) -> ExitCode {
    if is_closed_pipe(error) {
        return CLOSED_PIPE.into();
    }
    if let Some(usage) = error.downcast_ref::<clap::Error>() {
        usage.exit();
    }
    let error = typed(error);
    alert(format_args!("error: {error}"));
    if let Some(remedy) = error.refusal.and_then(|refusal| refusal.removed_by) {
        alert(format_args!("try: {remedy}"));
    }
    error.kind.exit_code().into()
}

/// A fault in the flags: exit 2.
pub fn usage(message: impl Display) -> anyhow::Error {
    let kind = clap::error::ErrorKind::ArgumentConflict;
    clap::Error::raw(kind, format!("{message}\n")).into()
}
