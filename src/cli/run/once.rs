//! One prompt, one reply.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use serde_json::json;

use super::fit::Input;
use super::flags::{Args, PromptFlags, TraceLevel};
use super::prepare::{self, Prepared, Preparer};
use super::request::{Format, Request};
use super::session::{self, Session};
use super::trace::Tracer;
use crate::cli::{console, input};
use crate::constraint::Spec;
use crate::dispatch;
use crate::engine::{Event, Outcome, Runner};
use crate::error::{Error, ErrorKind, Result};
use crate::report::{self, Determinism, RunReport, Shortened};
use crate::text::{Message, Role};

/// A prompt shorter than this is read before a bar could be.
const LONG_PROMPT_TOKENS: usize = 512;

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let format = Format::of(args);
    let mut report = RunReport {
        model: args.model.shown(),
        tenon_version: env!("CARGO_PKG_VERSION"),
        ..RunReport::default()
    };
    report.backend.requested = session::requested(args.device.wish()?);
    let result = Request::new(args).and_then(|request| {
        let plan = || Session::plan(&request, args.output.dry_run);
        // A mistyped or forgotten model is found before stdin is waited for.
        let early = args.prompt.is_absent().then(plan).transpose()?;
        let prompt = read_prompt(&args.prompt, args.output.dry_run)?;
        let session = early.map_or_else(plan, Ok)?;
        match prompt {
            Some(prompt) if !args.output.dry_run => generate(args, &session, prompt, &mut report),
            prompt => dry_run(args, &session, prompt, format),
        }
    });
    match &result {
        Ok(()) if args.output.dry_run => return Ok(ExitCode::SUCCESS),
        Ok(()) => {}
        Err(error) if console::is_closed_pipe(error) => return Ok(console::fail(error)),
        Err(error) => report.set_error(console::typed(error)),
    }
    report.inference_time_ms = report::milliseconds(started.elapsed());
    print_report(&report, format, args.diagnosis.benchmark)?;
    result.map(|()| ExitCode::SUCCESS)
}

/// `None` only in a dry run, which needs no prompt.
fn read_prompt(flags: &PromptFlags, dry_run: bool) -> Result<Option<String>> {
    let typed = flags.prompt.as_ref().or(flags.text.as_ref());
    let file = match flags.is_absent() {
        true if dry_run => return Ok(None),
        true => Some(Path::new("-")),
        false => flags.input.as_deref(),
    };
    if !file.is_some_and(input::is_stdin) && stdin_is_pipe() {
        console::notice("note: stdin is not read beside a prompt; add `-i -` to append it");
    }
    let name = typed.map(|text| text.trim_start_matches('@'));
    if let Some(name) = name.filter(|name| input::names_file(name)) {
        console::notice(format_args!(
            "note: the prompt is the name of a file, not its text; `-i {name}` reads it"
        ));
    }
    let read = file.map(input::read_text).transpose()?;
    let parts = typed.into_iter().chain(&read).map(String::as_str);
    let parts: Vec<_> = parts.filter(|part| !part.trim().is_empty()).collect();
    if parts.is_empty() {
        return Err(ErrorKind::InvalidInput
            .because("the prompt is empty; give it as an argument, with -i FILE or on stdin"));
    }
    Ok(Some(parts.join("\n\n")))
}

#[cfg(unix)]
fn stdin_is_pipe() -> bool {
    use std::os::unix::fs::FileTypeExt;
    std::fs::metadata("/dev/stdin").is_ok_and(|stdin| stdin.file_type().is_fifo())
}

#[cfg(not(unix))]
fn stdin_is_pipe() -> bool {
    !io::stdin().is_terminal()
}

fn prepare(
    args: &Args,
    session: &Session,
    preparer: &Preparer,
    prompt: String,
) -> Result<Prepared> {
    let request = session.request;
    let compiled = request.spec.as_ref().map(|spec| preparer.compile(spec));
    let compiled = compiled.transpose()?;
    super::outputs::check(args, &session.files, compiled.as_ref())?;
    let input = Input::Turns(vec![Message::new(Role::User, prompt)]);
    let prepared = preparer.prepare(0, &input, &request.task, compiled.as_ref())?;
    for shortened in &prepared.shortened {
        notice_shortened(*shortened, prepared.tokens_dropped);
    }
    if request.verbose {
        console::notice(format_args!("prompt:\n{}", prepared.rendered));
    }
    Ok(prepared)
}

