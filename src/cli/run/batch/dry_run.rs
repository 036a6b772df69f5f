//! `--dry-run` for a batch: every line is prepared and counted, and none is run.

use std::process::ExitCode;

use rayon::prelude::*;
use serde_json::{Value, json};

use super::feed;
use super::line::Reader;
use super::todo::Todo;
use crate::cli::console::SOME_LINES_FAILED;
use crate::cli::run::print_fields;
use crate::cli::run::request::Format;
use crate::cli::run::session::Session;
use crate::report::LineReport;

const MAX_LISTED_REFUSALS: usize = 100;

pub fn dry_run(
    session: &Session,
    mut todo: Todo,
    reader: &Reader,
    workers: &rayon::ThreadPool,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let (mut lines, mut refused, mut listed, mut first_prompt) = (0, 0, Vec::new(), None);
    let (mut prompt_tokens, mut longest, mut max_tokens, mut shortened) = (0, 0, 0, 0);
    loop {
        let group = feed::group(&mut todo).into_iter();
        let group: Vec<_> = group.collect::<Result<_, _>>()?;
        let read: Vec<_> =
            workers.install(|| group.par_iter().map(|line| reader.read(line)).collect());
        if read.is_empty() {
            break;
        }
        lines += read.len();
        for (report, prepared) in read {
            if let Some(prepared) = prepared {
                prompt_tokens += prepared.job.prompt.len();
                longest = longest.max(prepared.job.prompt.len());
                max_tokens += prepared.job.max_tokens;
                shortened += usize::from(!prepared.shortened.is_empty());
                first_prompt.get_or_insert(prepared.rendered);
            } else {
                refused += 1;
                if listed.len() < MAX_LISTED_REFUSALS {
                    listed.push(report);
                }
            }
        }
    }
    let mut plan = session.describe();
    plan["lines"] = lines.into();
    plan["prompt_tokens"] = prompt_tokens.into();
    plan["longest_prompt_tokens"] = longest.into();
    plan["max_tokens"] = max_tokens.into();
    plan["first_prompt"] = first_prompt.into();
    plan["lines_shortened"] = shortened.into();
    plan["lines_refused"] = refused.into();
    let listed = listed.into_iter();
    if format != Format::Text {
        plan["refused"] = listed.map(refusal_entry).collect();
    } else {
        listed.for_each(|report| plan[format!("line {}", report.line)] = report.error.into());
    }
    print_fields(&plan, format)?;
    Ok(if refused > 0 { SOME_LINES_FAILED } else { 0 }.into())
}

fn refusal_entry(report: LineReport) -> Value {
    json!({"line": report.line, "error_kind": report.error_kind, "error": report.error})
}
