//! `--batch-jsonl`: lines are prepared (`feed`), run here, and written in order (`writer`), each
//! on its own thread.

mod dry_run;
mod feed;
mod journal;
mod key;
mod line;
mod records;
mod results;
mod settings;
mod template;
mod todo;
mod window;
mod writer;

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressDrawTarget};
use rustc_hash::FxHashMap;
use signal_hook::consts::{SIGINT, SIGTERM};

use self::dry_run::dry_run;
use self::feed::Ticket;
use self::key::Keys;
use self::line::Reader;
use self::results::ResultsFile;
pub use self::results::side_files;
use self::template::Template;
use self::todo::Todo;
use self::window::Window;
use self::writer::{Finished, Totals, Writer};
use super::flags::{Args, BatchFlags};
use super::request::{Format, Request};
use super::session::Session;
use super::trace::Tracer;
use crate::cli::console::{self, SOME_LINES_FAILED};
use crate::cli::input;
use crate::engine::{Event, Runner};
use crate::error::{ErrorKind, Result};
use crate::report;

/// A shell reports this plus the number of the signal that ended a process.
const SIGNALLED: i32 = 128;
/// How often a waiting thread looks whether the run is to stop.
const POLL: Duration = Duration::from_millis(100);

pub fn run(args: &Args, input: &Path) -> anyhow::Result<ExitCode> {
    let (started, flags) = (Instant::now(), &args.batch);
    let request = Request::new(args)?;
    let source = flags.template.as_deref().map(input::inline_or_file);
    let source = source.transpose()?;
    let template = source.as_deref().map(Template::new).transpose()?;
    check_files(input, flags)?;
    let session = Session::plan(&request, args.output.dry_run)?;
    let opening = (!args.output.dry_run).then(|| session.start_opening());

    let preparer = session.preparer()?;
    let constraint = request.spec.as_ref().map(|spec| preparer.compile(spec));
    let constraint = constraint.transpose()?;
    super::outputs::check(args, &session.files, constraint.as_ref())?;
    let referenced = (constraint.as_ref()).map_or(&[][..], |it| it.constraint.referenced());
    let reader = Arc::new(Reader {
        files_key: key::files_key(&session.files, preparer.template.as_ref(), referenced)?,
        constraint,
        preparer,
        keys: Keys::new(&session, source.as_deref(), &flags.keep)?,
        template,
        keep: flags.keep.clone(),
        defaults: request.task.clone(),
        noticed_fields: Default::default(),
    });
    let workers = feed::workers(request.device.threads())?;
    let output = flags.output.as_deref();
    let todo = || {
        let resumed = output.filter(|output| flags.resume && output.exists());
        Todo::new(input, flags.shard, resumed, &reader)
    };
    let Some(opening) = opening else {
        return dry_run(&session, todo()?, &reader, &workers, Format::of(args));
    };

    let file = output.map(|output| ResultsFile::open(output, flags.resume));
    let file = file.transpose()?;
    let live = input::is_stdin(input) || !input.is_file();
    // Counting also finds a kept result that does not match, before anything is changed.
    let (mut lines, mut total) = (todo()?, None);
    if !live {
        total = Some(lines.try_fold(0, |count, line| line.map(|_| count + 1))?);
        lines = todo()?.after(&lines);
    }
    let window = Arc::new(Window::default());
    let feed = feed::start(lines, live, reader.clone(), window.clone(), workers);
    let tokenizer = &reader.preparer.tokenizer;
    let mut engine = session.engine(opening, &reader.preparer)?;
    let mut tracer = Tracer::new(&request, tokenizer, engine.traits())?;

    let (stop, exit_code) = stop_at_signals()?;
    let bar = progress_bar(total, file.is_some(), &request);
    let gpu_attempted = session.plan.gpu_attempted();
    let writer = Writer::new(
        file,
        window,
        bar.clone(),
        gpu_attempted,
        request.prompting.logprobs,
    );
    let (sender, finished) = mpsc::channel();
    let writing = thread::spawn({
        let stop = stop.clone();
        move || {
            let totals = writer.write_all(finished, || stop.load(Ordering::Relaxed));
            totals.inspect_err(|_| stop.store(true, Ordering::Relaxed))
        }
    });
    let driven = drive(
        &mut *engine,
        &feed.tickets,
        sender,
        live,
        &stop,
        &mut tracer,
        &bar,
    );
    let totals = super::join(writing);
    bar.finish_and_clear();
    // Ctrl-C also ends a producer on stdin, which must not pass for the end of the input.
    let (all_answered, totals) = (driven? && !stop.load(Ordering::Relaxed), totals?);
    if all_answered {
        super::join(feed.thread);
    }
    tracer.finish(&totals)?;
    summarize(&totals, &session, &*engine, started.elapsed());
    // The process is about to end, which frees these much faster.
    std::mem::forget((engine, reader));

    Ok(if !all_answered {
        let advice = output.map_or("", |_| "; add --resume to continue");
        console::alert(format_args!("interrupted{advice}"));
        (exit_code.load(Ordering::Relaxed) as u8).into()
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

/// Finds a mistyped path before a model is downloaded or loaded.
fn check_files(input: &Path, flags: &BatchFlags) -> Result<()> {
    if !input::is_stdin(input) && (!input.exists() || input.is_dir()) {
        return Err(ErrorKind::IoError.because(format!(
            "cannot read {}: there is no such file",
            input.display()
        )));
    }
    let output = flags.output.as_deref();
    output.map_or(Ok(()), |output| ResultsFile::check(output, flags.resume))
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

fn progress_bar(total: Option<u64>, to_file: bool, request: &Request) -> ProgressBar {
    let bar = console::bar(
        total,
        match total {
            Some(_) => "[{wide_bar}] {pos}/{len} lines{msg}, {per_sec:1}, {eta} left",
            None => "{pos} lines{msg}, {per_sec:1}",
        },
    );
    // Results or a trace on the same terminal would run through the bar.
    if request.engine.trace || (!to_file && io::stdout().is_terminal()) {
        bar.set_draw_target(ProgressDrawTarget::hidden());
    }
    bar.tick();
    bar
}

/// Keeps the engine's queue full and steps it. False if it was told to stop first.
fn drive(
    engine: &mut dyn Runner,
    groups: &Receiver<Vec<Result<Ticket>>>,
    finished: Sender<Finished>,
    live: bool,
    stop: &AtomicBool,
    tracer: &mut Tracer,
    bar: &ProgressBar,
) -> anyhow::Result<bool> {
    let (mut group, mut input_fault) = (Vec::<Result<Ticket>>::new().into_iter(), Ok(true));
    // A writer that has gone reports its own error.
    let send = |line| _ = finished.send(line);
    let mut running = FxHashMap::default();
    // A GPU's rounding depends on what shares a step, so a file's lines are waited for and a run
    // repeats. A wait in vain means that the feed is itself waiting for a long line to finish.
    let mut waits = engine.traits().is_gpu && !live;
    while !stop.load(Ordering::Relaxed) {
        while engine.has_room() && !stop.load(Ordering::Relaxed) {
            if let Some(ticket) = group.next() {
                match ticket {
                    Ok((slot, Some(job))) => {
                        tracer.prompt(&job)?;
                        running.insert(job.id, slot);
                        engine.submit(job);
                    }
                    Ok((slot, None)) => send((slot, None)),
                    Err(error) => input_fault = Err(error),
                }
                continue;
            }
            let is_idle = engine.is_idle();
            match groups.recv_timeout(if is_idle || waits {
                POLL
            } else {
                Duration::ZERO
            }) {
                Ok(next) => group = next.into_iter(),
                Err(RecvTimeoutError::Disconnected) if is_idle => return Ok(input_fault?),
                Err(_) => {
                    waits &= is_idle;
                    break;
                }
            }
        }
        if engine.is_idle() {
            continue;
        }
        for event in engine.step()? {
            match event {
                Event::Finished(outcome) => {
                    let slot = running.remove(&outcome.job).expect("a job finishes once");
                    send((slot, Some(outcome)));
                }
                Event::Step(step) => tracer.step(&step)?,
                Event::FellBack { reason } => bar.suspend(|| console::notice_fallback(&reason)),
                Event::Token { .. } | Event::Prefill { .. } => {}
            }
        }
    }
    Ok(false)
}

fn summarize(totals: &Totals, session: &Session, engine: &dyn Runner, elapsed: Duration) {
    console::notice(format_args!(
        "ok={} failed={} kept={} clipped={} looped={} shortened={} unused_fields={} path={} \
         gpu_attempted={} used_gpu={} prompt_tokens={} cached={} tokens={} forced={} drafted={} \
         seconds={:.2} tok/s={:.1}",
        totals.ok,
        totals.failed,
        totals.kept,
        totals.clipped,
        totals.looped,
        totals.shortened,
        totals.unused_fields,
        session.backend_report(engine).path.unwrap_or_default(),
        session.plan.gpu_attempted(),
        engine.traits().is_gpu,
        totals.prompt_tokens,
        totals.tokens_cached,
        totals.tokens_generated,
        totals.tokens_forced,
        totals.tokens_drafted,
        elapsed.as_secs_f64(),
        report::rate(totals.tokens_generated, elapsed),
    ));
}