fn notice_shortened(shortened: Shortened, tokens_dropped: usize) {
    let cut = format!("note: cut {tokens_dropped} tokens off the end of the input");
    console::notice(match shortened {
        Shortened::Input => &cut,
        Shortened::Constraint => {
            "note: the constraint takes over a quarter of the context, so the model is shown less \
             of it; all of it is enforced"
        }
        Shortened::Question => {
            "note: the instructions and the options are longer than Laya reads, so their ends are \
             cut; -v shows what is left"
        }
        Shortened::Reasoning | Shortened::Reply => return,
    });
}

fn dry_run(
    args: &Args,
    session: &Session,
    prompt: Option<String>,
    format: Format,
) -> anyhow::Result<()> {
    let request = session.request;
    // Loading the tokenizer is most of a dry run's time. A token takes a byte or more, so it is
    // needed only for a prompt that might not fit beside the template, the schema and the reply.
    let system = request.task.system.as_ref().map_or(0, String::len);
    let longest_option = match &request.spec {
        Some(Spec::Choice(options)) => options.iter().map(String::len).max(),
        _ => None,
    };
    let reply = request.task.max_tokens.max(longest_option).unwrap_or(0);
    let is_tight =
        |prompt: &String| (prompt.len() + system + 512).saturating_add(reply) > session.context / 2;
    match prompt.filter(|prompt| {
        request.verbose || session.plan.path == dispatch::Path::Laya || is_tight(prompt)
    }) {
        Some(prompt) => drop(prepare(args, session, &session.preparer()?, prompt)?),
        None => drop(prepare::template(&session.files, request.prompting)?),
    }
    Ok(super::print_fields(&session.describe(), format)?)
}

