//! Every line is prepared and counted, and none is run.

use std::sync::Arc;

use rayon::prelude::*;
use serde::Serialize;

use super::feed;
use super::line::Reader;
use super::report::LineReport;
use super::todo::Todo;

const MAX_LISTED_REFUSALS: usize = 100;

#[derive(Default, Serialize)]
pub struct DryRun {
    lines: usize,
    prompt_tokens: usize,
    longest_prompt_tokens: usize,
    max_tokens: usize,
    first_prompt: Option<String>,
    lines_shortened: usize,
    lines_refused: usize,
    /// The first of them.
    #[serde(skip)]
    pub refused: Vec<LineReport>,
}

pub fn dry_run(
    reader: &Arc<Reader>,
    threads: usize,
    mut on_line: impl FnMut(&LineReport),
) -> anyhow::Result<DryRun> {
    let (mut todo, workers) = (Todo::new(reader)?, feed::workers(threads)?);
    let mut found = DryRun::default();
    loop {
        let lines: Vec<_> = feed::group(&mut todo)
            .into_iter()
            .collect::<Result<_, _>>()?;
        if lines.is_empty() {
            return Ok(found);
        }
        found.lines += lines.len();
        let read: Vec<_> = workers.install(|| lines.par_iter().map(|it| reader.read(it)).collect());
        for (report, prepared) in read {
            on_line(&report);
            let Some(prepared) = prepared else {
                found.lines_refused += 1;
                found.refused.push(report);
                found.refused.truncate(MAX_LISTED_REFUSALS);
                continue;
            };
            let tokens = prepared.job.prompt.len();
            found.prompt_tokens += tokens;
            found.longest_prompt_tokens = found.longest_prompt_tokens.max(tokens);
            found.max_tokens += prepared.job.max_tokens;
            found.lines_shortened += usize::from(!prepared.shortened.is_empty());
            found.first_prompt.get_or_insert(prepared.rendered);
        }
    }
}
