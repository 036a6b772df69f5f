//! `--batch-jsonl`: progress, signals and the summary.

use std::collections::HashSet;
use std::io::{self, BufWriter, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressDrawTarget};
use serde_json::{Value, json};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::flags::Args;
use super::invocation::{Format, Invocation};
use super::trace::Tracer;
use crate::batch::{self, Batch, LineReport, Observer, Reader, Totals};
use crate::cli::console::{self, SOME_LINES_FAILED};
use crate::cli::input;
use crate::runtime::report::rate;
use crate::runtime::{Event, Loading, Plan, Runtime};

/// A shell reports this plus the number of the signal that ended a process.
const SIGNALLED: i32 = 128;
const PLAIN_PROGRESS_INTERVAL: Duration = Duration::from_secs(60);
const MAX_FIELD_NOTICES: usize = 16;

pub fn run(args: &Args, path: &Path) -> anyhow::Result<ExitCode> {
    let (started, flags, mut invocation) = (Instant::now(), &args.batch, Invocation::new(args)?);

    let options = batch::Options {
        input: path.to_owned(),
        template: invocation.template.take(),
        keep: flags.keep.clone(),
        output: flags.output.clone(),
        resume: flags.resume,
        shard: flags.shard,
        limit: flags.limit.map(Into::into),
    };
    options.check_files()?;
    let plan = invocation.plan()?;
    let (spec, threads) = (invocation.spec.as_ref(), plan.setup.options.threads());
    let reader = |plan: &Plan, prompter| -> anyhow::Result<_> {
        let reader = Reader::new(options, plan, prompter, &invocation.settings, spec)?;
        super::outputs::check(args, &plan.setup.files, reader.constraint.as_ref())?;
        input::announce(path);
        Ok(Arc::new(reader))
    };
    if args.output.dry_run {
        return dry_run(
            &reader(&plan, plan.prompter()?)?,
            threads,
            plan.describe(spec),
            Format::of(args),
        );
    }

    let loading = Loading::start(plan)?;
    let (prompter, gpu_attempted) = (loading.prompter.clone(), loading.plan.report.gpu_attempted);
    let reader = reader(&loading.plan, prompter.clone())?;
    let batch = Batch::start(&reader, threads, Box::new(BufWriter::new(io::stdout())))?;
    let mut runtime = loading.finish()?;
    let mut tracer = Tracer::new(args, prompter.tokenizer(), runtime.capabilities())?;
    let (stop, signal_code) = stop_at_signals()?;
    // Results or a trace on the same terminal would run through the bar.
    let is_crowded =
        invocation.options.engine.trace || flags.output.is_none() && io::stdout().is_terminal();
    let progress = Progress::new(batch.total, is_crowded);
    let bar = progress.bar.clone();
    let totals = batch.run(
        &mut runtime,
        &stop,
        Box::new(progress),
        &mut |event| match event {
            Event::FellBack(reason) => {
                bar.suspend(|| console::notice_fallback(reason));
                Ok(())
            }
            event => tracer.event(&event),
        },
    );
    bar.finish_and_clear();
    // Ctrl-C also ends a producer on stdin, which must not pass for the end of the input.
    let (totals, is_stopped) = (totals?, stop.load(Ordering::Relaxed));
    tracer.finish(&totals)?;
    summarize(&totals, &runtime, gpu_attempted, started.elapsed());
    // The process is about to end, which frees these much faster.
    std::mem::forget((runtime, reader));

    Ok(if is_stopped {
        let advice = flags
            .output
            .as_ref()
            .map_or("", |_| "; add --resume to continue");
        console::alert(format_args!("interrupted{advice}"));
        (signal_code.load(Ordering::Relaxed) as u8).into()
    } else if let Some((line, error)) = totals.first_error {
        let failed = totals.failed;
        console::alert(format_args!(
            "error: {failed} failed; the first is line {line}: {error}"
        ));
        SOME_LINES_FAILED.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn dry_run(
    reader: &Arc<Reader>,
    threads: usize,
    mut plan: Value,
    format: Format,
) -> anyhow::Result<ExitCode> {
    let mut noticed = HashSet::new();
    let found = batch::dry_run(reader, threads, |line| notice_fields(line, &mut noticed))?;
    for (name, value) in json!(found).as_object().into_iter().flatten() {
        plan[name] = value.clone();
    }
    let refused = found.refused.iter();
    if format == Format::Text {
        refused.for_each(|it| plan[format!("line {}", it.line)] = json!(it.error));
    } else {
        let entry = |it: &LineReport| json!({"line": it.line, "error_kind": it.error_kind, "error": it.error});
        plan["refused"] = refused.map(entry).collect();
    }
    format.print(&plan)?;
    Ok(if found.refused.is_empty() {
        0
    } else {
        SOME_LINES_FAILED
    }
    .into())
}

fn notice_fields(line: &LineReport, noticed: &mut HashSet<String>) {
    for (fields, fault) in [
        (&line.missing_fields, "is missing, so --keep gives null"),
        (&line.unused_fields, "is not a setting, and is not used"),
    ] {
        for field in fields {
            if noticed.len() < MAX_FIELD_NOTICES && noticed.insert(field.clone()) {
                console::notice(format_args!(
                    "note: line {}: the field {field:?} {fault}",
                    line.line
                ));
            }
        }
    }
}

/// The first signal sets the flag and the exit code, and a second ends the process at once.
fn stop_at_signals() -> io::Result<(Arc<AtomicBool>, Arc<AtomicUsize>)> {
    let (stop, exit_code) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
    for signal in [SIGINT, SIGTERM] {
        let code = SIGNALLED + signal;
        signal_hook::flag::register_conditional_shutdown(signal, code, stop.clone())?;
        signal_hook::flag::register_usize(signal, exit_code.clone(), code as usize)?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok((stop, exit_code))
}

/// A bar on a terminal, and otherwise a line a minute.
struct Progress {
    bar: ProgressBar,
    failed: usize,
    noticed: HashSet<String>,
    /// When the last plain line was printed, and how many lines were done then.
    printed: (Instant, u64),
}

impl Progress {
    fn new(total: Option<u64>, hidden: bool) -> Self {
        let template = match total {
            Some(_) => "[{wide_bar}] {pos}/{len} lines{msg}, {per_sec:1}, {eta} left",
            None => "{pos} lines{msg}, {per_sec:1}",
        };
        let bar = console::bar(total, template);
        if hidden {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        bar.tick();
        Self {
            bar,
            failed: 0,
            noticed: HashSet::new(),
            printed: (Instant::now(), 0),
        }
    }
}

impl Observer for Progress {
    fn line(&mut self, report: &LineReport) {
        notice_fields(report, &mut self.noticed);
        if report.error.is_some() {
            self.failed += 1;
            self.bar.set_message(format!(", {} failed", self.failed));
        }
        self.bar.inc(1);
    }

    fn tick(&mut self) {
        let (done, all, failed) = (self.bar.position(), self.bar.length(), self.failed);
        let is_busy = all.is_some() || done > self.printed.1;
        if !self.bar.is_hidden() || !is_busy || self.printed.0.elapsed() < PLAIN_PROGRESS_INTERVAL {
            return;
        }
        self.printed = (Instant::now(), done);
        let rate = done as f64 / self.bar.elapsed().as_secs_f64();
        let mut line = format!("{done} lines done, {failed} failed, {rate:.2} lines/s");
        if let Some(left) = all.filter(|_| done > 0).map(|all| all.saturating_sub(done)) {
            let time = HumanDuration(Duration::from_secs_f64(left as f64 / rate));
            line += &format!("; {left} left, about {time}");
        }
        console::notice(line);
    }
}

fn summarize(totals: &Totals, runtime: &Runtime, gpu_attempted: bool, elapsed: Duration) {
    let Totals {
        ok, failed, kept, ..
    } = totals;
    console::notice(format_args!(
        "ok={ok} failed={failed} kept={kept} clipped={} looped={} shortened={} unused_fields={} \
         path={} gpu_attempted={gpu_attempted} used_gpu={} prompt_tokens={} cached={} tokens={} \
         forced={} drafted={} seconds={:.2} tok/s={:.1}",
        totals.clipped,
        totals.looped,
        totals.shortened,
        totals.unused_fields,
        runtime.backend().path.unwrap_or_default(),
        runtime.capabilities().is_gpu,
        totals.prompt_tokens,
        totals.tokens_cached,
        totals.tokens_generated,
        totals.tokens_forced,
        totals.tokens_drafted,
        elapsed.as_secs_f64(),
        rate(totals.tokens_generated, elapsed),
    ));
}
