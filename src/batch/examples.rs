//! A file of worked examples.

use std::path::Path;

use super::fields::take;
use super::lines::{Line, lines};
use super::template::Template;
use crate::error::{ErrorKind, Result};
use crate::runtime::{Example, Examples};

const MAX_EXAMPLES: usize = 1_000_000;

/// Lines of `{prompt, expected}`, or of `template`'s fields and `expected`.
pub fn read_examples(path: &Path, template: Option<&Template>) -> Result<Examples> {
    let invalid = |fault: &str| ErrorKind::InvalidInput.because(fault);
    let read = |line: &Line| {
        let mut fields = line.object()?;
        let expected = fields.shift_remove("expected");
        let expected = expected.ok_or_else(|| invalid("it has no `expected`"))?;
        let prompt = match template {
            Some(template) => Some(template.render(&fields, usize::MAX)?),
            None => take::<String>(&mut fields, "prompt", "a string")?,
        };
        let prompt = prompt.filter(|it| !it.trim().is_empty());
        let prompt = prompt.ok_or_else(|| invalid("it has no `prompt`, or an empty one"))?;
        Ok(Example {
            line: line.number,
            prompt,
            expected,
        })
    };
    let mut all = Vec::new();
    for line in lines(path)?.take(MAX_EXAMPLES + 1) {
        let line = line?;
        all.push(read(&line).map_err(|error: crate::error::Error| {
            invalid(&format!("--examples, line {}: {error}", line.number))
        })?);
    }
    match all.len() {
        1..=MAX_EXAMPLES => Ok(Examples::new(all)),
        _ => Err(invalid(&format!(
            "--examples: {} must have 1 to {MAX_EXAMPLES} lines",
            path.display()
        ))),
    }
}
