//! `tenon check`: compiles a constraint with no model, and tests texts against it.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use serde_json::json;

use super::constraint_flags::ConstraintFlags;

use super::{console, input};
use crate::batch::fields::{Fields, ONE_CONSTRAINT, take, take_spec};
use crate::batch::lines::lines;
use crate::constraint::{self, Checker, Position};
use crate::error::{ErrorKind, Result};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    constraint: ConstraintFlags,
    /// Texts that the constraint must allow; `-` is stdin
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Lines of {task_id, json_schema | grammar | regex, texts}; `-` is stdin
    #[arg(long, value_name = "FILE", conflicts_with_all = ["constraint", "files"])]
    batch_jsonl: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(path) = &args.batch_jsonl {
        return check_batch(path);
    }
    let spec = args.constraint.spec()?.ok_or_else(|| {
        console::usage("give --json-schema, --grammar, --regex, --choice or --batch-jsonl")
    })?;
    if args.files.is_empty() {
        // As `run` compiles it, with no invented keys.
        let rewind = constraint::analyze(&spec)?.rewind;
        let needs = rewind.map(|reason| format!("; it needs a path that can rewind: {reason}"));
        console::notice(format!(
            "the constraint compiles{}",
            needs.unwrap_or_default()
        ));
        return Ok(ExitCode::SUCCESS);
    }
    let checker = Checker::new(&spec)?;
    let mut code = ExitCode::SUCCESS;
    for path in &args.files {
        let text = input::read_text(path)?;
        // Reading drops the last line break, which a grammar may ask for.
        let departure = checker.departure(&text)?;
        let departure = match departure {
            Some(_) if checker.departure(&format!("{text}\n"))?.is_none() => None,
            _ => departure,
        };
        let name = path.display();
        let Some(position @ Position { line, column, .. }) = departure else {
            console::print(format!("{name}: ok"))?;
            continue;
        };
        let fault = describe(&text, position);
        console::print(format!("{name}:{line}:{column}: {fault}"))?;
        code = ExitCode::FAILURE;
    }
    Ok(code)
}

fn describe(text: &str, position: Position) -> String {
    match &text[position.offset..] {
        "" => "the text ends where the constraint does not allow it".to_owned(),
        rest => format!(
            "the constraint does not allow {:?} here",
            format!("{rest:.20}")
        ),
    }
}

/// A refusal is an answer; only a line that cannot be read fails the batch.
fn check_batch(path: &Path) -> anyhow::Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    input::announce(path);
    for line in lines(path)? {
        let line = line?;
        let number = line.number;
        let mut task_id = None;
        let checked = line.object().and_then(|mut fields| {
            task_id = fields.remove("task_id");
            check_line(fields)
        });
        let (accepted, error) = match checked {
            Ok(accepted) => (accepted, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut answer = json!({
            "task_id": task_id,
            "line": number,
            "status": if error.is_some() { "refused" } else { "ok" },
            "accepted": accepted,
            "refusal": error.as_ref().and_then(|error| error.refusal.as_ref()),
        });
        if let Some(error) = error.filter(|error| error.refusal.is_none()) {
            answer["error"] = error.message.into();
            code = console::SOME_LINES_FAILED.into();
        }
        console::print(answer)?;
    }
    Ok(code)
}

fn check_line(mut fields: Fields) -> Result<Vec<bool>> {
    let spec = take_spec(&mut fields)?;
    let spec = spec.ok_or_else(|| ErrorKind::InvalidInput.because(ONE_CONSTRAINT))?;
    let texts: Option<Vec<String>> = take(&mut fields, "texts", "a list of strings")?;
    let checker = Checker::new(&spec)?;
    let allows = |text: &String| Ok(checker.departure(text)?.is_none());
    texts.iter().flatten().map(allows).collect()
}
