//! `tenon score`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::{console, input};
use crate::batch::score::{Score, score};
use crate::runtime::options::share;

const EXAMPLES: &str = "\
Examples:
  tenon run model.gguf --batch-jsonl labelled.jsonl --json-schema @schema.json --confidence > out.jsonl
  tenon score out.jsonl --expected labelled.jsonl --min-f1 0.8";

#[derive(clap::Args)]
#[command(before_help = EXAMPLES)]
pub struct Args {
    /// The results of a batch; `-` is stdin
    results: PathBuf,
    /// JSON lines with `expected`, matched by `task_id` or else by line number
    #[arg(long, value_name = "FILE")]
    expected: PathBuf,
    /// Exit 1 if the F1 over all fields is lower
    #[arg(long, value_name = "F1", value_parser = share)]
    min_f1: Option<f32>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    input::announce(&args.results);
    let score = score(&args.results, &args.expected)?;
    console::print(match args.json {
        true => serde_json::to_string(&score)?,
        false => console::harmless(&tables(&score).join("\n")),
    })?;
    let f1 = score.overall.f1;
    let Some(least) = args.min_f1.filter(|&least| (f1 as f32) < least) else {
        return Ok(ExitCode::SUCCESS);
    };
    console::alert(format_args!(
        "error: the F1 is {f1}, below --min-f1 {least}"
    ));
    Ok(ExitCode::FAILURE)
}

fn tables(score: &Score) -> Vec<String> {
    let Score {
        lines,
        failed,
        unanswered,
        ..
    } = score;
    let name = |pointer: &str| pointer.strip_prefix('/').unwrap_or("answer").to_owned();
    let fields = score.fields.iter().map(|(pointer, it)| (name(pointer), it));
    let fields = Vec::from_iter(fields.chain([("(all)".to_owned(), &score.overall)]));
    let width = fields
        .iter()
        .map(|it| it.0.chars().count())
        .max()
        .unwrap_or(0);
    let mut rows = vec![
        format!(
            "{lines} lines scored, of which {failed} failed; {unanswered} more have no result\n"
        ),
        format!(
            "{:width$}  accuracy  precision  recall     F1  invented  missed",
            "field"
        ),
    ];
    rows.extend(fields.iter().map(|(name, it)| {
        format!(
            "{name:width$}{:10.3}{:11.3}{:8.3}{:7.3}{:10}{:8}",
            it.accuracy, it.precision, it.recall, it.f1, it.invented, it.missed
        )
    }));
    rows.extend((!score.confusions.is_empty()).then(|| "\nlines  confusion".to_owned()));
    rows.extend(score.confusions.iter().map(|it| {
        format!(
            "{:5}  {}: {:.60} was given as {:.60}",
            it.lines,
            name(&it.field),
            it.expected,
            it.given
        )
    }));
    rows.push(match score.thresholds.is_empty() {
        true => "\nRun with --confidence to see what a threshold would keep.".to_owned(),
        false => "\nconfidence  values kept  share  accuracy".to_owned(),
    });
    rows.extend(score.thresholds.iter().map(|it| {
        format!(
            "{:10.2}{:13}{:7.3}{:10.3}",
            it.confidence, it.kept, it.share, it.accuracy
        )
    }));
    rows
}