fn generate(
    args: &Args,
    session: &Session,
    prompt: String,
    report: &mut RunReport,
) -> anyhow::Result<()> {
    let (request, loading) = (session.request, Instant::now());
    report.model_digest = session.files.digest.clone();
    report.cached = session.files.cached;
    report.context_length = Some(session.context);
    report.gpu_attempted = session.plan.gpu_attempted();

    let opening = session.start_opening();
    let preparer = session.preparer()?;
    let prepared = prepare(args, session, &preparer, prompt)?;
    let mut job = prepared.job;
    let prompt = job.prompt.clone();
    report.prompt_tokens = Some(prompt.len());
    report.max_tokens = Some(job.max_tokens);
    report.tokens_dropped = prepared.tokens_dropped;
    report.shortened = prepared.shortened;

    let setting_up = Instant::now();
    let mut engine = session.engine(opening, &preparer)?;
    report.load_ms = Some(loading.elapsed().as_millis());
    report.setup_ms = (report.gpu_attempted).then(|| setting_up.elapsed().as_millis());

    // A later fallback changes nothing: the tokens before it came from the GPU.
    let deterministic = !report.gpu_attempted || engine.fallback_reason().is_some();
    report.determinism = Some(Determinism {
        deterministic,
        seed: (!job.sampling.is_greedy()).then_some(job.sampling.seed),
        reason: (!deterministic).then_some("gpu_not_guaranteed"),
    });

    let format = Format::of(args);
    let shows_text = format == Format::Text && !args.diagnosis.benchmark;
    let live_text = shows_text
        && match io::stdout().is_terminal() {
            // The rows of a trace would run through the text.
            true => request.trace == TraceLevel::None,
            false => request.spec.is_none(),
        };
    job.stream = live_text || format == Format::Stream;
    let mut tracer = Tracer::new(request, &preparer.tokenizer, engine.traits())?;
    tracer.prompt(&job)?;
    engine.submit(job);
    let outcome = drive(&mut *engine, &mut tracer, format);
    report.backend = session.backend_report(&*engine);
    let error = record(outcome?, request.prompting.logprobs, &prompt, report);
    tracer.finish(&report)?;
    // The process is about to end, which frees these much faster.
    std::mem::forget((engine, preparer));

    if let Some(error) = error {
        return Err(error.into());
    }
    if shows_text && !live_text {
        console::print(report.text.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

/// Steps until the one job has finished, printing its tokens as they come.
fn drive(engine: &mut dyn Runner, tracer: &mut Tracer, format: Format) -> anyhow::Result<Outcome> {
    let mut bar = None;
    let mut line_is_open = false;
    loop {
        for event in engine.step()? {
            match event {
                Event::Prefill { done, total, .. } if total >= LONG_PROMPT_TOKENS => {
                    let template = "reading the prompt [{wide_bar}] {pos}/{len} tokens {eta}";
                    bar.get_or_insert_with(|| console::bar(Some(total as u64), template))
                        .set_position(done as u64);
                    bar.take_if(|_| done == total);
                }
                Event::Prefill { .. } => {}
                Event::Token {
                    index,
                    token,
                    text,
                    thought,
                    ..
                } => {
                    bar = None;
                    if format == Format::Stream {
                        console::print(token_event(index, token, text, thought))?;
                    } else if !thought {
                        line_is_open |= !text.is_empty();
                        console::write(text)?;
                    } else if !console::is_quiet() {
                        console::write_stderr(&text);
                    }
                }
                Event::Step(step) => tracer.step(&step)?,
                Event::FellBack { reason } => console::notice_fallback(&reason),
                Event::Finished(outcome) => {
                    if line_is_open {
                        console::write("\n")?;
                    }
                    return Ok(*outcome);
                }
            }
        }
    }
}

/// The `text` fields add up to the report's, so a thought has a field of its own.
fn token_event(index: usize, token: u32, text: String, thought: bool) -> serde_json::Value {
    let mut event = json!({"event": "token", "index": index, "token_id": token, "text": ""});
    event[if thought { "reasoning" } else { "text" }] = text.into();
    event
}

fn record(outcome: Outcome, top_k: usize, prompt: &[u32], report: &mut RunReport) -> Option<Error> {
    *report = RunReport {
        tok_per_sec: super::tokens_per_second(&outcome),
        shortened: super::shortened(std::mem::take(&mut report.shortened), &outcome),
        text: Some(outcome.text),
        value: outcome.value,
        choice: outcome.choice.map(super::choice_report),
        reasoning: outcome.reasoning,
        clipped: outcome.revisions.clipped,
        looped: outcome.revisions.looped,
        finish_reason: outcome.finish_reason,
        tokens_generated: outcome.tokens.len(),
        completion_tokens: Some(outcome.tokens.len()),
        tokens: outcome.tokens,
        tokens_cached: outcome.tokens_cached,
        tokens_forced: outcome.tokens_forced,
        tokens_drafted: outcome.tokens_drafted,
        prefill_ms: Some(outcome.prefill_time.as_millis()),
        generation_ms: Some(outcome.generation_time.as_millis()),
        used_gpu: outcome.used_gpu,
        logprobs: super::logprobs_report(top_k, prompt, &outcome.logprobs),
        ..std::mem::take(report)
    };
    if let Some(error) = &outcome.error {
        report.set_error(error.clone());
    }
    outcome.error
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'static str>,
    #[serde(flatten)]
    report: &'a RunReport,
}

fn print_report(report: &RunReport, format: Format, benchmark: bool) -> anyhow::Result<()> {
    let (tokens, rate) = (report.tokens_generated, report.tok_per_sec);
    let latency = report.inference_time_ms;
    let event = (format == Format::Stream).then_some("final");
    let printed = Printed { event, report };
    match format {
        Format::Stream => console::print(serde_json::to_string(&printed)?)?,
        Format::Json if benchmark && report.error.is_none() => console::print(format_args!(
            "{:#}",
            json!({"tok_s": rate, "tokens": tokens, "latency_ms": latency, "model": report.model})
        ))?,
        Format::Json => console::print(serde_json::to_string_pretty(&printed)?)?,
        Format::Text if benchmark && report.error.is_none() => console::print(format_args!(
            "tok/s: {rate:.1}\ntokens: {tokens}\nlatency: {latency:.2}ms\nmodel: {}",
            report.model
        ))?,
        Format::Text => {}
    }
    for (pointers, note) in [
        (&report.clipped, "ended early to fit its bound"),
        (&report.looped, "a loop was taken out of the list"),
    ] {
        if !pointers.is_empty() {
            console::notice(format_args!("note: {note}: {pointers:?}"));
        }
    }
    if let (Some(reason), Some(path)) = (report.finish_reason, &report.backend.path) {
        console::notice(format_args!(
            "finish_reason={} path={path} gpu_attempted={} used_gpu={} prompt_tokens={} \
             tokens={tokens} tok/s={rate:.1}",
            json!(reason).as_str().unwrap_or_default(),
            report.gpu_attempted,
            report.used_gpu,
            report.prompt_tokens.unwrap_or(0),
        ));
    }
    Ok(())
}
