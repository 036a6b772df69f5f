//! One prompt, one reply.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use serde::Serialize;
use serde_json::json;

use super::flags::{Args, PromptFlags, TraceLevel};
use super::invocation::{Format, Invocation};
use super::trace::Tracer;
use crate::cli::{console, input};
use crate::error::{ErrorKind, Result};
use crate::runtime::fit::Input;
use crate::runtime::model::{Prepared, Prompter};
use crate::runtime::report::milliseconds;
use crate::runtime::{
    Event, Loading, Message, Plan, Report, Role, Runtime, Shortened, Spec, TokenEvent,
};
use crate::text::file::is_stdin;

/// A prompt shorter than this is read before a bar could be.
const LONG_PROMPT_TOKENS: usize = 512;

pub fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let started = Instant::now();
    let format = Format::of(args);
    let mut report = Report::new(&args.model.name, args.device.options()?.preference);
    let result = Invocation::new(args).and_then(|invocation| {
        // A mistyped or forgotten model is found before stdin is waited for.
        let early = args
            .prompt
            .is_absent()
            .then(|| invocation.plan())
            .transpose()?;
        let prompt = read_prompt(&args.prompt, args.output.dry_run)?;
        let plan = early.map_or_else(|| invocation.plan(), Ok)?;
        match prompt {
            Some(prompt) if !args.output.dry_run => {
                generate(args, invocation, plan, prompt, &mut report)
            }
            prompt => dry_run(args, &invocation, &plan, prompt),
        }
    });
    match &result {
        Ok(()) if args.output.dry_run => return Ok(ExitCode::SUCCESS),
        Ok(()) => {}
        Err(error) if console::is_closed_pipe(error) => return Ok(console::fail(error)),
        Err(error) => report.set_error(console::typed(error)),
    }
    report.inference_time_ms = milliseconds(started.elapsed());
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
    if !file.is_some_and(is_stdin) && stdin_is_pipe() {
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
    invocation: &Invocation,
    (plan, prompter): (&Plan, &dyn Prompter),
    prompt: String,
) -> Result<Prepared> {
    let compiled = invocation.spec.as_ref().map(|spec| prompter.compile(spec));
    let compiled = compiled.transpose()?;
    super::outputs::check(args, &plan.setup.files, compiled.as_ref())?;
    if let Some(examples) = &invocation.settings.examples {
        examples.check(compiled.as_ref().map(|it| &*it.constraint))?;
    }
    let input = Input::Turns(vec![Message::new(Role::User, prompt)]);
    let prepared = prompter.prepare(0, &input, &invocation.settings, compiled.as_ref())?;
    for shortened in &prepared.shortened {
        notice_shortened(*shortened, prepared.tokens_dropped);
    }
    if args.output.verbose {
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
            "note: the instructions and the options are longer than the model reads, so their ends are \
             cut; -v shows what is left"
        }
        Shortened::Reasoning | Shortened::Reply => return,
    });
}

fn dry_run(
    args: &Args,
    invocation: &Invocation,
    plan: &Plan,
    prompt: Option<String>,
) -> anyhow::Result<()> {
    let (settings, spec) = (&invocation.settings, invocation.spec.as_ref());
    // Loading the tokenizer is most of a dry run's time.
    match prompt.filter(|it| args.output.verbose || !plan.surely_fits(it, settings, spec)) {
        Some(prompt) => drop(prepare(
            args,
            invocation,
            (plan, &*plan.prompter()?),
            prompt,
        )?),
        None => plan.check_settings(settings, spec.map(Spec::kind))?,
    }
    Ok(Format::of(args).print(&plan.describe(spec))?)
}

/// Keeps `report` up to date, for the case that something fails.
fn generate(
    args: &Args,
    mut invocation: Invocation,
    plan: Plan,
    prompt: String,
    report: &mut Report,
) -> anyhow::Result<()> {
    let format = Format::of(args);
    let shows_text = format == Format::Text && !args.diagnosis.benchmark;
    let live_text = shows_text
        && match io::stdout().is_terminal() {
            // The rows of a trace would run through the text.
            true => args.diagnosis.level() == TraceLevel::None,
            false => invocation.spec.is_none(),
        }
        && plan.model.admit_generation("").is_ok();
    invocation.settings.stream = live_text || format == Format::Stream;

    *report = plan.report.clone();
    let loading = Loading::start(plan)?;
    let prompter = loading.prompter.clone();
    let prepared = prepare(args, &invocation, (&loading.plan, &*prompter), prompt)?;
    *report = prepared.report(report);
    let mut runtime = loading.finish()?;
    *report = runtime.report_before(&prepared);
    let mut tracer = Tracer::new(args, prompter.tokenizer(), runtime.capabilities())?;
    runtime.enqueue(prepared);
    let finished = drive(&mut runtime, &mut tracer, format);
    report.backend = runtime.backend();
    *report = finished?;
    tracer.finish(&report)?;
    // The process is about to end, which frees this much faster.
    std::mem::forget(runtime);

    if let Some(error) = &report.error {
        return Err(error.clone().into());
    }
    if shows_text && !live_text {
        console::print(report.text.as_deref().unwrap_or_default())?;
    }
    Ok(())
}

/// Steps until the one job has finished, printing its tokens as they come.
fn drive(runtime: &mut Runtime, tracer: &mut Tracer, format: Format) -> anyhow::Result<Report> {
    let mut bar = None;
    let mut line_is_open = false;
    loop {
        for event in runtime.step()? {
            match event {
                Event::Prefill { done, total, .. } if total >= LONG_PROMPT_TOKENS => {
                    let template = "reading the prompt [{wide_bar}] {pos}/{len} tokens {eta}";
                    bar.get_or_insert_with(|| console::bar(Some(total as u64), template))
                        .set_position(done as u64);
                    bar.take_if(|_| done == total);
                }

                Event::Token(token) => {
                    bar = None;
                    if format == Format::Stream {
                        console::print(token_event(token))?;
                    } else if !token.thought {
                        line_is_open |= !token.text.is_empty();
                        console::write(token.text)?;
                    } else if !console::is_quiet() {
                        console::write_stderr(&token.text);
                    }
                }

                Event::FellBack(reason) => console::notice_fallback(&reason),
                Event::Finished(report) => {
                    if line_is_open {
                        console::write("\n")?;
                    }
                    return Ok(*report);
                }
                event => tracer.event(&event)?,
            }
        }
    }
}

/// The `text` fields add up to the report's, so a thought has a field of its own.
fn token_event(token: TokenEvent) -> serde_json::Value {
    let mut event =
        json!({"event": "token", "index": token.index, "token_id": token.token, "text": ""});
    event[if token.thought { "reasoning" } else { "text" }] = token.text.into();
    event
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<&'static str>,
    #[serde(flatten)]
    report: &'a Report,
}

fn print_report(report: &Report, format: Format, benchmark: bool) -> anyhow::Result<()> {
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
